"""Parts with gaps, borders and parts that cover an array take one kernel, and little memory."""

import numpy as np
import pytest
from chains import check_chain
from fuzzing import rigs
from support import assert_same, is_pending, launches, random
from test_movement import in_place, kernels_of, laplacian

import xarrgpu as xg
from xarrgpu._engine import costs, memory
from xarrgpu._engine.schedule.lowering import Lowering
from xarrgpu._kernels import map_shapes


def written(*lines):
    """Return a function that runs the lines on `r = a * b`."""

    def function(xp, a, b):
        names = {"xp": xp, "a": a, "b": b, "r": a * b, "laplacian": laplacian}
        exec("\n".join(lines), names)
        return names["r"]

    return function


WALLS = "r[0] = r[1]", "r[-1] = r[-2]", "r[:, 0] = r[:, 1]", "r[:, -1] = r[:, -2]"
ONE_KERNEL = {
    "even rows": written("r[::2] = 0"),
    "a grid": written("r[1::2, ::4] = b[::2, ::4]"),
    "every third": written("r[:, 1::3] += 1"),
    "backwards": written("r[::-2] = a[::2] - r[::2]"),
    "diagonal": written("xp.fill_diagonal(r, 5)", "r = r.T + 1"),
    "walls": written(*WALLS),
    "walls of a stencil": written("r = a", "r[1:-1, 1:-1] += laplacian(a)", *WALLS),
    "walls that reflect": written("r[0] = -r[1]", "r[:, 0] = r[:, 1] - b[:, 0]", "r[-1] *= 2"),
    "one row for two walls": written("t = -r[1]", "r[0] = t", "r[-1] = t"),
    "an older array in parts": written(
        "b[:-1] = a[1:] - a[:-1]", "b[-1] = a[-1]", "r = b[::-1] + a"
    ),
    "components": written("r = xp.zeros((20, *a.shape), a.dtype)", "for k in range(20): r[k] = a"),
    "real and imaginary": written("r = xp.zeros(a.shape, 'F')", "r.real = a", "r.imag = b"),
    "triple product": written("u, v = a[:, :3], b[:, :3]", "r = (xp.cross(u, v) * u).sum(1)"),
}


@pytest.mark.composed
@pytest.mark.parametrize("name", ONE_KERNEL)
def test_one_kernel(fresh_device, name):
    assert kernels_of(fresh_device, ONE_KERNEL[name]) == 1


@pytest.mark.only("opencl-gpu-shaped", "cuda")
@pytest.mark.parametrize("name", ["a grid", "walls of a stencil"])
def test_one_kernel_on_a_gpus_large_arrays(fresh_device, name):
    assert kernels_of(fresh_device, ONE_KERNEL[name], (700, 800)) == 1


@pytest.mark.only("opencl-gpu-shaped", "cuda")
@pytest.mark.parametrize("rows", [3, 37, 70])
def test_groups_take_turns_along_an_axis_that_repeats_an_input(device, monkeypatch, rows):
    monkeypatch.setattr(map_shapes, "_UNCACHED_BYTES", 1)
    stack, plane = random((rows, 5501)), random(5501, seed=1)
    assert_same(xg.asarray(stack) - xg.asarray(plane), stack - plane)


@pytest.mark.only("cpu")
def test_a_wall_takes_no_power_beside_itself(fresh_device, monkeypatch):
    rigs.uncompiled(monkeypatch)
    host = np.full((12, 12), -1)
    host[1] = 3
    ours, theirs = xg.array(host) + 0, host.copy()
    for r in ours, theirs:
        r[0] = 2 ** r[1]
    assert_same(ours, theirs)


@pytest.mark.composed
@pytest.mark.parametrize("second", [slice(1, None, 2), slice(0, None, 2), slice(1, -2, 2)])
def test_a_fill_stays_where_no_part_covers_it(device, monkeypatch, second):
    rigs.all_is_large(monkeypatch)
    host = random((20, 30))
    for part in slice(1, None, 2), second:
        ours, theirs = xg.full((20, 30), 7, "f"), np.full((20, 30), 7, "f")
        for r, a in (ours, xg.asarray(host)), (theirs, host):
            r[::2], r[part] = a[::2], a[part] * 2
        assert_same(ours, theirs)


@pytest.mark.composed
def test_large_zeros_that_only_pad_get_no_memory(fresh_device):
    a = xg.array(host := random((300, 300), "float64"))
    padded = xg.zeros((302, 302))
    padded[1:-1, 1:-1] = a
    assert_same(padded[2:] - padded[:-2], np.pad(host, 1)[2:] - np.pad(host, 1)[:-2])
    assert is_pending(padded)


@pytest.mark.composed
def test_a_few_large_assignments_share_a_kernel(fresh_device, monkeypatch):
    monkeypatch.setattr(costs, "WAITING_ELEMENTS", 1 << 18)
    monkeypatch.setattr(costs, "_COUNTED_ASSIGNMENT", 1 << 16)
    lines = "r = b", "for k in range(3): r[k] = a[0] * k"
    assert kernels_of(fresh_device, written(*lines), (3, 1 << 18)) == 1


