"""Every operation of the table, on every type. `evaluate` puts many into each kernel."""

import warnings

import numpy as np
import pytest
from support import DTYPES, assert_same, has, random, special_values

import xarrgpu as xg
from xarrgpu._functions.ufunc import BY_NUMPY_UFUNC
from xarrgpu._kernels.numba_source import can_compile

# The bounds that docs/numpy-differences.md states, in units of the last place.
REAL_ULPS, POWER_ULPS, COMPLEX_ULPS = 8, 16, 16
# Which of two equal zeros NumPy returns depends on the processor.
EXTREMES = (np.maximum, np.minimum, np.fmax, np.fmin)
INEXACT_FOR_COMPLEX = (
    *(np.multiply, np.divide, np.square, np.reciprocal),
    *(np.absolute, np.sign, np.sqrt),
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def operands(dtype):
    """Return all pairs of special values, then ordinary ones."""
    dtype = np.dtype(dtype)
    if dtype.kind == "c":
        parts = [0.0, -0.0, 1.0, -1.0, 0.3, -2.5]
        special = np.array([complex(re, im) for re in parts for im in parts], dtype)
    else:
        special = special_values(dtype)
    pairs = [grid.ravel() for grid in np.meshgrid(special, special)]
    return [np.concatenate([pair, random(501, dtype, seed)]) for seed, pair in enumerate(pairs)]


def arguments(ufunc, a, b):
    if ufunc is np.power and a.dtype.kind == "i":
        return a, b & 63
    if ufunc is np.reciprocal and a.dtype.kind in "biu":
        # NumPy casts an infinity there, which C leaves undefined.
        return (a | True,)
    return (a, b)[: ufunc.nin]


def in_batches(arrays):
    """Yield (key, array) pairs, evaluated together before too many are pending."""
    batch = []
    for item in arrays:
        batch.append(item)
        if len(batch) == 48:
            xg.evaluate(*(array for _, array in batch))
            yield from batch
            batch = []
    xg.evaluate(*(array for _, array in batch))
    yield from batch


def assert_within_ulps(got, exact, ulps, message):
    rounded = exact.astype(got.dtype)
    finite = np.isfinite(rounded)
    if got.dtype.kind == "c":
        assert not np.isfinite(got[~finite]).any(), message
    else:
        np.testing.assert_array_equal(got[~finite], rounded[~finite], err_msg=message)
    size = np.abs(rounded[finite])
    spacing = np.spacing(np.minimum(size, np.finfo(size.dtype).max / 2))
    errors = np.abs(got[finite] - exact[finite]) / spacing
    worst = np.argmax(errors)
    assert errors[worst] <= ulps, f"{message}: {got[finite][worst]} for {exact[finite][worst]}"


def compare(ufunc, got, hosts):
    expected, name = ufunc(*hosts), f"{ufunc.__name__} of {hosts[0].dtype}"
    is_complex = hosts[0].dtype.kind == "c"
    approximate = BY_NUMPY_UFUNC[ufunc]._operation.approximate and expected.dtype.kind in "fc"
    if ufunc in EXTREMES:
        np.testing.assert_array_equal(got, expected, err_msg=name, strict=True)
    elif approximate or (is_complex and ufunc in INEXACT_FOR_COMPLEX):
        assert got.dtype == expected.dtype, name
        wide = np.clongdouble if is_complex else np.longdouble
        precise = [h.astype(h.dtype if is_complex else got.dtype).astype(wide) for h in hosts]
        exact = ufunc(*precise)
        ulps = COMPLEX_ULPS if is_complex else POWER_ULPS if ufunc is np.power else REAL_ULPS
        if ufunc is np.logaddexp or (is_complex and ufunc in (np.power, np.log1p, np.expm1)):
            # These cancel, so their error is relative to the operands, as NumPy's is.
            tolerance = 4 * ulps * np.finfo(got.dtype).eps
            finite = np.isfinite(expected)
            np.testing.assert_allclose(
                got[finite], expected[finite], tolerance, tolerance, err_msg=name
            )
            assert not np.isfinite(got[~finite]).any(), name
        else:
            assert_within_ulps(got, exact, ulps, name)
    else:
        assert_same(got, expected, name)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.only("cpu", "cpu-numba", "opencl", "opencl-gpu-shaped", "cuda")
def test_every_operation(device, dtype):
    check_every_operation(device, dtype)


@pytest.mark.parametrize("dtype", ["float16", "float32", "complex64", "uint8"])
@pytest.mark.only("opencl-weak")
def test_no_operation_needs_float64(device, dtype):
    check_every_operation(device, dtype)


def check_every_operation(device, dtype):
    hosts = operands(dtype)
    arrays = [xg.asarray(host) for host in hosts]
    defined = []
    for ufunc, ours in BY_NUMPY_UFUNC.items():
        try:
            result = ufunc(*arguments(ufunc, *hosts))
        except TypeError:
            with pytest.raises(TypeError):
                ours(*arguments(ufunc, *arrays))
        else:
            # Integers reach the maths library as floats; one function shows that they do.
            repeats = (
                ours._operation.approximate and result.dtype != dtype and ufunc is not np.arctan
            )
            if has(device, result.dtype) and not repeats:
                defined.append(ufunc)
    assert len(defined) > 35
    # What numba cannot compile would take the rest of its kernel to NumPy with it.
    defined.sort(key=lambda ufunc: not compiles_with_numba(ufunc, arrays))
    compiled = sum(compiles_with_numba(ufunc, arrays) for ufunc in defined)
    for group in (defined[:compiled], defined[compiled:]):
        results = ((u, BY_NUMPY_UFUNC[u](*arguments(u, *arrays))) for u in group)
        for ufunc, result in in_batches(results):
            compare(ufunc, result.get(), arguments(ufunc, *hosts))


def compiles_with_numba(ufunc, arrays):
    if arrays[0].backend != "cpu":
        return False
    program = BY_NUMPY_UFUNC[ufunc](*arguments(ufunc, *arrays))._value[0].program
    return can_compile(program, approximately=True)


@pytest.mark.parametrize("source", DTYPES)
@pytest.mark.only("cpu", "cpu-numba", "opencl-gpu-shaped", "cuda")
def test_every_cast(device, source):
    kind = np.dtype(source).kind
    anything = operands(source)[0]
    # Casting a float that an integer cannot hold is undefined.
    in_range = (np.abs(random(anything.size, "float64")) * 25).astype(source)
    x, y = xg.asarray(anything), xg.asarray(in_range)
    with warnings.catch_warnings(action="ignore", category=np.exceptions.ComplexWarning):
        for integers in (False, True):
            host, array = (in_range, y) if integers and kind in "fc" else (anything, x)
            targets = [t for t in DTYPES if (np.dtype(t).kind in "iu") == integers]
            if device.backend == "cpu" and not integers:
                targets.remove("float16")
                assert_same(array.astype("float16"), host.astype("float16"))
            for target, result in in_batches((t, array.astype(t)) for t in targets):
                assert_same(result, host.astype(target), f"from {source} to {target}")


@pytest.mark.main_devices
def test_float64_rounds_to_float16_once(device):
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float64)
    ties = (halves[1:] + halves[:-1]) / 2
    values = np.concatenate([ties, np.nextafter(ties, 0), -np.nextafter(ties, np.inf)])
    assert_same(xg.asarray(values).astype("float16"), values.astype("float16"))


