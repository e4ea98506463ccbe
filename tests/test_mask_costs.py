"""How often masks and indices make the host wait, and that putting a wait off changes no result."""

import copy
import operator
import pickle
import threading

import numpy as np
import pytest
from support import assert_same, check, is_uncounted, launches, random

import xarrgpu as xg
from xarrgpu._engine.costs import MOST_UNCOUNTED

pytestmark = pytest.mark.main_devices


@pytest.fixture
def deferring(device):
    if device._runtime.is_eager:
        pytest.skip("nothing is put off here")
    return device


def downloads(function):
    with xg.profile() as profile:
        kept = function()
    del kept
    return sum(record.kind == "download" for record in profile.records)


def updates(xp, a, b):
    mask = b > 0
    a[mask] = a[mask] ** 2 + b[mask]
    a[mask] += 1
    b[a > 1] = 2 / a[a > 1]
    column = abs(a[:, 0]) > 1
    a[column, 2] = -2 - a[column, 1] * b.max()
    b[1, a[0] > 0] *= -1
    b[mask] = np.maximum(xp.sqrt(xp.abs(b[mask])), a[mask])
    return a, b


def test_an_update_under_a_mask_does_not_wait(deferring):
    hosts = random((30, 3)), random((30, 3), seed=1)
    a, b = map(xg.asarray, hosts)
    assert downloads(lambda: updates(xg, a, b)) == 0
    check(updates, *hosts)


def test_a_loop_of_masked_updates_shares_kernels(deferring):
    x = xg.asarray(np.arange(50))
    before = launches(deferring)
    for step in range(4):
        x[x > step] -= 1
    xg.evaluate(x)
    assert launches(deferring) == before + 1


def test_a_mask_is_counted_once_while_all_is_pending(deferring):
    def chosen(xp, a):
        mask = a > 0
        return (a * 2)[mask], a[mask], xp.stack([a, a], axis=1)[mask]

    a = xg.asarray(random(40))
    assert downloads(lambda: chosen(xg, a)) == 1
    check(chosen, random(40))


def test_what_was_chosen_keeps_its_values(device):
    def steps(xp, a, mask):
        first, doubled = a[mask], a[mask] * 2
        alias = first
        a += 100
        second = a[mask]
        first += 1
        mask[...] = mask[::-1].copy()
        a[mask] = second
        return a, alias, doubled, second

    check(steps, np.arange(9), np.arange(9) < 4)


def test_masks_that_only_look_alike_are_told_apart(device):
    def steps(xp, a, b):
        first = a[a > 4]
        a[...] = a[::-1].copy()
        a[a > 4] = first
        b[b < 3] = b[b < 3] + b[b > 6]
        a[:-1][a[:-1] < 2] = a[1:][a[1:] < 1]
        return a, b

    check(steps, np.arange(10), np.arange(10))
    x = xg.arange(10)
    with pytest.raises(ValueError, match="broadcast"):
        x[x > 2] = x[x > 3]
    with pytest.raises(ValueError, match="broadcast"):
        x[x > 2] + x[x > 3]


