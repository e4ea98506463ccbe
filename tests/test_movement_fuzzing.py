"""Random programs of views, joins, partial writes and stencils equal NumPy's.

`--fuzz-seed` chooses other programs, and `--fuzz-operations` sets the count of statements.
"""

from functools import cache

import numpy as np
import pytest
from fuzzing import rigs
from fuzzing.movements import Program
from support import assert_same

import xarrgpu as xg
from xarrgpu._engine import costs
from xarrgpu._engine.schedule.guards import Oracle
from xarrgpu._engine.schedule.lowering import Lowering
from xarrgpu._kernels import host_blocks, host_boxes, numpy_source

DTYPES = ("int64", "float64", "int32", "int16")


def launches_are_free(patch):
    rigs.all_is_large(patch)
    patch.setattr(costs, "_WORK_OF_A_LAUNCH", {False: 1, True: 1})


def indices_are_cheap(patch):
    """As on a GPU."""
    patch.setattr(costs, "may_compute_indices", lambda allowance, target: True)
    patch.setattr(costs, "free_work", lambda target: costs.FREE_REPEATED_WORK)


def in_boxes(patch):
    patch.setattr(host_boxes, "_POSITIONS_TO_A_BOX", 1)


class Table(np.ndarray):
    def take(self, offsets):
        assert np.min(offsets) >= 0, "a gather reads before its table"
        return np.asarray(self).take(offsets)


def strict_gathers(patch):
    """NumPy takes a negative offset from the end, where a GPU would fault."""
    rest_of = numpy_source.rest_of
    for module in (numpy_source, host_blocks):
        patch.setattr(module, "rest_of", lambda *place: rest_of(*place).view(Table))
    patch.setattr(host_blocks, "on_places", cache(numpy_source.on_places.__wrapped__))


# Each has the rigs, and the count of statements.
MIXES = {
    "plain": ((rigs.uncompiled, rigs.small_blocks, strict_gathers), 45),
    "compiled": ((rigs.compiled,), 10),
    "large": ((rigs.uncompiled, launches_are_free, strict_gathers), 45),
    "indexed": ((rigs.uncompiled, launches_are_free, indices_are_cheap, strict_gathers), 21),
    "tight": ((rigs.uncompiled, rigs.tight_bounds), 21),
    "boxes": ((rigs.uncompiled, in_boxes), 15),
}


def run(seed, statements, dtypes=DTYPES, repeats=3):
    """Each program runs at several sizes and offsets."""
    number = 0
    while statements > 0:
        length, dtype = 1 + number % 9, dtypes[number % len(dtypes)]
        for places in range(repeats):
            arguments = f"{seed} {number}", places, dtype
            found = Program(xg, *arguments, evaluate=xg.evaluate).run(length)
            for ours, theirs in zip(found, Program(np, *arguments).run(length), strict=True):
                assert_same(ours + 0, theirs + 0, f"Program(xp, *{arguments}).run({length})")
        number, statements = number + 1, statements - length


@pytest.mark.only("cpu")
@pytest.mark.parametrize("mix", MIXES)
def test_programs_agree(fresh_device, monkeypatch, pytestconfig, mix):
    changes, statements = MIXES[mix]
    for rig in changes:
        rig(monkeypatch)
    seed, wanted = map(pytestconfig.getoption, ("--fuzz-seed", "--fuzz-operations"))
    run(f"{seed} {mix}", wanted or statements)
    fresh_device.close()


@pytest.mark.main_devices
def test_compiled_kernels_agree(device, pytestconfig):
    seed, wanted = map(pytestconfig.getoption, ("--fuzz-seed", "--fuzz-operations"))
    run(seed, wanted or (150 if device.is_gpu else 3), ("int32", "int64"), repeats=1)


@pytest.mark.only("cpu")
def test_reads_before_a_window_are_found(fresh_device, monkeypatch):
    rigs.uncompiled(monkeypatch)
    strict_gathers(monkeypatch)
    monkeypatch.setattr(Lowering, "_validity", lambda self, context: None)
    x = xg.array(np.arange(300))
    with pytest.raises(AssertionError, match="before its table"):
        xg.pad(x, (2, 0)).get()
    fresh_device.close()


@pytest.mark.only("cpu")
def test_missing_guards_are_found(fresh_device, monkeypatch):
    rigs.uncompiled(monkeypatch)
    monkeypatch.setattr(Oracle, "guards", lambda self, moves: ())
    with pytest.raises((AssertionError, ValueError, TypeError, IndexError)):
        run("unguarded", 400, repeats=6)
    fresh_device.close()
