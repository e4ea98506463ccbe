"""The scheduler's passes, from instructions and their parameters to steps, with no device."""

from typing import NamedTuple

import numpy as np
import pytest

from xarrgpu._engine import costs
from xarrgpu._engine.instructions import Role, instruction, mapping
from xarrgpu._engine.layout import SCALAR, Layout, dense, strided
from xarrgpu._engine.schedule import schedule
from xarrgpu._engine.schedule.dependences import connect
from xarrgpu._engine.schedule.graph import Cause, State, View, statements_of
from xarrgpu._engine.schedule.guards import Oracle, hold
from xarrgpu._engine.schedule.liveness import without_dead
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.program import Builder, identity

FLOAT = np.dtype("float32")
GPU = costs.Target(is_host=False, argument_bytes=4096)
HEAVY = 1 << 22


class Array(NamedTuple):
    slot: int
    layout: Layout
    offset: int = 0

    def part(self, start, length, step=1):
        return Array(self.slot, strided((length,), (step,)), start * FLOAT.itemsize)


class Sketch:
    """Writes what a tape would hold."""

    def __init__(self, size=16):
        self.uses, self.parameters, self._slots, self._layout = [], [0], 0, dense((size,))

    def array(self, layout=None):
        self._slots += 1
        return Array(self._slots - 1, layout or self._layout)

    def _append(self, own, arrays, *added):
        self.uses.append((own, tuple(each.slot for each in arrays)))
        self.parameters += [*(part for each in arrays for part in each[1:]), *added]
        return arrays[-1]

    def map(self, operation, *inputs, out=None):
        builder = Builder()
        loads = [builder.add(ops.LOAD, FLOAT, k) for k in range(len(inputs))]
        program = builder.finish(builder.add(operation, FLOAT, *loads))
        target = out or self.array(inputs[0].layout.result)
        return self._append(mapping(program, out is None), [*inputs, target])

    def reduce(self, x):
        own = instruction(Role.GENERATE, identity(FLOAT), (FLOAT,), (True,))
        return self._append(own, [x, self.array(SCALAR)], x.layout, object())

    def call(self, x, is_kept=False):
        own = instruction(Role.CALL, 1, (FLOAT,), (True,), is_kept=is_kept)
        return self._append(own, [x, self.array()], b"", object())

    def state(self, live, demanded=(), **rare):
        slots = {each.slot for each in (*live, *demanded)}
        is_live = tuple(slot in slots for slot in range(self._slots))
        return State(Cause.NEED, tuple(each.slot for each in demanded), is_live, **rare)

    def connected(self, *arrays):
        state, statements = self.state(*arrays), statements_of(self.uses)
        connect(statements, state, Oracle(self.parameters, state), GPU)
        return statements

    def survivors(self, *arrays):
        state = self.state(*arrays)
        kept = without_dead(self.connected(*arrays), state, Oracle(self.parameters, state))
        return [statement.position for statement in kept]

    def scheduled(self, *arrays, **rare):
        return schedule(self.uses, self.parameters, self.state(*arrays, **rare), GPU)


def positions(steps):
    return [step.positions for step in steps]


def slots(views):
    return [view.slot for view in views]


# Dependences.


def test_a_load_takes_the_value_of_a_store_to_the_same_view():
    tape = Sketch()
    x = tape.array()
    tape.map(ops.NEGATIVE, x, out=x)
    y = tape.map(ops.SQRT, x)
    store, load = tape.connected([x, y])
    assert load.values[0].operands == store.values


@pytest.mark.parametrize("part", [(1, 8), (0, 8, 2), (0, 9)], ids=["offset", "step", "length"])
def test_a_load_that_a_store_does_not_cover_needs_the_store_in_memory(part):
    tape = Sketch()
    x = tape.array()
    tape.map(ops.NEGATIVE, x.part(0, 8), out=x.part(0, 8))
    y = tape.map(ops.SQRT, x.part(*part))
    store, load = tape.connected([y])
    assert "another view" in store.values[0].must_store
    assert type(load.values[0].operands[0]) is View


