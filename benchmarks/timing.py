"""Clocks, and measurements that need a process of their own."""

import gc
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import accumulate
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile


def seconds(function: Callable[[], Any]) -> float:
    start = time.perf_counter()
    function()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def side_by_side(*functions: Callable[[], Any], repeats: int = 3) -> list[float]:
    """Return each function's median time, after a warm-up, taking turns so that drift cancels."""
    rounds = [[seconds(function) for function in functions] for _ in range(repeats + 1)]
    return [median(times) for times in zip(*rounds[1:], strict=True)]


def peak_bytes(device: str) -> int:
    """Return the most memory that this process has held on the device."""
    if device.startswith("cuda"):
        return torch.cuda.max_memory_allocated(device)
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


def reset_peak(device: str) -> int:
    """Start `peak_bytes` again from the memory held now, and return that. Needs Linux."""
    if device.startswith("cuda"):
        torch.cuda.reset_peak_memory_stats(device)
    else:
        Path("/proc/self/clear_refs").write_text("5")
    return peak_bytes(device)


def peak_tensor_bytes(function: Callable[[], Any], device: str) -> tuple[Any, int]:
    """Call `function`. Return its result, and the most bytes that its tensors held at once."""
    gc.collect()
    if device.startswith("cuda"):
        before = reset_peak(device)
        return function(), peak_bytes(device) - before
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as run:
        result = function()
    # The raw events have each allocation and release. `run.events()` nets them by operator.
    events = sorted(run.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return result, max(accumulate(event.nbytes() for event in events if event.name() == "[memory]"))


def cap_private_memory(limit: int) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))


def isolated(device: str, function: Callable[..., Any], *args: Any) -> Any:
    """Call `function` with a peak memory that owes nothing to earlier work.

    On the CPU, that takes a fresh process.
    """
    if device.startswith("cuda"):
        gc.collect()
        reset_peak(device)
        return function(*args)
    context = get_context("forkserver")
    context.set_forkserver_preload(["gtnkron", "torch._dynamo"])
    threads = (torch.get_num_threads(),)
    with ProcessPoolExecutor(1, context, torch.set_num_threads, threads) as pool:
        return pool.submit(function, *args).result()
