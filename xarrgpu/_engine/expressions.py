"""Builds pending arrays: each is one instruction, whose operands are arrays or terms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from xarrgpu._dtypes import DType
from xarrgpu._engine.buffer import Access, Buffer
from xarrgpu._engine.form import Form, Term, combined_form, leaf_form, scalar_form, stored_form
from xarrgpu._engine.layout import Layout, dense
from xarrgpu._engine.recording import new_array, record
from xarrgpu._engine.tensor import Tensor, array_on, as_term, refuse_if_absurd
from xarrgpu._kernels.operations import INDEX, Operation
from xarrgpu._runtime.runtime import Runtime

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

Operand: TypeAlias = Tensor | Term


def dtype_of(operand: Operand) -> DType:
    return operand.dtype if isinstance(operand, Tensor) else operand[0].dtype


def fuse(
    operation: Operation | None,
    operands: Sequence[Operand],
    operand_dtypes: tuple[DType, ...],
    dtype: DType,
) -> Term:
    """Return the term that casts the operands and applies `operation`, or else only casts them."""
    forms: tuple[Form, ...] = ()
    inputs: tuple[Access, ...] = ()
    scalars: tuple[bytes, ...] = ()
    for operand in operands:
        form, own_inputs, own_scalars = as_term(operand)
        forms, inputs, scalars = (*forms, form), inputs + own_inputs, scalars + own_scalars
    slots = None
    if len(scalars) > 1 and len(distinct := {id(each): each for each in scalars}) < len(scalars):
        # They are told by identity: merging equal ones would make the kernel depend on values.
        slots = tuple(map([*distinct].index, map(id, scalars)))
        scalars = tuple(distinct.values())
    return combined_form(operation, forms, slots, operand_dtypes, dtype), inputs, scalars


def parameters_of(accesses: Sequence[Access], scalars: Sequence[bytes]) -> list[Any]:
    parameters: list[Any] = []
    for _, layout, offset in accesses:
        parameters += layout, offset
    parameters += scalars
    return parameters


def defer(value: Term, layout: Layout) -> ndarray:
    """Return the pending array that a term gives at each position of `layout`."""
    form, inputs, scalars = value
    parameters = parameters_of(inputs, (layout, 0, *scalars))  # type: ignore[arg-type]
    return new_array(form.defining, form.stored, layout, [each[0] for each in inputs], parameters)


def defer_each(value: Term, layout: Layout) -> list[ndarray]:
    """The same for a term with several results."""
    form, inputs, scalars = value
    runtime, dtypes = form.runtime, form.program.output_dtypes
    refuse_if_absurd(runtime, layout, form.dtype)
    fresh = [Buffer() for _ in dtypes]
    arrays = [
        array_on(b, stored_form(runtime, t), layout) for b, t in zip(fresh, dtypes, strict=True)
    ]
    parameters = parameters_of([*inputs, *[(buffer, layout, 0) for buffer in fresh]], scalars)
    record(runtime, form.defining, [each[0] for each in inputs], fresh, parameters)
    return arrays


def combine(
    operation: Operation | None,
    operands: Sequence[Operand],
    operand_dtypes: tuple[DType, ...],
    dtype: DType,
    layout: Layout,
) -> ndarray:
    """Return the pending result of `operation`; without one, of casting the single operand."""
    return defer(fuse(operation, operands, operand_dtypes, dtype), layout)


def cast_term(operand: Operand, dtype: DType) -> Term:
    value = as_term(operand)
    return value if value[0].dtype is dtype else fuse(None, (value,), (dtype,), dtype)


def copy_as(array: Tensor, layout: Layout, dtype: DType | None = None) -> ndarray:
    """Return a pending copy of `array` with `layout`, cast to `dtype` if one is given."""
    return defer(cast_term(array, dtype or array._form.dtype), layout)


def zeros(runtime: Runtime, dtype: DType, size: int) -> ndarray:
    """Return a pending vector of real zeros."""
    return defer((scalar_form(runtime, dtype), (), (bytes(8),)), dense((size,)))


def counting(runtime: Runtime, layout: Layout, dtype: DType) -> ndarray:
    """Return a pending array that numbers the positions in the order that its kernel visits."""
    return defer((leaf_form(runtime, INDEX, dtype), (), ()), layout)
