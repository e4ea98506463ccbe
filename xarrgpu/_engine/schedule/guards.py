"""What the scheduler asks about a tape's parameters. A schedule holds while the answers do."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from operator import eq, is_, itemgetter
from typing import Any, TypeAlias

from xarrgpu._engine import costs
from xarrgpu._engine.layout import Layout
from xarrgpu._engine.overlap import conflicts
from xarrgpu._engine.schedule.derived import Derivation
from xarrgpu._engine.schedule.graph import ZERO, State, View
from xarrgpu._kernels import operations as ops

Question: TypeAlias = Callable[..., object]
Picker: TypeAlias = Callable[[Sequence[Any]], Sequence[Any]]
# A question, what picks each of its arguments for every time that it was asked, and the answers.
Guards: TypeAlias = tuple[tuple[Question, tuple[Picker, ...], list[object]], ...]


def picker(places: Sequence[int]) -> Picker:
    if len(places) > 1:
        return itemgetter(*places)
    # Of one item, a getter would not make a sequence.
    return itemgetter(slice(places[0], places[0] + 1) if places else slice(0))


def hold(guards: Guards, parameters: Sequence[Any]) -> bool:
    for question, pickers, answers in guards:
        if [*map(question, *[pick(parameters) for pick in pickers])] != answers:
            return False
    return True


def _size_class(layout: Layout) -> int:
    return costs.size_class(layout.size)


def _rank(layout: Layout) -> int:
    return len(layout.shape)


def _is_smaller(layout: Layout, other: Layout) -> bool:
    return layout.size < other.size


def _visit_alike(layout: Layout, other: Layout) -> bool:
    return layout is other or layout.visits == other.visits


def _are_alike(layout: Layout, other: Layout) -> bool:
    return layout is other or (layout.shape == other.shape and layout.visits == other.visits)


@cache
def _conflict(itemsize: int, target_itemsize: int) -> Question:
    return partial(conflicts, itemsize, target_itemsize)


class Oracle:
    """The passes learn about sizes and offsets from this alone, so that each answer is guarded."""

    def __init__(self, parameters: Sequence[Any], state: State) -> None:
        self._parameters = [*parameters]
        self._storages = dict(state.shared)
        # Those about layouts alone, and those about offsets, which a loop is likelier to move.
        self._answers: tuple[dict[tuple[Any, ...], Any], ...] = ({}, {})
        # Each with its place, in order, and the places of those that depend on offsets.
        self.derivations: dict[Derivation, int] = {}
        self._moving: set[int] = set()

    def derive(self, function: Callable[..., object], *places: int, moves: bool = False) -> int:
        """Return the place of a new parameter: a layout, an offset or a packed scalar.

        `function` is pure, takes layouts, offsets and derived parameters, and must not raise even
        where the guards fail. Say that it `moves` if it takes one of the tape's offsets.
        """
        moves = moves or not self._moving.isdisjoint(places)
        derivation, parameters = Derivation(function, places, moves), self._parameters
        place = self.derivations.setdefault(derivation, len(parameters))
        if place == len(parameters):
            parameters.append(function(*[parameters[n] for n in places]))
            if moves:
                self._moving.add(place)
        return place

    def _ask(self, question: Question, *places: int, moves: bool = False) -> Any:
        moves = moves or not self._moving.isdisjoint(places)
        answers, key = self._answers[moves], (question, *places)
        if key not in answers:
            answers[key] = question(*[self._parameters[place] for place in places])
        return answers[key]

    def guards(self, moves: bool) -> Guards:
        asked: dict[Question, list[tuple[Any, ...]]] = {}
        for (question, *places), answer in self._answers[moves].items():
            asked.setdefault(question, []).append((answer, *places))
        columns = {question: [*zip(*rows, strict=True)] for question, rows in asked.items()}
        return tuple(
            (question, tuple(map(picker, places)), [*answers])
            for question, (answers, *places) in columns.items()
        )

    def storage(self, view: View) -> int:
        """Return one number for all the buffers that may overlap."""
        return self._storages.get(view.slot, view.slot)

    def is_shared(self, view: View) -> bool:
        return view.slot in self._storages

    def elements(self, layout: int) -> int:
        """Return the class of a layout's size."""
        return self._ask(_size_class, layout)  # type: ignore[no-any-return]

    def rank(self, layout: int) -> int:
        return self._ask(_rank, layout)  # type: ignore[no-any-return]

    def is_smaller(self, layout: int, other: int) -> bool:
        return layout != other and bool(self._ask(_is_smaller, layout, other))

    def visit_alike(self, layout: int, other: int) -> bool:
        """Tell whether kernels over two layouts of one size number their positions alike."""
        return layout == other or bool(self._ask(_visit_alike, layout, other))

    def are_alike(self, layout: int, other: int) -> bool:
        """Tell whether one kernel can store both."""
        return layout == other or bool(self._ask(_are_alike, layout, other))

    def have_one_layout(self, view: View, other: View) -> bool:
        return view.layout == other.layout or bool(self._ask(is_, view.layout, other.layout))

    def is_at_start(self, view: View) -> bool:
        return bool(self._ask(eq, view.offset, ZERO, moves=True))

    def are_same(self, view: View, other: View) -> bool:
        """Tell whether two views take the same elements in the same way."""
        if view == other:
            return True
        if view.slot != other.slot or view.dtype != other.dtype or view.use is not other.use:
            return False
        if not self._parameters[view.layout].shape and not self._parameters[other.layout].shape:
            # Single elements meet by chance all over a loop, and taking them apart is always right.
            if self._parameters[view.offset] != self._parameters[other.offset]:
                return False
            if view.use is ops.LOAD:
                self.rank(view.layout), self.rank(other.layout)
                return bool(self._ask(eq, view.offset, other.offset, moves=True))
        return self.have_one_layout(view, other) and bool(
            self._ask(eq, view.offset, other.offset, moves=True)
        )

    def conflict(self, source: View, target: View, is_scattered: bool = False) -> bool:
        """Tell whether one position of a kernel could write an element that another reads."""
        if self.storage(source) != self.storage(target) or source.use is ops.OFFSET:
            return False
        if source == target or source.slot != target.slot:
            return source != target
        if is_scattered or source.use is ops.TABLE:
            return not (is_scattered and self._follow_one_way(source, target))
        if not self.rank(target.layout):
            return False
        assert source.dtype is not None
        assert target.dtype is not None
        question = _conflict(source.dtype.itemsize, target.dtype.itemsize)
        places = source.layout, source.offset, target.layout, target.offset
        return bool(self._ask(question, *places, moves=True))

    def _follow_one_way(self, source: View, target: View) -> bool:
        """A table's layout stands for the distinct places at which it is read or written."""
        return (
            source.use is ops.TABLE
            and source.dtype == target.dtype
            and self.have_one_layout(source, target)
            and bool(self._ask(eq, source.offset, target.offset, moves=True))
        )
