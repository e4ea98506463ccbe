"""What each backend keeps in the disk cache, and what it does without one."""

import copy
import errno
import os
import re
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import file_size_limit, output_of

from xarrgpu._backends import disk_cache
from xarrgpu._backends.library_caches import somewhere_to_cache
from xarrgpu._kernels.host_compiling import compiled
from xarrgpu._runtime.kernel_cache import KernelCache

pytestmark = pytest.mark.main_devices
JOB = "import xarrgpu as xg; x = xg.arange(7) * 3; print(x.tolist()[-1], x.backend)"


class Compiler:
    """Builds a kernel that stores a number, with nothing remembered in memory."""

    def __init__(self, device):
        self.driver = copy.copy(device._runtime.driver)
        # The tests' OpenCL devices keep no binaries.
        vars(self.driver).pop("_save", None)
        self.result = getattr(self, f"_on_{device.backend}")

    def _on_cpu(self, value):
        source = f"def run(address):\n    pointer(address, np.int32)[0] = {value}\n"
        out = np.zeros(1, "int32")
        compiled(KernelCache(None), value, "store", lambda: source).ctypes(out.ctypes.data)
        return out[0]

    def _on_opencl(self, value, *options):
        import pyopencl as cl

        source = f"kernel void run(global int *out) {{ *out = {value}; }}"
        kernel = cl.Kernel(self.driver.compile(source, list(options)), "run")
        queue, memory = self.driver.new_queue().handle, self.driver.allocate(8)
        out = np.zeros(1, "int32")
        kernel(queue, (1,), (1,), memory)
        cl.enqueue_copy(queue, out, memory)
        return out[0]

    def _on_cuda(self, value, *options):
        code, _ = self.driver.compile(options, f"__device__ int out = {value};", ptx=True)
        return int(re.search(rb"out = (\d+);", code)[1])


@pytest.fixture
def compiler(device, cache_folder):
    return Compiler(device)


def files(folder):
    """A file that is written again has a new time and, being renamed into place, a new inode."""
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in folder.glob("*.*")}


