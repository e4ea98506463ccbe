"""Fourier transforms on the CPU backend: NumPy's own, one axis at a time."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from xarrgpu._dtypes import real_part
from xarrgpu._engine.expressions import copy_as
from xarrgpu._engine.memory import allocate
from xarrgpu._engine.routines import run_on_host
from xarrgpu._functions.fourier_steps import Request
from xarrgpu._kernels.host_fourier import transform

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray


def on_host(request: Request, array: ndarray) -> ndarray:
    """Transform, without the conjugate of a Hermitian form."""
    is_inverse, dtype = request.is_inverse, request.dtype
    if array.dtype not in (dtype, real_part(dtype)):
        wanted = dtype if array.dtype.kind == "c" else real_part(dtype)
        array = copy_as(array, request.layout(array.shape), wanted)
    # NumPy names a norm after the direction that is scaled.
    is_backward = bool(request.power) == is_inverse
    norm = "ortho" if request.power == 0.5 else "backward" if is_backward else "forward"
    for each in request.one_by_one():
        ((axis, length),) = each.steps
        result = allocate(array._runtime, each.result_dtype, each.result_layout(array.shape))
        work = partial(transform, each.is_real, is_inverse, length, axis, norm)
        run_on_host(request.name, work, (array,), (result,))
        array = result
    return array
