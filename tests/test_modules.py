"""Users' kernels mean the same on every backend, and take part in ordering like our own."""

import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cuda_compiler import describe
from holding import held
from module_kernels import CUDA, MODULE, PYTHON, TYPES
from support import assert_same, is_pending, launches

import xarrgpu as xg
from xarrgpu._modules.kernel import Kernel

pytestmark = pytest.mark.main_devices

# PoCL compiles a kernel again for each shape of group, so most tests keep to one size.
N = 300
RAMP = np.arange(N, dtype=np.float32)
SETTING = np.dtype([("gain", "f4"), ("shift", "i1"), ("bounds", "i4", 2)], align=True)
NAMES = tuple(sorted(function.__name__ for function in PYTHON))
axpy = MODULE.axpy


def ramp():
    return xg.asarray(RAMP)


def zeros(size=N):
    return xg.asarray(np.zeros(size, np.float32))


def test_the_cuda_text_compiles():
    assert tuple(sorted(describe(MODULE).kernels)) == NAMES


def test_listing(device):
    assert MODULE.kernels == tuple(MODULE) == NAMES
    assert "axpy" in MODULE
    assert MODULE["axpy"] is axpy
    with pytest.raises(KeyError, match=r"no kernel named 'axpz'; it has axpy, configured"):
        MODULE["axpz"]
    with pytest.raises(AttributeError, match="no kernel named 'axpz'"):
        MODULE.axpz  # noqa: B018


def test_a_repeated_call_takes_new_values_without_being_checked_again(device, monkeypatch):
    weighted = MODULE.smooth.bind(weights=[1, 0, 0], n=N - 2)
    y, z = zeros(), zeros()
    assert axpy(ramp(), y, 2, N) is y
    weighted(ramp(), z)
    monkeypatch.delattr(Kernel, "_check_and_run")
    assert axpy(ramp() + 1, y, 3, N - 1) is y
    weighted(y, z)
    expected = 2 * RAMP + np.append(3 * (RAMP[:-1] + 1), np.float32(0))
    assert_same(y, expected)
    assert_same(z[:-2], expected[:-2])


def test_arguments_by_name(device):
    x = np.arange(N, dtype=np.int32)
    for _ in range(2):
        low, high = MODULE.split(xg.asarray(x), xg.empty(N, "i4"), n=N, low=xg.empty(N, "i4"))
        assert_same(low, x & 15)
        assert_same(high, x >> 4)


def test_arrangements_of_one_kernel_do_not_mix(device):
    x = ramp()
    for _ in range(3):
        assert_same(axpy(a=2, n=N, x=x, y=zeros()), 2 * RAMP)
        assert_same(axpy(n=N, a=3, y=zeros(), x=x), 3 * RAMP)


def test_scalars_take_their_parameters_types(device):
    out = xg.zeros(7, "float64")
    for values in [
        (-128, 0.1, 65535, -(2**53), 2**64 - 2**11, (1.5, 2)),
        (True, 3, np.int64(7), np.uint8(1), xg.asarray([2, 3]).sum(), 1 + 2j),
        (1, np.float32(0.5), 2, 3, 4, np.array([5, 6])),
    ]:
        pair = (1, 2) if isinstance(values[5], complex) else values[5]
        for _ in range(2):
            MODULE.scalars(out, *values, size=1)
            assert out.tolist() == [float(each) for each in (*values[:5], *pair)]