def test_a_kernel_is_compiled_again_only_if_its_file_is_damaged(compiler, cache_folder):
    assert compiler.result(70_001) == 70_001
    (path,) = written = files(cache_folder)
    assert compiler.result(70_001) == 70_001
    assert files(cache_folder) == written
    whole = path.read_bytes()
    changed = whole.replace(np.int32(70_001).tobytes(), np.int32(9).tobytes())
    for content in (whole[: len(whole) // 2], changed.replace(b"70001", b"70009")):
        assert content != whole
        path.write_bytes(content)
        assert compiler.result(70_001) == 70_001
        assert disk_cache.load(path) is not None


@pytest.mark.only("cpu", "opencl")
def test_a_sound_file_that_the_compiler_refuses_is_replaced(compiler, cache_folder):
    compiler.result(70_001)
    (path,) = files(cache_folder)
    disk_cache.store(path, b"from another build of the compiler")
    assert compiler.result(70_001) == 70_001
    assert b"another build" not in disk_cache.load(path)


def test_on_a_full_disk_kernels_run_and_leave_nothing(compiler, cache_folder, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as full:
        full.setattr(os, "replace", refuse)
        assert compiler.result(70_001) == 70_001
    assert not list(cache_folder.iterdir())


def test_an_open_folder_is_neither_read_nor_written(compiler, cache_folder):
    compiler.result(70_002)
    (other,) = files(cache_folder)
    compiler.result(70_001)
    (path,) = files(cache_folder).keys() - {other}
    disk_cache.store(path, disk_cache.load(other))
    if compiler.driver.backend != "cpu":
        # numba's code is tied to its module's name. The others show what trust would run.
        assert compiler.result(70_001) == 70_002
    before = files(cache_folder)
    cache_folder.chmod(0o777)
    with pytest.warns(RuntimeWarning, match="others can write"):
        assert compiler.result(70_001) == 70_001
    assert files(cache_folder) == before


@pytest.mark.only("opencl", "cuda")
def test_options_are_in_the_key(compiler):
    assert [compiler.result("N", f"-DN={n}") for n in (1, 2, 1)] == [1, 2, 1]


@pytest.mark.only("opencl")
def test_options_from_the_environment_are_in_the_key(compiler, monkeypatch):
    for n in (1, 2):
        monkeypatch.setenv("PYOPENCL_BUILD_OPTIONS", f"-DN={n}")
        assert compiler.result("N") == n


class Unlike:
    """An object with some of its attributes changed."""

    def __init__(self, original, **changes):
        vars(self).update(changes, _original=original)

    def __getattr__(self, name):
        return getattr(self._original, name)


@pytest.mark.only("opencl")
def test_the_opencl_device_and_compiler_are_in_the_key(compiler, cache_folder):
    driver = compiler.driver
    real = driver.device
    # PoCL names its LLVM after a comma.
    platform = Unlike(real.platform, version=f"{real.platform.version}, LLVM 99")
    changes = [{}, {"name": "another"}, {"driver_version": "99"}, {"platform": platform}]
    for count, change in enumerate(changes, 1):
        driver._compiler = type(driver)(Unlike(real, **change))._compiler
        assert (compiler.result(70_001), len(files(cache_folder))) == (70_001, count)


@pytest.mark.only("cuda")
def test_the_cuda_architecture_and_compiler_are_in_the_key(compiler, cache_folder):
    driver = compiler.driver
    version, library_bytes = driver._compiler
    assert library_bytes
    older = 80 if driver.target != 80 else 75
    changes = [{}, {"_architecture": older}, {"_compiler": (version, library_bytes + 1)}]
    for count, change in enumerate(changes, 1):
        vars(driver).update(change)
        assert (compiler.result(70_001), len(files(cache_folder))) == (70_001, count)


@pytest.mark.only("cpu")
def test_the_processor_and_numbas_versions_and_settings_are_in_the_key(device, monkeypatch):
    import llvmlite
    import numba
    from numba.core.registry import cpu_target

    from xarrgpu._kernels import numba_cache

    changes = [
        (cpu_target.target_context.codegen(), "magic_tuple", lambda: ("another", "", "")),
        (numba.config, "BOUNDSCHECK", 1),
        (numba_cache, "_callees", lambda: "another release of ours"),
        *[(library, "__version__", "99") for library in (numba, llvmlite, np)],
    ]
    paths = {numba_cache.Entry("source").path, numba_cache.Entry("another source").path}
    for change in changes:
        with monkeypatch.context() as changed:
            changed.setattr(*change)
            paths.add(numba_cache.Entry("source").path)
    assert len(paths) == 2 + len(changes)


def test_processes_share_a_cold_cache_and_survive_its_truncation(device, cache_folder):
    def run(_=None):
        return output_of(JOB, XARRGPU_DEVICE=device, XARRGPU_CPU_KERNELS="numba")

    expected = f"18 {device.backend}"
    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(run, range(3))) == [expected] * 3
    written = files(cache_folder)
    assert written
    assert (run(), files(cache_folder)) == (expected, written)
    for path in cache_folder.iterdir():
        os.truncate(path, path.stat().st_size // 2)
    assert run() == expected
    assert all(disk_cache.load(path) for path in written)


def test_an_unwritable_home_only_costs_time(device, tmp_path):
    (tmp_path / "file").touch()
    (temporary := tmp_path / "temporary").mkdir()
    unset = dict.fromkeys(["XDG_CACHE_HOME", "XARRGPU_CACHE_DIR", "POCL_CACHE_DIR"])
    # A child's exit must leave the temporary folder, which PoCL needs for the last launch too.
    code = f"""{JOB}
import os, sys
sys.stdout.flush()
if os.fork() == 0:
    sys.modules["xarrgpu._backends.scratch"]._remove()
    os._exit(0)
os.wait()
print("POCL_CACHE_DIR" in os.environ)
xg.evaluate(x + 1)
"""
    settings = {"XARRGPU_DEVICE": device, "XARRGPU_CPU_KERNELS": "numba", "TMPDIR": temporary}
    output = output_of(code, HOME=tmp_path / "file" / "home", **settings, **unset)
    assert output == f"18 {device.backend}\nFalse"
    assert not list(temporary.glob("xarrgpu*"))


@pytest.mark.parametrize(
    ("backend", "setting"), [("cuda", "CUPY_CACHE_DIR"), ("opencl", "POCL_CACHE_DIR")]
)
def test_a_library_is_moved_only_if_its_folder_is_full_or_unwritable(
    backend, setting, tmp_path, monkeypatch
):
    chosen = str(tmp_path / "not" / "made" / "yet")
    monkeypatch.setenv(setting, chosen)
    with somewhere_to_cache(backend):
        assert os.environ[setting] == chosen
    assert not list(tmp_path.iterdir())
    tempfile.gettempdir()
    with file_size_limit(0), somewhere_to_cache(backend):
        moved = os.environ[setting]
    assert os.stat(moved).st_mode & 0o777 == 0o700
    assert os.environ[setting] == chosen


def test_cupy_keeps_a_folder_that_it_was_given_though_it_is_full(tmp_path, monkeypatch):
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path))
    with file_size_limit(0), somewhere_to_cache("cuda"):
        assert os.environ["CUPY_CACHE_DIR"] == str(tmp_path)
