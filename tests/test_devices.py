"""Finding, choosing and closing devices, and what holds across processes."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import output_of, python

import xarrgpu as xg

pytestmark = pytest.mark.main_devices
JOB = "import xarrgpu as xg; x = xg.arange(7) * 3; print(int(x.sum()), x.backend)"


def test_importing_loads_no_driver_and_no_compiler():
    code = "import sys, xarrgpu; print({'cupy', 'pyopencl', 'numba'} & set(sys.modules))"
    assert output_of(code) == "set()"


def test_devices_are_listed_best_first():
    listed, everything = xg.devices(), xg.devices(all=True)
    ranks = [["cuda", "opencl", "cpu"].index(device.backend) for device in listed]
    assert ranks == sorted(ranks)
    assert [device.backend for device in listed if not device.is_gpu] == ["cpu"]
    assert set(listed) <= set(everything)
    cards = {device.name for device in listed if device.backend == "cuda"}
    assert not any(device.name in cards for device in listed if device.backend == "opencl")
    assert xg.Device(0) is listed[0]


def test_choosing_by_backend_index_and_name(device):
    backend = device.backend
    for spec in (backend, f"{backend}:0", str(device), f"{backend}:{device.name[1:-1].upper()}"):
        assert xg.Device(spec) is device
    assert xg.Device(device.platform).platform == device.platform
    assert xg.ones(1).device is xg.Device() is device
    with xg.Device("cpu"):
        assert xg.ones(1).backend == "cpu"
        assert xg.ones(1, device=device).device is device


def test_the_default_device_holds_in_every_thread(device):
    xg.set_default_device(device)
    try:
        with ThreadPoolExecutor(1) as threads:
            assert threads.submit(xg.Device).result() is device
    finally:
        xg.set_default_device(None)


def test_unknown_devices():
    for spec in ("abacus", "cpu:3", 99, -1, ""):
        with pytest.raises(ValueError, match=f"no device matches {spec!r}.*cpu"):
            xg.Device(spec)
    with pytest.raises(TypeError, match=r"1\.5"):
        xg.zeros(1, device=1.5)
    assert "XARRGPU_DEVICE=abacus" in python("-c", JOB, XARRGPU_DEVICE="abacus").stderr


def test_a_missing_backend_is_never_swapped():
    result = python("-c", JOB, XARRGPU_DEVICE="cuda", CUDA_VISIBLE_DEVICES="")
    assert "BackendUnavailableError" in result.stderr
    assert "pip install" in result.stderr


def test_without_drivers_the_cpu_backend_is_the_default():
    blocked = "import sys; sys.modules.update(cupy=None, pyopencl=None); "
    assert output_of(blocked + JOB, XARRGPU_DEVICE=None) == "63 cpu"


def test_with_hidden_cards_and_no_writable_home_the_cpu_backend_is_the_default(tmp_path):
    (tmp_path / "file").touch()
    home = {"HOME": tmp_path / "file" / "home", "XDG_CACHE_HOME": None, "XARRGPU_CACHE_DIR": None}
    hidden = {"CUDA_VISIBLE_DEVICES": "", "OCL_ICD_VENDORS": tmp_path, "OCL_ICD_FILENAMES": None}
    assert output_of(JOB, XARRGPU_DEVICE=None, **home, **hidden) == "63 cpu"


def test_a_closed_device_refuses_old_arrays_and_opens_anew(device):
    x, stream = xg.arange(3), xg.Stream()
    pending = x + 1
    device.close()
    for use in (lambda: x + 1, x.get, pending.get, x.sum, lambda: x.fill(0), stream.synchronize):
        with pytest.raises(RuntimeError, match="closed"):
            use()
    assert (xg.arange(3) + 1).tolist() == [1, 2, 3]


@pytest.mark.only("opencl", "cuda")
def test_a_compile_error_carries_its_source(device):
    with pytest.raises(xg.CompileError, match="misspelt") as error:
        device._runtime.driver.build("#define GROUP_SIZE 1\nKERNEL run() { misspelt; }", 1)
    assert "misspelt;" in error.value.source


def test_a_forked_child_works_on_the_cpu_and_is_told_to_spawn_elsewhere(device):
    code = """
import os, xarrgpu as xg
x = xg.ones(1 << 21, "int8") + 1
xg.evaluate(x)
if os.fork() == 0:
    try:
        print(int(x.sum()) >> 21, flush=True)
    except RuntimeError as error:
        print("spawn" in str(error), flush=True)
    os._exit(0)
os.wait()
"""
    assert output_of(code, XARRGPU_DEVICE=device) == ("2" if device.backend == "cpu" else "True")


@pytest.mark.only("cpu")
def test_forking_while_another_thread_launches(device):
    code = """
import os, signal, threading, xarrgpu as xg
x, stop = xg.zeros(1 << 20, "int32"), threading.Event()
x += 1
def work():
    while not stop.wait(0.0001):
        xg.add(x, 1, out=x)
threading.Thread(target=work).start()
for _ in range(5):
    stop.wait(0.02)
    if os.fork() == 0:
        signal.alarm(20)
        values = x.get()
        os._exit(int(values.min() != values.max()))
    print(os.wait()[1], end="", flush=True)
stop.set()
"""
    assert output_of(code, XARRGPU_DEVICE=device) == "00000"


def test_forking_while_a_stream_s_thread_holds_its_lock():
    code = """
import os, signal, threading, xarrgpu as xg
x = xg.asarray(range(1 << 17))
xg.synchronize()
lock = xg.Stream.current()._queue._lock
lock.acquire()
# The child keeps only the thread that forks, and its own thread for the stream.
if os.fork() == 0:
    signal.alarm(20)
    os._exit(int(x.get()[-1] != x.size - 1))
print(os.wait()[1], flush=True)
os._exit(0)
"""
    assert output_of(code, XARRGPU_DEVICE="cpu") == "0"


def test_a_spawned_child_works_after_its_parent_has_used_the_device(device, monkeypatch):
    monkeypatch.setenv("XARRGPU_DEVICE", str(device))
    assert int(xg.arange(10).sum()) == 45
    with multiprocessing.get_context("spawn").Pool(1) as children:
        code = "(int((x := __import__('xarrgpu').arange(10)).sum()), x.backend)"
        assert children.apply_async(eval, (code, {})).get(300) == (45, device.backend)


def test_bad_settings_are_named():
    for name in ("XARRGPU_CPU_THREADS", "XARRGPU_CPU_KERNELS"):
        result = python("-c", JOB, XARRGPU_DEVICE="cpu", **{name: "many"})
        assert f"ValueError: {name} must be" in result.stderr
