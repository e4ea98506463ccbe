"""The methods that change an existing array's shape."""

from __future__ import annotations

import gc
import math
from typing import TYPE_CHECKING, Any
from weakref import ref

from xarrgpu._functions import creation, manipulation
from xarrgpu._functions.operands import as_shape, new_shape
from xarrgpu._tensor import views
from xarrgpu._tensor.launching import launch
from xarrgpu._tensor.layout import SCALAR
from xarrgpu._tensor.tensor import Tensor

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray


def set_shape(x: ndarray, shape: Any) -> None:
    extents = views.completed_shape(x.size, as_shape(shape))
    layout = None if x._layout is SCALAR else views.reshaped(x._layout, extents)
    if layout is None:
        raise AttributeError(
            f"this array of shape {x.shape} cannot take the shape {extents} without a copy: "
            "use reshape"
        )
    _become(x, manipulation.view(x, layout))


def resize(x: ndarray, /, *shape: Any, refcheck: bool = True) -> None:
    """Change the shape in place, cutting the elements short or adding zeros, in memory order.

    A new size needs new memory, which views would not follow. So an array that has any is
    refused, unless `refcheck` is false.
    """
    if not shape or shape[0] is None:
        return
    extents = new_shape(shape[0] if len(shape) == 1 else shape)
    if x._layout is SCALAR or not x.flags.forc:
        raise ValueError("only a contiguous array can be resized in place: use xarrgpu.resize")
    order = "F" if x.flags.fnc else "C"
    if math.prod(extents) == x.size:
        _become(x, x.reshape(extents, order=order))
        return
    if not x.flags.owndata or launch(x).block.shared or (refcheck and _has_views(x)):
        raise ValueError("cannot resize an array whose memory is shared: use xarrgpu.resize")
    resized = creation.zeros(extents, x.dtype, order, device=x.device)
    kept = min(x.size, resized.size)
    resized.ravel(order)[:kept] = x.ravel(order)[:kept]
    resized.flags.writeable = x.flags.writeable
    _become(x, resized)
    launch(x).allocation.holder = ref(x)


def _has_views(x: ndarray) -> bool:
    return any(isinstance(other, Tensor) for other in gc.get_referrers(x))


def _become(x: ndarray, other: ndarray) -> None:
    launch(other)
    with x._value[0].runtime.lock:
        x._value, x._layout = other._value, other._layout