def test_only_what_is_demanded_or_written_must_be_stored():
    tape = Sketch()
    x = tape.array()
    dropped, held, demanded = (tape.map(ops.SQRT, x) for _ in range(3))
    tape.map(ops.NEGATIVE, dropped, out=x)
    values = [statement.values[0] for statement in tape.connected([x, held], [demanded])]
    assert [bool(value.must_store) for value in values] == [False, False, True, True]
    assert [value.is_held for value in values] == [False, True, False, False]


# Liveness.


def test_what_nothing_can_read_is_dropped():
    tape = Sketch()
    x, dead = tape.array(), tape.array()
    y = tape.map(ops.SQRT, x)
    tape.reduce(tape.map(ops.NEGATIVE, y))
    tape.map(ops.ADD, dead, y, out=dead)
    z = tape.map(ops.SQUARE, y)
    assert tape.survivors([x], [z]) == [0, 4]


def test_a_store_that_is_overwritten_unread_is_dropped():
    tape = Sketch()
    x, y = tape.array(), tape.array()
    tape.map(ops.SQRT, x, out=y)
    tape.map(ops.NEGATIVE, x, out=y)
    assert tape.survivors([x, y]) == [1]


@pytest.mark.parametrize("is_kept", [False, True])
def test_a_kept_call_runs_with_its_producers_though_nothing_reads_it(is_kept):
    tape = Sketch()
    tape.call(tape.map(ops.SQRT, tape.array()), is_kept)
    assert tape.survivors([]) == [0, 1] * is_kept


def test_a_write_to_shared_memory_outlives_its_array():
    tape = Sketch()
    x = tape.array()
    tape.map(ops.SQRT, x, out=x)
    assert not tape.scheduled([]).steps
    assert len(tape.scheduled([], shared=((0, 0),)).steps) == 1


# Fusion.


def test_a_chain_is_one_kernel_and_what_is_held_is_deferred():
    tape = Sketch()
    x = tape.array()
    y = tape.map(ops.NEGATIVE, x)
    z = tape.map(ops.ADD, tape.map(ops.SQUARE, y), x)
    found = tape.scheduled([x, y], [z])
    assert positions(found.steps) == [[0, 1, 2]]
    assert (slots(found.steps[0].inputs), slots(found.steps[0].outputs)) == ([x.slot], [z.slot])
    assert [slots(step.outputs) for step in found.deferred] == [[y.slot]]


def test_a_reduction_absorbs_its_producer_and_a_call_does_not():
    for consume, expected in ((Sketch.reduce, [[0, 1]]), (Sketch.call, [[0], [1]])):
        tape = Sketch()
        result = consume(tape, tape.map(ops.SQUARE, tape.array()))
        assert positions(tape.scheduled([result]).steps) == expected


def test_updates_that_read_each_other_share_a_kernel():
    tape = Sketch()
    x, v = tape.array(), tape.array()
    tape.map(ops.SUBTRACT, v, x, out=v)
    tape.map(ops.ADD, x, v, out=x)
    (step,) = tape.scheduled([x, v]).steps
    assert slots(step.outputs) == [v.slot, x.slot]


@pytest.mark.parametrize("length", [16, 8], ids=["alike", "shorter"])
def test_a_held_reader_is_stored_by_the_write_or_before_it(length):
    tape = Sketch()
    x = tape.array()
    y = tape.map(ops.SQRT, x.part(0, length))
    tape.map(ops.NEGATIVE, x, out=x)
    found = tape.scheduled([x, y])
    assert positions(found.steps) == ([[0, 1]] if length == 16 else [[0], [1]])
    assert not found.deferred


def shifted(source, target, step=1):
    tape = Sketch(64)
    x = tape.array()
    tape.map(ops.NEGATIVE, x.part(source, 8, step), out=x.part(target, 8, step))
    return tape, x


