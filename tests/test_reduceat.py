"""`ufunc.reduceat`: NumPy's rules for its indices, and segments of every length."""

import numpy as np
import pytest
from support import DTYPES, assert_same, check, check_error, has, random, special_values

import xarrgpu as xg

pytestmark = pytest.mark.filterwarnings("error::xarrgpu.HostFallbackWarning")
BINARY = [
    name
    for name in xg.__all__
    if isinstance(each := getattr(np, name, None), np.ufunc)
    and (each.nin, each.nout, each.signature, each.__name__) == (2, 1, None, name)
]


def indices_for(length):
    """Few long segments, many short ones, one long among short ones, and ones that overlap."""
    rng = np.random.default_rng(length)
    yield from ([0], [length // 3, length // 3, length - 1, 1 % length], np.arange(0, length, 3))
    yield from (np.arange(length // 9), np.sort(rng.integers(0, length, length // 300 + 1)))
    yield rng.integers(0, length, 21)


@pytest.mark.only("cpu", "opencl-gpu-shaped", "opencl-weak", "cuda")
def test_segments_of_any_length(device):
    shapes = [(1, 1, 1), (1, 1025, 1), (2, 5000, 3), (2, 1300, 40), (1, 270_001, 1)]
    for outer, length, inner in shapes:
        host = random((outer, length, inner), "int16")
        for indices in indices_for(length):
            check(lambda xp, a, i=indices: xp.add.reduceat(a, i, 1), host)


@pytest.mark.only("cpu", "opencl-gpu-shaped", "cuda")
def test_a_long_product_stays_in_range(device):
    host = np.tile(np.float32([2.0**60, 2.0**-60]), 9000)
    check(lambda xp, a: xp.multiply.reduceat(a, [0, 3, 17_000]), host)


@pytest.mark.composed
def test_an_ordered_function_goes_from_first_to_last(device):
    check(lambda xp, a: xp.subtract.reduceat(a, [0, 900, 10, 1000]), random(3000))


@pytest.mark.composed
def test_layouts_types_and_outputs(device):
    host, starts = random((6, 5, 4), "int8"), np.array([3, 0, 2], "uint8")
    for axis in range(-1, 2):
        check(lambda xp, a, i, k=axis: xp.add.reduceat(a.T, i, k), host, starts)
        check(lambda xp, a, i, k=axis: xp.maximum.reduceat(a[::-1, 1:], i[::-1], k), host, starts)
    check(lambda xp, a: np.add.reduceat(a > 0, [0.0, 2.0], dtype="float32"), host)
    check(lambda xp, a: np.logical_and.reduceat(a, (0, 2), (1,)), host)
    check(lambda xp, a, out: xp.add.reduceat(a, [0, 2], out=(out,)), host, np.zeros((2, 5, 4)))
    check(lambda xp, a: xp.add.reduceat(a[0, 0], [2, 1, 0, 1], None, out=a[0, 0]), host)
    check(lambda xp, a: (xp.add.reduceat(a, []), xp.add.reduceat(a[:, :0], [1, 2])), host)
    check(lambda xp, a: xp.add.reduceat(a, [0, 1]), np.float32([-0.0, -0.0]))
    check(lambda xp, a: xp.add.reduceat(a, [0, 5000], 0), random((5100, 16)) + 1, ulps=8)


@pytest.mark.parametrize("name", BINARY)
@pytest.mark.parametrize(
    "variant_dtypes",
    [
        pytest.param(DTYPES, marks=pytest.mark.only("cpu")),
        pytest.param(
            ["int8", "float16", "complex64"], marks=[pytest.mark.costly, pytest.mark.main_devices]
        ),
    ],
)
def test_every_function(device, name, variant_dtypes):
    for dtype in filter(lambda each: has(device, each), variant_dtypes):
        host = random(12, dtype) if dtype[0] in "fc" else special_values(dtype).repeat(6)[-12:] % 5
        host = host.astype(dtype)

        def call(xp, a):
            return getattr(xp, name).reduceat(a, [0, 3, 2, 4, 6, 9, 11])

        try:
            with np.errstate(all="ignore"):
                expected = call(np, host)
        except TypeError:
            check_error(call, host)
            continue
        if name == "power" and expected.dtype.kind == "i":
            continue
        if has(device, expected.dtype):
            check(call, host, ulps=64)


@pytest.mark.only("cpu")
def test_powers_of_signed_integers_go_through_the_host(device):
    with pytest.warns(xg.HostFallbackWarning, match="exponent"):
        check(lambda xp, a: xp.power.reduceat(a, [0, 2]), np.array([2, 3, -2, 3]))


@pytest.mark.only("cpu")
@pytest.mark.parametrize(
    "call",
    [
        lambda xp, a: xp.add.reduceat(a, [0, 4]),
        lambda xp, a: xp.add.reduceat(a, [-1]),
        lambda xp, a: xp.add.reduceat(a[:0], [0]),
        lambda xp, a: xp.add.reduceat(a[:0], xp.asarray([0])),
        lambda xp, a: xp.add.reduceat(a, 1),
        lambda xp, a: xp.add.reduceat(a, [[0]]),
        lambda xp, a: xp.add.reduceat(a, xp.asarray([0.0])),
        lambda xp, a: xp.add.reduceat(a, np.uint64([0])),
        lambda xp, a: xp.add.reduceat(a, [0], 2),
        lambda xp, a: xp.add.reduceat(a, [0], None),
        lambda xp, a: xp.add.reduceat(a, [0, 1], out=a),
        lambda xp, a: xp.add.reduceat(a[0, 0], [0]),
        lambda xp, a: xp.negative.reduceat(a, [0]),
    ],
)
def test_errors(device, call):
    check_error(call, random((4, 3)))


@pytest.mark.only("cpu", "opencl-gpu-shaped", "cuda")
@pytest.mark.parametrize("bad", [-1, 50, 2**40])
def test_a_bad_index_on_the_device_raises_by_the_next_read(device, bad):
    array, indices = xg.asarray(random(50, "int16")), xg.asarray(np.array([0, 7, 9]))
    indices[1] = bad
    with pytest.raises(IndexError, match=rf"index {bad} out-of-bounds in add.reduceat \[0, 50\)"):
        xg.add.reduceat(array, indices).get()
    assert_same(xg.add.reduceat(array, indices[::2]), np.add.reduceat(array.get(), [0, 9]))
