"""Measure time and memory, skipping the measurements that are already stored."""

import gc
from argparse import Namespace

import torch
from threadpoolctl import threadpool_limits

from . import speed_estimators as estimators
from . import speed_interfaces, speed_map, store
from . import speed_networks as networks

MEASUREMENTS = {
    "map": speed_map.speed_map,
    "attention": networks.attention,
    "patchtst": networks.patchtst,
    "krontime-figure2": networks.figure2,
    "replay": estimators.replay,
    "latency": estimators.latency,
    "channels": estimators.channels,
    "segment": estimators.segment,
    "interfaces": speed_interfaces.interfaces,
    "inspection": speed_interfaces.inspection,
    "million": estimators.million,
    "memmap": estimators.memmap,
    "grid-search": estimators.grid_search,
}


def main(args: Namespace) -> None:
    path = args.results / "speed.jsonl"
    done = store.finished(path, ["measurement", "device"])
    torch.set_num_threads(args.threads)
    suited = [name for name in MEASUREMENTS if name != "replay" or args.device != "cpu"]
    for name in suited if "all" in args.measurements else args.measurements:
        if (name, args.device) in done:
            print(f"Skipping {name}, which {path} already holds.")
            continue
        gc.freeze()  # Or a collection of all imported objects adds a second to some call.
        with threadpool_limits(args.threads):
            rows = list(MEASUREMENTS[name](args))
        print(name, *rows, sep="\n  ", flush=True)
        record = {"measurement": name, "device": args.device, "threads": args.threads, "rows": rows}
        store.append(path, record, args.device)
