"""Random programs equal NumPy's, and stop doing so when a safeguard of the engine is removed.

For a long run, in a shard for each worker:

    pytest tests/test_fuzzing.py -k shard -n 16 --backends cuda --fuzz-operations 100000

Add `--fuzz-seed` for other programs, and `--fuzz-seconds` for a deadline. After a crash or a hang,
each shard's last program is in `program.txt`, under `--basetemp`.
"""

import contextlib
import itertools
import math
import os
import sys

import pytest
from fuzzing import twins
from fuzzing.machine import Campaign
from fuzzing.rarities import INTEGER_READS, READS
from fuzzing.shrinking import report, shrink
from fuzzing.takes import HUGE, LARGE, SMALL, Mode, Take
from fuzzing.twins import Fault, replay
from hypothesis.internal.conjecture import providers
from tiering import held_to

from xarrgpu._engine import entering, overlap
from xarrgpu._kernels import host_blocks
from xarrgpu._runtime import pool
from xarrgpu._runtime.pool import Pool
from xarrgpu._runtime.stream import Stream

MODES = {
    "small": Mode(SMALL),
    "large": Mode(LARGE),
    "huge": Mode(HUGE),
    "small-streams": Mode(SMALL, streams=True),
    "small-stress": Mode(SMALL, streams=True, stress=True),
    "large-stress": Mode(LARGE, streams=True, stress=True),
}
# Operations of a quick run. Beyond the CPU backend, every other one compiles a kernel.
QUICK = {
    "small": 2500,
    "large": 800,
    "huge": 70,
    "small-streams": 800,
    "small-stress": 600,
    "large-stress": 400,
}
QUICK_COMPILED = 7
# The shards of a long run take these sizes in turn, with operations in these proportions.
SHARDS = ((SMALL, 5), (LARGE, 5), (HUGE, 1), (SMALL, 5))
SUMMARY = (
    "{} equalled NumPy in {{operations:,}} operations, with {{comparisons:,}} comparisons and "
    "{{kernels:,}} kernels: {{takes:,}} takes of {{programs:,}} random programs, whose first takes "
    "had {{first_operations:,}} operations"
)


def is_long(config):
    return bool(config.getoption("--fuzz-operations") or config.getoption("--fuzz-seconds"))


def count_shards():
    return max(int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1)), len(SHARDS))


def pytest_generate_tests(metafunc):
    if "shard" in metafunc.fixturenames:
        metafunc.parametrize("shard", range(count_shards() if is_long(metafunc.config) else 1))


@pytest.fixture(autouse=True)
def _treat_large_arrays_as_larger(monkeypatch):
    monkeypatch.setattr(pool, "HEAVY", pool.LARGE)
    # The CPU backend reads all of a block before it writes any, which would hide an overlap.
    monkeypatch.setattr(host_blocks, "BLOCK_SIZE", 1 << 14)


@pytest.fixture(autouse=True)
def _let_the_seed_alone_choose(monkeypatch):
    """Hypothesis also draws the constants in whichever of our modules happen to be loaded."""
    if hasattr(providers, "_get_local_constants"):
        monkeypatch.setattr(providers, "_get_local_constants", providers.Constants)


@pytest.fixture
def carry_out(fresh_device, record_property, capfd):
    """Give a function that runs a campaign through its (mode, share) phases, and judges it."""
    if not fresh_device.limits.float64:
        pytest.skip("NumPy's promotion needs float64")

    def carry_out(campaign, phases):
        try:
            for mode, until in phases:
                # No program runs often enough for the CPU backend to turn to numba by itself.
                with held_to("numba") if mode.sizes is HUGE else contextlib.nullcontext():
                    campaign.run(mode, until)
        except Fault as fault:
            # Under xdist, pytest would show nothing until every shard had ended.
            with capfd.disabled():
                print(f"\n{fresh_device}, {campaign.counts()}: {report(fault)}", file=sys.stderr)
            raise AssertionError(report(shrink(fault))) from fault.__cause__
        record_property("summed", (SUMMARY.format(fresh_device), campaign.counts()))
        assert campaign.comparisons >= len(campaign.plots) > 0
        assert campaign.refused <= 5 + campaign.operations // 10, "the programs are mostly invalid"

    return carry_out


@pytest.mark.main_devices
@pytest.mark.parametrize("mode", MODES)
def test_random_programs_equal_numpy(fresh_device, carry_out, mode, pytestconfig):
    operations, steps = (QUICK[mode], 25) if fresh_device.backend == "cpu" else (QUICK_COMPILED, 4)
    campaign = Campaign(pytestconfig.getoption("--fuzz-seed"), operations, steps=steps)
    carry_out(campaign, [(MODES[mode], 1)])
    assert campaign.kernels() or mode != "huge" or fresh_device.backend != "cpu"


@pytest.mark.main_devices
def test_a_shard_equals_numpy(carry_out, shard, pytestconfig, tmp_path):
    shards = [SHARDS[k % len(SHARDS)] for k in range(count_shards())]
    sizes, weight = shards[shard]
    wanted = math.inf if is_long(pytestconfig) else QUICK_COMPILED
    if total := pytestconfig.getoption("--fuzz-operations"):
        wanted = math.ceil(total * weight / sum(each for _, each in shards))
    seed = f"{pytestconfig.getoption('--fuzz-seed')} shard {shard}"
    # A device that has had a second stream never returns to the paths for one, so those go first.
    phases = [(Mode(sizes), 0.25), (Mode(sizes, True), 0.55), (Mode(sizes, True, True), 1)]
    with (tmp_path / "program.txt").open("w") as journal:
        seconds = pytestconfig.getoption("--fuzz-seconds")
        carry_out(Campaign(seed, wanted, seconds, journal=journal), phases)


