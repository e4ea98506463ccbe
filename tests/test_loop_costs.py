"""Loops stay cheap, whatever changes in them and whatever else is alive. All is told by counts."""

import ast
import random
import sys
import threading
from typing import NamedTuple

import numpy as np
import pytest
from support import ROOT, assert_same, is_pending, launches

import xarrgpu as xg
from xarrgpu._engine import IS_COMPILED

pytestmark = pytest.mark.composed

TURNS = 256


class Costs(NamedTuple):
    schedules: int
    kernels: int
    # For each turn: launches, and calls of Python functions.
    launches: float
    calls: float


def costs_of(device, step, warming=TURNS):
    """Run `step(k)` until the loop is warm, and count what the next turns take."""
    runtime, calls = device._runtime, 0

    def count(frame, event, argument):
        nonlocal calls
        calls += event == "call"

    for k in range(warming):
        step(k)
    before = runtime.schedules_made, len(runtime.kernels), runtime.launches
    sys.setprofile(count)
    try:
        for k in range(warming, warming + TURNS):
            step(k)
    finally:
        sys.setprofile(None)
    after = runtime.schedules_made, len(runtime.kernels), runtime.launches
    schedules, kernels, launched = np.subtract(after, before)
    return Costs(schedules, kernels, launched / TURNS, calls / TURNS)


def ones(*shape):
    return xg.asarray(np.ones(shape, "float32"))


def oscillator(scalar=lambda k: 0.5):
    """Return a step of six operations."""
    x, v = ones(64), ones(64)

    def step(k):
        nonlocal x, v
        v -= (x * scalar(k) + v) * 0.01
        x += v * 0.01

    return step


def test_a_warm_loop_only_records(fresh_device):
    found = costs_of(fresh_device, oscillator())
    assert (found.schedules, found.kernels) == (0, 0)
    assert found.launches <= 0.2
    assert found.calls <= 6 * 5


def test_a_loop_that_branches_at_random_meets_ever_fewer_new_sequences(fresh_device):
    x, y, choices = ones(512), ones(512), random.Random(0)

    def step(k):
        for _ in range(4):
            x[:] = x * 0.5 + y if choices.random() < 0.5 else y - x

    # Its turns would fill about 40 tapes, no two of them alike.
    assert costs_of(fresh_device, step, warming=8 * TURNS).schedules <= 15


def test_a_triangular_loop_keeps_long_tapes(fresh_device, monkeypatch):
    x, y, runs = ones(40, 512), ones(512), []
    monkeypatch.setattr(xg.Stream, "_begin_run", lambda stream: runs.append(stream))
    for i in range(1, 40):
        for j in range(i):
            x[i, :256] -= x[j, 256:] * y[256:]
        y[:256] = x[i, :256] + y[256:]
    # Its 819 assignments first branch after one turn, and again after two.
    assert 0 < len(runs) <= 819 // 8


def test_changing_scalars_cost_nothing(fresh_device):
    steady = costs_of(fresh_device, oscillator())
    changing = costs_of(fresh_device, oscillator(lambda k: 1 / (k + 1)), warming=20)
    assert (changing.schedules, changing.kernels) == (0, 0)
    assert changing.calls <= steady.calls + 1


def test_changing_offsets_cost_nothing(fresh_device):
    rows = ones(3 * TURNS + 1, 64)

    def loop(row_of):
        def step(k):
            row = row_of(k)
            rows[row + 1] = rows[row + 1] * 0.5 + rows[row]

        return step

    # A tape holds many turns, and is batched only after a dozen runs.
    rows_of = lambda k: k % 2 * 2, lambda k: k
    steady, moving = (costs_of(fresh_device, loop(f), warming=2 * TURNS) for f in rows_of)
    assert (moving.schedules, moving.kernels) == (0, 0)
    assert moving.launches <= 1.1
    assert IS_COMPILED or moving.calls <= 1.5 * steady.calls


def test_changing_sizes_need_no_schedule_or_kernel(fresh_device):
    x, y = ones(2 * TURNS + 2), ones(2 * TURNS + 2)

    def step(k):
        y[k + 1] = (x[: k + 1] * y[: k + 1]).max()

    found = costs_of(fresh_device, step)
    assert found.schedules == 0
    # A reduction has a few shapes of kernel.
    assert found.kernels <= 2
    assert found.launches <= 2.1
    assert found.calls <= 300


