"""Products read a broadcast or windowed operand where it lies."""

import tracemalloc

import numpy as np
import pytest
from support import assert_same
from test_matmul_kernel import small_integers

import xarrgpu as xg
from xarrgpu._functions import matrix_product
from xarrgpu._kernels import matmul_pieces


def windows(xp, a, shape, axis=None):
    return xp.lib.stride_tricks.sliding_window_view(a, shape, axis)


def patches(xp, image, weights):
    return xp.einsum("nhwcij,ijcf->nhwf", windows(xp, image, weights.shape[:2], (1, 2)), weights)


SEEDS = 60
# Expanded, an operand of each would take 16 MiB or more.
CALLS = {
    "stacks with vectors": (lambda xp, a, b: a @ b, (40, 1, 64, 64), (1, 40, 64, 1)),
    "stacks": (lambda xp, a, b: a @ b, (20, 1, 16, 1024), (1, 20, 1024, 16)),
    "stacks of a view": (
        lambda xp, a, b: xp.broadcast_to(a[::2, ::2], (100, 256, 256)) @ b,
        (512, 512),
        (100, 256, 9),
    ),
    "repeated rows": (lambda xp, a, b: xp.broadcast_to(a, (5000, 1000)) @ b, (1000,), (1000, 12)),
    "windows with a vector": (lambda xp, a, b: windows(xp, a, 500) @ b, (10_000,), (500,)),
    "windows": (lambda xp, a, b: windows(xp, a[::-2], 500) @ b, (20_000,), (500, 12)),
    "windows on the right": (
        lambda xp, a, b: xp.dot(b, windows(xp, a, 500).T),
        (10_000,),
        (12, 500),
    ),
    "long windows": (lambda xp, a: (w := windows(xp, a, 50)).T @ w, (100_000,)),
    "windows of another type": (
        lambda xp, a, b: windows(xp, a.astype("int8")[::-2], 500) @ b,
        (20_000,),
        (500, 12),
    ),
    "windows of float16": (
        lambda xp, a, b: windows(xp, a.astype("float16"), 500) @ b.astype("float16"),
        (20_000,),
        (500, 6),
    ),
    "patches": (patches, (2, 70, 80, 6), (9, 9, 6, 12)),
    "patches of another type": (
        lambda xp, a, b: patches(xp, a.astype("int16"), b),
        (2, 70, 80, 6),
        (9, 9, 6, 12),
    ),
    "patches with one filter": (
        lambda xp, a, b: xp.tensordot(windows(xp, a, b.shape), b),
        (200, 200),
        (15, 15),
    ),
    "stacks in einsum": (
        lambda xp, a, b: xp.einsum(
            "abij,abjk->abik",
            xp.broadcast_to(a, (20, 20, 16, 1024)),
            xp.broadcast_to(b, (20, 20, 1024, 16)),
        ),
        (20, 1, 16, 1024),
        (20, 1024, 16),
    ),
}


def operands(shapes):
    return [small_integers(shape, "float32", seed) for seed, shape in enumerate(shapes)]


@pytest.mark.composed
@pytest.mark.parametrize("name", CALLS)
def test_peak_memory(device, name):
    assert_nothing_is_expanded(device, name)


@pytest.mark.only("opencl")
@pytest.mark.parametrize("name", ["stacks", "windows"])
def test_peak_memory_of_tiles(device, name):
    assert_nothing_is_expanded(device, name)


def assert_nothing_is_expanded(device, name):
    function, *shapes = CALLS[name]
    hosts = operands(shapes)
    arrays = [*map(xg.asarray, hosts)]
    with xg.Pool(limit=4 << 20):
        xg.evaluate(found := function(xg, *arrays))
    assert_same(found + 0, function(np, *hosts) + 0)
    if device.backend == "cpu":
        # NumPy's own copies are outside the pool.
        tracemalloc.start()
        try:
            function(xg, *arrays).get()
            assert tracemalloc.get_traced_memory()[1] < 4 << 20
        finally:
            tracemalloc.stop()


@pytest.mark.only("cpu", "opencl-gpu-shaped", "opencl-weak", "cuda")
def test_operands_with_several_axes_for_each_of_a_matrix(device, monkeypatch):
    monkeypatch.setattr(matrix_product, "_SMALL_COPY", 0)
    monkeypatch.setattr(matrix_product, "_SMALL", 0)
    monkeypatch.setattr(matmul_pieces, "PIECE_BYTES", 200)

    def function(xp, a, b):
        left, right = windows(xp, a, (3, 4), (2, 3)), windows(xp, b[::-1], (3, 4), (2, 3))
        return xp.einsum("...abij,...cdij->...abcd", left, right)

    hosts = operands([(2, 1, 9, 8), (2, 3, 7, 11)])
    assert_same(function(xg, *map(xg.asarray, hosts)) + 0, function(np, *hosts) + 0)


def strided_view(xp, base, shape, seed):
    """Return a view whose axes may each be reversed, transposed, broadcast or overlapping."""
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(shape)) if rng.random() < 0.5 else range(len(shape))
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis], step = step * rng.choice([1] * 9 + [-1, 0]), step * shape[axis]
        step = rng.choice([step] * 6 + [1, 2 * step])
    strides = [int(stride) * base.itemsize for stride in strides]
    return xp.lib.stride_tricks.as_strided(base[len(base) // 2 :], shape, strides)


@pytest.mark.only("cpu")
@pytest.mark.parametrize("limit", ["_MANY_ROWS", "_WORTH_A_CALL", "_WORTH_A_KERNEL"])
def test_random_contractions(device, monkeypatch, limit):
    """Each limit at zero sends small operands the way of large ones."""
    monkeypatch.setattr(matrix_product, "_SMALL_COPY", 0)
    monkeypatch.setattr(matrix_product, limit, 0)
    monkeypatch.setattr(matmul_pieces, "PIECE_BYTES", 64)
    device._runtime.recipes.clear()
    hosts = small_integers(1 << 19, "float32"), small_integers(1 << 19, "int16", 1)
    bases = {np: hosts, xg: [*map(xg.asarray, hosts)]}
    for seed in range(SEEDS):
        rng = np.random.default_rng([seed, len(limit)])
        stack, rows, inner, columns = (each[: rng.integers(3)] for each in ("ab", "ij", "kl", "mn"))
        extents = dict(zip("abijklmn", rng.integers(1, 5, 8).tolist(), strict=True))
        labels = stack + rows + inner, stack + inner + columns
        shapes = [
            [1 if n in stack and rng.random() < 0.3 else extents[n] for n in each]
            for each in labels
        ]
        found, kind = {}, seed % 2
        for xp in bases:
            a = strided_view(xp, bases[xp][0], shapes[0], 2 * seed)
            b = strided_view(xp, bases[xp][kind], shapes[1], 2 * seed + 1)
            found[xp] = [xp.einsum(f"{','.join(labels)}->{stack}{rows}{columns}", a, b)]
            if min(a.ndim, b.ndim) and a.shape[-1] == b.shape[-min(b.ndim, 2)]:
                found[xp].append(xp.dot(a, b))
            if len(inner) == 1 and len(rows) == len(columns) == 1:
                found[xp].append(a @ b)
        for got, expected in zip(found[xg], found[np], strict=True):
            assert_same(got + 0, expected + 0, f"with seed {seed}")
    device._runtime.recipes.clear()
