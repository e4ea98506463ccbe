"""Random programs equal NumPy's, and stop doing so when a safeguard of the engine is removed.

For a long run: pytest tests/test_fuzzing.py --fuzz-operations 100000 --fuzz-seed 1 --backends cpu
"""

import pytest
from fuzzing.machine import MODES, fuzz, report
from fuzzing.shrinking import shrink
from fuzzing.twins import Fault, replay

from xarrgpu._runtime import pool
from xarrgpu._runtime.pool import Pool
from xarrgpu._runtime.stream import Stream
from xarrgpu._tensor import overlap, pending

# Operations of a quick run. Beyond the CPU backend, nearly each one compiles a kernel.
QUICK = {
    "small": 2500,
    "large": 800,
    "small-streams": 800,
    "small-stress": 600,
    "large-stress": 400,
}
QUICK_COMPILED = 7


@pytest.fixture(autouse=True)
def _treat_large_arrays_as_heavy(monkeypatch):
    monkeypatch.setattr(pool, "HEAVY", pool.LARGE)


@pytest.mark.main_devices
@pytest.mark.parametrize("mode", MODES)
def test_random_programs_equal_numpy(fresh_device, mode, pytestconfig, record_property):
    if not fresh_device.limits.float64:
        pytest.skip("NumPy's promotion needs float64")
    if total := pytestconfig.getoption("--fuzz-operations"):
        operations, steps = -(-total * QUICK[mode] // sum(QUICK.values())), 25
    elif fresh_device.backend == "cpu":
        operations, steps = QUICK[mode], 25
    else:
        operations, steps = QUICK_COMPILED, 4
    try:
        tally = fuzz(MODES[mode], operations, pytestconfig.getoption("--fuzz-seed"), steps)
    except Fault as fault:
        raise AssertionError(report(fault)) from fault.__cause__
    summary = " equalled NumPy in {operations:,} operations of {programs:,} random programs"
    counts = {"programs": tally.programs, "operations": tally.operations}
    record_property("summed", (f"{fresh_device}{summary}", counts))
    assert tally.comparisons >= tally.programs
    assert tally.refused <= 5 + tally.operations // 10, "the programs are mostly invalid"


# These replace a function's code, since many modules import it by name, and some do so lazily.


def keep_readers_pending(monkeypatch):
    monkeypatch.setattr(pending.readers_of, "__code__", (lambda *_, **__: []).__code__)


def ignore_overlap(monkeypatch):
    for check in (overlap.overlapping, overlap.conflicts):
        monkeypatch.setattr(check, "__code__", (lambda *_, **__: []).__code__)


def never_wait_for_streams(monkeypatch):
    monkeypatch.setattr(Stream, "_await", lambda self, marks: None)


def reuse_busy_memory(monkeypatch):
    shelve = Pool._shelve

    def shelve_without_marks(self, block):
        block.written, block.reads = None, {}
        shelve(self, block)

    monkeypatch.setattr(Pool, "_shelve", shelve_without_marks)


@pytest.mark.only("cpu")
@pytest.mark.parametrize(
    ("sabotage", "mode"),
    [
        (keep_readers_pending, "small"),
        (ignore_overlap, "large"),
        (never_wait_for_streams, "small-stress"),
        (reuse_busy_memory, "small-stress"),
    ],
)
def test_a_missing_safeguard_is_found(fresh_device, monkeypatch, sabotage, mode):
    with monkeypatch.context() as patches:
        sabotage(patches)
        with pytest.raises(Fault) as found:
            fuzz(MODES[mode], 20_000)
    fresh_device.close()
    assert replay("\n".join(found.value.lines))


@pytest.mark.only("cpu")
def test_a_failing_program_is_shortened(fresh_device, monkeypatch):
    keep_readers_pending(monkeypatch)
    needed = ["x1 = xp.asarray([1, 2])", "x3 = x1 + 1", "x1.fill(0)", "see(x3)"]
    padded = [needed[0], "x2 = x1 * 2", "see(x2)", needed[1], "x2 += 1", *needed[2:]]
    with pytest.raises(Fault) as found:
        replay("\n".join(padded))
    assert shrink(found.value).lines == needed
