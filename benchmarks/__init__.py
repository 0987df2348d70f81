"""Accuracy and speed benchmarks. Run ``python -m benchmarks --help``."""
