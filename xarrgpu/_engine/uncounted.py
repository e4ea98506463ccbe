"""What a mask chooses, before the host has waited to learn how many elements that is.

Such an array holds a value for every position of the mask, chosen or not. Elementwise functions
work on those, and assigning them under the same mask is a select, so `x[mask] = f(x[mask])` never
waits. Any other use counts the mask, which turns all that it chose into plain arrays.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Sequence
from contextvars import copy_context
from itertools import starmap
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias
from weakref import ref

from xarrgpu._engine import costs, flushing
from xarrgpu._engine.capturing import StepTrace
from xarrgpu._engine.covers import Cover, covered, select, select_if_dense, snapshot
from xarrgpu._engine.definitions import are_equal
from xarrgpu._engine.facts import facts_about, facts_of
from xarrgpu._engine.intervals import pass_range
from xarrgpu._engine.known import values_of
from xarrgpu._engine.layout import dense
from xarrgpu._engine.memory import is_pending, is_shared
from xarrgpu._engine.selections import Computed, Picked, picked_among, selection
from xarrgpu._engine.take_put import PLACES, few_places
from xarrgpu._engine.tensor import Tensor, as_term, blank
from xarrgpu._runtime import strictness
from xarrgpu._runtime.pool import Pool
from xarrgpu._runtime.runtime import Runtime
from xarrgpu._runtime.stream import Stream

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

_FIELDS = ("_buffer", "_layout", "_offset", "__class__", "_base")

_set = object.__setattr__
# The slot of a view's base holds the state meanwhile.
state_of: Callable[[Any], State] = vars(Tensor)["_base"].__get__

# Takes an array, its mask, the facts about that, how many axes follow the mask's, and whether
# nothing else will use the mask. Returns what is chosen.
Reader: TypeAlias = Callable[["ndarray", "ndarray", dict[Any, Any], int, bool], "ndarray"]


class Choice:
    """The values that a mask had, which all that it chose from have in common."""

    __slots__ = (
        "__weakref__",
        "context",
        "facts",
        "few",
        "flags",
        "mask",
        "members",
        "read",
        "scope",
    )

    def __init__(self, mask: Tensor, facts: dict[Any, Any], read: Reader) -> None:
        self.flags = snapshot(mask, dense(mask._layout.shape))
        self.mask, self.facts, self.read = ref(mask), facts, read
        self.members: list[ref[Any]] = []
        # It is counted on the stream, and in the pool, that chose by it.
        self.context, self.scope = copy_context(), mask._form.runtime.scope.get()
        self.few = most_to_select(mask._form.runtime)

    def arrays(self, members: Sequence[ref[Any]] = ()) -> list[Any]:
        """Return those that are alive and uncounted, of all its members or of some."""
        return [each for one in members or self.members if type(each := one()) is Uncounted.kind]


class State:
    __slots__ = ("base", "choice", "is_aliased", "is_large", "source", "trail", "values")

    def __init__(self, choice: Choice, values: ndarray, trail: int) -> None:
        # The mask's axes are among those of the values, with so many after them.
        self.choice, self.values, self.trail = choice, values, trail
        # How the chosen elements are found. Without one, they are picked from the values.
        self.source: Picked | Computed | None = None
        # Of a view: the array that will own the memory. Both are then aliased.
        self.base: ndarray | None = None
        self.is_aliased = False
        # Whether it may be better to work on the chosen alone, which a captured step cannot.
        self.is_large = values._layout.size > choice.few

    def traced(self) -> Picked | Computed:
        source = self.source = self.source or Picked(self.values, self.trail)
        return source

    def derive(self, function: Callable[..., ndarray], operands: Sequence[Any]) -> bool:
        """Say that it is a function of states and of constants, unless that leads too far back."""
        sources = [each.traced() if type(each) is State else each for each in operands]
        source = self.source = Computed(function, sources)
        return source.depth <= costs.MOST_CHOSEN


class Uncounted(Tensor):
    __slots__ = ()

    # The subclass of `ndarray` that has this behaviour, and its attributes that need no count.
    kind: ClassVar[type[ndarray]]
    known: ClassVar[frozenset[str]]

    def __getattribute__(self, name: str) -> Any:
        if name == "__class__":
            return Tensor._public
        if name not in Uncounted.known:
            count(self)
        return object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        count(self)
        _set(self, name, value)


def most_to_select(runtime: Runtime) -> float:
    return math.inf if runtime.scope.get().trace else costs.most_to_select(runtime.host_visible)


def choose(array: Tensor, mask: Tensor, cover: Cover, read: Reader) -> ndarray | None:
    """Return None if the mask has been counted, or had better be now."""
    runtime = array._form.runtime
    scope = runtime.scope.get()
    if runtime.is_eager or scope.pool._limit is not None or strictness.guard() is not None:
        return None
    if scope.trace and type(scope.trace) is not StepTrace:
        return None
    if runtime.careful and (is_shared(array) or is_shared(mask)):
        return None
    facts = facts_about(mask)
    choice = _known_choice(facts, scope)
    if cover.layout.size > (choice.few if choice else most_to_select(runtime)):
        if cover.route is None:
            return None
        _release_hoards(runtime)
    if PLACES in facts:
        return None
    choice, original = choice or _new_choice(mask, facts, read), covered(array, cover)
    its_facts = array._buffer.facts or facts_of(array)
    state = State(choice, values := snapshot(original, cover.dense), cover.trail)
    if its_facts:
        pass_range(array, values)
    source = state.source = Picked(values, cover.trail)
    if cover.route is not None and not scope.trace:
        base = array._base
        source.original, source.facts = original, its_facts
        source.owner = ref(array if base is None else base)
    return made(state)


def _known_choice(facts: dict[Any, Any], scope: object) -> Choice | None:
    known = facts.get(Choice)
    choice: Choice | None = known and known()
    return choice if choice is not None and choice.scope is scope else None


def _new_choice(mask: Tensor, facts: dict[Any, Any], read: Reader) -> Choice:
    runtime = mask._form.runtime
    facts[Choice] = reference = ref(choice := Choice(mask, facts, read))
    # What a captured step leaves behind has no values to count.
    if not choice.scope.trace:
        runtime.uncounted.append(reference)
        if len(runtime.uncounted) > costs.MOST_UNCOUNTED:
            for oldest in _choices(runtime)[: -costs.MOST_UNCOUNTED]:
                _count_once(runtime, oldest)
    return choice


def _choices(runtime: Runtime) -> list[Choice]:
    """Return those that are alive, oldest first. Others add to the list without the lock."""
    with runtime.lock:
        listed = runtime.uncounted[:]
        found = [*filter(None, [reference() for reference in listed])]
        runtime.uncounted[: len(listed)] = map(ref, found)
    return found


def made(state: State) -> ndarray:
    array, choice = _member(state), state.choice
    if len(choice.members) > costs.MOST_CHOSEN and not choice.scope.trace:
        _count(choice)
    return array


def _member(state: State) -> ndarray:
    array: ndarray = blank()  # type: ignore[assignment]
    array._form, array._is_writable, array._base = state.values._form, True, state  # type: ignore[assignment]
    array.__class__ = Uncounted.kind
    state.choice.members.append(ref(array))
    return array


def _prune(choice: Choice) -> None:
    with choice.flags._form.runtime.lock:
        listed = choice.members[:]
        choice.members[: len(listed)] = map(ref, choice.arrays(listed))


def replace_state(array: Tensor, old: State, new: State) -> bool:
    """Return False if it has been counted, changed or viewed meanwhile."""
    with new.values._form.runtime.lock:
        is_current = state_of(array) is old and not old.is_aliased
        if is_current:
            _set(array, "_base", new)
    return is_current


def view_made(array: ndarray, old: State, new: State) -> ndarray | None:
    """Return a view that is counted with its array, unless that has been counted meanwhile."""
    with new.values._form.runtime.lock:
        if state_of(array) is not old:
            return None
        old.is_aliased = new.is_aliased = True
        new.base = array if old.base is None else old.base
        return _member(new)


def count(array: object) -> None:
    """Make an uncounted array a plain one. This waits, unless its mask has been counted."""
    while type(array) is Uncounted.kind and type(state := state_of(array)) is State:
        _count(state.choice)


def count_each(operands: Sequence[object]) -> None:
    for operand in operands:
        count(operand)


def _count(choice: Choice) -> None:
    arrays = choice.arrays()
    states = [*map(state_of, arrays)]
    if {*map(type, states)} != {State}:
        return
    # In a captured step this is refused, at the line that needs the count.
    found = choice.context.copy().run(_selections, choice, states)
    changes = [
        (array, name, value)
        for array, state, own in zip(arrays, states, found, strict=True)
        for name, value in zip(
            _FIELDS,
            (own._buffer, own._layout, own._offset, Tensor._public, state.base),
            strict=True,
        )
    ]
    with choice.flags._form.runtime.lock:
        if [*map(id, map(state_of, choice.arrays()))] == [*map(id, states)]:
            # One built-in call, so neither a signal nor a thread finds them half changed.
            deque(starmap(_set, changes), 0)


def _selections(choice: Choice, states: Sequence[State]) -> list[ndarray]:
    sources = [state.traced() for state in states]
    picked = picked_among(sources)
    is_last_use = choice.mask() is None and len(picked) == 1
    if len(picked) > 1 and not any(state.is_large for state in states):
        _find_places(choice, picked)

    def read(array: ndarray, trail: int) -> ndarray:
        return choice.read(array, choice.flags, choice.facts, trail, is_last_use)

    found: dict[object, ndarray] = {}
    return [selection(source, read, found) for source in sources]


def _find_places(choice: Choice, picked: Sequence[Picked]) -> None:
    """Have the flush that counts a small mask store all that is picked from, by few kernels."""
    flags = choice.flags
    if PLACES not in choice.facts and flags.size <= costs.SMALL_MASK and values_of(flags) is None:
        tables = [each.original if each.is_intact else each.values for each in picked]
        pending = [each for each in tables if each is not None and is_pending(each)]
        choice.facts[PLACES] = few_places(flags, pending)


def _release_hoards(runtime: Runtime) -> None:
    """Count the masks that keep large arrays which the program has dropped or overwritten."""
    hoarded = 0
    for choice in _choices(runtime)[::-1]:
        states = [state for state in map(state_of, choice.arrays()) if type(state) is State]
        own = sum(
            each.values.size > choice.few and not (each.is_intact and each.owner() is not None)
            for each in picked_among([state.source for state in states])
        )
        if hoarded + own > costs.MOST_HOARDED:
            _count_once(runtime, choice)
        else:
            hoarded += own


def _count_once(runtime: Runtime, choice: Choice) -> None:
    """If this raises, only a use tries it again."""
    with runtime.lock:
        if (reference := ref(choice)) in runtime.uncounted:
            runtime.uncounted.remove(reference)
    for array in choice.arrays():
        count(array)


def count_all(runtime: Runtime, owner: Stream | Pool | None = None) -> None:
    """Count the arrays that were chosen on a stream or in a pool. None stands for all."""
    for choice in _choices(runtime) if runtime.uncounted else ():
        if owner in (None, choice.scope.stream, choice.scope.pool):
            _count_once(runtime, choice)


def launch_pending(runtime: Runtime, owner: Stream | Pool | None) -> None:
    try:
        count_all(runtime, owner)
    finally:
        flushing.launch_pending(runtime, owner)


def fitting_state(values: Tensor, array: Tensor, mask: Tensor, cover: Cover) -> State | None:
    """Return that of uncounted values which can be assigned under `mask`, since it chose them."""
    state, runtime = state_of(values), array._form.runtime
    if type(state) is not State or state.trail != cover.trail or not cover.can_select:
        return None
    choice, whole, scope = state.choice, state.values, runtime.scope.get()
    if whole._form.runtime is not runtime or scope.trace is not choice.scope.trace:
        return None
    if not cover.takes(whole._layout) or whole._form.dtype.kind == "c" != array._form.dtype.kind:
        return None
    if _known_choice(facts_about(mask), choice.scope) is choice:
        return state
    return state if are_equal(choice.flags, snapshot(mask, dense(mask._layout.shape))) else None


def put_uncounted(array: Tensor, cover: Cover, state: State) -> bool:
    """Assign the values of a fitting state, unless its mask had better be counted."""
    choice = state.choice
    # Their work has paid off, so they no longer count against the mask.
    if len(choice.members) > costs.MOST_CHOSEN // 4:
        _prune(choice)
    if cover.layout.size <= choice.few:
        select(array, cover, choice.flags, as_term(state.values))
        return True
    return select_if_dense(array, cover, choice.flags, state.values, choice.facts)
