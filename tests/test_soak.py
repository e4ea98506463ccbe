"""A mixed workload holds memory, threads and kernels flat, with the cycle collector off.

For a long run: pytest tests/test_soak.py -k flat --soak-operations 1000000 --backends cuda
"""

import contextlib
import gc
import mmap
import sys
import threading

import pytest
from soaking import activities
from soaking.gauges import readings

import xarrgpu as xg
from xarrgpu._runtime.stream import Stream

QUICK = 8000
QUARTERS = 4
# What each gauge may gain after the first quarter, however long the run.
SLACK = {
    # Each reading empties the pools, so this one counts from zero.
    "cached bytes": 48 << 20,
    "device bytes": 16 << 10,
    "resident bytes": 48 << 20,
    # An array remembers up to 32 streams that have read it, and each is some 30 objects.
    "streams and pools": 40,
    "objects": 2000,
    "threads": 2,
    "kernels": 8,
    "expressions": 16,
}


@pytest.fixture(autouse=True)
def _without_the_collector():
    gc.disable()
    yield
    gc.enable()


def soak(device, operations, show=lambda *_: None):
    """Return the workload, and the gain of each gauge that has not stayed flat."""
    workload, history = activities.Workload(), []
    for quarter in range(1, QUARTERS + 1):
        workload.run_until(operations * quarter // QUARTERS)
        history.append(readings(device))
        show(workload.operations, history[-1])
    first, *later = history
    first = first | {"cached bytes": 0}
    gains = {name: max(each[name] for each in later) - first[name] for name in SLACK}
    gains = {name: gain for name, gain in gains.items() if gain > SLACK[name]}
    # Importing and compiling make cycles, which the first reading collects.
    if cycles := sum(each["objects in cycles"] for each in later):
        gains["objects in cycles"] = cycles
    return workload, gains


@pytest.mark.composed
def test_a_mixed_workload_stays_flat(fresh_device, pytestconfig, record_property, capfd):
    wanted = pytestconfig.getoption("--soak-operations")

    def show(operations, found):
        with capfd.disabled() if wanted else contextlib.nullcontext():
            print(f"\n{fresh_device} after {operations:,} operations: {found}", file=sys.stderr)

    workload, gains = soak(fresh_device, wanted or QUICK, show)
    assert not gains
    counts = {"operations": workload.operations, "launches": fresh_device._runtime.launches}
    summary = " stayed flat through {operations:,} mixed operations and {launches:,} launches"
    record_property("summed", (f"{fresh_device}{summary}", counts))


@pytest.mark.only("cpu")
def test_planted_leaks_are_found(fresh_device, monkeypatch):
    submit, kept, end = Stream._submit, [], threading.Event()

    def submit_and_remember(stream, launch, operands, reads, payload):
        kept.append(launch)
        return submit(stream, launch, operands, reads, payload)

    def leak(workload, x):
        kept.extend([x, xg.Stream(), xg.Pool(), pages := mmap.mmap(-1, 2 << 20)])
        # The heap may have pages to spare, which are resident already.
        pages.write(b"x" * len(pages))
        threading.Thread(target=end.wait).start()
        # Another expression in each turn.
        for digit in f"{workload.turn:b}":
            x = abs(x) if digit == "1" else -x
        cycle = [x]
        cycle.append(cycle)

    monkeypatch.setattr(Stream, "_submit", submit_and_remember)
    monkeypatch.setattr(activities, "ACTIVITIES", [*activities.ACTIVITIES, (leak, 1, 0)])
    try:
        _, gains = soak(fresh_device, QUICK // 2)
    finally:
        end.set()
    # The CPU backend compiles no kernel for small arrays.
    assert gains.keys() >= {*SLACK, "objects in cycles"} - {"cached bytes", "kernels"}
