"""What a case is written with: its kernels' constants, the sizes round them, and the comparison."""

import re
from types import SimpleNamespace

import numpy as np
from support import assert_close, assert_same

import xarrgpu as xg
from xarrgpu._kernels import c_generators, host_frames, host_words
from xarrgpu._kernels.plan import Lines
from xarrgpu._kernels.source import source_file
from xarrgpu._kernels.tiling import tile

_CONSTANT = re.compile(r"^#define (\w+) (\d+)$", re.MULTILINE)
HOST_EDGES = (host_words.SHORT_RUN, host_words.BLOCK, host_words.LONG_BLOCK, host_frames.TASK_SIZE)
_GUARD = 77


def numbers(shape, dtype="float32", seed=0):
    """Small integers, whose sums are exact in any order."""
    rng = np.random.default_rng(seed)
    values = rng.integers(-3, 5, shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * rng.integers(-3, 5, shape)
    return values.astype(dtype)


class Sweep:
    def __init__(self, device, largest, is_brief):
        """`largest` bounds the elements. A brief sweep has one side of an edge, at one offset."""
        self.device, self.driver = device, device._driver
        self.style = self.driver.traits.kernel_style
        self.largest, self.is_brief = largest, is_brief
        self.checks = 0
        self._bound = []
        if self.style != "host":
            self._watch_kernels()

    def _watch_kernels(self):
        build = self.driver.build

        def watched_build(body, group_size):
            kernel = build(body, group_size)
            bind = kernel.bind

            def watched_bind(*arguments):
                self._bound.append(body)
                return bind(*arguments)

            kernel.bind = watched_bind
            return kernel

        self.driver.build = watched_build

    @property
    def special_size(self):
        return c_generators.SPECIAL_SIZE

    def constants(self, template, function, *hosts, **options):
        """Check a call, and return the numbers that its kernel was compiled with.

        `template` is the kernel's file, where `*` stands for the device's style.
        """
        self.device._runtime.forget_plans()
        self._bound.clear()
        self.check(function, *hosts, **options)
        if self.style == "host":
            return None
        names = [template.replace("*", self.style)]
        # Packs of one position have a kernel of their own.
        names += ["map_elements.c"] * (names == ["map_groups.c"])
        bodies = [body for body in self._bound if any(source_file(n) in body for n in names)]
        assert bodies, f"the call did not run {template}"
        return SimpleNamespace(**{name: int(n) for name, n in _CONSTANT.findall(bodies[-1])})

    def sizes(self, edges, times=1):
        """Return 0, 1 and both sides of each edge, for arrays `times` as large."""
        steps = (1,) if self.is_brief else (-1, 0, 1)
        sizes = {0, 1, *(edge + step for edge in edges for step in steps)}
        return sorted(n for n in sizes if n >= 0 and n * times <= self.largest)

    def around(self, constants, edges_of, times=1):
        """The same, for the edges that follow from a kernel's constants."""
        return self.sizes(HOST_EDGES if constants is None else edges_of(constants), times)

    def changes_of_tiling(self, constants, lines_of, is_scan):
        """Return the last `n` before `lines_of(n)` gets another team, or a second or third part."""

        def shape(n):
            units, lines = self.driver.limits.compute_units, Lines(*lines_of(n))
            t = tile(lines, constants.WIDTH, constants.GROUP_SIZE, units, is_scan)
            return t.across, t.along, min(t.parts, 3), min(t.blocks, 2), min(t.groups, 2)

        def between(low, high):
            if shape(low) == shape(high):
                return []
            middle = (low + high) // 2
            return [low] if middle == low else between(low, middle) + between(middle, high)

        found = between(1, max(self.largest // int(np.prod(lines_of(1))), 2))
        return found[-2:] if self.is_brief else found

    def check(self, function, *hosts, ulps=None, expected=None):
        """Compare `function(xp, *arrays)` and its arrays, at their allocations' starts and one
        element on. Each ends with its allocation. `expected` replaces the function for NumPy.
        """
        for offset in [self.checks % 2] if self.is_brief else [0, 1]:
            try:
                self._check_at(offset, function, hosts, ulps, expected or function)
            except Exception as error:
                error.add_note(f"With shapes {[host.shape for host in hosts]}, at offset {offset}.")
                raise

    def _check_at(self, offset, function, hosts, ulps, reference):
        self.checks += 1
        theirs = [np.concatenate([np.full(offset, _GUARD, h.dtype), h.ravel()]) for h in hosts]
        ours = [xg.asarray(whole) for whole in theirs]

        def run(function, xp, wholes):
            arrays = [w[offset:].reshape(h.shape) for w, h in zip(wholes, hosts, strict=True)]
            results = function(xp, *arrays)
            return () if results is None else results if isinstance(results, tuple) else (results,)

        with np.errstate(all="ignore"):
            wanted = run(reference, np, theirs)
        for got, right in zip(run(function, xg, ours), wanted, strict=True):
            right = np.asarray(right)
            right = right.astype(self.device._runtime.implicit(right.dtype))
            if ulps is None:
                assert_same(got, right)
            else:
                assert_close(got, right, ulps=ulps)
        for got, right in zip(ours, theirs, strict=True):
            assert_same(got, right, "in an argument")
