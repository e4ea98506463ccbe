"""The CPU backend compiles only what pays, and a kernel has the same bits in each of its forms."""

import ctypes
import gc
import itertools
import weakref

import numpy as np
import pytest
import tiering
from support import DTYPES, assert_same, output_of, random, special_values

import xarrgpu as xg
from xarrgpu._backends.cpu import CpuDriver
from xarrgpu._kernels import (
    host_compiled,
    host_nests,
    host_scripts,
    host_tiers,
    llvm_draws,
    llvm_expressions,
    llvm_support,
    random_operations,
)
from xarrgpu._kernels.geometry import Geometry
from xarrgpu._kernels.host_blocks import Temporary
from xarrgpu._kernels.host_compiling import COMPILE_SIZE
from xarrgpu._kernels.operations import LOAD, Operation
from xarrgpu._kernels.program import Builder
from xarrgpu._runtime.device import Device
from xarrgpu._threads import Latch

pytestmark = [
    pytest.mark.only("cpu"),
    pytest.mark.usefixtures("device"),
    pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::numpy.exceptions.ComplexWarning"),
]

NESTED_DTYPES = [dtype for dtype in DTYPES if dtype != "float16"]


def assert_alike(function, *hosts, tiers=("numpy", "llvm")):
    found = []
    for tier in tiers:
        with tiering.on(tier):
            results = function(*map(xg.asarray, hosts))
            xg.evaluate(*results)
            found.append([result.get() for result in results])
    assert found[0]
    for other in found[1:]:
        for n, (got, expected) in enumerate(zip(other, found[0], strict=True)):
            assert_same(got, expected, f"in result {n}")


def pairs_of(dtype):
    values = special_values(dtype)
    if values.dtype.kind == "c":
        parts = np.array([*itertools.product(values.real[[0, 1, 8, 11, 13, -1]], repeat=2)])
        values = parts.view(dtype)[:, 0]
    return [
        np.append(side, random(37, dtype, n)) for n, side in enumerate(np.meshgrid(values, values))
    ]


@pytest.mark.parametrize("dtype", NESTED_DTYPES)
def test_each_operation_of_a_nest(dtype):
    def every(a, b):
        results = [xg.where(a != b, a, b), xg.imag(a), xg.real(a)]
        for ufunc in filter(None, (each.ufunc for each in llvm_expressions._TEXTS)):
            if np.dtype(dtype).char * ufunc.nin in (types[: ufunc.nin] for types in ufunc.types):
                results.append(getattr(xg, ufunc.__name__)(*(a, b)[: ufunc.nin]))
        return [*results, a**0.5] if a.dtype.kind == "f" else results

    assert_alike(every, *pairs_of(dtype))


@pytest.mark.parametrize("dtype", NESTED_DTYPES)
def test_each_cast_of_a_nest(dtype):
    host = pairs_of(dtype)[0]
    if host.dtype.kind in "fc":
        host = np.append(host, np.array([2.0**63, 1.8e19, 2.0**64, 300, -3e9], dtype))
    for kinds in ("biuf", "c"):
        targets = [each for each in NESTED_DTYPES if np.dtype(each).kind in kinds]
        assert_alike(lambda a, targets=targets: [a.astype(each) for each in targets], host)


