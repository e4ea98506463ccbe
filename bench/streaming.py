"""Times pipelines, transfers, streams and replays on an NVIDIA card, beside CuPy.

Usage: python bench/streaming.py [--opencl] [--quick] [--only PART...] [--save FILE.json]
                                 [--chart FILE.svg] [--timeline FILE.svg]
       python bench/streaming.py --load FILE.json [--chart FILE.svg]
"""

import argparse
import collections
import json
import tempfile
from pathlib import Path

import numpy as np
from streaming_report import draw_chart, print_heading, print_row
from timing import medians

import xarrgpu as xg

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
BATCH_BYTES = [8 * KIB, 32 * KIB, 128 * KIB, 512 * KIB, MIB, 2 * MIB, 8 * MIB, 32 * MIB, 64 * MIB]
QUICK_BATCH_BYTES = [8 * KIB, 128 * KIB, MIB, 8 * MIB, 64 * MIB]
PINNED_BYTES = [MIB, 4 * MIB, 16 * MIB, 64 * MIB]
TRANSFER_BYTES = [64 << 2 * step for step in range(13)]
PAGEABLE = "Pipelines on pageable memory"
KERNELS = 50
ROUNDS = 5


class Bench:
    """Each part yields the title of a table, the name of a row, and the row."""

    def __init__(self, devices, is_quick):
        # It imports CuPy, which --load does without.
        import streaming_cases

        self.cases, self.devices, self.is_quick = streaming_cases, devices, is_quick
        self.rounds = 3 if is_quick else ROUNDS
        self.sizes = QUICK_BATCH_BYTES if is_quick else BATCH_BYTES
        self.source = streaming_cases.frames(GIB)
        self.target = np.ones(self.source.size, np.float32)

    def batches(self, nbytes, *arrays):
        """Cut flat arrays into as many batches as make a sample."""
        total = 256 * MIB if self.is_quick else GIB
        count = min(max(total // nbytes, 16), total // (512 * KIB), arrays[0].nbytes // nbytes)
        return [array[: count * nbytes // 2].reshape(count, -1) for array in arrays]

    def pageable(self):
        with tempfile.TemporaryFile() as file:
            self.source.tofile(file)
            mapped = np.memmap(file, self.source.dtype, "r")
            for nbytes in self.sizes:
                arrays = self.batches(nbytes, self.source, self.target, mapped)
                yield PAGEABLE, nbytes, self.cases.pageable(self.devices, *arrays, self.rounds)

    def varying(self):
        for nbytes in self.sizes[:-1] if self.is_quick else self.sizes:
            (source,) = self.batches(nbytes, self.source)
            row = self.cases.varying(self.devices, source[: len(source) // 2], self.rounds)
            yield "Results of varying length", nbytes, row

    def pinned(self):
        size, memory = self.source.size // (4 if self.is_quick else 1), {}
        for device in self.devices:
            memory[device] = [xg.empty_pinned(size, kind, device=device) for kind in ("u2", "f4")]
            memory[device][0][:] = self.source[:size]
        for nbytes in PINNED_BYTES[:-1] if self.is_quick else PINNED_BYTES:
            cut = {device: self.batches(nbytes, *arrays) for device, arrays in memory.items()}
            yield "Pipelines on pinned memory", nbytes, self.cases.pinned(cut, self.rounds)

    def transfers(self):
        found = {}
        for nbytes in TRANSFER_BYTES:
            arrays = [each[: nbytes // 2] for each in (self.source, self.target.view(np.uint16))]
            rounds = 1 if self.is_quick and nbytes > 64 * MIB else self.rounds
            found[nbytes] = self.cases.transfers(self.devices, *arrays, rounds)
        for number, title in enumerate(("`asarray`", "`get()`", "`get(out=)`")):
            yield from ((title, nbytes, rows[number]) for nbytes, rows in found.items())

    def streams(self):
        for way, row in self.cases.streams(self.devices, self.rounds).items():
            yield f"An operation on {self.cases.STREAMS} streams", way, row


PARTS = ["pageable", "varying", "pinned", "streams", "transfers"]


def time_replays(devices):
    host = np.random.default_rng(0).random(1024, np.float32)

    def step(x):
        for _ in range(KERNELS):
            # A capture would fuse the whole loop if each turn read its own position.
            x = 0.5 * x[::-1] + 1
            if isinstance(x, xg.ndarray):
                xg.evaluate(x)
        return x

    print("\n| µs a kernel | Replayed | Not captured | In a profile |\n|---|---|---|---|")
    for device in devices:
        x = xg.asarray(host, device=device)
        replay = xg.capture(step, x)
        assert np.array_equal(replay(x).get(), step(host))
        calls = [(lambda f=f, x=x: f(x), device.synchronize) for f in (replay, step)]
        times = medians(calls, calls=100, rounds=ROUNDS)
        with xg.profile():
            times += medians(calls[1:], calls=5, rounds=ROUNDS)
        print(f"| {device.backend} |", *(f"{t / KERNELS * 1e6:.2f} |" for t in times), flush=True)


def draw_timeline(device, path):
    source, target = xg.empty_pinned((2, 12, 16 * MIB), np.float32, device=device)
    np.random.default_rng(0).random(dtype=np.float32, out=source)
    for _ in range(2):
        with xg.profile() as profile:
            results = xg.pipeline(lambda x: xg.sort(2 * x + 1), source, device, out=target)
            collections.deque(results, 0)
    print(f"\n{profile}")
    profile.plot().figure.savefig(path, metadata={"Date": None})


def measured(options):
    devices = [xg.Device(name) for name in ["cuda", *["opencl"] * options.opencl]]
    print(*(f"{each}: {each.name}, {each.driver_version}" for each in devices), sep="\n")
    bench = Bench(devices, options.quick)
    for part in options.only or PARTS:
        yield from getattr(bench, part)()
    if not (options.only or options.quick):
        time_replays(devices)
    if options.timeline:
        draw_timeline(devices[0], options.timeline)


def loaded(path):
    for title, rows in json.loads(Path(path).read_text()).items():
        yield from ((title, name, row) for name, row in rows.items())


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--opencl", action="store_true", help="time the OpenCL backend too")
    parser.add_argument("--quick", action="store_true", help="take fewer sizes and samples")
    parser.add_argument("--only", nargs="+", choices=PARTS, help="time these parts alone")
    parser.add_argument("--save", help="write the times to this file")
    parser.add_argument("--load", help="report saved times, and measure nothing")
    parser.add_argument("--chart", help="draw the rates of the part `pageable` into this file")
    parser.add_argument("--timeline", help="draw the profile of a pipeline into this file")
    options = parser.parse_args(arguments)
    tables = {}
    for title, name, row in loaded(options.load) if options.load else measured(options):
        if title not in tables:
            print_heading(title, row)
        print_row(str(name), row)
        tables.setdefault(title, {})[str(name)] = row
        if options.save:
            Path(options.save).write_text(json.dumps(tables))
    if options.chart:
        if PAGEABLE not in tables:
            parser.error("--chart needs the times of the part `pageable`")
        draw_chart(tables[PAGEABLE], options.chart)


if __name__ == "__main__":
    main()
