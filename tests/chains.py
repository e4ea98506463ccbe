"""Compares a program whose reductions may be fused with one that stores each of them."""

import numpy as np
from support import assert_close, assert_same, launches

import xarrgpu as xg


def stored(array):
    xg.evaluate(array)
    return array


def unchanged(array):
    return array


def check_chain(device, function, *hosts, kernels=1):
    """`function(xp, then, *arrays)` passes each reduction through `then`, which may store it."""

    def run(xp, then):
        arrays = [xp.array(host) for host in hosts]
        if xp is xg:
            xg.evaluate(*arrays)
        before, results = launches(device), function(xp, then, *arrays)
        results = results if isinstance(results, tuple) else (results,)
        if xp is xg:
            xg.evaluate(*results)
        return launches(device) - before, (*results, *arrays)

    (count, together), (_, apart) = run(xg, unchanged), run(xg, stored)
    for got, alone, expected in zip(together, apart, run(np, unchanged)[1], strict=True):
        assert_same(got, alone.get())
        assert_close(got, expected)
    assert count == kernels
