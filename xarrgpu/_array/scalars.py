"""How an array of one element acts as a Python number. Each of these waits for the device."""

from __future__ import annotations

import math
import operator
from typing import Any

from xarrgpu._engine.elements import known_number
from xarrgpu._engine.layout import SCALAR
from xarrgpu._engine.tensor import Tensor
from xarrgpu._engine.transfer import download, read_scalar


class Convertible(Tensor):
    __slots__ = ()

    def _scalar(self) -> Any:
        if shape := self._layout.shape:
            raise TypeError(f"only a 0-d array converts to a Python scalar, not shape {shape}")
        return read_scalar(self)

    def __bool__(self) -> bool:
        if (value := known_number(self)) is not None:
            return bool(value)
        if self._layout.size != 1:
            raise ValueError(
                f"The truth value of an array of shape {self._layout.shape} is ambiguous. "
                "Use a.any() or a.all()"
            )
        return bool(download(self))

    def __int__(self) -> int:
        return int(self._scalar().item())

    def __float__(self) -> float:
        return float(self._scalar().item())

    def __complex__(self) -> complex:
        return complex(self._scalar().item())

    def __index__(self) -> int:
        dtype = self.dtype
        if dtype.kind not in "iu":
            raise TypeError(f"only an integer scalar can be an index, not an array of {dtype}")
        return operator.index(self._scalar())

    def __round__(self, ndigits: int | None = None) -> Any:
        """Return a Python integer, or with `ndigits` a NumPy scalar."""
        return round(self._scalar(), ndigits)

    def __floor__(self) -> Any:
        return math.floor(self._scalar().item())

    def __ceil__(self) -> Any:
        return math.ceil(self._scalar().item())

    def __trunc__(self) -> Any:
        return math.trunc(self._scalar().item())

    def is_integer(self) -> bool:
        return bool(self._scalar().is_integer())

    def as_integer_ratio(self) -> Any:
        return self._scalar().item().as_integer_ratio()

    @property
    def numerator(self) -> int:
        """Of an integer scalar, which counts as a `numbers.Integral`."""
        self._require_an_integer("numerator")
        return int(self)

    @property
    def denominator(self) -> int:
        self._require_an_integer("denominator")
        return 1

    def _require_an_integer(self, attribute: str) -> None:
        if self._layout is not SCALAR or self.dtype.kind not in "iu":
            raise AttributeError(f"only an integer scalar has a {attribute}")

    def bit_count(self) -> Any:
        return self._scalar().bit_count()