@pytest.mark.parametrize(
    ("position", "value", "kind", "message"),
    [
        (0, 128, OverflowError, r"argument 2 \(a\) of scalars .* -128 to 127, not 128"),
        (0, 1.0, TypeError, r"\(a\).* takes an integer, not 1.0"),
        (1, 1j, TypeError, r"\(b\).* takes a real number"),
        (1, "1", TypeError, r"\(b\).* takes a real number"),
        (1, None, TypeError, r"\(b\).* takes a real number"),
        (1, (1, 2), ValueError, r"\(b\).* takes one number"),
        (2, np.int8(-1), OverflowError, r"\(c\).* takes 0 to 65535"),
        (4, 2**64, OverflowError, r"\(e\).* takes 0 to"),
        pytest.param(1, 10**400, OverflowError, r"\(b\).* cannot hold", id="huge"),
        (5, [[1], [1, 2]], ValueError, r"\(f\).* rows of different lengths"),
        (5, (1, 2, 3), ValueError, r"\(f\).* takes 2 numbers"),
        (5, (1e40, 0), OverflowError, r"\(f\).* cannot hold"),
    ],
)
def test_scalars_that_do_not_fit_are_refused(device, position, value, kind, message):
    out, values = xg.zeros(7, "float64"), [1, 2.0, 3, 4, 5, (6, 7)]
    MODULE.scalars(out, *values, size=1)
    values[position], before = value, launches(device)
    with pytest.raises(kind, match=message):
        MODULE.scalars(out, *values, size=1)
    assert launches(device) == before


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda x, y: axpy(x, y, 1), TypeError, r"axpy takes 4 arguments \(x, y, a, n\).*given 3"),
        (lambda x, y: axpy(x, y, 1, N, 0), TypeError, "given 5"),
        (lambda x, y: axpy(x, y, 1, m=N), TypeError, "axpy has no parameter named 'm'"),
        (lambda x, y: axpy(x.view("i4"), y, 1, N), TypeError, r"1 \(x\).*float32, not int32"),
        (lambda x, y: axpy(np.zeros(N), y, 1, N), TypeError, r"\(x\).*float32, not float64"),
        (lambda x, y: axpy(x[::2], y, 1, 1), ValueError, r"\(x\) of axpy must be C-contiguous"),
        (lambda x, y: axpy(x, y.reshape(3, -1).T, 1, N), ValueError, r"\(y\).*C-contiguous"),
        (lambda x, y: axpy(x, read_only(y[:]), 1, N), ValueError, r"\(y\) of axpy is read-only"),
        (lambda x, y: axpy(x, read_only(RAMP.copy()), 1, N), ValueError, r"\(y\).*read-only"),
        (lambda x, y: axpy(x, [0.0], 1, 1), TypeError, r"\(y\).*can take its result"),
        (lambda x, y: axpy(1.0, y, 1, N), TypeError, r"\(x\) of axpy is a pointer"),
        (lambda x, y: axpy(x, y, x, N), TypeError, r"\(a\) of axpy is float, not a pointer"),
        (lambda x, y: axpy(x, y, 1, N, group=1 << 20), ValueError, "axpy.*max_group_size"),
        (lambda x, y: axpy(x, y, 1, N, group=0), ValueError, "group of axpy.*at least 1"),
        (lambda x, y: axpy(x, y, 1, N, group=(2, 2)), ValueError, "as many axes"),
        (lambda x, y: axpy(x, y, 1, N, size=-1), ValueError, "size of axpy"),
        (lambda x, y: axpy(x, y, 1, N, size=(1, 1, 1, 1)), ValueError, "1 to 3 extents"),
        (lambda x, y: axpy(x, y, 1, N, size=1.5), TypeError, "size of axpy must be an integer"),
        (lambda x, y: axpy(x, y, 1, N, size=2**80), ValueError, "axpy cannot run with the size"),
        (lambda x, y: axpy(x, y, 1, N, stream=0), TypeError, "xarrgpu.Stream"),
        (lambda x, y: MODULE.totals(x[1:5], y, 1), ValueError, r"\(x\).*aligned to 16"),
        (lambda x, y: MODULE.totals(x[:6], y, 1), ValueError, r"\(x\).*multiple of 4"),
        (lambda x, y: MODULE.move(y, (0, 0, 0), 1), ValueError, r"\(points\).*pack_vectors"),
        (lambda x, y: MODULE.reverse(y, size=8), TypeError, "reverse"),
        (lambda x, y: MODULE.smooth(x, y, 1), TypeError, "smooth.*weights"),
        (lambda x, y: MODULE.reverse_eights(x, y, group=16), ValueError, "group of"),
    ],
)
def test_bad_calls_are_refused_by_name_before_any_launch(device, call, kind, message):
    x, y = ramp(), zeros()
    axpy(x, y, 1, N)
    before = launches(device)
    with pytest.raises(kind, match=message):
        call(x, y)
    assert launches(device) == before


