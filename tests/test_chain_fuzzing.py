"""Random reductions with their consumers: against NumPy, and against storing each result."""

import random as choices
from contextlib import suppress

import faults
import numpy as np
import pytest
import variants
from chains import stored, unchanged
from support import assert_same

import xarrgpu as xg
from xarrgpu._engine.schedule import chaining, links
from xarrgpu._kernels import c_generators, c_reductions, host_chains, host_generators

_SIDE = 6


class Writer:
    """Writes a program over a few arrays, whose equal extents let views be mistaken for others."""

    def __init__(self, seed):
        self.random = choices.Random(seed)
        self.side = self.random.choice([1, 2, 3, 4, _SIDE, _SIDE, _SIDE])
        # Most reductions take one axis, or few would form chains.
        n, self.axis = self.side, self.random.choice([-1, -1, 0, None])
        self.arrays = {"c": (n, n, n), "v": (n,), "w": (n,), "b": (n, n), "a": (n, n)}
        self.shapes, self.lines = {**self.arrays}, []
        for _ in range(self.random.randint(3, 9)):
            self.random.choice([self.reduce, self.reduce, self.compute, self.update])()

    def view(self, names=None):
        recent = [*self.shapes][-3:]
        name = self.random.choice(
            names or self.random.choice([recent, recent[-1:], "ab", [*self.shapes]])
        )
        rank, last = len(self.shapes[name]), self.side - 1
        forms = ["", "[..., None]", "[None]"] if rank < 3 else [""]
        if rank and self.shapes[name][0] == self.side:
            forms += [".T", "[::-1]", "[i]", f"[{last}]", "[:1]"]
        text = name + self.random.choice(forms) * (self.random.random() < 0.5)
        return text, eval(text, {name: np.empty(self.shapes[name]), "i": 0}).shape

    def expression(self, names=None):
        (one, shape), (other, its) = self.view(names), self.view()
        text = self.random.choice(["{} + {}", "{} - {}", "xp.maximum({}, {})", "{} * 0.5 - {}"])
        return f"({text.format(one, other)})", np.broadcast_shapes(shape, its)

    def define(self, text, shape):
        name = f"t{len(self.lines)}"
        self.shapes[name] = shape
        self.lines.append(f"{name} = then(xp.asarray({text}))")

    def reduce(self):
        text, shape = self.random.choice([self.view, self.expression])()
        axes = [None, *range(len(shape)), *[self.axis] * 9 * bool(shape)]
        axes += [(0, 2)] * (len(shape) == 3)
        axis, keepdims = self.random.choice(axes), self.random.random() < 0.8
        names = ["sum", "sum", "mean", "max", "min", "var"] + ["argmax"] * (axis != (0, 2))
        call = f"xp.{self.random.choice(names)}({text}, axis={axis}, keepdims={keepdims})"
        text = f"{call}.astype('float32')" if "argmax" in call else call
        self.define(text, np.zeros(shape).sum(axis, keepdims=keepdims).shape)

    def compute(self):
        text, shape = self.expression()
        if self.random.random() < 0.2:
            text += f" + xp.arange({np.prod(shape, dtype=int)}, dtype='f').reshape({shape})"
        self.define(text, shape)

    def update(self):
        for _ in range(9):
            (target, shape), (text, its) = self.view(), self.view()
            if len(its) <= len(shape) and np.broadcast_shapes(shape, its) == shape:
                sign = self.random.choice(["=", "-=", "+="])
                self.lines.append(f"{target}[...] {sign} 0.5 * {text}" if shape else "pass")
                if not shape and "[" in target:
                    self.lines.append(f"{target} {sign} {text}")
                return

    def source(self):
        kept = [n for n in self.shapes if n in self.arrays or self.random.random() < 0.3]
        head = f"def step(xp, then, i, {', '.join(self.arrays)}):"
        end = f"return {', '.join([*kept, [*self.shapes][-1]])}"
        return "\n    ".join([head, *self.lines, end])


def outcomes(xp, then, step, writer, seed, fails):
    rng, found = np.random.default_rng(seed), []
    # Moving `i` meets the guards on offsets.
    for i in (0, writer.side - 1, writer.side // 2):
        arrays = [xp.array(rng.standard_normal(s).astype("f")) for s in writer.arrays.values()]
        results = step(xp, then, i, *arrays)
        if fails:
            # The steps that are left go back on a tape, and are scheduled again.
            with faults.launch(None, None, faults.Fuse(seed % 3)) as error, suppress(error):
                xg.evaluate(*results)
        if xp is xg:
            xg.evaluate(*results)
        found += map(xg.asnumpy, results)
    return found


def check_program(seed):
    writer, namespace = Writer(seed), {}
    exec(source := writer.source(), namespace)
    got, apart, expected = (
        outcomes(xp, then, namespace["step"], writer, seed, fails)
        for xp, then, fails in [
            (xg, unchanged, seed % 2),
            (xg, stored, False),
            (np, unchanged, False),
        ]
    )
    for one, alone, right in zip(got, apart, expected, strict=True):
        assert_same(one, alone, source)
        if "argmax" not in source:
            scale = 1 + abs(right).max()
            np.testing.assert_allclose(one, right, 0, 1e-3 * scale, err_msg=source, strict=True)


@pytest.fixture(autouse=True)
def _chain_however_little_it_spares(monkeypatch):
    monkeypatch.setattr(chaining, "_spares_little", lambda *given: False)


@pytest.mark.only("cpu")
def test_the_scheduler_merges_only_what_is_right(fresh_device, monkeypatch):
    merged, step = [], links.Links.step
    monkeypatch.setattr(links.Links, "step", lambda *given: merged.append(0) or step(*given))
    for seed in range(2000 if variants.optimise else 80):
        check_program(seed)
    assert len(merged) > 40


@pytest.mark.only("cpu")
@pytest.mark.parametrize("block", [4, 15])
def test_the_blocks_of_random_chains(fresh_device, monkeypatch, block):
    """Chains are compiled as large ones are. With the smaller blocks, many lines count as long."""
    generators, chains = host_generators.HostGenerators, []

    def compile_only_chains(self, kind, make, program, geometry, slow, **_):
        if "chain" not in getattr(make, "__qualname__", ""):
            return slow()
        chains.append(program)
        return make(self._host)

    monkeypatch.setattr(generators, "_is_large", lambda *_: True)
    monkeypatch.setattr(generators, "_compiles", lambda *_: False)
    monkeypatch.setattr(generators, "_tiered", compile_only_chains)
    monkeypatch.setattr(host_chains, "COMPILE_SIZE", 0)
    monkeypatch.setattr(host_chains, "_BLOCK_SIZE", block)
    links._is_held.cache_clear()
    try:
        for seed in range(300 if variants.optimise else 16):
            check_program(seed)
    finally:
        links._is_held.cache_clear()
    assert chains


@pytest.mark.costly
@pytest.mark.only("opencl-gpu-shaped", "cuda")
@pytest.mark.parametrize("special_size", [1, c_generators.SPECIAL_SIZE])
def test_the_kernels_of_random_chains(fresh_device, monkeypatch, special_size):
    monkeypatch.setattr(c_generators, "SPECIAL_SIZE", special_size)
    monkeypatch.setattr(c_reductions, "UNROLLED_SIZE", special_size)
    try:
        for seed in range(30):
            check_program(seed)
    finally:
        fresh_device._runtime.forget_plans()