USES = {
    "len": len,
    "sum": lambda y: y.sum(),
    "function": lambda y: np.cumsum(y),
    "right": lambda y: y[::-1].copy() - y,
    "compared": lambda y: y[::-1].copy() < y,
    "host operand": lambda y: np.arange(4) - y,
    "list": lambda y: y * [1, 2, 3, 4],
    "divmod": lambda y: divmod(y, 3)[1],
    "product": lambda y: y @ y,
    "pickle": lambda y: pickle.loads(pickle.dumps(y)),
    "copy": copy.deepcopy,
    "shape": lambda y: setattr(y, "shape", (2, 2)) or y,
    "index": lambda y: y[y % 4],
    "mask": lambda y: y[y > 6],
    "joined": lambda y: np.concatenate([y, y + 1]),
    "update": lambda y: operator.iadd(y, y[::-1].copy()),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_any_other_use_counts(device, use):
    host = np.arange(9)
    x = xg.asarray(host)
    chosen = x[x > 4]
    assert isinstance(chosen, xg.ndarray)
    np.testing.assert_array_equal(xg.asnumpy(use(chosen)), use(host[host > 4]), strict=True)


def test_errors_depend_on_the_chosen_elements_alone(device):
    x = xg.asarray([-1, 2, 3])
    assert (x[x > 0] ** x[x > 0]).tolist() == [4, 27]
    assert (2 ** x[x > 0]).tolist() == [4, 8]
    assert xg.power(x[x > 0], x[x > 0]).tolist() == [4, 27]
    with pytest.raises(TypeError):
        x[x > 0] += 0.5
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        x[x > 0] += 1
    assert x.tolist() == [-1, 2, 3]


def test_few_arrays_stay_uncounted_and_none_after_a_wait(deferring):
    x = xg.arange(100)
    kept = [x[x < n] for n in range(MOST_UNCOUNTED + 5)]
    assert sum(map(is_uncounted, kept)) == MOST_UNCOUNTED
    xg.synchronize()
    assert {type(each) for each in kept} == {xg.ndarray}
    assert [each.size for each in kept] == [*range(len(kept))]


def test_an_array_is_counted_where_it_was_chosen(deferring):
    x = xg.arange(6)
    chosen, other = x[x > 2], x[x > 3]
    with xg.Pool() as pool:
        assert chosen.tolist() == [3, 4, 5]
        assert chosen.pool is not pool
    assert xg.capture(lambda v: v + other, xg.ones(2, int))(x[:2]).tolist() == [4, 6]


def test_a_source_can_be_resized(device):
    x = xg.asarray([1, 2, 3]).copy()
    chosen = x[x > 1]
    x.resize(5)
    assert (chosen.tolist(), x.tolist()) == ([2, 3], [1, 2, 3, 0, 0])


def test_counting_in_another_thread_loses_no_update(device):
    x = xg.arange(8)
    for _ in range(10):
        chosen = x[x > 5]
        counter = threading.Thread(target=len, args=(chosen,))
        counter.start()
        for _ in range(5):
            chosen += 1
        counter.join()
        assert_same(chosen, np.array([11, 12]))


def checks(function):
    with xg.profile() as profile:
        kept = function()
    del kept
    return sum(record.name.startswith("index") for record in profile.records)


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64"])
def test_a_small_upload_takes_no_check_until_it_is_written(device, dtype):
    if device._runtime.host_visible:
        pytest.skip("a check costs little here")
    x, index = xg.arange(10), xg.asarray(np.array([[1, 9], [0, 4]], dtype))
    assert checks(lambda: [x[row] for row in index] + [x[index[index > 2]]]) == 0
    with pytest.raises(IndexError, match="index 9"):
        x[:9][index].get()
    index += 1
    with pytest.raises(IndexError, match="index 10"):
        x[index].get()


def test_a_grid_and_what_is_chosen_from_it_take_no_check(device):
    table, (rows, columns) = xg.zeros((4, 4), int), xg.mgrid[:4, :4]
    mask = xg.asarray(np.eye(4, dtype=bool))
    xg.evaluate(rows, columns)
    assert checks(lambda: table.__setitem__((rows[mask], columns[mask]), 1)) == 0
    assert_same(table, np.eye(4, dtype=int))
    with pytest.raises(IndexError, match="index 3"):
        table[:3][rows, columns].get()


def test_slices_of_one_array_of_indices_stop_being_checked(device):
    host = np.arange(200, dtype="int16") % 20 - 10
    x, index = xg.arange(10), xg.asarray(host).copy()
    xg.evaluate(index)

    def sums():
        return [int(x[index[k : k + 5]].sum()) for k in range(0, 200, 5)]

    # Three slices, and the two extremes of the whole.
    assert checks(sums) == 5
    assert sums() == np.arange(10)[host].reshape(-1, 5).sum(1).tolist()
    with pytest.raises(IndexError, match="index -10"):
        x[:9][index[:5]].get()
    index[197] = 10
    with pytest.raises(IndexError, match="index 10"):
        sums()


def test_histograms_of_one_array_find_its_extremes_once(device):
    host = np.arange(100, dtype="float32")
    x = xg.asarray(host)
    assert downloads(lambda: [xg.histogram(x, 5), xg.histogram(x, 7, weights=x)]) == 1
    x[0] = host[0] = -50
    for ours, theirs in zip(xg.histogram(x, 5), np.histogram(host, 5), strict=True):
        assert_same(ours, theirs)


def test_a_new_mask_of_as_many_rows_needs_no_new_binding(deferring):
    host, flags = random((20, 3)), np.arange(20) % 3 == 0
    x = xg.asarray(host)

    def step(shift):
        mask = xg.asarray(np.roll(flags, shift))
        x[mask] = x[mask][::-1] + x[mask]
        xg.evaluate(x)
        host[np.roll(flags, shift)] += host[np.roll(flags, shift)][::-1]
        return len(deferring._runtime.bindings)

    counts = [step(shift) for shift in range(6)]
    assert counts[2] == counts[-1]
    assert_same(x, host)
