"""Our arrays on a cluster of two worker processes, on the loopback interface."""

import contextlib
import copy
import gc
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

pytest.importorskip("distributed")

import dask
import dask.array as da
from distributed import Client, Event, LocalCluster, futures_of, wait
from support import ROOT, assert_close, assert_same, random

import xarrgpu as xg
from xarrgpu._errors import without_traceback

HOST = random((64, 24), "float64")
ROWS = 8
# It only keeps a fault from hanging the suite.
PATIENCE = 240
# Dask always serves HTTP, and by default on every interface.
LOOPBACK = "127.0.0.1:0"


@contextlib.contextmanager
def worker(scheduler, device, folder):
    """Start one as docs/dask.md does, but with no nanny to restart it. It is told nothing of us."""
    command = [sys.executable, "-m", "distributed.cli.dask_worker", scheduler, "--nthreads", "2"]
    command += ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", LOOPBACK]
    command += ["--no-nanny", "--memory-limit", "0", "--local-directory", str(folder)]
    paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    settings = {"PYTHONPATH": paths, "XARRGPU_DEVICE": str(device)}
    with subprocess.Popen(command, env={**os.environ, **settings}) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture
def cluster(device, tmp_path):
    """Give a client, and the workers' processes by their addresses."""
    # Stealing would spread the chunks that are to be lost.
    settings = {"distributed.scheduler.work-stealing": False, "temporary-directory": str(tmp_path)}
    with contextlib.ExitStack() as stack:
        enter = stack.enter_context
        enter(dask.config.set(settings))
        local = LocalCluster(
            n_workers=0,
            host="127.0.0.1",
            protocol="tcp://",
            dashboard_address=LOOPBACK,
            scheduler_kwargs={"dashboard": False},
        )
        address = enter(local).scheduler_address
        processes = [enter(worker(address, device, tmp_path)) for _ in range(2)]
        client = enter(Client(address, timeout=PATIENCE))
        client.wait_for_workers(2, timeout=PATIENCE)
        by_pid = {process.pid: process for process in processes}
        yield client, {name: by_pid[pid] for name, pid in client.run(os.getpid).items()}


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def jobs(x):
    """Return Dask arrays made from `x`, each with NumPy's answer."""

    def smoothed(block):
        return block + np.roll(block, 1, 0) + np.roll(block, -1, 0)

    return [
        (x.sum(), HOST.sum()),
        (x.std(), HOST.std()),
        (x.mean(0), HOST.mean(0)),
        (x.argmax(0), HOST.argmax(0)),
        (x.map_overlap(smoothed, (1, 0), boundary="periodic"), smoothed(HOST)),
        (x.rechunk((-1, 6), method="tasks"), HOST),
        (x.rechunk((-1, 8), method="p2p"), HOST),
        (x.cumsum(0), HOST.cumsum(0)),
    ]


def check_results(futures, pairs, device):
    for future, (_, expected) in zip(futures, pairs, strict=True):
        got = future.result(PATIENCE)
        assert (type(got), got.device) == (xg.ndarray, device)
        assert_close(got, expected)


def check_a_healthy_cluster(client, workers, device):
    # The workers meet xarrgpu first in a task, with Dask already imported.
    halves = [
        client.persist(da.from_array(half, (ROWS, -1)).to_backend("xarrgpu"), workers=[name])
        for half, name in zip(np.split(HOST, 2), workers, strict=True)
    ]
    x = da.concatenate(halves)
    pairs = jobs(x)
    kept = client.persist([lazy for lazy, _ in pairs])
    check_results(client.compute(kept), pairs, device)
    chunks = futures_of(kept)
    places = client.map(lambda chunk: str(chunk.device), chunks)
    assert set(client.gather(places)) == {str(device)}
    sizes = client.nbytes([future.key for future in futures_of(halves)], summary=False)
    assert set(sizes.values()) == {HOST[:ROWS].nbytes}

    # From 64 KiB, the pieces travel by another route.
    large = random((256, 256), "float64")
    turned = da.from_array(xg.asarray(large), (128, -1)).rechunk((-1, 128), method="p2p")
    assert_same(client.compute(turned).result(PATIENCE), large)

    with dask.config.set({"array.backend": "xarrgpu"}):
        made = da.arange(24, chunks=6) * da.random.default_rng(1).random(24, chunks=8) + da.ones(24)
    assert_same(client.compute(made).result(PATIENCE), made.compute(scheduler="sync").get())
    first, second = workers
    failed = client.submit(lambda: xg.ones(3)[xg.asarray([9])], workers=[first])
    assert (
        client.submit(lambda _: xg.synchronize(), failed, workers=[first]).result(PATIENCE) is None
    )
    reader = client.submit(lambda chunk: chunk.tolist(), failed, workers=[second])
    assert repr(reader.exception(PATIENCE)).startswith("IndexError('index 9")
    sent = client.scatter(xg.asarray(HOST).T)
    assert client.submit(lambda chunk: chunk.flags.f_contiguous, sent).result(PATIENCE)


def check_a_killed_worker(client, workers, device, log):
    (victim, doomed), (survivor, spared) = workers.items()

    def load(number, rows, *gate):
        with open(log, "a") as file:
            print(number, os.getpid(), file=file)
        return xg.asarray(rows)

    # The victim loads the first half of the chunks. The others wait for the gate.
    blocks = list(enumerate(np.split(HOST, len(HOST) // ROWS)))
    half = len(blocks) // 2
    opened = Event()
    gate = client.submit(lambda: opened.wait(PATIENCE), workers=[survivor])
    early = [
        client.submit(load, *block, workers=[victim], allow_other_workers=True)
        for block in blocks[:half]
    ]
    late = [client.submit(load, *block, gate) for block in blocks[half:]]
    meta = xg.empty((0, 0))
    x = da.concatenate([da.from_delayed(each, (ROWS, 24), meta=meta) for each in early + late])
    pairs = jobs(x)
    futures = client.compute([lazy for lazy, _ in pairs])
    wait(early, PATIENCE)

    # Partial results too, so that more than the inputs is lost.
    wait_until(lambda: any("sum" in str(key) for key in client.has_what()[victim]))
    assert {tuple(holders) for holders in client.who_has(early).values()} == {(victim,)}
    assert not any(future.done() for future in futures)
    os.kill(doomed.pid, signal.SIGKILL)
    assert doomed.wait(PATIENCE) == -signal.SIGKILL
    wait_until(lambda: victim not in client.nthreads())
    opened.set()

    check_results(futures, pairs, device)
    wait(early, PATIENCE)
    loads = [tuple(map(int, line.split())) for line in log.read_text().splitlines()]
    assert sorted(loads[:half]) == [(number, doomed.pid) for number in range(half)]
    assert sorted(loads[half:]) == [(number, spared.pid) for number in range(len(blocks))]


@pytest.mark.composed
def test_numpys_answers_come_back_even_when_a_worker_is_killed(device, cluster, tmp_path):
    # One test, since starting the workers is most of its cost.
    check_a_healthy_cluster(*cluster, device)
    gc.collect()
    wait_until(lambda: not any(cluster[0].has_what().values()))
    check_a_killed_worker(*cluster, device, tmp_path / "loads")


def test_a_kept_error_has_no_traceback_once_dask_can_pickle_those():
    with pytest.raises(OSError, match="out of order") as caught:
        raise OSError("out of order") from KeyError()
    assert copy.copy(caught.value).__traceback__ is not None
    kept = without_traceback(caught.value)
    assert (str(kept), kept.__traceback__, kept.__cause__) == ("out of order", None, None)
