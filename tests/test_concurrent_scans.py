"""Scans whose groups wait for each other, on many streams that compete for the device."""

import time

import numpy as np
import pytest
from support import assert_same, random

import xarrgpu as xg

_PATIENCE_SECONDS = 120


@pytest.mark.only("cpu", "opencl-gpu-shaped", "cuda")
def test_scans_on_many_streams_neither_hang_nor_differ(fresh_device):
    # On a GPU, each of the longer ones has more tiles than can run at once.
    count, longest, rounds = (32, 1 << 24, 4) if fresh_device.is_gpu else (6, 1 << 16, 2)
    host = random(longest)
    x, sizes = xg.asarray(host), [(longest >> k % 4) - k for k in range(count)]

    def scans(size):
        part = x[-size:]
        kept = xg.zeros(size, "float32")
        return part.cumsum(), kept, part.copy_if_into(kept, lambda v: v > 0)

    alone = [scans(size) for size in sizes]
    for size, (totals, kept, found) in list(zip(sizes, alone, strict=True))[:4]:
        part = host[-size:]
        np.testing.assert_allclose(totals.get(), part.cumsum(dtype="float64"), 0, 0.02)
        assert_same(kept[: int(found)], part[part > 0])

    streams, results = [xg.Stream() for _ in sizes], []
    for _ in range(rounds):
        for stream, size, expected in zip(streams, sizes, alone, strict=True):
            with stream:
                results += zip(scans(size), expected, strict=True)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not all(stream.is_done() for stream in streams):
        assert time.monotonic() < deadline, "a scan hangs"
        time.sleep(0.01)
    for got, expected in results:
        assert xg.array_equal(got, expected)
