"""Repeats a traced call: finds its recipe by its arguments, and records that in one step."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Final, TypeAlias, final

import numpy as np

from xarrgpu._engine.buffer import Buffer
from xarrgpu._engine.form import Form
from xarrgpu._engine.instructions import Macro
from xarrgpu._engine.layout import Layout
from xarrgpu._engine.memory import is_shared
from xarrgpu._engine.recording import note_work, record
from xarrgpu._engine.tensor import Tensor, array_on, settled, view_of
from xarrgpu._runtime.device import Device
from xarrgpu._runtime.runtime import Runtime

# A function may choose its method by whether an address is a multiple of this.
ALIGNMENT: Final = 16
# Of the arguments of a call that is remembered, with the items of its tuples and lists.
_MAX_PARTS: Final = 96
_PLAIN: Final = frozenset([int, bool, str, type(None), type(...), type, Device])
_UNSEEN: Final[Any] = object()


@final
class Result:
    """An array that a function returns: in a new buffer, or else in that of one of its arrays."""

    __slots__ = ("facts", "form", "is_new", "is_writable", "layout", "number", "shift")

    def __init__(self, array: Tensor, is_new: bool, number: int, shift: int) -> None:
        self.is_new, self.number, self.shift = is_new, number, shift
        self.form: Form = settled(array)._form
        self.layout: Layout = array._layout
        self.is_writable = array._is_writable
        self.facts = array._buffer.facts if is_new else None

    def rebuilt(self, arrays: list[Tensor], fresh: list[Buffer]) -> Tensor:
        if not self.is_new:
            array = view_of(arrays[self.number], self.layout, self.shift, None, self.is_writable)
            settled(array)._form = self.form
            return array
        buffer = fresh[self.number]
        if self.facts:
            buffer.facts = {**self.facts}
        made: Tensor = array_on(buffer, self.form, self.layout, self.shift)
        made._is_writable = self.is_writable
        return made


@final
class Recipe:
    """What a call records, for any arrays that are like those it was traced with."""

    __slots__ = (
        "assumed",
        "code",
        "has_literals",
        "operands",
        "parameters",
        "results",
        "sequence",
        "shifts",
        "work",
    )

    def __init__(
        self,
        code: Macro | None,
        operands: tuple[int, ...],
        parameters: list[Any],
        shifts: tuple[tuple[int, int], ...],
        results: list[Result | int | None],
        sequence: Any,
        work: int,
    ) -> None:
        self.code, self.parameters, self.work = code, parameters, work
        # For each operand of the code, the first of the call's arrays that is on its buffer.
        self.operands = operands
        # The places of the offsets that count from an array's own, each with that array.
        self.shifts = shifts
        # None stands for itself, and a number for that one of the arrays.
        self.results = results
        # The class of the sequence that holds them, if there is one.
        self.sequence = sequence
        # The flags that the function took to be false: see `unlikely`.
        self.assumed: list[Result | int | None] = []
        # Whether it holds small arrays from the host.
        self.has_literals = False

    def replay(
        self,
        runtime: Runtime,
        arrays: list[Tensor],
        filled: list[Any] | None = None,
        flags: list[Any] | None = None,
    ) -> Any:
        """`filled` are its parameters, with values for their variables. `flags` is filled in."""
        found = self._record(runtime, arrays, filled or self.parameters, flags)
        if self.work:
            note_work(runtime, self.work)
        return found

    def _record(
        self, runtime: Runtime, arrays: list[Tensor], given: list[Any], flags: list[Any] | None
    ) -> Any:
        code, parameters, fresh = self.code, given, list[Buffer]()
        if code is not None:
            for place, number in self.shifts:
                if offset := arrays[number]._offset:
                    if parameters is given:
                        parameters = parameters[:]
                    parameters[place] += offset
            count: int = code.defined
            fresh = [Buffer() for _ in range(count)]
            record(runtime, code, [arrays[n]._buffer for n in self.operands], fresh, parameters)
        if flags is not None:
            flags.extend([_rebuilt(flag, arrays, fresh) for flag in self.assumed])
        if self.sequence is None:
            return _rebuilt(self.results[0], arrays, fresh)
        return self.sequence([_rebuilt(result, arrays, fresh) for result in self.results])


def _rebuilt(result: Result | int | None, arrays: list[Tensor], fresh: list[Buffer]) -> Any:
    if isinstance(result, Result):
        return result.rebuilt(arrays, fresh)
    return None if result is None else arrays[result]


def outline(parts: Sequence[Any], key: list[Any], arrays: list[Tensor]) -> bool:
    """Add all that a pure function could tell about its arguments, or else return False."""
    for part in parts:
        kind = type(part)
        if kind is Tensor._public:
            array: Tensor = part
            arrays.append(array)
            key += array._form, array._layout, array._is_writable, array._offset % ALIGNMENT
        elif kind in _PLAIN:
            key += kind, part
        elif kind is tuple or kind is list:
            key += kind, len(part)
            if len(key) + len(part) > _MAX_PARTS or not outline(part, key, arrays):
                return False
        elif kind is slice:
            key.append(kind)
            bounds: list[Tensor] = []
            if not outline((part.start, part.stop, part.step), key, bounds) or bounds:
                return False
        elif kind is float:
            key += kind, part.hex()
        elif kind is complex:
            key += kind, part.real.hex(), part.imag.hex()
        elif isinstance(part, np.dtype):
            key += kind, part
        elif isinstance(part, (np.number, np.bool_)):
            key += kind, part.tobytes()
        # An array whose mask has not been counted turns into a plain one when it is looked at.
        elif isinstance(part, Tensor) and type(settled(part)) is Tensor._public:
            outline((part,), key, arrays)
        else:
            return False
    return True


Learner: TypeAlias = Callable[
    [Runtime, tuple[Any, ...], tuple[Any, ...], dict[str, Any]], Recipe | None
]


def unlikely(flag: Any) -> bool:
    """Wait for a 0-d flag that is false unless the call has bad input.

    A memoised function is traced as if it were. Its recipe waits for the flag instead, and the call
    runs in full if that is true. So what follows must be safe to compute either way.
    """
    if isinstance(flag, Tensor):
        trace = settled(flag)._form.runtime.scope.get().trace
        if trace and trace.is_pure:
            trace.assumed.append(flag)
            return False
    return bool(flag)


def _are_known(arrays: list[Tensor]) -> bool:
    return all(array._buffer.value is not None for array in arrays)


def recall(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    options: dict[str, Any],
    learn: Learner,
    creates: bool = False,
) -> Any:
    """Make a call by its recipe, if it can have one. One that `creates` needs no array for that."""
    key: list[Any] = [function]
    arrays: list[Tensor] = []
    if not outline(args, key, arrays) or not (arrays or creates):
        return function(*args, **options)
    if options:
        key += options
        if not outline([*options.values()], key, arrays):
            return function(*args, **options)
    runtime = arrays[0]._form.runtime if arrays else Device(options.get("device"))._runtime
    if runtime.careful and any(map(is_shared, arrays)):
        return function(*args, **options)
    recipes: dict[object, Any] = runtime.recipes
    found = recipes.get(known := tuple(key), _UNSEEN)
    recipe: Recipe | None = learn(runtime, known, args, options) if found is _UNSEEN else found
    # The host can compute with an upload, and not with a literal.
    if recipe is None or (recipe.has_literals and _are_known(arrays)):
        return function(*args, **options)
    if not recipe.assumed:
        return recipe.replay(runtime, arrays)
    flags: list[Any] = []
    result = recipe.replay(runtime, arrays, None, flags)
    if not any(map(unlikely, flags)):
        return result
    result = None
    return function(*args, **options)
