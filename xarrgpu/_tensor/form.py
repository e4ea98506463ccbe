"""An array's value without its data: which program, on which device."""

from __future__ import annotations

import struct
import sys
from collections.abc import Sequence
from operator import is_, itemgetter
from typing import Any, TypeAlias

from xarrgpu._dtypes import INT64, DType
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.operations import Operation
from xarrgpu._kernels.program import Builder, Formula, Program, identity
from xarrgpu._runtime.runtime import Runtime
from xarrgpu._tensor.region import Region

MAX_INPUTS = 16
MAX_SCALAR_BYTES = 304
MAX_NODES = 128
NEGLIGIBLE_BYTES = 1 << 23

_MAX_FORMS = 8192
# From this cost, an expression is stored rather than recomputed all along a broadcast.
_COSTLY = 8
# Arithmetic up to this cost hides behind the wait for memory.
_FREE_COST = 16

pack_integer = struct.Struct("q").pack


class Form:
    """There is one for each program, so caches can compare forms by identity."""

    __slots__ = (
        "costly",
        "dear_from",
        "dtype",
        "excess",
        "fullness",
        "is_spent",
        "length",
        "pending",
        "program",
        "runtime",
        "steps",
        "stored",
    )

    def __init__(self, runtime: Runtime, program: Program, pending: bool) -> None:
        self.runtime = runtime
        self.program = program
        self.dtype = program.output_dtypes[0]
        self.pending = pending
        self.stored: Form = stored_form(runtime, self.dtype) if pending else self
        # A position would count the elements of the broadcast, so that is stored first too.
        self.costly = program.cost >= _COSTLY or any(
            n.operation is ops.INDEX for n in program.nodes
        )
        # The bytes for each element that recomputing takes, beyond reading a stored result.
        traffic = max(program.input_bytes, program.cost - _FREE_COST)
        self.excess = max(traffic - self.dtype.itemsize, 0)
        # The size from which that counts. On a GPU, a little costs less than a launch.
        negligible = 0 if runtime.host_visible else NEGLIGIBLE_BYTES
        self.dear_from = negligible // self.excess if self.excess and pending else sys.maxsize
        self.length = len(program.nodes)
        # Set in the twin that `spent_form` makes.
        self.is_spent = False
        # Its largest share of any bound on an expression.
        self.fullness = max(
            len(program.input_dtypes) / MAX_INPUTS,
            program.scalar_bytes / MAX_SCALAR_BYTES,
            self.length / MAX_NODES,
        )
        # The operators' memo of what one more operation makes of this form.
        self.steps: dict[Any, Any] = {}


# A form with its inputs and its packed scalars. The inputs are always stored: an expression
# absorbs its pending operands, so no array depends on another array.
Value: TypeAlias = tuple[Form, tuple[Region, ...], tuple[bytes, ...]]
# For each operand, where its inputs and its scalars lie among the merged ones.
Slots: TypeAlias = tuple[tuple[Sequence[int], Sequence[int]], ...]


def stored_form(runtime: Runtime, dtype: DType) -> Form:
    form: Form = runtime.stored_forms.get(dtype) or runtime.stored_forms.setdefault(
        dtype, Form(runtime, identity(dtype), pending=False)
    )
    return form


def pending_form(runtime: Runtime, program: Program) -> Form:
    form: Form = runtime.forms.get(program) or _remember(
        runtime, program, Form(runtime, program, pending=True)
    )
    return form


def copy_form(stored: Form) -> Form:
    return cast_form(stored, stored.dtype)


def cast_form(form: Form, dtype: DType) -> Form:
    """Return the pending form that casts this one's result."""
    cast: Form | None = form.steps.get(dtype)
    if cast is None:
        builder = Builder(form.program)
        program = builder.finish(builder.cast(form.program.outputs[0], dtype))
        cast = form.steps[dtype] = pending_form(form.runtime, program)
    return cast


