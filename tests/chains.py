"""Compares a program whose reductions may be fused with one that stores each of them."""

import numpy as np
from support import assert_close, assert_same

import xarrgpu as xg


def stored(array):
    xg.evaluate(array)
    return array


def unchanged(array):
    return array


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def check_chain(function, *hosts, kernels=1):
    """`function(xp, then, *arrays)` passes each reduction through `then`, which may store it."""

    def run(xp, then):
        arrays = [xp.array(host) for host in hosts]
        if xp is np:
            return 0, (*as_tuple(function(xp, then, *arrays)), *arrays)
        xg.evaluate(*arrays)
        with xg.profile() as profile:
            results = as_tuple(function(xp, then, *arrays))
            xg.evaluate(*results, *arrays)
        return sum(record.kind == "kernel" for record in profile.records), (*results, *arrays)

    (count, together), (_, apart) = run(xg, unchanged), run(xg, stored)
    for got, alone, expected in zip(together, apart, run(np, unchanged)[1], strict=True):
        assert_same(got, alone.get())
        assert_close(got, expected)
    assert count == kernels, f"{count} kernels"


def softmax(xp, then, x, axis=-1):
    e = xp.exp(x - then(x.max(axis, keepdims=True)))
    return e / then(e.sum(axis, keepdims=True))