@pytest.mark.main_devices
def test_negative_and_large_floats_cast_to_integers(device):
    values = np.array([-0.9, -1.0, -127.5, 126.9, -3.0])
    large = np.array([2.0**63, 2.0**64 - 2048, 2.0**53 + 2, 4e9])
    x = xg.asarray(values)
    for target, result in in_batches((t, x.astype(t)) for t in ("i1", "i2", "i4", "i8")):
        assert_same(result, values.astype(target))
    assert_same(xg.asarray(large).astype("u8"), large.astype("u8"))


def test_a_chain_rounds_after_every_step(device):
    for dtype in ("float16", "float32"):
        a, b = np.abs(random(1 << 18, dtype)), random(1 << 18, dtype, seed=1)
        x, y = xg.asarray(a), xg.asarray(b)
        assert_same(xg.sqrt(x) / y * x + x / y, np.sqrt(a) / b * a + a / b)


@pytest.mark.main_devices
@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize("size", [1001, 200_001])
def test_fused_and_stored_values_have_the_same_bits(device, dtype, size):
    x = xg.asarray(random(size, dtype))

    def compute(store):
        first = store(xg.exp(x[::-1]) * x)
        return store(abs(first * x[0]) + xg.sin(x))

    def stored(array):
        xg.evaluate(array)
        return array

    assert_same(compute(lambda array: array), compute(stored).get())
    assert_same(compute(lambda array: array).sum(), compute(stored).sum().get())
    assert_same(compute(lambda array: array).cumsum(), compute(stored).cumsum().get())


@pytest.mark.only("cpu")
def test_numpy_and_numba_agree_where_numpy_leaves_the_value_open(device):
    def unspecified(size):
        zero, large = xg.full(size, -0.0, "float32"), xg.full(size, 3e9)
        results = [f(zero, 0) for f in (xg.maximum, xg.minimum, xg.fmax, xg.fmin)]
        results += [large.astype("int32"), (large * np.nan).astype("int32"), (-large).astype("u2")]
        xg.evaluate(*results)
        return [result.get()[:1].tobytes() for result in results]

    assert unspecified(3) == unspecified(1 << 17)
