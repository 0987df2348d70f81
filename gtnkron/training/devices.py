"""Choose a device, and set torch up for a fit without disturbing the caller's state."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from threading import RLock

import numpy as np
import torch

# While a CUDA graph is recorded, a random number drawn in any other thread is an error.
_GPU_TURN = RLock()


def resolve_device(name: str | torch.device) -> torch.device:
    """Return the device called `name`, or raise if this machine does not have it."""
    if name == "auto":
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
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
    """Have no gradients and no mixed precision, whatever the caller has set."""
    with torch.inference_mode(), _no_autocast(device):
        yield


@contextmanager
def _no_autocast(device: torch.device) -> Iterator[None]:
    with ExitStack() as stack:
        for kind in filter(torch.is_autocast_enabled, {"cpu", device.type}):
            stack.enter_context(torch.autocast(kind, enabled=False))
        yield


@contextmanager
def ordinary_torch(device: torch.device) -> Iterator[None]:
    """Have gradients and plain float32, whatever the caller has set."""
    dtype = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        with torch.inference_mode(False), torch.enable_grad(), _no_autocast(device):
            yield
    finally:
        torch.set_default_dtype(dtype)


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
