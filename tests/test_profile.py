import itertools
import json
import time

import matplotlib.figure
import numpy as np
import pytest
from holding import held
from support import assert_same, random

import xarrgpu as xg
from xarrgpu._flow import summary, timeline
from xarrgpu._runtime.observing import observers

pytestmark = pytest.mark.main_devices

SIZE = 1 << 20


def test_each_piece_of_work_is_recorded_in_order(fresh_device):
    host = random(SIZE)
    began = time.perf_counter()
    with xg.profile() as profile, xg.Stream() as stream:
        result = (2 * xg.asarray(host) + 1).get()
    elapsed = time.perf_counter() - began
    assert_same(result, 2 * host + 1)
    assert not observers
    compiles = [record for record in profile.records if record.kind == "compile"]
    work = [record for record in profile.records if record.kind != "compile"]
    assert [record.name for record in compiles] == ["multiply, add"]
    assert [(r.kind, r.name, r.nbytes) for r in work] == [
        ("upload", "upload", 4 * SIZE),
        ("kernel", "multiply, add", 8 * SIZE),
        ("download", "download", 4 * SIZE),
    ]
    assert {(r.device, r.stream) for r in profile.records} == {(fresh_device, stream)}
    assert all(0 < r.start < r.end < elapsed + 1e-3 and r.host_time > 0 for r in profile.records)
    assert all(first.end <= second.start + 1e-5 for first, second in itertools.pairwise(work))


def test_it_has_the_pending_work_of_its_block_alone(device):
    x = xg.ones(10, "float32")
    before = x + x
    with xg.profile() as outer:
        x.fill(2)
        with xg.profile() as inner:
            inside = 2 * x + 1
    x.fill(3)
    names = [[r.name for r in each.records if r.kind == "kernel"] for each in (outer, inner)]
    assert names == [["fill", "multiply, add"], ["multiply, add"]]
    assert (before.get()[0], inside.get()[0]) == (2, 5)


def test_times_are_the_devices_and_streams_are_not_serialised(device):
    slow, fast = xg.Stream(), xg.Stream()
    first, second = xg.ones(SIZE, "float32"), xg.ones(SIZE, "float32")
    with xg.profile() as profile:
        second.fill(1, stream=fast)
        xg.synchronize()
        with held(slow):
            first.fill(2, stream=slow)
            second.fill(3, stream=fast)
            fast.synchronize()
            time.sleep(0.05)
    _, early, late = profile.records
    assert (early.stream, late.stream) == (fast, slow)
    assert late.start > early.end + 0.04


@pytest.mark.composed
@pytest.mark.filterwarnings("ignore::xarrgpu.HostFallbackWarning")
def test_generators_libraries_and_fallbacks_have_names(device):
    m = xg.asarray(random((128, 128)))
    with xg.profile() as profile:
        xg.evaluate((m * m).sum(), m.cumsum(), m[m > 0], m @ m, xg.sort(m))
        xg.evaluate(xg.linalg.solve(m, m), *xg.linalg.eigh(m))
    names = {record.name.removeprefix("linalg.") for record in profile.records}
    expected = {
        "reduce(add) of multiply",
        "scan(add)",
        "compact of greater",
        "matmul",
        "sort",
        "solve",
        "eigh",
    }
    assert expected <= names


def test_every_fallback_shows_though_only_the_first_warns(device):
    x = xg.ones(4, "float32")
    with xg.profile() as profile, pytest.warns(xg.HostFallbackWarning) as warned:
        [xg.emath.sqrt(x) for _ in range(2)]
    assert [warning.filename for warning in warned] == [__file__]
    fallbacks = [(r.name, r.nbytes, r.device) for r in profile.records if r.kind == "fallback"]
    assert fallbacks == [("lib.scimath.sqrt", 16, device)] * 2


def test_a_long_profile_lets_go_of_the_drivers_events(device):
    x = xg.ones(4, "float32")
    with xg.profile() as profile:
        for _ in range(12):
            for _ in range(100):
                x.fill(1)
                xg.evaluate(x)
            xg.synchronize()
        assert len(profile._collector._open) < 600
    assert len(profile.records) == 1200


def test_misuse_is_refused():
    profile = xg.profile()
    with pytest.raises(RuntimeError, match="not been entered"):
        print(profile)
    with profile:
        pass
    assert str(profile) == "No work was recorded."
    with pytest.raises(RuntimeError, match="records one block"):
        profile.__enter__()


@pytest.fixture
def records():
    """A made-up run, in which 1.5 ms overlap, of 4 that could."""
    device = xg.Device("cpu")
    up, run, down = (xg.Stream(device) for _ in range(3))
    rows = [
        ("upload", "upload", up, 0, 4, 8e6),
        ("compile", "<b>&\n", run, 0, 3, 0),
        ("kernel", "<b>&\n", run, 3, 4, 3e6),
        ("download", "download", down, 3.5, 6, 5e6),
        ("download", "download", down, 4, 5, 2e6),
        ("kernel", "<b>&\n", run, 6, 6.5, 3e6),
    ]
    return [
        xg.ProfileRecord(kind, name, device, stream, start / 1e3, end / 1e3, int(nbytes), 1e-4)
        for kind, name, stream, start, end, nbytes in rows
    ]


def test_the_summary_totals_each_name_and_each_device(records):
    lines = [line.split() for line in summary.as_text(records).splitlines()]
    assert ["<b>&\\n", "kernel", "cpu", "2", "1.500", "0.200", "4.0"] in lines
    assert ["<b>&\\n", "compile", "cpu", "1", "0.100"] in lines
    assert lines[-1] == ["cpu", "4.000", "1.500", "2.500", "0.000", "6.500", "38%"]


def test_names_are_escaped_in_jupyter(records):
    page = summary.as_html(records)
    assert page.count("<table>") == 2
    assert "&lt;b&gt;&amp;" in page
    assert "<b>" not in page


def test_a_trace_has_a_row_for_each_stream_and_nothing_overlaps_in_one(records):
    events = timeline.trace(records)["traceEvents"]
    rows = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    spans = sorted((e["tid"], e["ts"], e["ts"] + e["dur"]) for e in events if e["ph"] == "X")
    assert (len(rows), len(spans), spans[0][1:]) == (5, 6, (0, 4000))
    assert all(a[0] != b[0] or a[2] <= b[1] for a, b in itertools.pairwise(spans))


def test_a_profile_exports_and_plots(device, tmp_path):
    with xg.profile() as profile:
        list(xg.pipeline(lambda x: 2 * x + 1, np.ones((3, SIZE), "float32")))
    profile.export(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert sum(event.get("cat") == "download" for event in events) == 3
    ax = profile.plot(matplotlib.figure.Figure().add_subplot())
    assert {"upload", "kernel", "download"} <= set(ax.get_legend_handles_labels()[1])
    assert sum(len(bars.get_paths()) for bars in ax.collections) == len(profile.records)
    assert "overlap" in profile._repr_html_()
