"""Times every public function and form of indexing, beside CuPy on a GPU and NumPy elsewhere.

Results are checked first. The cases are in bench/calls, and a public name without one is an error.

python bench/functions.py [--devices cuda opencl] [--jobs 15] [--only sort einsum] [--growth]
python bench/functions.py --load FILE.json
"""

import argparse
import contextlib
import json
import math
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from calls import CASES
from calls.measuring import SMALL
from calls.names import without_a_case
from calls.report import print_report
from calls.workers import Worker, WorkerError
from contestants import peer_name
from programs import conclude, positive

import xarrgpu as xg

# Of the time allowed, what compiling and checking may take.
_PREPARING_SHARE = 0.68


def chosen_cases(options):
    words = options.only or [""]
    if unknown := [word for word in words if not any(word in case.text for case in CASES)]:
        raise SystemExit(f"no case has {unknown[0]!r} in its text")
    return [n for n, case in enumerate(CASES) if any(word in case.text for word in words)]


def chosen_columns(options, devices):
    large = 2**24 if all(device.is_gpu for device in devices) else 2**20
    size = options.size or (large // 4 if options.growth else large)
    columns = {"small": SMALL} | ({"large": size} if size > SMALL else {})
    return columns | ({"tenfold": 10 * size} if options.growth else {})


class Run:
    def __init__(self, options):
        self._options, self._start = options, time.monotonic()
        devices, numbers = [*map(xg.Device, options.devices)], chosen_cases(options)
        self._waiting = iter(numbers)
        self.results = {
            "devices": [f"{each}: {each.name}, {each.driver_version}" for each in devices],
            "peers": {str(each): peer_name(each) for each in devices},
            "columns": chosen_columns(options, devices),
            "cases": len(numbers),
            "rows": [],
            "failures": [f"{name} has no case" for name in without_a_case(CASES)],
        }

    def _elapsed(self):
        return time.monotonic() - self._start

    def _fail(self, failure):
        self.results["failures"].append(failure)
        print(failure, file=sys.stderr, flush=True)

    def _ask(self, worker, stage, number, *arguments):
        try:
            return worker.ask(stage, number, *arguments)
        except WorkerError as error:
            self._fail(f"`{CASES[number].text}`: {error}")
            return []

    def prepare(self, worker):
        """Have a worker take cases until none is left, and return their rows by their numbers."""
        prepared = {}
        while self._elapsed() < _PREPARING_SHARE * self._options.budget:
            if (number := next(self._waiting, None)) is None:
                break
            prepared[number] = self._ask(worker, "prepare", number)
        return prepared

    def time(self, worker, prepared):
        for number, rows in prepared.items():
            if rows and self._elapsed() < self._options.budget:
                rows = self._ask(worker, "time", number, rows)
            self.results["rows"] += rows
            for row in filter(lambda row: "fault" in row, rows):
                self._fail(f"`{row['case']}` on {row['device']} at {row['size']:,}: {row['fault']}")
        if prepared:
            with contextlib.suppress(WorkerError):
                worker.ask("release")
        if self._options.save:
            self._options.save.write_text(json.dumps(self.results))
        self.tell(f"{len(prepared)} more cases are timed")

    def tell(self, news):
        print(f"{self._elapsed():.0f} s: {news}", file=sys.stderr, flush=True)


def measure(options):
    run = Run(options)
    settings = run.results["peers"], run.results["columns"], options.samples
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(options.jobs) as threads:
        workers = [Worker(options.limit, *settings) for _ in range(options.jobs)]
        for worker in workers:
            stack.callback(worker.close)
        prepared = [*threads.map(run.prepare, workers)]
        run.tell(f"{sum(map(len, prepared))} cases are checked")
        for worker, own in zip(workers, prepared, strict=True):
            run.time(worker, own)
    return run.results


def size(text):
    if int(text) < SMALL or int(text) % SMALL:
        raise argparse.ArgumentTypeError(f"{text} is not a positive multiple of {SMALL}")
    return int(text)


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--devices", nargs="+", default=[None], help="default: the best one")
    add("--only", nargs="+", metavar="TEXT", help="run the cases that have one of these in them")
    add("--size", type=size, help="the large one; default: 2**24 on a GPU, or else 2**20")
    add("--growth", action="store_true", help="also run ten times that, by default a quarter of it")
    add("--jobs", type=positive(int), default=1, help="how many processes prepare at a time")
    add("--samples", type=positive(int), default=5, help="of each time; default: 5")
    add("--limit", type=positive(float), default=120, help="seconds for a case's stage")
    add("--budget", type=positive(float), default=math.inf, help="seconds, after which it reports")
    add("--save", type=Path, metavar="FILE.json", help="keep the results, as they come")
    add("--load", type=Path, metavar="FILE.json", help="report saved results, and run nothing")
    parser.set_defaults(chart=None)
    return parser.parse_args()


if __name__ == "__main__":
    conclude(parse_arguments(), measure, print_report, None)
