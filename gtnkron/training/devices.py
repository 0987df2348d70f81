"""Choose a device, and set torch up for a fit without disturbing the caller's state."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from threading import Lock, RLock
from typing import Any

import numpy as np
import torch

CPU = torch.device("cpu")
# While a CUDA graph is recorded, a random number drawn in any other thread is an error.
_GPU_TURN = RLock()


def resolve_device(name: str | torch.device) -> torch.device:
    """Return the device called `name`, or raise if this machine does not have it."""
    if name == "auto":
        return torch.accelerator.current_accelerator(check_available=True) or CPU
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise ValueError(
            f"device must be 'cpu', 'cuda', 'cuda:1', 'mps' or 'auto'; got {name!r}."
        ) from error
    if not is_present(device):
        raise ValueError(
            f"device={name!r}, but PyTorch {torch.__version__} finds no such device here. "
            "Use device='cpu' or 'auto', or install a PyTorch build for your GPU."
        )
    return device


def is_present(device: torch.device) -> bool:
    if device.type == "cpu":
        return True
    found = torch.accelerator.current_accelerator(check_available=True)
    same_kind = found is not None and found.type == device.type
    return same_kind and (device.index or 0) < torch.accelerator.device_count()


@contextmanager
def inference(device: torch.device) -> Iterator[None]:
    """Have no gradients and plain float32, whatever the caller has set."""
    with ordinary_torch(device), torch.inference_mode():
        yield


@contextmanager
def ordinary_torch(device: torch.device) -> Iterator[None]:
    """Have gradients, plain float32 and new tensors on the CPU, whatever the caller has set."""
    with _FLOAT32, torch.inference_mode(False), torch.enable_grad(), ExitStack() as stack:
        for kind in filter(torch.is_autocast_enabled, {"cpu", device.type}):
            stack.enter_context(torch.autocast(kind, enabled=False))
        # A default device is a function mode. Ours would slow every call, so it only undoes one.
        if torch.overrides.has_torch_function((torch.empty(0, device="cpu"),)):
            stack.enter_context(torch.device("cpu"))
        yield


class _Float32:
    """Make float32 the default, with all its digits in products: no TF32 and no bfloat16.

    These settings are shared by all threads, so the last one to leave restores them.
    """

    def __init__(self) -> None:
        self.lock, self.n_inside, self.undo = Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self.lock:
            if not self.n_inside:
                self._set()
            self.n_inside += 1

    def __exit__(self, *_: Any) -> None:
        with self.lock:
            self.n_inside -= 1
            if not self.n_inside:
                self.undo.close()

    def _set(self) -> None:
        self.undo.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        backends: Any = torch.backends
        switches = backends.cuda.matmul, backends.mkldnn.matmul, backends.mkldnn.conv
        if any(switch.fp32_precision in ("tf32", "bf16") for switch in switches):
            # The public getters give inherited values, and writing those back would pin them.
            state = backends._get_fp32_precision_state()
            self.undo.callback(backends._set_fp32_precision_state, state)
            torch.set_float32_matmul_precision("highest")
            backends.mkldnn.conv.fp32_precision = "ieee"


_FLOAT32 = _Float32()


@contextmanager
def seeded(seeds: np.random.Generator, device: torch.device) -> Iterator[None]:
    """Seed torch on the CPU and on `device`, and put its state back afterwards."""
    seed = int(seeds.integers(2**63))
    accelerators = [] if device.type == "cpu" else [device]
    turn = _GPU_TURN if device.type == "cuda" else nullcontext()
    with turn, torch.random.fork_rng(accelerators, device_type=device.type):
        torch.default_generator.manual_seed(seed)
        for accelerator in accelerators:
            state = torch.Generator(accelerator).manual_seed(seed).get_state()
            torch.get_device_module(accelerator).set_rng_state(state, accelerator)
        yield
