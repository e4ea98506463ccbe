"""Updates under a mask: one kernel and no wait, at any size, with the bits of the counted form."""

import random as choices

import numpy as np
import pytest
from support import assert_same, check, is_uncounted, launches, random

import xarrgpu as xg
from xarrgpu._engine import costs

pytestmark = pytest.mark.composed


@pytest.fixture
def all_large(monkeypatch):
    monkeypatch.setattr(costs, "most_to_select", lambda is_host: 0)


def profiled(function):
    with xg.profile() as profile:
        xg.evaluate(*function())
    names = [record.name for record in profile.records if record.kind == "kernel"]
    return names, sum(record.kind == "download" for record in profile.records)


def run(line, xp, **arrays):
    names = {"xp": xp, "np": np, **arrays}
    exec(line, names)
    return tuple(names[name] for name in sorted(arrays))


def operands():
    return {
        "a": random(12, "float64"),
        "g": random((12, 12), "float64", seed=1),
        "k": np.arange(12) % 5 - 2,
        "m": np.arange(12) % 3 > 0,
        "v": random((12, 3), "float64", seed=2),
        "z": random(12, "complex128", seed=3),
    }


def compare(line, hosts):
    found = run(line, xg, **{name: xg.asarray(host) for name, host in hosts.items()})
    with np.errstate(all="ignore"):
        expected = run(line, np, **{name: host.copy() for name, host in hosts.items()})
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(xg.asnumpy(ours), theirs, line, strict=True)


UPDATES = [
    "a[m] = a[m] * 2 + k[m]",
    "k[m] += 1",
    "k[k > 0] = 12 // k[k > 0]",
    "a[~m] = xp.maximum(0, a[~m])",
    "a[m] = np.float64(3) * a[m]",
    "a[m] = xp.where(a[m] > 0, k[m], -a[m])",
    "a[m] = np.clip(a[m], -0.25, a_max=k[m])",
    "k[m] = (a[m] * 9).clip(-3, 3).astype(int)",
    "a[m] = z[m].real - z[m].conj().imag",
    "v[m] = -v[m] / 3",
    "v[m] *= [1, -1, 2]",
    "v[m] -= v[0] * a[m, None]",
    "v[m] = a[m][:, None]",
    "a[m] = v[m][:, 0] * v[m][..., 2]",
    "v[m, 2] = -2 - v[m, 2]",
    "v[m, 1:] = v[m, :2]",
    "v.T[:, m] = v.T[:, m] * a[m]",
    "u = g[1:-1, 1:-1]; u[u > 0] = 1 / u[u > 0]",
    "g[g > 0] += g.T[g > 0]",
    "k[0] = k[m].sum() + (a[m] > 0).any() + np.all(k[m])",
]


@pytest.mark.parametrize("line", UPDATES)
def test_an_update_neither_waits_nor_compacts(device, line):
    arrays = {name: xg.asarray(host) for name, host in operands().items()}
    names, downloads = profiled(lambda: run(line, xg, **arrays))
    assert downloads == 0
    assert not any("compact" in name or "scatter" in name for name in names)
    compare(line, operands())


def test_an_update_of_several_arrays_is_one_kernel(device):
    z, c, count = xg.zeros(50), xg.linspace(-2, 1, 50), xg.zeros(50, int)
    xg.evaluate(z, c, count)
    before = launches(device)
    for _ in range(3):
        inside = abs(z) < 2
        z[inside] = z[inside] ** 2 + c[inside]
        count[inside] += 1
    del inside
    xg.evaluate(z, count)
    assert launches(device) == before + 1


ALIASES = [
    "s = v[m]; t = s[:, 0]; t += 1; v[m] = s",
    "s = v[m]; t = s[:, 0]; s *= 2; a[m] = t",
    "s = z[m]; s.real[...] = 1; z[m] = s",
    "s = z[m]; t = s.imag; s += 1j; a[m] = t; k[0] = t.base is s",
    "s = a[m]; t = s.astype(float, copy=False); t += 1; a[m] = s",
    "s = a[m]; t = s.copy(); t += 1; a[m] = s",
    "w = v[0]; s = v[m] * w; w += 1; v[m] = s[::-1]",
    "w = [1, 2, 3]; s = v[m] * w; w[0] = 5; v[m] = s[::-1]",
    "s = a[m] + 1; a += 1; m[...] = m[::-1].copy(); a[m] = s",
    "s = a[a > 0]; n = a > 0; n[...] = n[::-1].copy(); a[n] = s",
    "s = k[m]\nfor _ in range(70): s = s * 3 + 1\nk[m] = s",
    "m[:] = False; m[:3] = True; v[m] = v[m] * a[m]",
    "m[:] = False; m[5] = True; a[:] = a[m] + a",
    "m[:] = False; k[m] = k[m] ** -1",
    "s = a[m]; a[1] = 9; m[0] = True; g[0, : len(s)] = s",
    "n = m.copy(); n[n] = False; n[k + 2] = np.True_; a[n] = np.float64(2); v[m] = True",
]


@pytest.mark.parametrize("is_large", [False, True])
def test_views_copies_and_later_writes_keep_their_meaning(device, request, is_large):
    if is_large:
        request.getfixturevalue("all_large")
    for line in ALIASES:
        compare(line, operands())


