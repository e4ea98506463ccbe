"""Mathematical functions that are not ufuncs in NumPy."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from xarrgpu._engine.calls import one_call
from xarrgpu._engine.layout import result_layout
from xarrgpu._functions import elementwise as ew
from xarrgpu._functions.application import constant, elementwise
from xarrgpu._functions.operands import ArrayLike, as_array, input_array
from xarrgpu._functions.placement import as_piece
from xarrgpu._kernels import operations as ops

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

__all__ = ["angle", "i0", "polyval", "sinc"]


def angle(z: ArrayLike, deg: bool = False) -> ndarray:
    """Return the argument of each complex number, in radians or degrees."""
    array = as_array(z)
    with one_call(array._runtime):
        real, imag = ew.complex_parts(array) if array.dtype.kind == "c" else (array, 0)
        radians = ew.arctan2(imag, real)
        return radians * (180 / np.pi) if deg else radians


def sinc(x: ArrayLike) -> ndarray:
    """Return `sin(pi*x) / (pi*x)`, which is one at zero."""
    array = as_array(x)
    with one_call(array._runtime):
        phase = array * np.pi
        return ew.positive(ew.where(phase == 0, 1, ew.sin(phase) / phase))


def i0(x: ArrayLike) -> ndarray:
    """Return the modified Bessel function of the first kind and order zero."""
    array = ew.as_inexact(x)
    runtime, dtype = array._runtime, array.dtype
    if dtype.kind == "c":
        raise TypeError(f"i0 takes real numbers, not {array.dtype}")
    return elementwise(runtime, ops.BESSEL_I0, (array,), (dtype,), dtype)


def polyval(p: ArrayLike, x: ArrayLike) -> ndarray:
    """Evaluate at `x` the polynomial with the coefficients `p`, highest power first."""
    if isinstance(x, np.poly1d):
        raise NotImplementedError("polyval does not compose polynomials: x must be an array")
    # Coefficients on the host travel as the kernel's arguments.
    coefficients = as_piece(p)
    points = input_array(x, coefficients)
    runtime = points._runtime
    with one_call(runtime):
        result = constant(runtime, 0, points.dtype, result_layout(points._layout))
        for coefficient in coefficients:
            result = result * points + coefficient
        return result