def spent_form(form: Form) -> Form:
    """Return the same program in a form that is stored at its next use."""
    spent: Form | None = form if form.is_spent else form.steps.get(spent_form)
    if spent is None:
        spent = Form(form.runtime, form.program, pending=True)
        spent.is_spent, spent.dear_from = True, 0
        form.steps[spent_form] = spent
    return spent


def scalar_form(runtime: Runtime, dtype: DType) -> Form:
    form: Form | None = runtime.forms.get(dtype)
    if form is None:
        builder = Builder()
        program = builder.finish(builder.add(ops.SCALAR, dtype, 0))
        form = _remember(runtime, dtype, pending_form(runtime, program))
    return form


def integer_value(runtime: Runtime, number: int) -> Value:
    """Return the expression for an int64 that travels as a kernel's argument."""
    return runtime.forms.get(INT64) or scalar_form(runtime, INT64), (), (pack_integer(number),)


def combined_form(
    operation: Operation | None,
    forms: tuple[Form, ...],
    slots: Slots,
    operand_dtypes: tuple[DType, ...],
    dtype: DType,
) -> Form:
    """Return the form that casts each operand and applies `operation`.

    Without an operation, the cast operands are themselves the results.
    """
    runtime = forms[0].runtime
    key = (operation, forms, slots, operand_dtypes, dtype)
    form: Form | None = runtime.forms.get(key)
    if form is None:
        builder = Builder()
        results = [
            builder.cast(builder.include(operand.program, *own), operand_dtype)
            for operand, own, operand_dtype in zip(forms, slots, operand_dtypes, strict=True)
        ]
        if isinstance(operation, Formula):
            results = [builder.cast(operation.write(builder, *results), dtype)]
        elif operation is not None:
            results = [builder.add(operation, dtype, *results)]
        form = _remember(runtime, key, pending_form(runtime, builder.finish(*results)))
    return form


def merge(values: Sequence[Value]) -> tuple[tuple[Region, ...], tuple[bytes, ...], Slots]:
    """List the inputs and scalars of several values, each once."""
    _, regions, scalars = values[0]
    slots: Slots = ((range(len(regions)), range(len(scalars))),)
    for form, own_regions, own_scalars in values[1:]:
        for region in own_regions:
            if region not in regions:
                regions += (region,)
        arguments: Sequence[int] = ()
        if own_scalars:
            scalars, arguments = merge_scalars(values[0][0], scalars, form, own_scalars)
        slots += ((tuple(map(regions.index, own_regions)) if own_regions else (), arguments),)
    return regions, scalars, slots


def merge_scalars(
    form: Form, scalars: tuple[bytes, ...], other_form: Form, others: tuple[bytes, ...]
) -> tuple[tuple[bytes, ...], Sequence[int]]:
    """Add those of `others` that are new, and return where they all lie.

    They are told by identity: merging equal scalars would make the kernel depend on their values.
    """
    both, count = scalars + others, len(scalars)
    if not count or (len(others) == 1 and others[0] not in scalars):
        return both, range(count, len(both))
    # Two forms mostly share what they did last time. Checking that is quicker than a search.
    key = (merge_scalars, other_form, count)
    if (last := form.steps.get(key)) is not None:
        merged, slots = last[0](both), last[2]
        if all(map(is_, last[1](merged), others)) and len({*map(id, merged)}) == len(merged):
            return merged, slots
    if len({*map(id, both)}) == len(both):
        return both, range(count, len(both))
    places: dict[int, int] = {}
    firsts = [k for k, each in enumerate(both) if places.setdefault(id(each), k) == k]
    slots = tuple([firsts.index(places[id(each)]) for each in others])
    # Of one item, a getter would not make a tuple.
    if len(others) > 1:
        form.steps[key] = itemgetter(*firsts), itemgetter(*slots), slots
    return tuple([both[k] for k in firsts]), slots


def _remember(runtime: Runtime, key: object, form: Form) -> Form:
    if len(runtime.forms) >= _MAX_FORMS:
        for known in (*runtime.forms.values(), *runtime.stored_forms.values()):
            known.steps.clear()
        runtime.forms.clear()
    runtime.forms[key] = form
    return form
