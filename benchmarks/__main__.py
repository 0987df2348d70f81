"""The command line of the benchmarks."""

from argparse import ArgumentParser
from pathlib import Path

from . import (
    accuracy,
    faults,
    knowledge,
    models,
    novelty,
    readings,
    report,
    segmenting,
    speed,
    steps,
    tasks,
)

HERE = Path(__file__).parent

common = ArgumentParser(add_help=False)
common.add_argument("--results", type=Path, default=HERE / "results", help="where rows are stored")
running = ArgumentParser(add_help=False, parents=[common])
running.add_argument("--data", type=Path, default=Path("data"), help="a folder of .npz or .mat")
running.add_argument("--device", default="cpu")
running.add_argument("--threads", type=int, default=1, help="for each fit, ours and peers' alike")
running.add_argument("--tiny", action="store_true", help="check that it runs; needs --results")

parser = ArgumentParser(prog="python -m benchmarks")
commands = parser.add_subparsers(required=True)

command = commands.add_parser("accuracy", parents=[running], help=accuracy.__doc__)
command.add_argument("experiments", nargs="+", choices=accuracy.EXPERIMENTS)
command.add_argument("--datasets", nargs="+", help="use these in place of the experiment's own")
command.add_argument("--models", nargs="+", choices=models.MODELS, metavar="MODEL")
command.add_argument("--seeds", nargs="+", type=int, help="run only these")
command.add_argument("--jobs", type=int, default=1, help="fits to run at once")
command.set_defaults(main=accuracy.main)

for module in (tasks, faults, novelty, knowledge, readings, steps, segmenting):
    name = module.__name__.rpartition(".")[2]
    command = commands.add_parser(name, parents=[running], help=module.__doc__)
    command.add_argument("--datasets", nargs="+", help="run only these")
    command.add_argument("--seeds", nargs="+", type=int, help="run only these")
    command.add_argument("--jobs", type=int, default=1, help="fits to run at once")
    command.set_defaults(main=module.main)
command.add_argument("--models", nargs="+", choices=segmenting.OURS | segmenting.PEERS)
commands.choices["readings"].add_argument("--models", nargs="+")
commands.choices["knowledge"].add_argument("--models", nargs="+", choices=knowledge.EXPERIMENTS)

command = commands.add_parser("speed", parents=[running], help=speed.__doc__)
command.add_argument("measurements", nargs="+", choices=["all", *speed.MEASUREMENTS])
command.set_defaults(main=speed.main)

command = commands.add_parser("report", parents=[common], help=report.__doc__)
command.add_argument("--docs", type=Path, default=HERE.parent / "docs", help="where to write")
command.set_defaults(main=report.main)

if __name__ == "__main__":
    args = parser.parse_args()
    if getattr(args, "tiny", False) and args.results == HERE / "results":
        parser.error("--tiny would mix toy rows into the real results: pass --results too")
    args.main(args)
