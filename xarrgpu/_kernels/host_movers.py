"""Chooses how an operand that is not contiguous is moved between memory and its buffer."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from xarrgpu._dtypes import COMPLEX128, DType, HostArray
from xarrgpu._kernels.geometry import Geometry
from xarrgpu._kernels.host_compiling import Compiled, from_template
from xarrgpu._kernels.host_words import BLOCK, PANEL_PITCH, SHORT_RUN
from xarrgpu._kernels.numba_expressions import storage_type
from xarrgpu._runtime.kernel_cache import KernelCache

# From this many positions, strides up to `_SMALL_STRIDE` are worth a function of their own.
PATTERN_SIZE = 1 << 18
_SMALL_STRIDE, _LONGEST_PATTERN = 8, 32
# A panel has the rows that share this many bytes.
_PANEL_BYTES = 128


class Mover(NamedTuple):
    function: Compiled
    # As `host_words` describes them. They hold the address of `table`.
    axes: HostArray
    table: HostArray
    buffer_bytes: int


def movable(dtype: DType) -> str:
    """Return one type for all of this size, so that they share the code that only moves them."""
    return storage_type(COMPLEX128 if dtype.itemsize > 8 else np.dtype(f"u{dtype.itemsize}"))


def buffer_bytes(dtype: DType) -> int:
    """Return the room for a block, which may start anywhere in a period."""
    return (BLOCK + SHORT_RUN) * dtype.itemsize


def loader(
    kernels: KernelCache, own: Geometry, dtype: DType, in_tiles: bool, repeats: int
) -> Mover:
    """`own` has the one operand. With `in_tiles`, a block is followed by the one below it."""
    runs, item = _Runs(own), movable(dtype)
    stride, pattern = runs.stride, runs.pattern.tolist()
    if in_tiles and len(pattern) == 1 and abs(stride) > 1 and 1 in own.strides[0]:
        rows = _PANEL_BYTES // max(dtype.itemsize, 2)
        panel = from_template(kernels, "panel", Item=item)
        return runs.mover(panel, rows * PANEL_PITCH * dtype.itemsize, rows)
    is_small = (
        max(map(abs, [stride, *pattern])) <= _SMALL_STRIDE and own.size * repeats >= PATTERN_SIZE
    )
    if is_small and len(pattern) <= _LONGEST_PATTERN and stride and (stride, pattern) != (1, [0]):
        items = sorted(set(pattern))
        function = from_template(
            kernels,
            "pattern",
            Item=item,
            period=len(pattern),
            stride=stride,
            loads="; ".join(f"v{n} = memory[offset + {step}]" for n, step in enumerate(items)),
            stores="; ".join(
                f"buffer[at + {k}] = v{items.index(s)}" for k, s in enumerate(pattern)
            ),
        )
    else:
        function = from_template(kernels, "move", Item=item, move="buffer[i] = memory[offset]")
    return runs.mover(function, buffer_bytes(dtype))


def storer(kernels: KernelCache, own: Geometry, dtype: DType) -> Mover:
    function = from_template(
        kernels, "move", Item=movable(dtype), move="memory[offset] = buffer[i]"
    )
    return _Runs(own).mover(function, buffer_bytes(dtype))


def offsets(kernels: KernelCache, own: Geometry, dtype: DType) -> Mover:
    """Fill the buffer with where the elements are: their addresses, as bytes from zero."""
    item, move = storage_type(dtype), "buffer[i] = origin + offset"
    return _Runs(own).mover(
        from_template(kernels, "move", Item=item, move=move), buffer_bytes(dtype)
    )


class _Runs:
    def __init__(self, own: Geometry) -> None:
        self._outer = list(zip(own.shape, own.strides[0], strict=True))
        # The offsets within one period.
        self.pattern = np.zeros(1, np.int64)
        self._extent, self.stride = self._outer.pop()
        while self._outer and self.pattern.size * self._extent < SHORT_RUN:
            self.pattern = self._repeated(self._extent)
            self._extent, self.stride = self._outer.pop()

    def _repeated(self, periods: int) -> HostArray:
        return np.add.outer(np.arange(periods) * self.stride, self.pattern).ravel()

    def mover(self, function: Compiled, nbytes: int, panel_rows: int = 0) -> Mover:
        period = self.pattern.size
        table = self._repeated(min(self._extent, BLOCK // period + 2) if period > 1 else 0)
        address = table.ctypes.data if period > 1 else 0
        axes = [period * self._extent, period, self.stride, address, panel_rows, len(self._outer)]
        axes += [number for axis in reversed(self._outer) for number in axis]
        return Mover(function, np.array(axes, np.int64), table, nbytes)
