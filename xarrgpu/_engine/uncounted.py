"""What a mask chooses, before the host has waited to learn how many elements that is.

Such an array holds a value for every position of the mask, chosen or not. Operators and ufuncs work
on those, and assigning them under the same mask is a select, so `x[mask] = f(x[mask])` never waits.
Any other use counts the mask, and turns the object into a plain `ndarray`.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from contextvars import copy_context
from functools import lru_cache
from itertools import repeat
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple
from weakref import ref

import numpy as np

from xarrgpu._engine import flushing
from xarrgpu._engine.definitions import are_equal
from xarrgpu._engine.facts import facts_about, facts_of
from xarrgpu._engine.intervals import pass_range
from xarrgpu._engine.layout import Layout, dense, strided
from xarrgpu._engine.memory import is_shared
from xarrgpu._engine.recording import record_map
from xarrgpu._engine.take_put import FEW, PLACES, Route, few_chosen, few_places, picked_by
from xarrgpu._engine.tensor import Tensor, array_on, blank
from xarrgpu._engine.writing import assign_where
from xarrgpu._runtime import strictness
from xarrgpu._runtime.pool import Pool
from xarrgpu._runtime.runtime import Runtime
from xarrgpu._runtime.stream import Stream

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

# Each may keep a whole array, so the oldest are counted beyond this.
MOST_UNCOUNTED = 16

_FLAT = Route((), (), 0, 1, 0)
_NUMBERS = frozenset([bool, int, float, complex, *[np.dtype(c).type for c in "?bBhHiIlLqQefdFD"]])
_KNOWN_UNCOUNTED = frozenset(["dtype", "itemsize", "_form", "_runtime", "_is_writable"])

_REPLACED = ("_buffer", "_layout", "_offset", "__class__", "_base")

_set = object.__setattr__
# The slot of a view's base holds the state meanwhile.
_state_of: Callable[[Any], _State | None] = vars(Tensor)["_base"].__get__


class _Choice:
    """The values that a mask had, which all that it chose from have in common."""

    __slots__ = ("__weakref__", "context", "flags", "mask", "notes", "scope")

    def __init__(self, mask: Tensor, notes: dict[Any, Any]) -> None:
        self.flags, self.mask, self.notes = _snapshot(mask), ref(mask), notes
        # It is counted on the stream, and in the pool, that chose by it.
        self.context, self.scope = copy_context(), mask._form.runtime.scope.get()

    def is_like(self, other: _Choice) -> bool:
        return self is other or are_equal(self.flags, other.flags)


class _State(NamedTuple):
    choice: _Choice
    values: ndarray
    # The array that they are a copy of, the route into it, and its facts until it is written to.
    origin: tuple[ndarray, Route, object] | None = None


class Uncounted(Tensor):
    __slots__ = ()

    # The subclass of `ndarray` that has this behaviour.
    kind: ClassVar[type[ndarray]]

    def __getattribute__(self, name: str) -> Any:
        if name == "__class__":
            return Tensor._public
        if name not in _KNOWN_UNCOUNTED:
            count(self)
        return object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        count(self)
        _set(self, name, value)


def _snapshot(array: Tensor) -> ndarray:
    own, layout = array._layout, dense(array._layout.shape)
    return record_map(array._form, layout, array._buffer, None, (own, array._offset, layout, 0))


def _choice_of(mask: Tensor, notes: dict[Any, Any]) -> _Choice:
    known = notes.get(_Choice)
    choice: _Choice | None = known and known()
    if choice is None or choice.scope is not mask._form.runtime.scope.get():
        notes[_Choice] = ref(choice := _Choice(mask, notes))
    return choice


@lru_cache(4096)
def _spread(mask: Layout, step: int) -> Layout:
    return strided(mask.shape, tuple([step * stride for stride in dense(mask.shape).strides]))


def under(array: Tensor, mask: Tensor, route: Route) -> ndarray:
    """Return the elements that a mask covers, for a route that keeps no axis whole."""
    form = array._form
    offset = array._offset + (array._layout.low + route.start) * form.itemsize
    return array_on(array._buffer, form, _spread(mask._layout, route.step), offset)


def choose(array: Tensor, mask: Tensor, route: Route) -> ndarray | None:
    """Return None if the mask has been counted, or had better be now."""
    runtime = array._form.runtime
    scope = runtime.scope.get()
    if route.shape or mask._layout.size > FEW or runtime.host_visible or runtime.is_eager:
        return None
    if scope.trace or scope.pool._limit is not None or strictness.guard() is not None:
        return None
    if is_shared(array) or is_shared(mask) or PLACES in (notes := facts_about(mask)):
        return None
    whole = array_on(array._buffer, array._form, array._layout, array._offset)
    origin = whole, route, facts_of(array)
    choice, values = _choice_of(mask, notes), _snapshot(under(array, mask, route))
    pass_range(array, values)
    return _made(_State(choice, values, origin))


def _made(state: _State) -> ndarray:
    array: ndarray = blank(Tensor._public)
    form = state.values._form
    array._form, array._is_writable, array._base = form, True, state  # type: ignore[assignment]
    array.__class__ = Uncounted.kind
    runtime = form.runtime
    with runtime.lock:
        runtime.uncounted.append(ref(array))
        is_full = len(runtime.uncounted) > MOST_UNCOUNTED
    if is_full:
        for oldest in _still_uncounted(runtime)[:-MOST_UNCOUNTED]:
            count(oldest)
    return array


def _still_uncounted(runtime: Runtime) -> list[ndarray]:
    with runtime.lock:
        found = [*filter(is_uncounted, [reference() for reference in runtime.uncounted])]
        runtime.uncounted = [*map(ref, found)]
    return found


def is_uncounted(value: object) -> bool:
    return type(value) is Uncounted.kind


def count(array: Tensor) -> None:
    """Make an uncounted array a plain one. This waits, unless its mask has been counted."""
    while is_uncounted(array) and (state := _state_of(array)) is not None:
        found = state.choice.context.copy().run(_picked, state)
        values = found._buffer, found._layout, 0, Tensor._public, None
        with found._form.runtime.lock:
            if _state_of(array) is state:
                # One built-in call, so neither a signal nor a thread finds it half changed.
                deque(map(_set, repeat(array), _REPLACED, values), 0)


def _picked(state: _State) -> ndarray:
    choice, values, origin = state
    notes = choice.notes
    if (places := notes.get(PLACES)) is None:
        if _is_last_use(choice):
            return few_chosen(values, choice.flags)
        places = notes[PLACES] = few_places(choice.flags)
    # Reading the original spares storing the copy.
    if origin is not None and (whole := origin[0])._buffer.facts is origin[2]:
        found = picked_by(whole, origin[1], places)
        if whole._buffer.facts is origin[2]:
            return found
    return picked_by(values, _FLAT, places)


def _is_last_use(choice: _Choice) -> bool:
    """Tell whether the mask is gone and has chosen nothing else, as in `x[x > 0]`."""
    if choice.mask() is not None:
        return False
    states = map(_state_of, _still_uncounted(choice.flags._runtime))
    return sum([state is not None and state.choice is choice for state in states]) <= 1


def count_all(runtime: Runtime, owner: Stream | Pool | None = None) -> None:
    """Count the arrays that were chosen on a stream or in a pool. None stands for all."""
    for array in _still_uncounted(runtime) if runtime.uncounted else ():
        state = _state_of(array)
        if state and owner in (None, state.choice.scope.stream, state.choice.scope.pool):
            # If this raises, only a use tries it again.
            runtime.uncounted = [each for each in runtime.uncounted if each() is not array]
            count(array)


def launch_pending(runtime: Runtime, owner: Stream | Pool | None) -> None:
    try:
        count_all(runtime, owner)
    finally:
        flushing.launch_pending(runtime, owner)


def put_uncounted(array: Tensor, mask: Tensor, route: Route, values: Tensor) -> bool:
    """Assign without counting, if `mask` is the one that chose `values`."""
    state = _state_of(values) if is_uncounted(values) else None
    runtime = array._form.runtime
    if state is None or route.shape or not route.step or values._runtime is not runtime:
        return False
    if values.dtype.kind == "c" != array.dtype.kind or runtime.scope.get().trace:
        return False
    if not state.choice.is_like(_choice_of(mask, facts_about(mask))):
        return False
    assign_where(under(array, mask, route), state.choice.flags, state.values)
    return True


def _beside(state: _State, other: Any) -> Any:
    """Return the operand that stands for `other` at every position of the mask, if any does."""
    kind = type(other)
    if kind is Uncounted.kind:
        its = _state_of(other)
        return its.values if its and state.choice.is_like(its.choice) else None
    return other if kind in _NUMBERS or (kind is Tensor._public and not other.shape) else None


def _operands(array: Tensor, name: str, others: tuple[Any, ...]) -> tuple[_State, list[Any]] | None:
    state = _state_of(array) if is_uncounted(array) else None
    if state is None or array._form.runtime.scope.get() is not state.choice.scope:
        return None
    operands = [_beside(state, other) for other in others]
    if any(each is None for each in operands):
        return None
    # A negative exponent of an integer is an error only where it is chosen.
    may_refuse = "pow" in name and array.dtype.kind not in "fc"
    if may_refuse and (name == "__rpow__" or type(others[0]) is not int or others[0] < 0):
        return None
    return state, operands


def mapped(function: Callable[..., ndarray], name: str, array: Tensor, *others: Any) -> Any:
    """Return the uncounted result of an elementwise function, or else count and return None."""
    if found := _operands(array, name, others):
        return _made(_State(found[0].choice, function(found[0].values, *found[1])))
    _count_each(array, *others)
    return None


def _operator(name: str, mirror: str | None) -> Callable[..., Any]:
    def method(self: Tensor, *others: Any) -> Any:
        plain = getattr(Tensor._public, name)
        if (result := mapped(plain, name, self, *others)) is not None:
            return result
        # Python asks a subclass first, even on the right.
        if mirror and type(others[0]) is Tensor._public:
            return getattr(Tensor._public, mirror)(others[0], self)
        return plain(self, *others)

    return method


def _update(name: str) -> Callable[[Tensor, Any], Any]:
    def method(self: Tensor, other: Any) -> Any:
        plain = getattr(Tensor._public, name)
        while found := _operands(self, name, (other,)):
            state, operands = found
            updated = _State(state.choice, plain(_snapshot(state.values), *operands))
            with self._form.runtime.lock:
                if _state_of(self) is state:
                    _set(self, "_base", updated)
                    return self
        _count_each(self, other)
        return plain(self, other)

    return method


def _count_each(*operands: Any) -> None:
    for each in operands:
        count(each)


def subclass_of(public: type[ndarray]) -> Any:
    members: dict[str, Any] = {"__slots__": (), "__module__": public.__module__}
    for word in ("neg", "pos", "abs", "invert", "eq", "ne", "lt", "le", "gt", "ge"):
        members[f"__{word}__"] = _operator(f"__{word}__", None)
    for word in "add sub mul truediv floordiv mod pow and or xor lshift rshift".split():  # noqa: SIM905
        members[f"__{word}__"] = _operator(f"__{word}__", None)
        members[f"__r{word}__"] = _operator(f"__r{word}__", f"__{word}__")
        members[f"__i{word}__"] = _update(f"__i{word}__")
    return type(public.__name__, (Uncounted, public), members)
