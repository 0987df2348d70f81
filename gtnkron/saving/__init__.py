"""Fitted models as plain data, in safetensors files and as ONNX graphs."""
