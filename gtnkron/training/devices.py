"""Choose a device, and set torch up for a fit without disturbing the caller's state."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from threading import RLock

import numpy as np
import psutil
import torch

# While a CUDA graph is recorded, a random number drawn in any other thread is an error.
_GPU_TURN = RLock()

CGROUPS, OWN_GROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# For versions 2 and 1: the limit, the use, and the part of it that is cache and can be dropped.
CGROUP_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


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


def free_memory(device: torch.device) -> int:
    """Return the bytes that can still be allocated on `device`."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    return min([psutil.virtual_memory().available, *_container_room()])


def _container_room() -> Iterator[int]:
    """Yield the bytes left under each of Linux's control groups that holds this process."""
    own = [line.split(":", 2) for line in _read(OWN_GROUPS).splitlines()]
    for controller, (limit_file, usage_file, cache_key) in CGROUP_FILES.items():
        path = Path(next((path for _, name, path in own if name == controller), "/").lstrip("/"))
        for folder in (CGROUPS / controller / part for part in (path, *path.parents)):
            if (limit := _read(folder / limit_file).strip()).isdigit():
                counts = dict(line.split() for line in _read(folder / "memory.stat").splitlines())
                used = int(_read(folder / usage_file) or 0) - int(counts.get(cache_key, 0))
                yield max(0, int(limit) - used)


def _read(path: Path) -> str:
    return path.read_text() if path.is_file() else ""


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
