"""Indexing, reshaping, layouts and overlap."""

import itertools
import operator

import numpy as np
import pytest
from support import assert_same, check, check_error, random

import xarrgpu as xg

CUBE = np.arange(24, dtype="int32").reshape(2, 3, 4)
S = np.s_
KEYS = [
    *(S[1], S[-1, 2], S[0, 1, 2], S[0, 1, 2, ...], S[...], S[()], S[:, ::-1], S[..., 1::2]),
    *(S[None, 1, ..., None], S[5:], S[:, 2:0], S[::-1, ::2, -2::-3], S[:, np.int8(1)]),
    *(S[:: 2**62], S[-100:100, 1:2], S[np.array(1)]),
]


def meaningful(array):
    return [
        stride for stride, n in zip(array.strides, array.shape, strict=True) if n > 1 and array.size
    ]


@pytest.mark.only("cpu", "opencl-gpu-shaped", "cuda")
def test_basic_indexing_and_assignment(device):
    for key in KEYS:
        got, expected = xg.asarray(CUBE)[key], CUBE[key]
        assert_same(got, expected)
        assert meaningful(got) == meaningful(expected)
        for value in (-1, np.asarray(-expected)):
            check(lambda xp, a, k=key, v=value: operator.setitem(a, k, v), CUBE)


def random_view(rng, *arrays):
    """Take the same random chain of views of each array."""
    for _ in range(rng.integers(4)):
        shape = arrays[0].shape
        if rng.random() < 0.5:
            axes = tuple(rng.permutation(len(shape)))
            arrays = [array.transpose(axes) for array in arrays]
        else:
            key = tuple(slice(None, None, rng.choice([1, 1, 2, -1, 9])) for _ in shape)
            arrays = [array[key] for array in arrays]
    return arrays


@pytest.mark.only("cpu")
def test_reshape_is_a_view_exactly_when_numpy_s_is(device):
    rng = np.random.default_rng(0)
    for _ in range(1500):
        host = np.arange(96).reshape(2, 4, 3, 4)
        base = xg.asarray(host)
        ours, theirs = random_view(rng, base, host)
        first = rng.choice([n for n in (1, 2, 3, 4, 6, 8) if theirs.size % n == 0])
        shape, order = rng.permutation([first, -1, 1]), "CFA"[rng.integers(3)]
        got, expected = ours.reshape(shape, order=order), theirs.reshape(shape, order=order)
        assert_same(got, expected)
        assert (got.base is base) == np.shares_memory(expected, host)
        order = "CFAK"[rng.integers(4)]
        assert_same(ours.ravel(order), theirs.ravel(order))


@pytest.mark.only("cpu")
def test_results_have_numpy_s_layout(device):
    rng = np.random.default_rng(1)
    host = np.arange(27).reshape(3, 3, 3)
    for _ in range(500):
        (x, a), (y, b) = (random_view(rng, xg.asarray(host), host) for _ in range(2))
        pairs = [(x + 1, a + 1), (x.astype("f4"), a.astype("f4")), (x.copy(), a.copy())]
        pairs += [(xg.zeros_like(x), np.zeros_like(a)), (x.get(), np.copy(a))]
        pairs += [(xg.asarray(a), np.copy(a))]
        if a.shape == b.shape:
            pairs += [(x * y, a * b), (x - y[0], a - b[0]), (x[:, :1] - y, a[:, :1] - b)]
        for got, expected in pairs:
            assert meaningful(got) == meaningful(expected)
            assert_same(got, expected)


@pytest.mark.main_devices
def test_manipulation_functions(device):
    def rearranged(xp, a):
        return [
            *(a.T, a.mT, a.transpose(1, 0, 2), xp.permute_dims(a, (-1, 0, 1)), a.swapaxes(0, 2)),
            *(xp.moveaxis(a, (0, 1), (-1, 0)), a[:1, :, 2:3].squeeze(), a[:1].squeeze(0)),
            *(xp.expand_dims(a, (0, -1)), xp.broadcast_to(a[0, :, :1], (2, 3, 5))),
            *(
                xp.broadcast_to(a[0, 0], (2, 4)).ravel("K"),
                a.T.flatten(),
                a[:0].reshape(4, 0),
                a[0, 0, 0].reshape(1, 1),
                a.real,
                a.imag,
            ),
        ]

    check(rearranged, CUBE)


def test_complex_parts_are_writable_views(device):
    def swap(xp, z):
        z.real[::2] = z.imag[::2] * 2
        z.imag = 5
        return z.real + z.imag, z.conj(), z[1].imag

    check(swap, random(7, "complex64"))


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_any_alignment_and_length(device, dtype):
    hosts = random(5000, dtype), random(5000, dtype, seed=1)
    for start, length in itertools.product((0, 1, 3, 16), (1, 2, 15, 16, 17, 1023, 4097)):

        def update(xp, a, b, start=start, end=start + length):
            a[start:end] += b[: end - start]

        check(update, *hosts)


