"""The command line: `python -m xarrgpu` with `run`, `demo`, `info`, `coverage` or `reference`."""

import argparse
import sys
from collections.abc import Sequence

from xarrgpu._cli import coverage, demo, info, reference, run
from xarrgpu._errors import BackendUnavailableError


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    # A subparser would take some of the program's own options.
    if [*arguments[:1]] == ["run"]:
        return run.main(arguments[1:])
    parser = argparse.ArgumentParser(
        prog="python -m xarrgpu", description="One NumPy-like array for CUDA, OpenCL and the CPU."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("run", help=run.SUMMARY)
    commands.add_parser("info", help="list each backend's devices, or why it is missing")
    commands.add_parser("coverage", help="list which of NumPy's names run on the device")
    commands.add_parser("reference", help="list the names that xarrgpu adds to NumPy's")
    summary = "standardise data, keep its outliers and take their running sum"
    options = commands.add_parser("demo", help=summary, description=summary)
    options.add_argument("file", nargs="?", help="a .npy file of real numbers (default: random)")
    options.add_argument("--device", help="such as cuda, opencl:0 or cpu (default: the best)")
    chosen = parser.parse_args(arguments)
    if chosen.command != "demo":
        print({"info": info, "coverage": coverage, "reference": reference}[chosen.command].report())
        return 0
    try:
        return demo.run(chosen.file, chosen.device)
    except (ValueError, MemoryError, BackendUnavailableError) as error:
        message = " ".join([str(error) or "out of memory", *getattr(error, "__notes__", ())])
        print(f"xarrgpu demo: {' '.join(message.split())}", file=sys.stderr)
        return 2