@pytest.mark.only("cpu")
def test_a_campaign_ends_at_its_deadline(fresh_device):
    campaign = Campaign(0, 10**9, seconds=0.05).run(MODES["small"])
    assert campaign.operations < campaign.wanted


@pytest.mark.only("cpu")
def test_another_take_has_other_lines_and_mostly_the_same_expressions(fresh_device):
    campaign = Campaign(0, 300).run(MODES["small"])
    forms, campaign.wanted = fresh_device._runtime.forms, math.inf
    known, scripts = len(forms), set()
    for plot in campaign.plots * 2:
        take = Take(plot, campaign)
        for step in plot.steps:
            take.step(*step)
        take.close()
        scripts.add(tuple(take.twins.lines))
    assert campaign.fault is None
    assert len(scripts) == 2 * len(campaign.plots)
    assert len(forms) < 1.7 * known


def keep_readers_pending(monkeypatch):
    prepare = entering._prepare_write

    def prepare_without_readers(tape, buffer):
        buffer.readers = None
        prepare(tape, buffer)

    monkeypatch.setattr(entering, "_prepare_write", prepare_without_readers)


def ignore_overlap(monkeypatch):
    # Its code is replaced, since the guards hold on to the function.
    monkeypatch.setattr(overlap.conflicts, "__code__", (lambda *_: False).__code__)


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
            Campaign(0, 20_000).run(MODES[mode])
    fresh_device.close()
    assert replay("\n".join(found.value.lines))


@pytest.mark.only("cuda", "opencl")
def test_another_library_works_unseen_and_late(fresh_device, monkeypatch):
    """The result is right only because our streams wait for that library's."""
    program = """
        x1 = xp.asarray(data(0, (5, 4), 'int32'))
        e2 = export(x1[::-1, 1:])
        e3 = foreign_copy(e2)
        see(e3)
        enter(1)
        lag(e2)
        poke(e2, 1)
        see(x1)
    """
    monkeypatch.setattr(twins, "LAG_SECONDS", 0.3)
    assert replay(program)
    monkeypatch.setattr(Stream, "_partners", lambda self, operands: ())
    with pytest.raises(Fault, match="not equal"):
        replay(program)


@pytest.mark.only("opencl")
def test_another_library_s_two_queues_share_memory(fresh_device, monkeypatch):
    """We order the second queue at its hand-over, and the library orders its later work."""
    monkeypatch.setattr(twins, "LAG_SECONDS", 0.1)
    # The first turn spends the lag on compiling.
    for _ in range(2):
        assert replay("""
            e1 = foreign(data(6, (7, 3), 'int32'))
            x2 = xp.asarray(e1, copy=False)
            lag(e1)
            poke(e1, 1)
            enter(2)
            e3 = export(x2)
            see(e3)
            lag(e3)
            e4 = foreign_copy(e3)
            poke(e1, 0)
            see(e4)
        """)


@pytest.mark.main_devices
def test_a_bad_index_is_raised_in_time_beside_a_late_library(fresh_device):
    # The first turn spends the lag on compiling.
    for _ in range(3):
        assert replay("""
            x1 = xp.asarray(data(92, (51, 51), 'int64'))
            x2 = xp.asarray(data(91, (51,), 'int8'))
            e4 = foreign(data(83, (51, 51), 'float16'))
            enter(1)
            lag(e4)
            x7 = xp.minimum(x2, x1[37, ::-1])
            x8 = xp.from_dlpack(x2[26:51])
            i11 = x8[0:3] % 51
            see_index_error(x7[:25], i11, 1)
        """)


@pytest.mark.only("cpu")
@pytest.mark.parametrize(
    "template", [*READS, *INTEGER_READS, "{x}.argmax({a})", "{x}.argmin({a}, keepdims=True)"]
)
def test_results_have_numpys_memory_order(device, template):
    """It decides what later calls see, which random programs find only by luck."""
    for axes in itertools.permutations(range(3)):
        lines = [f"x1 = xp.asarray(data(0, (3, 4, 5), 'int64')).transpose({axes})"]
        lines.append("i2 = xp.asarray([0, 2, 1])")
        for axis in range(3):
            call = template.format(x="x1", y="x1", m="(x1 > 0)", i="i2", a=axis, k=2)
            lines.append(f"see(({call}).ravel('K'))")
        # NumPy cannot view every layout as another type.
        assert replay("\n".join(lines)) or ".view(" in template


@pytest.mark.only("cpu")
def test_a_failing_program_is_shortened(fresh_device, monkeypatch):
    keep_readers_pending(monkeypatch)
    # The first look ends the tape, and so defers `x3`.
    needed = ["x1 = xp.asarray([1, 2])", "x3 = x1 + 1", "see(x1 * 3)", "x1.fill(0)", "see(x3)"]
    padded = [needed[0], "x2 = x1 * 2", "see(x2)", needed[1], "x2 += 1", *needed[2:]]
    with pytest.raises(Fault) as found:
        replay("\n".join(padded))
    assert shrink(found.value).lines == needed
