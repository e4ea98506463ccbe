"""Times NumPy's everyday functions beside CuPy on a GPU, or NumPy on a CPU, and compares results.

python bench/functions.py [DEVICE] [--side N]
"""

import argparse

import numpy as np
from peers import CuPy, NumPy
from timing import Row, forget_inputs, medians, print_device, print_table

import xarrgpu as xg

ROUNDS = 5


class Inputs:
    """The same data in one library: a square, its elements, a smaller square, and indices."""

    def __init__(self, xp, side):
        rng = np.random.default_rng(0)
        self.m = xp.asarray(rng.standard_normal((side, side), np.float32))
        self.x = self.m.reshape(-1)
        self.small = self.m[: side // 2, : side // 2].copy()
        self.index = xp.asarray(rng.integers(0, side * side, side * side // 4))
        self.labels, self.values = self.index % 100, self.x[: self.index.size].copy()
        self.target = xp.zeros_like(self.x)


def scatter(xp, d):
    d.target[d.index] = d.x[d.index]
    return d.target


CASES = {
    "`x[index]`": lambda xp, d: d.x[d.index],
    "`y[index] = x[index]`": scatter,
    "`bincount(labels, values)`": lambda xp, d: xp.bincount(d.labels, d.values),
    "`histogram(x, 100)`": lambda xp, d: xp.histogram(d.x, 100, (-8, 8))[0],
    "`sort(m, 1)`": lambda xp, d: xp.sort(d.m, 1),
    "`small @ small`": lambda xp, d: d.small @ d.small,
}


def rows(device, side):
    peer = CuPy() if device.is_gpu else NumPy()
    xp = __import__(peer.name.lower())
    ours, theirs, wait = Inputs(xg, side), Inputs(xp, side), xg.Stream.current().synchronize
    for name, case in CASES.items():
        got, expected = xg.asnumpy(case(xg, ours)), peer.download(case(xp, theirs))
        if not np.abs(got - expected).max() <= 1e-3 * np.abs(expected).max():
            raise SystemExit(f"{name} differs from {peer.name}'s")
        contestants = [
            (lambda case=case: (forget_inputs(), xg.evaluate(case(xg, ours))), wait),
            (lambda case=case: case(xp, theirs), peer.wait),
        ]
        seconds, peer_seconds = medians(contestants, rounds=ROUNDS)
        yield Row(name, seconds, peer.name, peer_seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("device", nargs="?")
    parser.add_argument("--side", type=int, help="default: 16384 on a GPU, 4096 on a CPU")
    options = parser.parse_args()
    with xg.Device(options.device) as device:
        side = options.side or (16384 if device.is_gpu else 4096)
        print_device(device)
        print_table(f"{side}**2 float32", rows(device, side))


if __name__ == "__main__":
    main()
