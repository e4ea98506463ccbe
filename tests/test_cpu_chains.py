"""On the CPU backend a chain is one launch, and has the bits of its steps in each of its forms."""

import numpy as np
import pytest
import tiering
import variants
from chains import check_chain, softmax
from support import random
from test_chains import norm_and_softmax, standardised_in_place, statistics, unit_vectors

import xarrgpu as xg
from xarrgpu._kernels import host_chains, host_stages
from xarrgpu._kernels import operations as ops

pytestmark = [pytest.mark.only("cpu"), pytest.mark.usefixtures("device")]


def log_softmax(xp, then, x):
    shifted = x - then(x.max(-1, keepdims=True))
    return shifted - xp.log(then(xp.exp(shifted).sum(-1, keepdims=True)))


def masked_softmax(xp, then, x, mask):
    return softmax(xp, then, x + mask)


def centred_differences(xp, then, x):
    steps = xp.roll(x, 1, 0) - x
    return steps - then(steps.max(-1, keepdims=True))


@pytest.mark.parametrize("tier", ["numpy", "llvm"])
def test_small_chains(tier):
    with tiering.on(tier):
        check_chain(norm_and_softmax, random((31, 45)), random(45))
        check_chain(standardised_in_place, random((37, 10)))
        check_chain(unit_vectors, random((5500, 3)))
        check_chain(statistics, random(70_001))
        check_chain(log_softmax, random((7, 45)))


@pytest.mark.parametrize("tier", ["numpy", "numba"])
@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (norm_and_softmax, [(1031, 132), (132,)]),
        (log_softmax, [(130, 16384)]),
        (unit_vectors, [(50_001, 3)]),
        (masked_softmax, [(3, 5, 301, 67), (5, 1, 67)]),
        (centred_differences, [(1031, 132)]),
        (statistics, [(700_001,)]),
        (lambda xp, then, x: statistics(xp, then, x, 0), [(3001, 130)]),
        (lambda xp, then, x: softmax(xp, then, x, 1), [(301, 20, 30)]),
    ],
)
def test_large_chains(tier, function, shapes, monkeypatch):
    works, compiled = [], host_chains.Chained.compiled
    monkeypatch.setattr(
        host_chains.Chained, "compiled", lambda *given: works.append(compiled(*given)) or works[-1]
    )
    with tiering.on(tier):
        check_chain(function, *[random(shape, seed=seed) for seed, shape in enumerate(shapes)])
    assert all(works)
    assert bool(works) == (tier == "numba")


def test_a_chain_on_a_device_that_gives_everything_to_numba():
    with variants.device("cpu-numba"):
        check_chain(softmax, random((7, 45)))


def test_lines_that_leave_the_cache_keep_their_own_kernels():
    check_chain(lambda xp, then, x: x - then(x.max(0)), random((400, 400)), kernels=2)


def test_costly_values_are_computed_once_and_only_where_they_vary(fresh_device, monkeypatch):
    cuts = []
    monkeypatch.setattr(
        host_chains, "stages_of", lambda *given: cuts.append(host_stages.Stages(*given)) or cuts[-1]
    )
    x = xg.asarray(random((7, 45)))
    grown = xg.exp(x - x.max(-1, keepdims=True))
    result = grown / xg.log1p((grown * 2).sum(-1, keepdims=True))
    del grown
    assert np.isfinite(xg.asnumpy(result)).all()
    costly = [
        (node.operation, stage.per_line)
        for stage in cuts[0].stages
        for node in stage.program.nodes
        if node.operation.approximate
    ]
    assert costly == [(ops.EXP, False), (ops.LOG1P, True)]
