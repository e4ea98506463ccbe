"""Fourier transforms on the CPU backend: NumPy's own, with the signals shared among threads."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from xarrgpu import _settings
from xarrgpu._dtypes import HostArray, real_part
from xarrgpu._engine.expressions import copy_as
from xarrgpu._engine.memory import allocate
from xarrgpu._engine.routines import run_on_host
from xarrgpu._functions.fourier_steps import Request
from xarrgpu._kernels.host_threads import run_parts
from xarrgpu._kernels.tiling import ceil_divide

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

# The elements in a part, whose conversions then stay in the cache.
_PART_SIZE = 1 << 16
# NumPy takes several signals at once, as vectors.
_FEWEST_SIGNALS = 16
# By whether a transform is real and whether it is inverse.
_FUNCTIONS: dict[tuple[bool, bool], Callable[..., object]] = {
    (False, False): np.fft.fft,
    (False, True): np.fft.ifft,
    (True, False): np.fft.rfft,
    (True, True): np.fft.irfft,
}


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
        function = partial(_FUNCTIONS[each.is_real, is_inverse], n=length, axis=axis, norm=norm)
        others = [k for k in request.order if k != axis]
        run_on_host(request.name, partial(_in_parts, function, others), (array,), (result,))
        array = result
    return array


def _in_parts(
    function: Callable[..., object], others: list[int], source: HostArray, target: HostArray
) -> None:
    """`others` are the axes that are not transformed, from outermost to innermost."""
    if not others or target.size <= _PART_SIZE:
        function(source, out=target)
        return
    axis = max(others, key=lambda k: min(target.shape[k], _FEWEST_SIGNALS))
    extent = target.shape[axis]
    fewest = _FEWEST_SIGNALS if axis == others[-1] else 1
    step = min(fewest * ceil_divide(_PART_SIZE * extent, target.size * fewest), (extent + 1) // 2)

    def work(part: int) -> None:
        index = (*[slice(None)] * axis, slice(part * step, (part + 1) * step))
        function(source[index], out=target[index])

    run_parts(work, ceil_divide(extent, step), _settings.cpu_threads())
