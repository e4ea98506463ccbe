"""Runs cases of the sweep in this process, which a checker may be watching.

PYTHONPATH=.:tests compute-sanitizer python -m sweeping cuda scan compaction
"""

import argparse
import dataclasses
import sys
import time
from pathlib import Path

import variants

from sweeping.cases import CASES
from sweeping.memory import exact_pool
from sweeping.planted import FAULTS
from sweeping.restating import restate
from sweeping.sweep import Sweep
from xarrgpu._engine import costs, hashing
from xarrgpu._kernels import c_generators, map_shapes
from xarrgpu._kernels.source import source_file

SHAPES = {
    "chunks": {"kernel_style": "chunks"},
    "passes": {"kernel_style": "groups", "groups_progress": False},
    "look-back": {"kernel_style": "groups", "groups_progress": True},
}
_BRIEF_SPECIAL_SIZE = 1 << 9


def parse():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("variant")
    parser.add_argument("cases", nargs="*", help=f"by default all: {', '.join(CASES)}")
    parser.add_argument("--shape", choices=SHAPES, help="of OpenCL's kernels")
    parser.add_argument("--largest", type=int, default=1 << 23, help="elements in an array")
    parser.add_argument("--brief", action="store_true", help="one size for each boundary")
    parser.add_argument("--plant", action="append", default=[], choices=FAULTS)
    return parser.parse_args()


def watch_templates():
    """Return a set that gains the name of each file that is opened."""
    opened = set()
    source_file.cache_clear()

    def hook(event, arguments):
        if event == "open":
            opened.add(Path(str(arguments[0])).name)

    sys.addaudithook(hook)
    return opened


def main():
    options = parse()
    # The smallest sizes must reach the kernels too.
    costs.KNOWN_BYTES, map_shapes.SPECIAL_SIZE, hashing._MOST_PAIRED = 0, 1, 0
    device = variants.device(options.variant)
    driver = device._driver
    driver.traits = dataclasses.replace(driver.traits, **SHAPES.get(options.shape, {}))
    if options.brief:
        c_generators.SPECIAL_SIZE = _BRIEF_SPECIAL_SIZE
    if "race" in options.plant:
        restate(driver)
    sweep = Sweep(device, options.largest, options.brief)
    opened = watch_templates()
    with exact_pool(device):
        for name in options.cases or CASES:
            print(f"Sweeping {name} on {device.name}", flush=True)
            start, before = time.perf_counter(), sweep.checks
            sweep.largest = options.largest
            CASES[name].run(sweep)
            device.synchronize()
            missed = CASES[name].templates_for(driver) - opened
            assert not missed, f"{name} did not reach {missed}"
            seconds = time.perf_counter() - start
            print(f"    {sweep.checks - before} checks in {seconds:.1f} s", flush=True)
        print("The sweep is complete", flush=True)
        for fault in options.plant:
            FAULTS[fault](device)


main()