@pytest.mark.parametrize(
    ("line", "message"),
    [("v[m] + a[m]", r"\(8, ?3\) \(8,\)"), ("v[m] * [1, 2]", r"\(8, ?3\) \(2,\)")],
)
def test_an_error_names_the_shape_of_the_selection(device, line, message):
    with pytest.raises(ValueError, match=message):
        run(line, xg, **{name: xg.asarray(host) for name, host in operands().items()})


def test_a_large_mask_is_a_select_only_if_it_is_dense(device, all_large):
    host = np.arange(1000.0)

    def update(xp, x, bound):
        for _ in range(3):
            x[x < bound] = x[x < bound] * 0.5
        return (x,)

    dense, waits = profiled(lambda: update(xg, xg.asarray(host), 900))
    assert waits == 1
    assert not any("compact" in name for name in dense)
    sparse, _ = profiled(lambda: update(xg, xg.asarray(host), 10))
    assert sum("compact" in name for name in sparse) == 3
    assert all("scatter" in name for name in sparse if "multiply" in name)
    for bound in (900, 10):
        check(lambda xp, x: update(xp, x, bound), host)  # noqa: B023


def test_a_function_of_a_large_selection_is_computed_for_the_chosen_alone(device, all_large):
    x, mask = xg.arange(1000.0), xg.arange(1000) < 5
    xg.evaluate(x, mask)
    with xg.profile() as profile:
        assert_same(xg.sqrt(x[mask]) + 1, np.sqrt(np.arange(5.0)) + 1)
    (root,) = [each for each in profile.records if each.kind == "kernel" and "sqrt" in each.name]
    assert root.nbytes < 1000


def test_large_selections_do_not_keep_what_they_came_from(device, all_large):
    mask = xg.arange(100) < 3
    kept = [xg.asarray(np.full(100, n))[mask.copy()] for n in range(10)]
    assert sum(map(is_uncounted, kept)) <= 3
    assert [each.tolist() for each in kept] == [[n] * 3 for n in range(10)]


def test_a_mask_with_many_selections_is_counted(device):
    x, mask = xg.arange(6), xg.arange(6) > 3
    kept = [x[mask] + n for n in range(costs.MOST_CHOSEN)]
    assert not any(map(is_uncounted, kept))
    assert kept[-1].tolist() == [costs.MOST_CHOSEN + 3, costs.MOST_CHOSEN + 4]


def test_a_captured_step_can_update_under_a_mask(device, all_large):
    def step(x, v):
        low = x < 0
        half = x[low] / 2
        x[x < 0] = -x[x < 0]
        v[low] *= v[low]
        return x + 0 * half.any()

    captured = xg.capture(step, xg.zeros(9), xg.zeros((9, 2)))
    for seed in range(2):
        x, v = random(9, "float64", seed=seed), random((9, 2), "float64", seed=seed)
        ours = xg.asarray(x), xg.asarray(v)
        assert_same(captured(*ours), step(x, v))
        assert_same(ours[1], v)
    with pytest.raises(RuntimeError, match="during capture"):
        xg.capture(lambda x: x[x > 0] * 2, xg.zeros(9))


def test_a_captured_step_allows_for_arguments_that_overlap(device):
    def step(x, y):
        chosen = x[x > 0]
        y *= -1
        x[x > 0] = chosen

    with pytest.raises(RuntimeError, match="during capture"):
        xg.capture(step, xg.zeros(4), xg.zeros(4))


def test_a_selection_that_grows_large_keeps_its_operand_s_values(device, monkeypatch):
    monkeypatch.setattr(costs, "most_to_select", lambda is_host: 20)
    compare("s = a[m][:, None] * v[0]; v[0] = 0; g[:8, :3] = s", operands())


_TERMS = ["a[M]", "v[M, 1]", "v[M][:, 0]", "k[M]", "s", "s", "(E + E)", "(E * 0.5)", "abs(E)"]
_TERMS += ["xp.where(E > 0, E, 1.0)", "xp.minimum(1, E)", "E[::-1]", "E.copy()", "w[:, 2]"]
_LINES = ["s = E * 1.0", "s += E", "a[M] = E", "a[M] -= E", "v[M, 2] = E", "k[M] += 1", "a *= -1"]
_LINES += ["w = v[M] * 2", "v[M] = w", "w -= E[:, None]", "s = w[:, 1]", "v[M] += E[:, None]"]
_LINES += ["len(s)", "m[...] = m[::-1].copy(); n[...] = ~m", "xp.asarray(a).sum().item()"]


@pytest.mark.parametrize("is_large", [False, True])
def test_random_updates(device, request, is_large):
    """`m` and `~n` are equal, and always choose as many."""
    if is_large:
        request.getfixturevalue("all_large")
    source = choices.Random(is_large)

    def filled(text, depth=0):
        while "E" in text:
            text = text.replace("E", source.choice(_TERMS if depth < 4 else _TERMS[:6]), 1)
            depth += 1
        while "M" in text:
            text = text.replace("M", source.choice(["m", "m", "~n"]), 1)
        return text

    for _ in range(30):
        hosts = operands() | {"m": np.arange(12) % source.choice([2, 12]) == 0}
        lines = ["s = a[m]; w = v[m]", *[filled(source.choice(_LINES)) for _ in range(6)]]
        compare("\n".join([*lines, "g[m, 0] = s; g[m, 1:4] = w"]), hosts | {"n": ~hosts["m"]})
