"""Writes short Fourier transforms as C without loops."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from xarrgpu._dtypes import DType
from xarrgpu._kernels.c_types import literal

# The texts of a real and an imaginary part.
Value = tuple[str, str]


def prime_factors(number: int, largest: int) -> list[int] | None:
    """Return them in ascending order, or None if one is over `largest`."""
    found = []
    for factor in range(2, largest + 1):
        while number % factor == 0:
            found.append(factor)
            number //= factor
    return found if number == 1 else None


@cache
def butterfly(radix: int, real: DType) -> str:
    """Return `butterfly_RADIX(v)`, which transforms `v` in place, as a macro's text."""
    writer = _Writer(real)
    results = writer.transform([writer.value(f"v[{r}].re", f"v[{r}].im") for r in range(radix)])
    writer.lines += [f"v[{r}].re = {re}; v[{r}].im = {im};" for r, (re, im) in enumerate(results)]
    return " \\\n    ".join([f"INLINE void butterfly_{radix}(Values *v) {{", *writer.lines, "}"])


def _root(p: int, points: int) -> tuple[float, float]:
    """Return exp(-2 pi i p / points), from a small angle, whose own rounding matters least."""
    quarters = round(4 * p / points)
    angle = (4 * p - quarters * points) * math.pi / (2 * points)
    root = complex(math.cos(angle), -math.sin(angle)) * (1, -1j, -1, 1j)[quarters % 4]
    return root.real, root.imag


class _Writer:
    def __init__(self, real: DType) -> None:
        self.lines: list[str] = []
        self._real = real

    def value(self, re: str, im: str) -> Value:
        name = f"z{len(self.lines)}"
        self.lines.append(f"const LANE_VECTOR {name}r = {re}, {name}i = {im};")
        return f"{name}r", f"{name}i"

    def transform(self, values: Sequence[Value]) -> list[Value]:
        count = len(values)
        factors = prime_factors(count, count)
        if not factors:
            return [*values]
        if len(factors) == 1:
            return self._both(*values) if count == 2 else self._odd_prime(values)
        first = 4 if count % 8 == 0 else factors[0]
        columns = [self.transform(values[r::first]) for r in range(first)]
        rows = [
            self.transform([self._turned(each, r * k, count) for r, each in enumerate(row)])
            for k, row in enumerate(zip(*columns, strict=True))
        ]
        return [each for column in zip(*rows, strict=True) for each in column]

    def _both(self, a: Value, b: Value) -> list[Value]:
        return [self.value(f"{a[0]} {sign} {b[0]}", f"{a[1]} {sign} {b[1]}") for sign in "+-"]

    def _turned(self, z: Value, p: int, points: int) -> Value:
        (re, im), (cosine, sine) = z, _root(p, points)
        if p == 0:
            return z
        return self.value(
            self._sum([(-sine, im), (cosine, re)]), self._sum([(sine, re), (cosine, im)])
        )

    def _odd_prime(self, values: Sequence[Value]) -> list[Value]:
        """Opposite results share their products, of the sums and differences of opposite values."""
        count, first = len(values), values[0]
        half = range(1, count // 2 + 1)
        sums, differences = zip(*[self._both(values[r], values[-r]) for r in half], strict=True)
        results = [self._combined([(1, each) for each in (first, *sums)])] * count
        for k in half:
            cosines, sines = zip(*[_root(r * k, count) for r in half], strict=True)
            even = self._combined([(1, first), *zip(cosines, sums, strict=True)])
            re, im = self._combined([*zip(sines, differences, strict=True)])
            results[k], results[-k] = self._both(even, (f"(-{im})", re))
        return results

    def _combined(self, terms: Sequence[tuple[float, Value]]) -> Value:
        re, im = (self._sum([(weight, z[part]) for weight, z in terms]) for part in (0, 1))
        return self.value(re, im)

    def _sum(self, terms: Sequence[tuple[float, str]]) -> str:
        total = ""
        for weight, name in terms:
            factor = literal(np.asarray(weight, self._real))
            if abs(weight) == 1:
                total += f"{' - ' if weight < 0 else ' + '}{name}"
            elif weight:
                total = f"FUSED({name}, {factor}, {total})" if total else f"{name} * {factor}"
        return total.removeprefix(" + ")