@pytest.mark.composed
@pytest.mark.parametrize("turns", [4, 5])
def test_a_replayed_update_takes_turns_in_two_blocks(fresh_device, monkeypatch, turns):
    rigs.batches(monkeypatch)
    u = xg.array(host := random((300, 300), "float64"))
    order = np.arange(300) * 7 % 300
    xg.evaluate(u, ours := xg.array(order))
    addresses = set()
    for _ in range(5):
        for _ in range(turns):
            u[:], host[:] = u[ours], host[order]
        addresses.add(memory.materialize(u).address)
    assert xg.Pool.current().stats().peak_in_use < 2.1 * u.nbytes
    assert turns % 2 or len(addresses) == 1
    assert_same(u, host)


@pytest.mark.composed
def test_a_value_keeps_the_version_that_it_read(device):
    u, kept = xg.array(host := random((60, 70))), []
    for xp, each in (xg, u), (np, host):
        for _ in range(4):
            in_place(xp, each, None)
            kept.append(each + 0)
    assert_same(u, host)
    for ours, theirs in zip(kept[:4], kept[4:], strict=True):
        assert_same(ours, theirs)


@pytest.mark.composed
def test_constant_borders_are_written_in_place(fresh_device):
    u = xg.array(host := random((24, 30)))
    address, before = memory.materialize(u).address, launches(fresh_device)
    for each in u, host:
        each[0], each[:, -1] = 1, 2
    assert (memory.materialize(u).address, launches(fresh_device)) == (address, before + 1)
    assert_same(u, host)


@pytest.mark.composed
def test_an_update_of_all_an_array_may_start_its_borders(fresh_device):
    assert kernels_of(fresh_device, written("r = a", "r[r > b] *= 3", "r[0, 0] = b[0, 1]")) == 1


@pytest.mark.composed
def test_heavy_arrays_that_replace_their_tables_are_gathered_in_turn(fresh_device, monkeypatch):
    rigs.all_is_large(monkeypatch)
    host, order = random(4096, "complex64"), xg.arange(4096)[::-1] % 4096
    arrays = [xg.array(host) for _ in range(6)]
    xg.evaluate(order, *arrays)
    arrays = [each[order] for each in arrays]
    xg.evaluate(*arrays)
    assert xg.Pool.current().stats().peak_in_use < 10 * host.nbytes
    assert_same(arrays[-1], host[::-1])


@pytest.mark.composed
def test_rolls_of_interleaved_components_take_two_kernels(fresh_device):
    lines = "r = a.reshape(-1, 80, 6)", "for k in range(6): r[..., k] = xp.roll(r[..., k], k, 1)"
    assert kernels_of(fresh_device, written(*lines), (1200, 960)) == 2


@pytest.mark.composed
def test_an_array_is_not_copied_to_itself(fresh_device):
    assert kernels_of(fresh_device, written("r = a", "r[1:] = xp.roll(r[1:], 0, 0)")) == 0


def softmax_by_transposes(xp, then, x):
    e = xp.exp(x.T - then(x.max(1)))
    return (e / then(e.sum(0))).T


@pytest.mark.composed
@pytest.mark.parametrize("shape", [(50, 40), (40, 40)])
def test_a_chain_goes_through_transposes(device, shape):
    check_chain(softmax_by_transposes, random(shape))


@pytest.mark.composed
def test_a_transposed_result_takes_over_no_input_of_its_chain(fresh_device, monkeypatch):
    rigs.all_is_large(monkeypatch)
    hosts = random((40, 40)), random((40, 40), seed=1).T
    a, b = map(xg.array, hosts)
    xg.evaluate(a, b)
    address, found = memory.materialize(b).address, a.T - (a + b).max(1)
    del b
    assert memory.materialize(found).address != address
    assert_same(found, hosts[0].T - (hosts[0] + hosts[1]).max(1))


@pytest.mark.composed
def test_a_chain_draws_no_variate_in_two_phases(fresh_device):
    with xg.profile() as profile:
        drawn = xg.random.default_rng(0).standard_gamma(2.5, (5000, 8))
        shares = drawn / drawn.sum(1, keepdims=True)
        del drawn
        xg.evaluate(shares)
    assert sum(record.kind == "kernel" for record in profile.records) == 2
    np.testing.assert_allclose(shares.get().sum(1), 1)


@pytest.mark.only("cpu")
def test_rolls_of_an_arrays_own_components_are_scheduled_quickly(fresh_device, monkeypatch):
    visits, add = [0], Lowering._add

    def counting(lowering, root):
        add(lowering, root)
        visits.append(lowering.visits)

    monkeypatch.setattr(Lowering, "_add", counting)
    lines = "r = xp.stack([a * k for k in range(9)], -1)", "for k in range(9):"
    kernels_of(fresh_device, written(*lines, "    r[..., k] = xp.roll(r[..., k], 1, 0)"))
    assert max(visits) < 500
