"""Writes into existing arrays, without disturbing the pending arrays that read them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from xarrgpu._dtypes import DType
from xarrgpu._runtime.runtime import Runtime, Scope
from xarrgpu._tensor.deferral import (
    Operand,
    are_current,
    cast_value,
    combine,
    copy_as,
    forget_uses,
    one_call,
)
from xarrgpu._tensor.form import Value, copy_form
from xarrgpu._tensor.launching import (
    finish_if_host_sees,
    launch,
    map_kernel,
    pending_arrays,
)
from xarrgpu._tensor.layout import SCALAR, result_layout
from xarrgpu._tensor.region import Region, Table
from xarrgpu._tensor.tensor import Tensor

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray


def check_writable(array: Tensor) -> None:
    form, regions, _ = array._value
    if array._layout is SCALAR:
        raise TypeError("a scalar result cannot be written to: make it an array with asarray")
    if not form.pending and not regions[0].writable:
        raise ValueError("assignment destination is read-only")


def assign(target: ndarray, source: Operand) -> None:
    """Cast `source`, which must broadcast to the shape of `target`, and write it there."""
    check_writable(target)
    before, layout = target._value, target._layout
    form = before[0]
    dtype = form.dtype
    form.runtime.check_open()
    if layout.size == 0 or (form.pending and take_expression(target, before, source)):
        return
    region = launch(target)
    while True:
        value, used = cast_value(source, dtype, layout)
        if conflicts(value, region, dtype):
            assert isinstance(source, Tensor), "a scalar overlaps nothing"
            source = set_apart(source)
            continue
        # `x[i] += 1` ends by assigning the view to itself.
        is_itself = not value[0].pending and _same_mapping(value[1][0], region)
        if is_itself or write(region, value, used, _heir(region, dtype, used)):
            return


def take_expression(target: ndarray, before: Value, source: Operand) -> bool:
    """Replace the expression of a pending target. It has no views yet, so nothing else changes."""
    form = before[0]
    with one_call(form.runtime):
        result = combine(None, (source,), (form.dtype,), form.dtype, target._layout)
        with form.runtime.lock:
            taken = target._value is before and result._value[0].pending
            if taken:
                target._scope = Scope(result._scope.stream, target._scope.pool, None)
                target._value = result._value
                forget_uses(target)
        del result
    return taken


def set_apart(array: Tensor) -> Tensor:
    """Return the values of `array` in memory that no existing array shares."""
    if not array._value[0].pending:
        array = copy_as(array, result_layout(array._layout))
    launch(array)
    return array


def _heir(region: Region, dtype: DType, used: Sequence[tuple[Tensor, Value]]) -> Tensor | None:
    """Return the source, if it is to become a pending copy of what is written.

    In `x[...] = x + 1` the source reads the target, and the user may or may not still hold it.
    That spares launching it first.
    """
    for source, (form, inputs, _) in used:
        alike = source._layout.shape == region.layout.shape and form.dtype == dtype
        if alike and form.pending and region.block in [each.block for each in inputs]:
            return source
    return None


def write(
    region: Region,
    value: Value,
    used: Sequence[tuple[Tensor, Value]],
    heir: Tensor | None,
    dying: Tensor | None = None,
) -> bool:
    """Enqueue the kernel, unless an array in `used` has been launched since `value` was read.

    `dying` is the caller's temporary, which nobody will read after the write.
    """
    form, regions, scalars = value
    runtime, layout = form.runtime, region.layout
    launch_readers(runtime, region, heir, dying)
    if not are_current(used):
        return False
    kernel = map_kernel(form, layout, regions)
    if runtime.crossings:
        runtime.let_crossings_pass(regions, ())
    stream = runtime.scope.get().stream
    with runtime.lock:
        runtime.rewriting = heir is not None
        try:
            launch_readers(runtime, region, heir, dying)
            if not are_current(used):
                return False
            stream._submit(kernel, (*regions, region), len(regions), b"".join(scalars))
            if heir is not None:
                heir._value = (copy_form(form.stored), (region,), ())
        finally:
            runtime.rewriting = False
    finish_if_host_sees(stream, (*regions, region))
    return True


def launch_readers(runtime: Runtime, region: Region, *except_for: Tensor | None) -> None:
    """Launch what a write to `region` would change.

    Call it once without the lock, since it may compile, and again under the lock that covers the
    write, for any array that another thread has made meanwhile.
    """
    block = region.block
    block.is_updated = True
    if runtime.crossings:
        runtime.let_crossings_pass((), (region,))
    # Launching one reader lets another thread finish making a second from it, so look again.
    while runtime.pending:
        for array in pending_arrays(runtime):
            reads_it = block in [each.block for each in array._value[1]]
            if reads_it and id(array) not in map(id, except_for):
                launch(array)
                break
        else:
            return


def overlapping(value: Value, region: Region, dtype: DType) -> list[tuple[Region, DType]]:
    """Return the inputs of `value` whose addresses meet those of `region`."""
    block = region.block
    low, high = region.bounds(dtype.itemsize)
    found = []
    for each, its_dtype in zip(value[1], value[0].program.input_dtypes, strict=True):
        if each.block is block or block.shared:
            its_low, its_high = each.bounds(its_dtype.itemsize)
            if its_low < high and low < its_high:
                found.append((each, its_dtype))
    return found


def conflicts(value: Value, region: Region, dtype: DType) -> bool:
    """Tell whether one position would write an element that another reads."""
    block = region.block
    for each in value[1]:
        if each is not region and (each.block is block or block.shared):
            return any(
                its_dtype.itemsize != dtype.itemsize or not _same_mapping(met, region)
                for met, its_dtype in overlapping(value, region, dtype)
            )
    return False


def _same_mapping(source: Region, target: Region) -> bool:
    shape = target.layout.shape
    return source is target or (
        type(source) is not Table
        and source.address == target.address
        and source.layout.strides_in(shape) == target.layout.strides_in(shape)
    )
