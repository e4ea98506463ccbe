"""Hot loops equal NumPy's, or those of a device that launches each instruction alone.

For a long run, in a shard for each worker:

    pytest tests/test_hot_loops.py -k shard -n 16 --backends cuda --fuzz-seconds 60

`--fuzz-operations` and `--fuzz-seed` work as they do for `test_fuzzing.py`.
"""

import math
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import variants
from fuzzing import rigs
from fuzzing.loops import Habits, Run
from fuzzing.shrinking import report, shrink
from fuzzing.twins import Fault, replay

from xarrgpu._engine.schedule.guards import Oracle

# Short loops meet more bodies, and so test the scheduler rather than what is cached.
SHORT = Habits(eras=3, turns=3)
FAILURES = ("allocation", "compilation", "launch")
# Each has the engine's rigs, and the loops' habits.
MIXES = {
    "plain": ((), Habits()),
    "batches": ((rigs.batches,), Habits()),
    "compiled": ((rigs.compiled,), Habits(lengths=(2, 5, 17, 40), eras=12)),
    "mirrors": ((rigs.uncompiled, rigs.mirrors), Habits(eras=4, turns=8, scopes=True)),
    "known": (
        (rigs.uncompiled, rigs.mirrors, rigs.known),
        Habits(lengths=(2, 2, 3), eras=3, turns=4, scopes=True),
    ),
    "known-failures": (
        (rigs.batches, rigs.failures, rigs.known),
        SHORT._replace(lengths=(2, 2, 3), failures=FAILURES),
    ),
    "large": ((rigs.uncompiled, rigs.all_is_large), SHORT),
    "tight": ((rigs.uncompiled, rigs.tight_bounds), SHORT),
    "scopes": ((rigs.batches,), Habits(eras=4, turns=12, scopes=True, shares=True)),
    "failures": ((rigs.batches, rigs.failures), Habits(failures=FAILURES)),
    "large-failures": (
        (rigs.uncompiled, rigs.all_is_large, rigs.tight_bounds, rigs.failures),
        SHORT._replace(failures=FAILURES),
    ),
    # Work on shared memory or under a budget starts in its call, which a launch can end halfway.
    "scopes-failures": (
        (rigs.uncompiled, rigs.failures),
        SHORT._replace(scopes=True, shares=True, failures=FAILURES[:2]),
    ),
}
# Where kernels are compiled, a device has batches of its own and rows fill several work-groups.
COMPILED_MIXES = (
    ((), Habits()),
    ((), Habits(lengths=(33, 64, 257, 700))),
    ((rigs.all_is_large,), Habits(lengths=(5, 64, 300))),
    ((), Habits(lengths=(4, 7, 300), scopes=True, shares=True)),
    ((rigs.known,), Habits(lengths=(2, 3, 70), scopes=True, shares=True)),
    ((rigs.tight_bounds,), Habits(lengths=(3, 7, 130))),
    ((rigs.failures,), Habits(lengths=(3, 7, 130), failures=FAILURES)),
)
QUICK = 3000
SUMMARY = (
    "{} agreed in {{statements:,}} statements of {{loops:,}} hot loops, with {{comparisons:,}} "
    "comparisons, {{schedules:,}} schedules and {{kernels:,}} kernels"
)


def is_long(config):
    return bool(config.getoption("--fuzz-operations") or config.getoption("--fuzz-seconds"))


def count_shards():
    return max(int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1)), len(MIXES))


def pytest_generate_tests(metafunc):
    if "shard" in metafunc.fixturenames:
        metafunc.parametrize("shard", range(count_shards() if is_long(metafunc.config) else 1))


@pytest.fixture
def eager(fresh_device, monkeypatch):
    """Give the judge. Neither device keeps what it has planned under a test's rigs."""
    if not fresh_device.limits.float64:
        pytest.skip("the loops need float64")
    rigs.small_blocks(monkeypatch)
    judge = variants.device(f"{fresh_device.backend}-eager")
    yield judge
    judge.close()
    fresh_device.close()


@pytest.fixture
def judge(fresh_device, record_property, capfd):
    """Give a function that carries out a run, and reports a short program if it fails."""

    def judge(run, *arguments):
        try:
            run.go(*arguments)
        except Fault as fault:
            # Under xdist, pytest would show nothing until every shard had ended.
            with capfd.disabled():
                print(f"\n{fresh_device}, {run.counts()}: {fault.reason}", file=sys.stderr)
            raise AssertionError(report(shrink(fault))) from fault.__cause__
        record_property("summed", (SUMMARY.format(fresh_device), run.counts()))
        assert run.comparisons > 0

    return judge