@pytest.mark.parametrize("side", [5, 601])
def test_operands_with_different_layouts(device, side):
    def mix(xp, m, cube):
        m[::2, 1::2] *= m[0, 0]
        return m - m.T, m[:, :1] + m[::-1][0], cube[:, ::-1] * cube.T[:, :1]

    check(mix, random((side, side)), random((side // 9 + 2,) * 3))


@pytest.mark.main_devices
@pytest.mark.parametrize("size", [9, 300_000])
def test_overlap(device, size):
    def overlapping(xp, a, b, c, m):
        a += a[::-1]
        b[1:] = b[:-1]
        c[:-1] -= c[1:] * 2
        c *= c[3]
        m[...] = m.T
        m -= m[0]

    check(overlapping, *(random(size, "int32", seed) for seed in range(3)), random((30, 30)))


@pytest.mark.main_devices
def test_assignment_converts_as_numpy_does(device):
    def assignments(xp, a):
        a[0] = 2.9
        a[1, 0] = [1, 2, 3, 4]
        a[1, 1] = np.array([[[-1.5, 2, 3, 4]]])
        a[1, 2, :2] = xp.asarray([[7.5]])
        a[1, 2, 3] = True
        a[a == 2] = -9
        a[a[..., 0] < 0] = [5, 6, 7, 8]

    check(assignments, CUBE)


@pytest.mark.main_devices
def test_elements_are_scalars(device):
    x = xg.asarray([3, 4])
    element = alias = x[0]
    element += 1
    element.reshape(1)[0] = 0
    assert (int(element), int(alias), x.tolist()) == (4, 3, [3, 4])
    zero_d = x[0, ...]
    zero_d += 1
    x[1] += 1
    assert x.tolist() == [4, 5]
    assert list(range(6))[x[0]] == 4
    assert {x[0]: "found"}[4] == "found"
    assert (f"{x.mean():.2f}", round(x.mean()), complex(x[0])) == ("4.50", 4, 4 + 0j)
    assert x[x[0] - 4] == 4
    assert [int(element) for element in x] == [4, 5]
    assert (5 in x, 6 in x, x.reshape(1, 2).item(1), x.item(-2)) == (True, False, 5, 4)


@pytest.mark.only("cpu")
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda xp, a: a[2], "index 2 .* axis 0 with size 2"),
        (lambda xp, a: a[0, -4], "-4"),
        (lambda xp, a: a[0, 0, 0, 0], "too many"),
        (lambda xp, a: a[..., ...], "ellipsis"),
        (lambda xp, a: a[1.0], r"1\.0"),
        (lambda xp, a: a[xp.ones(1)], "float64"),
        (lambda xp, a: a[::0], "zero"),
        (lambda xp, a: a[0.5:], "integers"),
        (lambda xp, a: a[a[0] > 0], r"\(3, 4\).*\(2, 3\)"),
        (lambda xp, a: a.reshape(5, -1), r"24 .*\(5, -1\)"),
        (lambda xp, a: a.reshape(-1, -1), "unknown"),
        (lambda xp, a: a.T.reshape(24, copy=False), "copy"),
        (lambda xp, a: a.transpose(0, 0, 1), "repeated"),
        (lambda xp, a: a.transpose(0, 1), "axes"),
        (lambda xp, a: a.squeeze(0), "squeeze"),
        (lambda xp, a: a.swapaxes(0, 3), "3"),
        (lambda xp, a: xp.broadcast_to(a, (3, 4)), r"\(3, 4\)"),
        (lambda xp, a: xp.broadcast_to(a, (2, 2, 3, 4))[0].fill(1), "read-only"),
        (lambda xp, a: operator.setitem(a, 0, a), r"\(2, 3, 4\) into shape \(3, 4\)"),
        (lambda xp, a: operator.setitem(a, 0, 2**40), "1099511627776"),
        (lambda xp, a: a.fill(np.int64(2**40)), "1099511627776"),
        (lambda xp, a: operator.setitem(a, (0, 0, 0), np.float64("nan")), "NaN"),
        (lambda xp, a: operator.setitem(a.sum(), ..., 0), "scalar"),
        (lambda xp, a: xp.add(1, 2, out=a.sum()), "scalar"),
        (lambda xp, a: operator.iadd(np.zeros(4), a[0, :1]), r"\(4,\).*\(1, 4\)"),
        (lambda xp, a: operator.setitem(a, 0, 1j), "complex"),
        (lambda xp, a: operator.setitem(a, 0, float("nan")), "NaN"),
        (lambda xp, a: operator.setitem(a, 0, "text"), "text"),
        (lambda xp, a: int(a), r"\(2, 3, 4\)"),
        (lambda xp, a: len(a[0, 0, 0, ...]), "0-d"),
        (lambda xp, a: hash(a), "unhashable"),
    ],
)
def test_errors(device, function, message):
    check_error(function, CUBE, match=message)


@pytest.mark.only("cpu")
@pytest.mark.parametrize("flag", [0, 1, np.False_, np.True_])
def test_writeable_takes_any_truth_value(device, flag):
    x, tricks = xg.arange(4), xg.lib.stride_tricks
    assert tricks.as_strided(x, (2,), (8,), writeable=flag).flags.writeable is bool(flag)
    assert tricks.sliding_window_view(x, 1, writeable=flag).flags.writeable is bool(flag)
