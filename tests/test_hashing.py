"""The tables that find equal indices, and the members of a set."""

import numpy as np
import pytest
from support import assert_same, check, has, random, special_values

import xarrgpu as xg
from xarrgpu._engine import hashing

kernels = pytest.mark.only("opencl-gpu-shaped", "opencl-weak", "cuda")


def assign(xp, target, indices, values):
    target[indices] = values


@kernels
@pytest.mark.parametrize("extent", [1, 700, 40_000])
def test_the_last_of_equal_indices_wins(device, extent):
    """The largest target is hashed."""
    for size in (2, 1025, 3000):
        pool = np.random.default_rng(size).integers(-extent, extent, size // 2)
        indices = np.random.default_rng(0).choice(pool, size)
        check(assign, random(extent), indices, random(size, seed=1))


@pytest.mark.composed
@pytest.mark.parametrize("first", [False, True])
def test_few_keys_are_compared_in_pairs(device, first):
    keys, candidates = random((5, 9), "uint8").astype(int) % 7, random((5, 9), "bool")
    for flags in (candidates, np.array(True)):
        hashing._choose_on_host(first)(keys, flags, expected := np.empty((5, 9), bool))
        assert_same(hashing._by_pairs(xg.asarray(keys), xg.asarray(flags), first), expected)


@pytest.mark.only("opencl-gpu-shaped", "cuda")
def test_equal_indices_of_a_reversed_and_strided_view(device):
    def assign_to_view(xp, target, rows, columns, values):
        target[::-2, ::3][rows, columns] = values

    rows, columns = np.random.default_rng(0).integers(-4, 4, (2, 99))
    check(assign_to_view, random((8, 12)), rows, columns, random(99, seed=1))


@pytest.mark.only("opencl-gpu-shaped", "cuda")
@pytest.mark.costly
def test_a_permutation_needs_no_table_until_it_is_changed(device):
    host = random(3000)
    order, target, values = (
        xg.argsort(xg.asarray(host)),
        xg.zeros(3000, "float32"),
        xg.asarray(host),
    )

    def work_of_assigning(indices):
        with xg.profile() as profile:
            target[indices] = values
            device.synchronize()
        expected = target.get()
        expected[indices.get()] = host
        np.testing.assert_array_equal(target.get(), expected)
        return str(profile)

    assert "duplicates" not in work_of_assigning(order[::-1])
    assert "duplicates" in work_of_assigning(xg.broadcast_to(order[:1], 3000))
    order[5] = order[9]
    assert "duplicates" in work_of_assigning(order)


PAIRS = ["complex64 float32", "complex128 complex128", "float16 int8", "int64 float64"]
PAIRS += ["int64 uint64", "uint64 int8", "bool uint8", "uint32 uint32", "int32 int64"]


@pytest.mark.only("cpu", "opencl-gpu-shaped", "opencl-weak", "cuda")
@pytest.mark.parametrize(
    "pair", ["float32 float32", *(pytest.param(each, marks=pytest.mark.costly) for each in PAIRS)]
)
def test_membership(device, pair):
    if not all(has(device, each) for each in pair.split()):
        return
    pools = [
        np.append(special_values(np.zeros(0, each).real.dtype), random(300, "int8").astype(each))
        for each in pair.split()
    ]
    rng = np.random.default_rng(0)
    values = rng.choice(pools[0], (3, 683))
    for count in (9, 13, 60, 2049):
        members = rng.choice(pools[1], count)
        expected = (values[..., None] == members).any(-1)
        for invert in (False, True):
            got = xg.isin(xg.asarray(values), xg.asarray(members), invert=invert)
            np.testing.assert_array_equal(got.get(), expected ^ invert, strict=True)