@pytest.mark.parametrize(
    "view",
    [
        lambda a: a,
        lambda a: a[::-3],
        lambda a: a[7, ...],
        lambda a: a.reshape(-1, 300)[1:, 3:],
        lambda a: a.reshape(-1, 300).T,
        lambda a: a.reshape(-1, 10, 10)[:, ::-3, 1:8],
    ],
)
@pytest.mark.parametrize("size", [3000, 120_000])
def test_stages_of_a_nest(view, size):
    def staged(a, z, n, out):
        a, z, n = map(view, (a, z, n))
        shared = a * a + xg.arange(a.size, dtype=a.dtype).reshape(a.shape) % 3
        deep = xg.log(xg.exp(shared / 7) + shared) ** a - xg.tanh(shared) * (n // 7)
        view(out)[...] += deep + abs(z * z) + xg.sin(a[..., :1] if a.ndim else a)
        return out, xg.roll(a, 2) + xg.cos(a)

    assert_alike(
        staged, random(size), random(size, "complex64"), random(size, "int16"), random(size)
    )


@pytest.mark.parametrize("shape", [(1, 1), (7, 1), (5, 3), (4, 37), (1, 3000)])
def test_what_is_the_same_along_a_row(shape):
    def mixed(a, column, z):
        scale = (column[0, 0] * 3 - column) / 7
        a += xg.where(column > 0, scale, a) * xg.exp(scale) + (column < 0.5)
        return a, xg.broadcast_to(scale, shape) + 1, (z + 1j) * a

    assert_alike(mixed, random(shape), random((shape[0], 1)), random((shape[0], 1), "complex64"))


@pytest.mark.parametrize("size", [1, 1000, COMPILE_SIZE + 5])
def test_scatters_and_compactions(size):
    def moved(a, places, target, sums):
        target[places] = a * 2
        xg.add.at(sums, places, xg.exp(a))
        some = xg.zeros(2 * (size // 5 + 1), a.dtype)
        count = a.copy_if_into(some[::2], a > 0)
        return target, sums, (a + 1)[a > 0], some, count, xg.bincount(places, a)

    hosts = random(size), random(size, "uint8").astype("int64"), random(256), random(256)
    assert_alike(moved, *hosts, tiers=tiering.TIERS)


@pytest.mark.parametrize("dtype", ["float32", "complex128", "int8"])
def test_small_reductions(dtype):
    shapes = [(1, 1, 1), (1, 7, 1), (1, 1001, 1), (3, 40_001, 1), (17, 16, 1), (300, 11, 1)]
    shapes += [(16, 9, 1), (40, 17, 1), (2, 77, 3), (1, 131, 300), (5, 8, 2), (300, 2, 1)]
    for shape in shapes:
        for host in (random(shape, dtype), -np.zeros(shape, dtype)):
            assert_alike(
                lambda a: [a.sum(1), (a + a[:, ::-1]).sum(1), a.max(1), a.all(1), a.any(1)], host
            )


@pytest.mark.parametrize(
    "shape",
    [
        (1, COMPILE_SIZE, 1),
        (1, 1_100_003, 1),
        (3, 50_001, 1),
        (3000, 77, 1),
        (1, 300_001, 3),
        (9000, 5, 3),
        (2, 131, 4099),
        (40_000, 5, 1),
        (9000, 20, 1),
    ],
)
def test_large_folds(shape):
    def folded(a):
        b = a * 3
        return b.sum(1), a.var(1), b.argmax(1), (a > 0).sum(1), (1 + a / 64).prod(1), b.cumsum(1)

    assert_alike(folded, random(shape), tiers=tiering.TIERS)
    zeros = np.where(random(shape, "bool"), 0.0, -0.0).astype("float32")
    assert_alike(lambda a: [a.max(1), (-abs(a)).sum(1)], zeros, tiers=("numpy", "numba"))


STORM = """
import sys
import numpy as np
import xarrgpu as xg
from xarrgpu._kernels import host_nests

rng = np.random.default_rng(0)
host = rng.random(2**17 + 64)
x = xg.asarray(host)
for step in range(60):
    y, expected = x[: 2**17], host[: 2**17]
    for k, name in enumerate(rng.choice(["add", "multiply", "maximum", "subtract"], 6)):
        y = getattr(xg, name)(y, x[k : k + 2**17])
        expected = getattr(np, name)(expected, host[k : k + 2**17])
    assert np.allclose({result}, {result_of_numpy})
print(host_nests._kernel.cache_info().misses, "numba" in sys.modules)
"""


@pytest.mark.parametrize("result", ["{}", "{}.sum()", "{}.var()", "{}[5]"])
def test_new_expressions_are_not_compiled(result, tmp_path):
    source = STORM.format(
        result=f"xg.asnumpy({result.format('y')})", result_of_numpy=result.format("expected")
    )
    kernels, has_numba = output_of(
        source, XARRGPU_DEVICE="cpu", XARRGPU_CACHE_DIR=str(tmp_path)
    ).split()
    # The steps of a fold serve all expressions.
    assert int(kernels) <= (6 if result.endswith("()") else 0)
    assert has_numba == "False"


@pytest.fixture
def fresh():
    """A device with no plans, in a process that has paid for starting its compilers."""
    with pytest.MonkeyPatch.context() as patch, Device._create(CpuDriver(), "fresh cpu") as device:
        for compiler in (host_tiers.LLVM, host_tiers.NUMBA):
            patch.setattr(compiler, "spent", 1e6)
            compiler.account_of.cache_clear()
        patch.setattr(host_tiers.CREDIT, "seconds", host_tiers.CREDIT.seconds + 1)
        yield device


@pytest.fixture
def built(monkeypatch):
    sources, build = [], llvm_support.build
    host_scripts.interpreter()
    monkeypatch.setattr(llvm_support, "build", lambda text: sources.append(text) or build(text))
    return sources


def test_repeated_work_is_compiled_once_for_all_sizes(fresh, built):
    host = random(3000)
    x = xg.asarray(host)
    for n in range(2000, 2300):
        assert_same(
            xg.fmin(x[:n] * 3, x[:n] / 5 - x[:n]), np.fmin(host[:n] * 3, host[:n] / 5 - host[:n])
        )
        assert n > 2005 or not built
    assert len(built) == 1


def test_only_long_kernels_are_shared_among_threads(monkeypatch):
    monkeypatch.setenv("XARRGPU_CPU_THREADS", "4")
    shared, share = [], host_nests.shared_map
    monkeypatch.setattr(
        host_nests, "shared_map", lambda *a, **k: shared.append(a[1].size) or share(*a, **k)
    )
    with tiering.held_to("llvm"), Device._create(CpuDriver(), "cpu of four"):
        x = xg.asarray(random(120_000, "float64"))
        xg.evaluate(x[2:20_002] + x[1:20_001] + x[:20_000])
        xg.evaluate(xg.sin(x))
    assert shared == [120_000]


def test_code_is_freed_when_nothing_uses_it(monkeypatch):
    monkeypatch.setattr(llvm_support, "_FUNCTIONS_TO_AN_ENGINE", 1)
    natives = [host_scripts.build(f"define i32 @run() {{ ret i32 {n} }}") for n in range(3)]
    engine, cycle = weakref.ref(natives[0].engine), [natives.pop(0)]
    cycle.append(cycle)
    del cycle
    gc.collect()
    assert engine() is None
    assert [ctypes.CFUNCTYPE(ctypes.c_int)(each.address)() for each in natives] == [1, 2]


def test_large_work_is_compiled_at_once_until_that_is_a_habit(fresh):
    x, kernels = xg.ones(host_tiers.LARGE_SIZE, "float32"), fresh._runtime.kernels
    xg.evaluate(x)
    xg.evaluate(x.max())
    count = len(kernels)
    xg.evaluate((x * x - 1).max())
    assert len(kernels) == count + 1
    host_tiers.CREDIT.seconds = 0
    assert float((x * x + 1).max()) == 2
    assert len(kernels) == count + 1


def test_work_goes_on_if_compiling_fails(fresh, monkeypatch):
    failures = []

    def fail(source):
        failures.append(source)
        raise MemoryError

    monkeypatch.setattr(llvm_support, "build", fail)
    x = xg.zeros(50_000, "uint16")
    for _ in range(100):
        x[1:] ^= x[0] + 3
        x[1:] += 1
        xg.evaluate(x)
    expected = 0
    for _ in range(100):
        expected = (expected ^ 3) + 1
    assert int(x[-1]) == expected
    assert 0 < len(failures) < 10


@pytest.mark.parametrize("is_busy", [False, True])
def test_a_hot_loop_runs_in_batches(fresh, monkeypatch, is_busy):
    def relax(xp, a, b, totals):
        for step in range(60):
            b[1:-1] = (a[:-2] + a[2:]) * (0.5 - step / 512)
            a[1:-1] = xp.sin(b[:-2]) + b[2:]
            totals[step] = a[step:][:8].max()
            if xp is xg:
                xg.evaluate(a)
        return a, totals

    batches, work = [], host_scripts._Joined._work
    monkeypatch.setattr(host_scripts._Joined, "_work", lambda *args: batches.append(work(*args)))
    hosts = random(300), random(300, seed=1), np.zeros(60, "float32")
    arrays, release = [*map(xg.array, hosts)], Latch()
    xg.evaluate(*arrays)
    if is_busy:
        xg.Stream.current()._queue.enqueue(release.wait)
    try:
        results = relax(xg, *arrays)
        assert not (is_busy and batches)
    finally:
        release.set()
    for got, expected in zip(results, relax(np, *hosts), strict=True):
        assert_same(got, expected)
    assert len(batches) > 40


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_draws_in_a_nest(dtype):
    def drawn():
        rng, size = xg.random.default_rng(7), 1003
        draws = [rng.random(size, dtype), rng.standard_normal(size, dtype)]
        draws += [rng.standard_exponential(size, dtype)]
        if dtype == "float64":
            draws += [rng.integers(-5, 2**40, size), rng.permutation(5000)]
        return draws

    assert_alike(drawn)


def test_every_draw_without_a_branch_has_numpys_bits():
    operations = [*vars(random_operations).values(), *random_operations.SAMPLERS[np.dtype("f8")]]
    words = np.random.default_rng(0).integers(0, 2**64, (3, 77), "uint64")
    special = {
        "random first_gamma": [words[0], 1 + abs(random(77, "float64"))],
        "random exponential_if": [words[0] % 2 == 0, *words],
        "random scrambled": [np.arange(77), *words[:2], np.full(77, 3), np.full(77, 77)],
    }
    for operation in operations:
        if isinstance(operation, Operation) and llvm_draws.is_plain_draw(operation):
            inputs = special.get(operation.name, words)[: operation.numba["iuf"].count("{")]
            inputs = [each if each.dtype.kind in "bf" else each.view("uint64") for each in inputs]
            expected, builder = operation.numpy(*inputs), Builder()
            loads = [builder.add(LOAD, each.dtype, slot) for slot, each in enumerate(inputs)]
            program = builder.finish(builder.add(operation, expected.dtype, *loads))
            arrays = [*inputs, np.empty_like(expected)]
            geometry = Geometry((77,), [(1,)] * len(arrays), [0])
            records = host_nests.map_records(host_nests.nest_of(program, geometry, "map"), geometry)
            host_scripts.work_of(records)([*map(Temporary, arrays)], b"")
            assert arrays[-1].tobytes() == expected.tobytes(), operation


def test_small_rejection_samples_come_to_be_compiled(fresh, monkeypatch):
    sizes, compile_map = [], host_compiled.map_work
    monkeypatch.setattr(
        host_compiled, "map_work", lambda *given: sizes.append(given[2].size) or compile_map(*given)
    )
    first = xg.random.default_rng(3).poisson(4, 100).get()
    assert not sizes
    for _ in range(60):
        assert_same(xg.random.default_rng(3).poisson(4, 100), first)
    assert sizes == [100]
