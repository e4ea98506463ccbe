"""The frequencies of a Fourier transform's terms, and their order."""

from __future__ import annotations

import numbers
from typing import TYPE_CHECKING, Any

from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from xarrgpu._dtypes import FLOAT64
from xarrgpu._engine.tracing import memoised_creator
from xarrgpu._functions.application import positions
from xarrgpu._functions.elementwise import astype, where
from xarrgpu._functions.fetching import host_scalar
from xarrgpu._functions.operands import ArrayLike, as_array, named_dtype, own
from xarrgpu._functions.placement import runtime_for
from xarrgpu._functions.repeating import roll
from xarrgpu._runtime.device import DeviceLike

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray


def fftfreq(
    n: int, d: ArrayLike = 1.0, device: DeviceLike = None, *, dtype: DTypeLike | None = None
) -> ndarray:
    """Return the frequency of each term of `fft`, for `n` samples that are `d` apart."""
    return _frequencies(n, d, dtype, False, device=device)


def rfftfreq(
    n: int, d: ArrayLike = 1.0, device: DeviceLike = None, *, dtype: DTypeLike | None = None
) -> ndarray:
    """Return the frequency of each term of `rfft`, for `n` samples that are `d` apart."""
    return _frequencies(n, d, dtype, True, device=device)


@memoised_creator
def _frequencies(
    n: Any, d: ArrayLike, dtype: DTypeLike | None, is_real: bool, *, device: DeviceLike
) -> ndarray:
    n = host_scalar(n)
    if not isinstance(n, numbers.Integral) or int(n) < 0:
        raise ValueError(f"n should be an integer that is not negative, not {n!r}")
    count, d = int(n), own(d)
    runtime = runtime_for(device, d)
    wanted = named_dtype(runtime, dtype)
    if wanted.kind != "f":
        raise ValueError(f"frequencies need a real floating-point dtype, not {wanted}")
    cycles = positions(runtime, count // 2 + 1 if is_real else count)
    if not is_real:
        cycles = where(cycles < (count + 1) // 2, cycles, cycles - count)
    return astype(
        astype(cycles, runtime.working(FLOAT64)) * (1.0 / (count * d)), wanted, copy=False
    )


def fftshift(x: ArrayLike, axes: Any = None) -> ndarray:
    """Move the term of frequency zero to the middle."""
    return _shift(as_array(x), axes, 1)


def ifftshift(x: ArrayLike, axes: Any = None) -> ndarray:
    """Undo `fftshift`."""
    return _shift(as_array(x), axes, -1)


def _shift(array: ndarray, axes: Any, direction: int) -> ndarray:
    given = range(array.ndim) if axes is None else axes
    chosen = normalize_axis_tuple(given, array.ndim, allow_duplicate=True)
    return roll(array, [direction * (array.shape[axis] // 2) for axis in chosen], chosen)