@pytest.mark.only("cpu")
@pytest.mark.parametrize("mix", MIXES)
def test_hot_loops_agree(eager, judge, mix, monkeypatch, pytestconfig):
    changes, habits = MIXES[mix]
    states = {rig: rig(monkeypatch) for rig in changes}
    run = Run(f"{pytestconfig.getoption('--fuzz-seed')} {mix}", eager)
    judge(run, habits, QUICK)
    assert run.comparisons > 100
    if rigs.batches in states:
        assert states[rigs.batches].launched
    if rigs.mirrors in states:
        assert states[rigs.mirrors].made
    if rigs.known in states:
        assert states[rigs.known].uploaded
    if rigs.failures in states:
        assert states[rigs.failures].blown == {*habits.failures}


@pytest.mark.only("cpu")
def test_threads_share_schedules_and_replays(fresh_device, eager, monkeypatch, pytestconfig):
    """Each runs the same loops on arrays of its own, while the caches keep starting afresh."""
    rigs.compiled(monkeypatch)
    rigs.tight_bounds(monkeypatch)
    seed, interval = pytestconfig.getoption("--fuzz-seed"), sys.getswitchinterval()

    def work(_):
        with fresh_device:
            return Run(seed, eager).go(Habits(scopes=True), QUICK // 3).comparisons

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(3) as threads:
            assert all(threads.map(work, range(3)))
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.main_devices
def test_a_shard_agrees(fresh_device, eager, judge, shard, monkeypatch, pytestconfig, tmp_path):
    is_host = fresh_device.backend == "cpu"
    mixes = [*MIXES.values()] if is_host else COMPILED_MIXES
    changes, habits = mixes[shard % len(mixes)]
    for rig in changes:
        rig(monkeypatch)
    total, seconds = map(pytestconfig.getoption, ("--fuzz-operations", "--fuzz-seconds"))
    wanted = total / count_shards() if total else math.inf if seconds else 40
    if fresh_device.is_gpu and not is_long(pytestconfig):
        wanted = 1000
    with (tmp_path / "program.txt").open("w") as journal:
        run = Run(f"{pytestconfig.getoption('--fuzz-seed')} shard {shard}", eager, journal)
        judge(run, habits, wanted, seconds)


@pytest.mark.only("cpu")
@pytest.mark.parametrize("on_offsets", [False, True], ids=["layouts", "offsets"])
def test_missing_guards_are_found(fresh_device, eager, monkeypatch, on_offsets):
    guards = Oracle.guards
    rigs.uncompiled(monkeypatch)
    with monkeypatch.context() as patches:
        patches.setattr(
            Oracle, "guards", lambda self, moves: () if moves == on_offsets else guards(self, moves)
        )
        with pytest.raises(Fault, match="not equal") as found:
            Run(0, eager).go(Habits(eras=12, turns=4), 100_000)
    fresh_device.close()
    assert replay("\n".join(found.value.lines), found.value.judge)


@pytest.mark.only("cpu")
@pytest.mark.parametrize("kind", ["allocation", "launch"])
def test_a_failure_at_each_place_in_a_replay_loses_and_repeats_nothing(eager, monkeypatch, kind):
    """The scans part the batches, between which temporaries live in the workspace."""
    batches, failures = rigs.batches(monkeypatch, apart="scan"), rigs.failures(monkeypatch)
    turn = """
        x1[1:] += x1[:-1]
        x3 = (x1 - x1[::-1].max(0)).cumsum(0) * x2
        x2 -= (x3 + x1.cumsum(1))[::-1]
        x1 ^= x2.T
        see(x3 + x1)
    """.strip()
    opening = [f"x{n} = xp.asarray(data({n}, (4, 4), 'int64'))" for n in (1, 2)]
    assert replay("\n".join([*opening, *[turn] * 6]))
    for count in range(8):
        launched, lines = batches.launched, [turn, f"fail({kind!r}, {count})", turn, turn]
        assert replay("\n".join([*opening, *lines, "see(x1)", "see(x2)"]))
        assert batches.launched > launched
    assert failures.blown == {kind}


@pytest.mark.only("cpu")
def test_the_judge_equals_numpy(eager):
    with eager:
        assert Run(0, eager).go(SHORT, QUICK // 2).comparisons > 100


@pytest.mark.only("cpu")
def test_the_judge_launches_each_instruction_alone(eager):
    with eager:
        assert replay("x1 = xp.asarray([1, 2])\nx2 = -(x1 * 2 + 1)")
    assert eager._runtime.launches >= 3