def test_a_scalar_read_at_each_step_needs_no_schedule(fresh_device):
    x = ones(64)

    def step(k):
        nonlocal x
        x *= 1 - 1 / (k + 2)
        assert float((x * x).sum()) > 0

    found = costs_of(fresh_device, step, warming=20)
    assert (found.schedules, found.kernels) == (0, 0)
    # The update, the sum, and its download.
    assert found.launches <= 3
    assert found.calls <= 200


def held_values():
    x = ones(64)
    return [x * k for k in range(300)]


def another_stream():
    with xg.Stream() as stream:
        return stream, ones(64) + 1


def an_ended_thread_s_tape():
    x = ones(64)
    thread = threading.Thread(target=x.__iadd__, args=(1,))
    thread.start()
    thread.join()
    return x


@pytest.mark.parametrize(
    "bystander",
    [held_values, another_stream, an_ended_thread_s_tape, lambda: ones(64).native()],
    ids=["arrays", "stream", "thread", "export"],
)
def test_what_else_is_alive_costs_a_loop_nothing(fresh_device, bystander):
    alone = costs_of(fresh_device, oscillator())
    alive = bystander()
    xg.evaluate(ones(1) + 1)
    beside = costs_of(fresh_device, oscillator())
    assert (beside.schedules, beside.kernels) == (0, 0)
    assert beside.launches <= alone.launches + 0.02
    # The compiled recorder's calls cannot be seen, so `.ci/oldest` counts them in the source.
    assert IS_COMPILED or beside.calls <= 1.15 * alone.calls
    del alive


@pytest.mark.parametrize("is_in_place", [False, True], ids=["values", "updates"])
def test_a_loop_of_37_calls_makes_few_schedules(fresh_device, is_in_place):
    """A cut at a fixed length would make 37."""
    functions = random.Random(0).choices([abs, xg.negative, xg.floor], k=36)
    x = ones(8)
    for _ in range(150):
        y = x
        for function in functions:
            y = function(y)
        if is_in_place:
            x += y
        else:
            x = y + x
        del y
    xg.evaluate(x)
    assert 0 < fresh_device._runtime.schedules_made <= 5


def test_unread_intermediates_get_no_memory(fresh_device):
    x, pool = ones(1 << 14), xg.Pool.current()
    before = pool.stats().in_use
    doubled = x * 2
    shifted = doubled + 1
    assert float((shifted * doubled).sum()) == 6 << 14
    assert is_pending(doubled)
    assert is_pending(shifted)
    assert pool.stats().peak_in_use < before + x.nbytes
    assert_same(shifted, np.full(1 << 14, 3, "float32"))


def test_work_that_nothing_can_read_is_not_launched(fresh_device):
    x = ones(64)
    before = launches(fresh_device)
    for _ in range(100):
        scratch = (x * 2).cumsum()
        scratch[1:] += x[1:]
        del scratch
    # A cut may fall where `scratch` is alive.
    assert launches(fresh_device) - before <= 20


def test_a_write_under_many_deferred_readers_takes_linear_time(fresh_device):
    def calls_for(count):
        x = ones(8)
        readers = [x * k for k in range(count)]
        calls = 0

        def count_call(frame, event, argument):
            nonlocal calls
            calls += 1

        sys.setprofile(count_call)
        try:
            x += 1
            xg.evaluate(x)
        finally:
            sys.setprofile(None)
        assert_same(readers[count // 2], np.full(8, count // 2, "float32"))
        return calls

    few = calls_for(256)
    assert calls_for(1024) <= 5 * few


def test_a_stream_s_block_may_hold_nothing_but_another_s_deferred_value(fresh_device):
    y = xg.full(5, 2, "float32") + 1
    xg.evaluate(xg.ones(3, "float32"))
    with xg.Stream():
        y + 1
    assert_same(y, np.full(5, 3, "float32"))


def test_nothing_outside_the_engine_reads_an_array_s_representation():
    package, readers = ROOT / "xarrgpu", []
    for path in sorted(package.rglob("*.py")):
        text = path.read_text(encoding="utf-8")
        if "_engine" in path.parts or not ("_buffer" in text or "_offset" in text):
            continue
        # Outside an array's own classes, `self` may have attributes of these names.
        is_array = "_array" in path.parts
        readers += [
            f"{path.relative_to(package)}:{node.lineno}"
            for node in ast.walk(ast.parse(text))
            if isinstance(node, ast.Attribute)
            and node.attr in ("_buffer", "_offset")
            and (is_array or ast.unparse(node.value) != "self")
        ]
    assert readers == []
