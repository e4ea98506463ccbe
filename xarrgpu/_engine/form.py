"""Programs on one device, and the terms that apply them to operands that are not arrays yet."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, final

from xarrgpu._dtypes import INT64, DType
from xarrgpu._engine.buffer import Access
from xarrgpu._engine.instructions import mapping
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.operations import Operation
from xarrgpu._kernels.program import Builder, Formula, Program, identity
from xarrgpu._runtime.runtime import Runtime

MAX_FORMS = 8192

pack_integer = struct.Struct("q").pack


@final
class Form:
    """There is one for each program, so caches can compare forms by identity.

    An array's own is the one that loads its type, and so names its device and its type at once.
    """

    __slots__ = (
        "defining",
        "dtype",
        "itemsize",
        "program",
        "real_type",
        "runtime",
        "steps",
        "stored",
        "writing",
    )

    def __init__(self, runtime: Runtime, program: Program, is_stored: bool = False) -> None:
        self.runtime = runtime
        self.program = program
        self.dtype = program.output_dtypes[0]
        self.itemsize: int = self.dtype.itemsize
        # NumPy's class of its scalars, unless those are complex.
        self.real_type: type | None = None if self.dtype.kind == "c" else self.dtype.type
        # That of an array of its result.
        self.stored: Form = self if is_stored else stored_form(runtime, self.dtype)
        # The instructions that store its results in new buffers, and in views of existing ones.
        self.defining, self.writing = mapping(program, True), mapping(program, False)
        # What one more step has made of this form.
        self.steps: dict[Any, Any] = {}


# A form with its inputs and its packed scalars. It reads the inputs only once it is recorded.
Term: TypeAlias = tuple[Form, tuple[Access, ...], tuple[bytes, ...]]


def stored_form(runtime: Runtime, dtype: DType) -> Form:
    form: Form = runtime.stored_forms.get(dtype) or runtime.stored_forms.setdefault(
        dtype, Form(runtime, identity(dtype), is_stored=True)
    )
    return form


def form_of(runtime: Runtime, program: Program) -> Form:
    form: Form = runtime.forms.get(program) or _remember(runtime, program, Form(runtime, program))
    return form


def leaf_form(runtime: Runtime, leaf: Operation, dtype: DType) -> Form:
    """Return the form that only takes a scalar, a table, offsets or the position."""
    form: Form | None = runtime.forms.get((leaf, dtype))
    if form is None:
        builder = Builder()
        node = builder.add(leaf, INT64) if leaf is ops.INDEX else builder.add(leaf, dtype, 0)
        program = builder.finish(builder.cast(node, dtype))
        form = _remember(runtime, (leaf, dtype), form_of(runtime, program))
    return form


def scalar_form(runtime: Runtime, dtype: DType) -> Form:
    return leaf_form(runtime, ops.SCALAR, dtype)


def integer_term(runtime: Runtime, number: int) -> Term:
    """Return the term for an int64 that travels as a kernel's argument."""
    return scalar_form(runtime, INT64), (), (pack_integer(number),)


def combined_form(
    operation: Operation | None,
    forms: tuple[Form, ...],
    scalar_slots: tuple[int, ...] | None,
    operand_dtypes: tuple[DType, ...],
    dtype: DType,
) -> Form:
    """Return the form that casts each operand and applies `operation`.

    Without an operation, the cast operands are themselves the results. Their inputs follow each
    other, and so do their scalars, unless `scalar_slots` says where each is.
    """
    runtime = forms[0].runtime
    key = (operation, forms, scalar_slots, operand_dtypes, dtype)
    form: Form | None = runtime.forms.get(key)
    if form is None:
        builder, results, inputs, scalars = Builder(), [], 0, 0
        for operand, operand_dtype in zip(forms, operand_dtypes, strict=True):
            program = operand.program
            own_inputs = range(inputs, inputs := inputs + len(program.input_dtypes))
            own_scalars: Sequence[int] = range(
                scalars, scalars := scalars + len(program.scalar_dtypes)
            )
            if scalar_slots is not None:
                own_scalars = [scalar_slots[n] for n in own_scalars]
            results.append(
                builder.cast(builder.include(program, own_inputs, own_scalars), operand_dtype)
            )
        if isinstance(operation, Formula):
            results = [builder.cast(operation.write(builder, *results), dtype)]
        elif operation is not None:
            results = [builder.add(operation, dtype, *results)]
        form = _remember(runtime, key, form_of(runtime, builder.finish(*results)))
    return form


def with_results(value: Term, write: Callable[..., Sequence[int]]) -> Term:
    """Return the term whose results `write` adds, given a builder and the nodes of the old ones."""
    form = value[0]
    made = form.steps.get(write)
    if made is None:
        builder = Builder(form.program)
        program = builder.finish(*write(builder, *form.program.outputs))
        made = form.steps[write] = form_of(form.runtime, program)
    return made, value[1], value[2]


def _remember(runtime: Runtime, key: object, form: Form) -> Form:
    if len(runtime.forms) >= MAX_FORMS:
        for known in (*runtime.forms.values(), *runtime.stored_forms.values()):
            known.steps.clear()
        runtime.forms.clear()
    runtime.forms[key] = form
    return form
