"""The inputs that cases name. Each library derives them from one permutation, with equal bits.

That is far quicker than an upload, so every case gets inputs of its own, and may write to them.
"""

import functools
import math

import numpy as np

from calls.case import compiled

# `n` is the size, and `p` a permutation of as many int32s.
FORMULAS = {
    "s": "isqrt(n)",
    # The sides of a cube, of a matrix to factorise, and of one for an iterative decomposition.
    "e": "int((n + 0.5) ** (1 / 3))",
    "k": "max(s // 4, min(s, 32))",
    "j": "max(s // 16, min(s, 32))",
    # Lines of float32, of distinct values: `x` and `y` in (0, 1], and `z` in (-1, 1].
    "x": "(p + 1).astype('f4') * (1 / n)",
    "y": "x[::-1].copy()",
    "z": "x * 2 - 1",
    "above1": "x + 1",
    "ramp": "np.arange(n, dtype='i4').astype('f4') * (1 / n)",
    "holes": "np.where(p % 8 == 0, numpy.float32('nan'), x)",
    "out": "x * 0",
    # Lines of other types.
    "f16": "x.astype('f2')",
    "f64": "x.astype('f8')",
    "near1": "z.astype('f8') * (1 / s) + 1",
    "c64": "z + z[::-1] * numpy.complex64(1j)",
    "c128": "c64.astype('c16')",
    "i32": "p.copy()",
    "j32": "p[::-1] % 31 + 1",
    "i64": "p.astype('i8')",
    "u8": "p.astype('u1')",
    "mask": "x > 0.5",
    "mask2": "y > 0.5",
    "rare": "p % 100 == 0",
    "never": "x > 2",
    "always": "x < 2",
    # Indices: a quarter of the places, of the rows, and of the elements of `m`.
    "index": "i64[: n // 4].copy()",
    "values": "y[: n // 4].copy()",
    "labels": "i64 % 100",
    "runs": "np.arange(n) // 8",
    "starts": "np.arange(n // 16) * 16",
    "counts": "i64 % 3",
    "lines": "np.arange(s // 2) * 2",
    "rows": "index % s",
    "columns": "index // s % s",
    "along": "(i64[: s * s] % s).reshape(s, s)",
    "line_mask": "mask[:s].copy()",
    # Short lines.
    "row": "x[:s].copy()",
    "taps": "x[:9].copy()",
    "long_taps": "x[: s // 4].copy()",
    "knots": "np.arange(s + 1, dtype='i4').astype('f4') * (1 / s)",
    "uneven": "knots * knots",
    "heights": "x[: s + 1].copy()",
    "some": "i32[:s].copy()",
    # Matrices and stacks.
    "m": "x[: s * s].reshape(s, s)",
    "m2": "y[: s * s].reshape(s, s)",
    "mz": "z[: s * s].reshape(s, s)",
    "m64": "m.astype('f8')",
    "mc": "c64[: s * s].reshape(s, s)",
    "mi": "i32[: s * s].reshape(s, s)",
    "m_mask": "m > 0.5",
    "m_holes": "holes[: s * s].reshape(s, s)",
    "tall": "x.reshape(-1, 4)",
    "wide": "x.reshape(4, -1)",
    "points": "x[: n // 3 * 3].reshape(-1, 3)",
    "table": "x.reshape(-1, 32)",
    "cube": "x[: e**3].reshape(e, e, e)",
    "a": "z[: k * k].reshape(k, k).astype('f8')",
    "b": "x[:k].astype('f8')",
    "spd": "(a + a.T) * (0.25 / k) + np.eye(k)",
    "spd32": "spd.astype('f4')",
    "g": "z[: j * j].reshape(j, j).astype('f8')",
    "sym": "g + g.T",
    "stack": "z[: n // 4].reshape(-1, 4, 4)",
    "spds": "(stack + stack.transpose(0, 2, 1)) * 0.125 + np.eye(4, dtype='f4') * 2",
    "blocks": "x.reshape(-1, 16, 16)",
    "spds16": "(blocks[: n // 1024] + blocks[: n // 1024].transpose(0, 2, 1)) * (1 / 64) "
    "+ np.eye(16, dtype='f4')",
    "host": "numpy.arange(n, dtype='f4')",
    "rng": "generator(np)",
}


class _CuPyGenerator:
    """CuPy's generator, with the module's functions for the distributions that it lacks."""

    def __init__(self, cupy):
        for source in (cupy.random, cupy.random.default_rng(0)):
            vars(self).update({k: getattr(source, k) for k in dir(source) if k[0] != "_"})


def _generator(xp):
    return _CuPyGenerator(xp) if xp.__name__ == "cupy" else xp.random.default_rng(0)


@functools.cache
def _permutation(size):
    return np.random.default_rng(0).permutation(size).astype(np.int32)


class Inputs:
    """Those of one library. `settle` gives an array its memory."""

    def __init__(self, xp, size, settle):
        self._xp, self._settle = xp, settle
        self._given = {"n": size, "p": xp.asarray(_permutation(size))}
        self._given |= {"isqrt": math.isqrt, "generator": _generator}

    def make(self, names):
        made = {**self._given}

        def value(name):
            if name not in made:
                function, needed = compiled(FORMULAS[name])
                made[name] = self._settle(function(self._xp, *map(value, needed)))
            return made[name]

        arguments = [*map(value, names)]
        # The function refers to itself, and would keep them all until a collection.
        made.clear()
        return arguments