def test_host_arrays_go_up_and_results_come_back(device):
    both = np.ones((N, 2), np.float32)
    column = both[:, 1]
    assert axpy(list(range(N)), column, 2, N) is column
    assert_same(both, np.stack([np.ones_like(RAMP), 1 + 2 * RAMP], axis=1))
    fortran = np.zeros((3, N // 3), np.float32, order="F")
    axpy(read_only(RAMP.copy()), fortran, 1, N)
    assert_same(fortran, RAMP.reshape(3, -1))
    numbers = np.zeros(N + 1, np.int32)
    with pytest.raises(ValueError, match=r"\(low\).*\(high\).*overlap"):
        MODULE.split(numbers, numbers[1:], numbers[:-1], N)


@pytest.mark.parametrize("convert", [xg.asarray, np.array, lambda x: xg.asarray(x).native()])
def test_one_array_passed_twice(device, convert):
    x = convert(RAMP)
    assert axpy(x, x, 2, N) is x
    assert_same(x, 3 * RAMP)


def test_views_at_any_offset(device):
    expected = np.arange(4 * N, dtype=np.float32)
    with xg.Arena(1 << 16):
        _first, x = zeros(), xg.asarray(expected)
        for start in (1, N + 3):
            axpy(x[3 * N :], x[start : start + N], 2, N)
            expected[start : start + N] += 2 * expected[3 * N :]
    assert_same(x, expected)


def test_local_variables_with_views_at_an_offset(device):
    host = np.arange(8 * 4096 + 1, dtype=np.float32)
    x, y = xg.asarray(host), zeros(host.size + 2)
    MODULE.reverse_eights(x[1:], y[2:-1], group=8)
    assert_same(y, np.pad(host[1:].reshape(-1, 8)[:, ::-1].ravel(), (2, 1)))


def test_nothing_runs_for_size_zero(device):
    x, y, empty = ramp(), zeros(), zeros(0)
    before = launches(device)
    for _ in range(2):
        assert axpy(x, y, 1, N, size=0) is y
        assert axpy(empty, empty, 1, 0) is empty
    assert launches(device) == before
    assert_same(axpy(empty, y, 1, 0, size=N), np.zeros_like(RAMP))


@pytest.mark.parametrize(("shape", "group"), [((3, 5, 7), None), ((5, 7), (2, 4))])
def test_the_last_axis_is_x(device, shape, group):
    extents = (1, *shape)[-3:]
    z, y, x = np.indices(extents, np.int32)
    out = MODULE.places(xg.empty(shape, "int32"), *extents, size=shape, group=group)
    assert_same(out, (100 * z + 10 * y + x).reshape(shape))


def test_group_sizes(device):
    assert 1 <= axpy.preferred_group_size <= axpy.max_group_size
    assert MODULE.reverse_eights.max_group_size == 8
    assert_same(axpy(ramp(), zeros(), 1, N, group=axpy.max_group_size), RAMP)


def test_three_vectors(device):
    host = RAMP.reshape(10, 10, 3)
    expected = host + np.float32([1, 2, 3])
    for points in (xg.pack_vectors(host), xg.pack_vectors(*np.moveaxis(host, -1, 0))):
        assert points.shape == (10, 10, 4 if device.backend == "opencl" else 3)
        MODULE.move(points, (1, 2, 3), 100)
        assert_same(xg.unpack_vectors(points), expected)
        assert_same(xg.unpack_vectors(points, split=True)[2], expected[..., 2])
    assert_same(MODULE.move(host.copy(), [1, 2, 3], 100), expected)


@pytest.mark.composed
def test_packing_broadcasts_and_checks(device):
    packed = xg.pack_vectors(ramp()[:2], 0, 1.5)
    assert_same(xg.unpack_vectors(packed), np.float32([[0, 0, 1.5], [1, 0, 1.5]]))
    assert xg.pack_vectors([[1, 2, 3]], dtype="int16").dtype == np.int16
    with pytest.raises(ValueError, match="last axis of 3"):
        xg.pack_vectors(ramp())
    with pytest.raises(TypeError, match="one array, or x, y and z"):
        xg.pack_vectors(1, 2)
    with pytest.raises(ValueError, match="last axis of 3 or 4"):
        xg.unpack_vectors(ramp())


def test_four_vectors(device):
    expected = RAMP.reshape(-1, 4).sum(axis=1)
    records = RAMP.view([(name, "f4") for name in "xyzw"])
    for x in (ramp(), ramp().reshape(-1, 4), records):
        assert_same(MODULE.totals(x, zeros(N // 4), N // 4), expected)


PORTED = xg.Module(
    """
    kernel void normalize(global float3 *points, global T *flat, float4 by, int size) {
        points[0] /= by.w;
    }
    kernel void wide(global float16 *x) { x[get_global_id(0)] += ONE; }
    """,
    options=["-cl-mad-enable -D T=float -DONE=1"],
)


@pytest.mark.only("opencl")
def test_what_pyopencl_users_bring(device):
    import pyopencl as cl
    from pyopencl import array, cltypes

    # PoCL has its own name for a kernel that is called like a built-in function.
    assert PORTED.kernels == ("normalize", "wide")
    x, by = zeros(), cltypes.make_float4(0, 0, 0, 2)
    points = array.to_device(x.native().queue, RAMP[:4].view(cltypes.float3))
    assert PORTED.normalize(points, x, by, 1)[0] is points
    assert points.get().item()[:3] == (0, 0.5, 1)
    with pytest.raises(TypeError, match=r"\(points\) of normalize is float3, whose dtype"):
        PORTED.normalize(points.view(cltypes.int4), x, by, 1)
    with pytest.raises(TypeError, match="Its size goes by position"):
        PORTED.normalize(points, x, by, size=1)
    with pytest.raises(TypeError, match=r"xarrgpu\.LocalMemory, but was given pyopencl"):
        MODULE.reverse(cl.LocalMemory(4), x)
    host = np.zeros((2, 3), np.float32)
    with pytest.raises(ValueError, match=r"\(points\).*\(flat\).*one host array"):
        PORTED.normalize(host, host, by, 1)


@pytest.mark.only("opencl")
def test_a_replay_keeps_wide_vectors_aligned(device):
    replay, x = xg.capture(PORTED.wide, zeros(16)), ramp()
    replay(x[4:20])
    assert_same(x, RAMP + ((RAMP >= 4) & (RAMP < 20)))


def test_structs(device):
    one = (2, -1, (7, 8))
    for given in (one, dict(zip(SETTING.names, one, strict=True)), np.array(one, SETTING)[()]):
        settings = MODULE.configured(np.ones(4, SETTING), given)
        np.testing.assert_array_equal(settings, np.array([(2, 0, (1, 7))] * 4, SETTING))
    with pytest.raises(TypeError, match=r"\(all\) of configured is Setting, whose dtype is"):
        MODULE.configured(np.ones(4, "f4, i1, 2i4"), one)
    with pytest.raises(TypeError, match=r"\(one\).*gain, shift, bounds"):
        MODULE.configured(settings, (1, 2))
    with pytest.raises(TypeError, match="records or uint8 bytes, not float32"):
        MODULE.configured(zeros(16), one)


def test_local_memory(device):
    # More than the 48 KiB that CUDA gives unasked.
    for floats in (16, 14 << 10 if device.backend == "cuda" else 1 << 10):
        x = MODULE.reverse(ramp()[:64], tile=xg.LocalMemory(floats, "float32"), group=16)
        assert_same(x, RAMP[:64].reshape(-1, 16)[:, ::-1].ravel())
    with pytest.raises(ValueError, match="cannot be empty"):
        xg.LocalMemory(0, "float32")
    if device.backend != "cpu":
        with pytest.raises(ValueError, match=r"reverse cannot have \d+ bytes of local memory"):
            MODULE.reverse(x, tile=xg.LocalMemory(1 << 30, "float32"))


def test_constants_belong_to_their_launch(device):
    x, streams, results = ramp(), [xg.Stream(), xg.Stream()], [zeros(), zeros()]
    weights = [xg.asarray([1, 0, 0], "float32"), xg.asarray([9, 0, 0, 2], "float32")[1:]]
    MODULE.smooth(x, zeros(), N - 2, weights=weights[1])
    with held(streams[0]):
        for stream, y, own in zip(streams, results, weights, strict=True):
            MODULE.smooth(x, y, N - 2, weights=own, stream=stream)
    assert_same(results[0][:-2], RAMP[:-2])
    assert_same(results[1][:-2], 2 * RAMP[2:])
    with pytest.raises(ValueError, match=r"weights.* holds"):
        MODULE.smooth(x, zeros(), 1, weights=zeros(1 << 19))


def test_constants_within_a_large_allocation(device):
    large = xg.asarray(np.arange(1 << 19, dtype=np.float32))
    y = MODULE.smooth(ramp(), zeros(), N - 2, weights=large[1:4])
    assert_same(y[:-2], np.correlate(RAMP, np.float32([1, 2, 3])))


@pytest.mark.only("opencl")
def test_views_that_would_be_copied_must_not_overlap(device, monkeypatch):
    monkeypatch.setattr(MODULE._entry(device._runtime, "axpy").version, "_can_shift", False)
    x = xg.asarray(np.tile(RAMP, 2))
    assert_same(axpy(x[N:], x[N:], 1, N), 2 * RAMP)
    with pytest.raises(ValueError, match="cannot write to views that overlap"):
        axpy(x[:N], x[1 : N + 1], 1, N)


def test_binding(device):
    host = RAMP.copy()
    bound = axpy.bind(host, n=N, size=N).bind(a=2)
    host[:] = 0
    bound(zeros())
    with xg.profile() as profile:
        y = bound(xg.zeros(N, "float32"), a=3)
    assert "upload" not in [record.kind for record in profile.records]
    assert_same(y, 3 * RAMP)
    into_host = axpy.bind(y=host)
    for _ in range(2):
        assert into_host(ramp(), 1, N) is host
    assert_same(host, 2 * RAMP)


def test_a_kernel_that_has_run_can_be_pickled(device):
    bound = axpy.bind(RAMP, a=2, n=N)
    bound(zeros())
    assert_same(pickle.loads(pickle.dumps(bound))(zeros()), 2 * RAMP)


def test_a_batch_of_calls_across_devices(device):
    bound = MODULE.smooth.bind(weights=xg.asarray([0, 1, 0], "float32"), n=N - 2)
    batches = [(RAMP * n, np.zeros(N - 2, np.float32)) for n in range(6)]
    for devices in (["cpu"], [device, "cpu"]):
        results = list(xg.pipeline(bound, batches, devices))
        assert_same(np.stack(results), np.stack([x[1:-1] for x, _ in batches]))


def test_a_write_launches_its_readers_and_a_read_does_not(device):
    x, y = ramp(), ramp()
    for round_number in (1, 2):
        of_x, of_y = x + 1, y + 1
        axpy(x, y, 1, N)
        assert is_pending(of_x)
        assert_same(of_y, round_number * RAMP + 1)


def test_streams_are_ordered_by_constness(device):
    x, y, z, slow, other = ramp(), zeros(), zeros(), xg.Stream(), xg.Stream()
    axpy(x, z, 0, N)
    xg.synchronize()
    with held(slow):
        axpy(x, y, 1, N, stream=slow)
        # Two reads of x need no order, so this ends while the first is held up.
        axpy(x, z, 1, N, stream=other)
        other.synchronize()
        axpy(z, x, 1, N, stream=other)
        axpy(y, z, 1, N, stream=other)
    assert z.stream is other
    for array, factor in ((x, 2), (y, 1), (z, 2)):
        assert_same(array, factor * RAMP)


def test_threads(device):
    def work(a):
        x, y = xg.asarray(RAMP, device=device), xg.zeros(N, "float32", device=device)
        for _ in range(50):
            axpy(x, y, a, N)
        return y

    with ThreadPoolExecutor(4) as threads:
        for a, y in enumerate(threads.map(work, range(4))):
            assert_same(y, 50 * a * RAMP)


def test_capture(device):
    shift, total = MODULE.smooth.bind(weights=[0, 0, 1], n=N - 2), zeros()

    def step(x):
        y = xg.zeros(N, "float32")
        for a in range(4):
            axpy(x, y, a, N)
        axpy(y, total, 1, N)
        return shift(y, xg.empty(N - 2, "float32"), size=N)

    replay = xg.capture(step, zeros())
    for n in (1, 2):
        assert_same(replay(ramp() * n), 6 * n * RAMP[2:])
    assert_same(total, 18 * RAMP)
    with pytest.raises(RuntimeError, match="cannot write to a host array"):
        xg.capture(lambda x: axpy(x, RAMP.copy(), 1, N), total)


def test_the_profile_shows_launches(device):
    x, y = ramp(), zeros()
    MODULE.build()
    with xg.profile() as profile:
        axpy(x, y, 1, N)
    assert [(r.kind, r.name, r.nbytes) for r in profile.records] == [("kernel", "axpy", 8 * N)]


@pytest.mark.only("cuda", "opencl")
def test_files_includes_and_the_caches(device, tmp_path):
    (tmp_path / "headers").mkdir()
    header = tmp_path / "headers" / "value.h"
    (tmp_path / "beside.h").write_text("#include <value.h>\n")
    paths = [tmp_path / "set.cu", tmp_path / "set.cl"]
    for path, start in zip(paths, ("__global__ void set(", "kernel void set(global "), strict=True):
        path.write_text(f'#include "beside.h"\n{start}T *x) {{ x[0] = VALUE + MORE; }}')
    compiled = []
    for value in (1, 2, 2):
        header.write_text(f"#define VALUE {value}\n")
        module = xg.Module(
            *paths, include_dirs=header.parent, defines={"T": np.int16}, options="-DMORE=10"
        )
        with xg.profile() as profile:
            assert_same(module.set(np.zeros(1, np.int16)), np.int16([10 + value]))
        compiled.append([record.name for record in profile.records if record.kind == "compile"])
    assert compiled == [[paths[device.backend == "opencl"].name]] * 2 + [[]]


@pytest.mark.only("cuda", "opencl")
def test_a_failed_build_shows_the_log_and_the_line(device):
    body = "void broken() {\n    int x = missing_name; // the culprit\n}"
    module = xg.Module(f"__global__ {body}", f"kernel {body}", defines={"A": 1, "B": None})
    with pytest.raises(xg.CompileError, match=r"module\.c[ul]:2: .*// the culprit") as caught:
        module.build()
    assert "missing_name" in caught.value.log
    assert caught.value.source.endswith(body)


@pytest.mark.only("cuda")
def test_cuda_templates_and_headers(device):
    module = xg.Module("""
        #include <cuda_fp16.h>
        #include <cupy/complex.cuh>
        template <typename T> __global__ void scale(T *x, T a) { x[threadIdx.x] *= a; }
    """)
    assert module.kernels == ("scale",)
    for name, dtype in [("__half", "float16"), ("complex<float>", "complex64")]:
        x = module[f"scale<{name}>"](xg.ones(4, dtype), 1.5)
        assert_same(x, np.full(4, 1.5, dtype))
    with pytest.raises(TypeError, match="Name an instance"):
        module.scale(x, 1)


def test_a_missing_version_is_never_replaced(device):
    others = {"cuda": TYPES + CUDA, "python": PYTHON}
    others.pop({"cpu": "python", "cuda": "cuda"}.get(device.backend), None)
    module = xg.Module(**others)
    assert module.kernels == NAMES
    with pytest.raises(ValueError, match=f"axpy has no .* version, so it cannot run on {device}"):
        module.axpy(ramp(), zeros(), 1, N)
    if device.backend != "cpu":
        with pytest.raises(ValueError, match=r"axpy was given .* two devices"):
            axpy(xg.asarray(RAMP, device="cpu"), zeros(), 1, N)


def test_closing_the_device_releases_its_builds(fresh_device):
    x, y = ramp(), zeros()
    axpy(x, y, 1, N)
    version = MODULE._entry(fresh_device._runtime, "axpy").version
    loaded = weakref.ref(version) if fresh_device.backend != "cpu" else lambda: None
    del version
    fresh_device.close()
    gc.collect()
    assert loaded() is None
    with pytest.raises(RuntimeError, match="closed"):
        axpy(x, y, 1, N)
    assert_same(axpy(ramp(), zeros(), 1, N), RAMP)


@pytest.mark.only("cpu")
def test_python_versions_follow_the_cuda_text_alone(device):
    def smooth(x, y, n, weights):
        y[:n] = np.correlate(x, weights)

    def axpy(x, y, a, n):
        x[0] = 1

    module = xg.Module(cuda=TYPES + CUDA, python=[smooth, axpy])
    assert_same(module.smooth(ramp(), zeros(N - 2), N - 2, weights=(0, 1, 0)), RAMP[1:-1])
    with pytest.raises(TypeError, match=r"Python version of smooth .* 'weights'"):
        module.smooth(ramp(), zeros(), 1)
    with pytest.raises(ValueError, match="weights of smooth holds 3 elements, not 4"):
        module.smooth(ramp(), zeros(), 1, weights=(0, 1, 0, 0))
    with pytest.raises(ValueError, match="read-only"):  # noqa: PT012
        module.axpy(ramp(), zeros(), 1, N)
        xg.synchronize()


@pytest.mark.only("cpu")
def test_a_python_version_alone(device):
    def fill(source, out, a, offset=0, pair=(0, 0), *, size):
        assert isinstance(a, np.float64)
        out[: size[0]] = a * source[: size[0]] + offset + pair[1]

    kernel = xg.Module(python=fill).fill
    assert_same(kernel(read_only(ramp()), zeros(), 2.0), 2 * RAMP)
    assert_same(kernel(read_only(ramp()), zeros(), pair=(0, 1), a=2.0), 2 * RAMP + 1)
    with pytest.raises(TypeError, match=r"fill takes 3 arguments \(source, out, a\)"):
        kernel(ramp())


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({}, TypeError, "needs a source"),
        ({"cuda": b"text"}, TypeError, "a string or a path"),
        ({"cuda": "absent.cu"}, FileNotFoundError, "absent.cu"),
        ({"python": lambda: None}, TypeError, "no kernel's name"),
        ({"python": {"k": "text"}}, TypeError, "is a function"),
        ({"cuda": CUDA, "options": {"gpu": []}}, ValueError, "not for 'gpu'"),
        ({"cuda": CUDA, "options": [3]}, TypeError, "options are strings"),
        ({"cuda": CUDA, "defines": ["A"]}, TypeError, "names to values"),
        ({"cuda": CUDA, "defines": {"A": [1]}}, TypeError, "a define is"),
    ],
)
def test_bad_modules(options, kind, message):
    with pytest.raises(kind, match=message):
        xg.Module(**options)


def test_a_source_of_no_clear_dialect_must_be_named():
    with pytest.raises(ValueError, match="pass it as cuda= or opencl="):
        xg.Module("KERNEL void k() {}")
    with pytest.raises(ValueError, match="one source in CUDA"):
        xg.Module(CUDA, cuda=CUDA)
