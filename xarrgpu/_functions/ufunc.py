"""The callable objects behind the elementwise functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from xarrgpu._dtypes import BOOL
from xarrgpu._engine.calls import in_one_step, one_call
from xarrgpu._engine.expressions import copy_as
from xarrgpu._engine.layout import SCALAR, Layout, check_order, dense, result_layout
from xarrgpu._engine.operators import QUICK_SCALARS
from xarrgpu._engine.tensor import Tensor
from xarrgpu._engine.tracing import memoised
from xarrgpu._engine.uncounted import Uncounted
from xarrgpu._engine.writing import check_writable
from xarrgpu._errors import HostOnlyError, HostOutputError
from xarrgpu._functions import operators
from xarrgpu._functions.application import apply, elementwise, resolve, update_with, write_result
from xarrgpu._functions.fallback import call_on_host
from xarrgpu._functions.foreign_operands import (
    call_with_objects,
    is_python_number,
    ufunc_rule,
    wraps_arrays,
)
from xarrgpu._functions.host_numbers import are_numbers, of_numbers
from xarrgpu._functions.operands import (
    PYTHON_SCALARS,
    ArrayLike,
    as_array,
    normalise,
    own,
    runtime_of,
)
from xarrgpu._functions.outputs import as_mask, sole_output, write_outputs
from xarrgpu._functions.pandas_objects import belongs_to_pandas, call_for_pandas, is_pandas_object
from xarrgpu._functions.uncounted_calls import mapped_or_counted
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.operations import Operation
from xarrgpu._threads.interrupts import synchronous

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

BY_NUMPY_UFUNC: dict[np.ufunc, Ufunc] = {}

_OPTIONS = frozenset(("where", "dtype", "casting", "order", "subok", "signature"))


class Ufunc:
    """An elementwise function with the type rules of NumPy's ufunc of the same name.

    A call takes `out`, `where`, `dtype`, `casting`, `order` and `subok`. `out` may be a NumPy
    array, to which the result is then copied. Numbers alone give NumPy's scalar.
    """

    signature = None

    def __init__(self, *operations: Operation, model: np.ufunc | None = None) -> None:
        """Take an operation for each result. With several, `model` is NumPy's ufunc."""
        model = model or operations[0].ufunc
        assert model is not None
        self.__name__ = model.__name__
        # Where a pickle looks the name up.
        self.__module__ = "xarrgpu"
        self.nin, self.nout, self.nargs = model.nin, model.nout, model.nargs
        self.identity = model.identity
        self._model = model
        self._operations = operations
        self._as_operator: Callable[..., ndarray] = lambda *operands: NotImplemented
        self._reflected: Callable[..., ndarray] = self._as_operator
        if (self.nin, self.nout) == (2, 1):
            self._reflected = operators.binary(operations[0], True, ufunc_rule)
            self._as_operator = operators.binary(operations[0], False, ufunc_rule)
        elif self.nout == 1:
            self._as_operator = operators.unary(operations[0])
        self._outer, self._method = memoised(self._outer_of), memoised(self._method_of)
        self._with_options = memoised(self._call)
        BY_NUMPY_UFUNC[model] = self

    # `divmod`, `frexp` and `modf` return a tuple, which the annotation omits for the others' sake.
    def __call__(self, *operands: ArrayLike, **options: Any) -> ndarray:
        is_plain = not options and len(operands) == self.nin
        if is_plain and Uncounted.kind in (type(operands[0]), type(operands[-1])):
            return mapped_or_counted(self, operands, self._operations[0] is ops.POWER)
        if is_plain and isinstance(operands[0], Tensor):
            result = self._as_operator(*operands)
            if result is not NotImplemented:
                return result
        elif is_plain and type(operands[0]) in QUICK_SCALARS and isinstance(operands[-1], Tensor):
            result = self._reflected(*operands[::-1])
            if result is not NotImplemented:
                return result
        if len(operands) + len(options) == self.nargs == self.nin + 1:
            out = options.get("out") if options else operands[-1]
            if type(out) is Tensor._public and self._write_plainly(out, operands[: self.nin]):
                return out
        if len(operands) == self.nin and are_numbers(operands, options):
            return of_numbers(self._model, operands, options)  # type: ignore[no-any-return]
        try:
            return self._call_in_full(operands, {**options})
        except HostOnlyError as error:
            reason = str(error)
        return call_on_host(self.__name__, self._model, operands, options, reason)  # type: ignore[no-any-return]

    def _call_in_full(self, operands: tuple[Any, ...], options: dict[str, Any]) -> ndarray:
        given = (*operands, options.get("out"))
        if not {*map(type, given)} <= {Tensor._public, type(None), *PYTHON_SCALARS}:
            if any(map(wraps_arrays, operands)):
                # It sees to its labels or its units, and calls back with the arrays.
                return self._model(*operands, **options)  # type: ignore[no-any-return]
            if belongs_to_pandas(given):
                return call_for_pandas(self._model, operands, options)  # type: ignore[no-any-return]
            if any(map(is_python_number, operands)):
                return call_with_objects(self.__name__, self._model, *operands, **options)  # type: ignore[no-any-return]
        if not options and len(operands) == self.nin and self.nout == 1:
            return apply(self._operations[0], *operands)
        outs = self._outputs(operands, options)
        if not options and self.nout == 1 and _are_plain(operands[: self.nin], outs[0]):
            # The in-place operators' short path.
            out, inputs = outs[0], operands[: self.nin]
            with one_call(out._runtime):
                if out is inputs[0] or out is inputs[-1]:
                    check_writable(out)
                    update_with(out, partial(self._as_operator, *inputs), self.__name__)
                else:
                    write_result(out, self._as_operator(*inputs), self.__name__)
            return out  # type: ignore[no-any-return]
        return self._with_options(list(operands[: self.nin]), outs, **options)  # type: ignore[no-any-return]

    def _write_plainly(self, out: ndarray, inputs: tuple[Any, ...]) -> bool:
        """Write a result that has the type and the shape of `out`, by the operators' hot paths."""
        runtime, last = out._form.runtime, type(inputs[-1])
        is_plain = last is Tensor._public or last is int or last is float
        if type(inputs[0]) is not Tensor._public or not is_plain or len(inputs) < self.nin:
            return False
        if runtime.careful or not out._layout.shape or self._operations[0] is ops.POWER:
            return False
        # No other thread's write may come between reading an input and writing it.
        with runtime.lock:
            result = self._as_operator(*inputs)
            is_alike = result._form is out._form and result._layout.shape == out._layout.shape
            if is_alike:
                out[...] = result
        return is_alike

    def _outputs(self, arguments: tuple[Any, ...], options: dict[str, Any]) -> tuple[Any, ...]:
        """Check a call's arguments, and take from them an output or None for each result."""
        name, outs, out = self.__name__, arguments[self.nin :], options.pop("out", None)
        if not self.nin <= len(arguments) <= self.nargs:
            raise TypeError(f"{name} takes {self.nin} operands, not {len(arguments)}")
        if unknown := options.keys() - _OPTIONS:
            raise TypeError(f"{name} got an unexpected keyword argument {min(unknown)!r}")
        if out is None:
            return outs + (None,) * (self.nout - len(outs))
        if outs:
            raise TypeError(f"{name} was given out both by position and as a keyword")
        if not isinstance(out, tuple):
            if self.nout > 1:
                raise TypeError(f"{name} has {self.nout} results, so out must be a tuple")
            return (out,)
        if len(out) != self.nout:
            raise ValueError(f"out must have an entry for each result of {name}, not {len(out)}")
        return out

    def _call(
        self,
        operands: list[ArrayLike],
        outs: Sequence[ArrayLike],
        where: ArrayLike = True,
        dtype: DTypeLike | None = None,
        casting: str = "same_kind",
        order: str | None = "K",
        subok: bool = True,
        signature: Any = None,
    ) -> Any:
        """Make a call with options. This empties `operands`, so a temporary among them dies."""
        if signature is not None:
            raise NotImplementedError(f"{self.__name__} does not take signature=: pass dtype=")
        order = check_order(order, "CFAK", "K")
        runtime = runtime_of(map(own, (*operands, *outs, where)))
        with one_call(runtime), runtime.device:
            mask, operands[:] = as_mask(where, runtime), normalise(*operands)[1]
            step = partial(self._answers, operands, outs, mask, dtype, casting, order)
            for out in outs:
                if isinstance(out, Tensor) and id(out) in map(id, operands):
                    step = partial(in_one_step, out, step)
            answers = step()
        return answers[0] if self.nout == 1 else tuple(answers)

    def _answers(
        self,
        operands: list[ArrayLike],
        outs: Sequence[ArrayLike],
        mask: ndarray | None,
        dtype: DTypeLike | None,
        casting: str,
        order: str,
    ) -> list[ArrayLike]:
        """Return each output with its result in it, or a new array where there is none."""
        results = self._results(operands, mask, dtype, casting)
        answers = list(outs)
        if any(out is None for out in outs):
            layout = _new_layout(results[0], [*operands, mask, *map(own, outs)], order)
            answers = [
                copy_as(results[k], layout) if out is None else out for k, out in enumerate(outs)
            ]
        operands.clear()
        results = [results[k] for k, out in enumerate(outs) if out is not None]
        if results:
            targets = [out for out in outs if out is not None]
            write_outputs(results, targets, self.__name__, mask, casting)
        return answers

    def _results(
        self, operands: list[Any], mask: ndarray | None, dtype: DTypeLike | None, casting: str
    ) -> list[ndarray]:
        if self.nout > 1:
            runtime, operands, loop = resolve(self._model, operands, dtype, casting)
            return [
                elementwise(runtime, operation, operands, loop[: self.nin], result)
                for operation, result in zip(self._operations, loop[self.nin :], strict=True)
            ]
        (operation,), last = self._operations, operands[-1]
        if operation is ops.POWER and mask is not None and isinstance(last, Tensor):
            # A negative exponent is no error where it is left out.
            exponent = as_array(last)
            types = (BOOL, exponent.dtype, exponent.dtype)
            kept = elementwise(
                runtime_of(operands), ops.WHERE, (mask, exponent, 0), types, types[1]
            )
            operands = [operands[0], kept]
        return [apply(operation, *operands, dtype=dtype, casting=casting)]

    def outer(self, a: ArrayLike, b: ArrayLike, /, **options: Any) -> ndarray:
        """Apply the function to every pair of an element of `a` and an element of `b`."""
        return self._outer(a, b, **options)

    def _outer_of(self, a: ArrayLike, b: ArrayLike, /, **options: Any) -> ndarray:
        if self.nin != 2:
            raise ValueError(f"outer needs a binary function, which {self.__name__} is not")
        runtime = runtime_of(map(own, (a, b, options.get("out"))))
        try:
            left, right = as_array(a, runtime), as_array(b, runtime)
        except HostOnlyError as error:
            name, theirs = f"{self.__name__}.outer", self._model.outer
            return call_on_host(name, theirs, (a, b), options, str(error))  # type: ignore[no-any-return]
        return self(left.reshape(left.shape + (1,) * right.ndim), right, **options)

    def reduce(self, array: ArrayLike, *arguments: Any, **options: Any) -> ndarray:
        """Combine the elements along `axis`, with NumPy's options."""
        return self._method("reduce", array, *arguments, **options)

    def accumulate(
        self, array: ArrayLike, axis: int = 0, dtype: DTypeLike | None = None, out: ArrayLike = None
    ) -> ndarray:
        """Return the running results along `axis`."""
        return self._method("accumulate", array, axis, dtype, sole_output(out))

    def reduceat(
        self,
        array: ArrayLike,
        indices: ArrayLike,
        axis: int = 0,
        dtype: DTypeLike | None = None,
        out: ArrayLike = None,
    ) -> ndarray:
        """Reduce each run of `axis` that starts at one of `indices` and ends before the next."""
        return self._method("reduceat", array, indices, axis, dtype, sole_output(out))

    def at(self, array: ArrayLike, indices: Any, operand: ArrayLike = None, /) -> None:
        """Update `array[indices]` in place, once for each time that an index occurs."""
        self._method("at", array, indices, *(() if operand is None else (operand,)))

    def _method_of(self, name: str, *arguments: Any, **options: Any) -> ndarray:
        """Run a method on the device, or through the host where it has no form there."""
        # The methods are built on reductions and indexing, which are built on ufuncs.
        from xarrgpu._functions import ufunc_methods

        if self.nout > 1:
            raise NotImplementedError(f"{self.__name__} has two results, and so no {name}")
        if name != "at" and is_pandas_object(arguments[0]):
            return call_for_pandas(getattr(self._model, name), arguments, options)  # type: ignore[no-any-return]
        try:
            result: ndarray = getattr(ufunc_methods, name)(*self._operations, *arguments, **options)
        except synchronous((NotImplementedError, HostOutputError)) as error:
            theirs, reason = getattr(self._model, name), str(error).rstrip(".")
            result = call_on_host(f"{self.__name__}.{name}", theirs, arguments, options, reason)
        return result

    def __reduce__(self) -> str:
        return self.__name__

    def __repr__(self) -> str:
        return f"<xarrgpu ufunc {self.__name__}>"


def _are_plain(operands: Sequence[ArrayLike], out: ArrayLike) -> bool:
    """Tell whether the output and the operands are arrays, but for a number in second place."""
    last = operands[-1]
    return (
        isinstance(out, Tensor)
        and isinstance(operands[0], Tensor)
        and (isinstance(last, Tensor) or type(last) in PYTHON_SCALARS)
    )


def _new_layout(result: ndarray, participants: Sequence[Any], order: str) -> Layout:
    """Return the layout of a result that has no output, which the mask and other outputs widen."""
    layouts = [each._layout for each in participants if isinstance(each, Tensor)]
    layouts += [dense(each.shape) for each in participants if isinstance(each, np.ndarray)]
    layout = result_layout(*layouts, result._layout)
    if order == "K" or layout is SCALAR:
        return layout
    if order == "A":
        order = "F" if all(each.is_f_contiguous for each in layouts) else "C"
    return dense(layout.shape, order)