@pytest.mark.parametrize(
    ("source", "target", "step", "temporaries"),
    [(0, 0, 1, 0), (0, 1, 1, 1), (7, 0, 1, 1), (8, 0, 1, 0), (0, 1, 2, 0), (0, 2, 2, 1)],
)
def test_only_a_write_in_its_own_way_takes_a_temporary(source, target, step, temporaries):
    tape, x = shifted(source, target, step)
    found = tape.scheduled([x])
    assert (found.temporaries, len(found.steps)) == (temporaries, 1 + temporaries)


def test_nothing_that_reads_shared_memory_is_deferred():
    tape = Sketch()
    x = tape.array()
    y = tape.map(ops.SQRT, x)
    assert positions(tape.scheduled([x, y]).deferred) == [[0]]
    assert positions(tape.scheduled([x, y], shared=((0, 0),)).steps) == [[0]]


def test_no_kernel_outgrows_its_bounds():
    tape = Sketch()
    total = tape.array()
    for _ in range(3 * costs.MAX_INPUTS):
        total = tape.map(ops.ADD, total, tape.array())
    steps = tape.scheduled([], [total]).steps
    assert 3 < len(steps) < 6
    assert max(len(step.inputs) for step in steps) <= costs.MAX_INPUTS


def test_a_costly_value_is_not_recomputed_along_a_broadcast():
    for operation, kernels in ((ops.NEGATIVE, 1), (ops.SIN, 2)):
        tape = Sketch()
        row = tape.map(operation, tape.array())
        result = tape.map(ops.ADD, tape.array(dense((16, 16))), row)
        assert len(tape.scheduled([], [result]).steps) == kernels


# Memory.


def test_a_dead_buffer_is_freed_by_its_last_use():
    tape = Sketch()
    x = tape.array()
    y = tape.call(x)
    z = tape.call(y)
    result = tape.map(ops.ADD, y, z)
    steps = tape.scheduled([], [result]).steps
    assert [sorted(step.frees) for step in steps] == [[x.slot], [], [y.slot, z.slot]]


def test_the_input_of_a_deferred_value_is_not_freed():
    tape = Sketch()
    x = tape.array()
    held, total = tape.map(ops.SQRT, x), tape.reduce(x)
    assert [step.frees for step in tape.scheduled([held, total]).steps] == [[]]


@pytest.mark.parametrize(
    ("size", "is_live", "is_reversed", "donates"),
    [
        (HEAVY, False, False, True),
        (16, False, False, False),
        (HEAVY, True, False, False),
        (HEAVY, False, True, False),
    ],
)
def test_a_heavy_result_takes_over_a_dead_input_that_is_in_step(
    size, is_live, is_reversed, donates
):
    tape = Sketch(size)
    x = tape.array()
    y = tape.map(ops.SQRT, x.part(size - 1, size, -1) if is_reversed else x)
    (step,) = tape.scheduled([x] * is_live, [y]).steps
    assert step.donors == ({y.slot: x.slot} if donates else {})


# Guards.


def serves(found, tape):
    parameters = found.derivations.extend(tape.parameters, [])
    return hold(found.layout_guards, parameters) and hold(found.offset_guards, parameters)


def test_a_schedule_serves_other_offsets_until_they_overlap():
    tape, x = shifted(8, 0)
    found = tape.scheduled([x])
    assert serves(found, shifted(30, 11)[0])
    assert serves(found, shifted(0, 1, step=2)[0])
    assert not serves(found, shifted(7, 0)[0])
    assert not serves(found, shifted(8, 0, step=2)[0])


def test_a_schedule_that_forwards_a_store_serves_only_equal_views():
    def forwarding(written, read):
        tape = Sketch(64)
        x, y = tape.array(), tape.array()
        tape.map(ops.NEGATIVE, y.part(0, 8), out=x.part(*written))
        return tape, x, tape.map(ops.SQRT, x.part(*read))

    tape, x, result = forwarding((3, 8), (3, 8))
    found = tape.scheduled([x], [result])
    assert len(found.steps) == 1
    assert serves(found, forwarding((20, 8), (20, 8))[0])
    assert not serves(found, forwarding((3, 8), (4, 8))[0])
    assert not serves(found, forwarding((3, 8), (3, 8, 2))[0])
