"""Train the encoder on synthetic datasets. Run it again with the same folder to resume."""

from argparse import ArgumentParser
from pathlib import Path

import torch

from ..training.devices import resolve_device
from .run import UPDATES, pretrain

parser = ArgumentParser(prog="python -m gtnkron.pretraining", description=__doc__)
parser.add_argument("folder", type=Path, help="for the checkpoint and pretrained.safetensors")
parser.add_argument("--updates", type=int, default=UPDATES)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--device", default="cpu")
parser.add_argument("--threads", type=int, default=1)

if __name__ == "__main__":
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    print(pretrain(args.folder, args.updates, args.seed, resolve_device(args.device)))
