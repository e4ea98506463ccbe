"""What the scheduler asks about a tape's parameters. A schedule holds while the answers do."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import copy
from operator import add, eq, is_, sub
from typing import Any, TypeAlias

from xarrgpu._engine import costs
from xarrgpu._engine.layout import Layout
from xarrgpu._engine.overlap import are_apart, conflicts
from xarrgpu._engine.schedule import index_maps as maps
from xarrgpu._engine.schedule.derived import (
    Derivation,
    Derivations,
    Picker,
    distance,
    given,
    picker,
)
from xarrgpu._engine.schedule.graph import ZERO, State, View
from xarrgpu._kernels import operations as ops

Question: TypeAlias = Callable[..., object]
# A question, what picks each of its arguments for every time that it was asked, and the answers.
Guards: TypeAlias = tuple[tuple[Question, tuple[Picker, ...], list[object]], ...]


class _Answers(list[object]):
    """With the arguments that last gave them, which a loop mostly brings again."""

    arguments: object = None


def hold(guards: Guards, parameters: Sequence[Any]) -> bool:
    for question, pickers, answers in guards:
        arguments = [pick(parameters) for pick in pickers]
        if type(answers) is _Answers and arguments == answers.arguments:
            continue
        if [*map(question, *arguments)] != answers:
            return False
        if type(answers) is _Answers:
            answers.arguments = arguments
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


def _at_starts(
    question: Question, size: int, its_size: int, view: Layout, start: int, other: Layout, its: int
) -> object:
    return question(size, its_size, view, start - its, other)


def _share(layout: Layout, whole: Layout) -> float:
    return costs.share(layout.size, whole.size)


def _allowance(launch: int, layout: Layout) -> int:
    return costs.allowance(launch, layout.size)


class Oracle:
    """The passes learn about sizes and offsets from this alone, so that each answer is guarded.

    One that `is_cautious` is for a tape whose answers keep changing, so less is asked of it.
    """

    def __init__(self, parameters: Sequence[Any], state: State, is_cautious: bool = False) -> None:
        self._parameters, self._given, self.is_cautious = (
            [*parameters],
            len(parameters),
            is_cautious,
        )
        self._storages = dict(state.shared)
        # Those about layouts alone, and those about offsets, which a loop is likelier to move.
        self._answers: tuple[dict[tuple[Any, ...], Any], ...] = ({}, {})
        # The place of each derived parameter, by its function and arguments, and how it is derived.
        self._places: dict[tuple[Any, ...], int] = {}
        self._derivations: list[Derivation] = []
        # The places of those that depend on offsets, and on more than the distances between them.
        self._moving: set[int] = set()
        self._absolute: set[int] = set()
        # The first place at which each value has been unified.
        self._firsts: dict[object, int] = {}
        # The offset and the shift that each shifted offset was made of.
        self._shifts: dict[int, tuple[int, int]] = {}
        # By slot: the offset from which the others are measured.
        self._origins: dict[int, int] = {}
        # What `located` has found, which lowering asks again for each copy of a value.
        self._located: dict[tuple[View, View], int | None] = {}

    def copy(self) -> Oracle:
        """Return one whose further answers leave no guards in this."""
        other = copy(self)
        other.__dict__ = {name: copy(each) for name, each in vars(self).items()}
        other._answers = tuple(map(dict, self._answers))
        return other

    @property
    def derivations(self) -> Derivations:
        layouts = [place for place in self._moving if type(self._parameters[place]) is Layout]
        return Derivations(self._derivations, self._given, layouts)

    def derive(self, function: Callable[..., object], *places: int, moves: bool = False) -> int:
        """Return the place of a new parameter, such as a layout, an offset or a packed scalar.

        `function` is pure, takes layouts, offsets and derived parameters, and must not raise even
        where the guards fail. Say that it `moves` if it takes one of the tape's offsets.
        """
        parameters = self._parameters
        place = self._places.setdefault((function, places), len(parameters))
        if place == len(parameters):
            is_absolute = (moves and function is not distance) or not self._absolute.isdisjoint(
                places
            )
            moves = moves or not self._moving.isdisjoint(places)
            parameters.append(function(*[parameters[n] for n in places]))
            self._derivations.append(Derivation(function, places, moves, is_absolute))
            self._moving.update([place] * moves)
            self._absolute.update([place] * is_absolute)
        return place

    def ask(self, question: Question, *places: int, moves: bool = False) -> Any:
        moves = moves or not self._moving.isdisjoint(places)
        answers, key = self._answers[moves], (question, *places)
        if key not in answers:
            answers[key] = question(*[self._parameters[place] for place in places])
        return answers[key]

    def peek(self, place: int) -> Any:
        """Return a parameter with no guard, for a choice that is right either way."""
        return self._parameters[place]

    def unified(self, place: int) -> int:
        """Return one place for all the derived parameters that are equal."""
        first = self._firsts.setdefault(self._parameters[place], place)
        if first != place:
            self.ask(eq, first, place)
        return first

    def shifted(self, offset: int, nbytes: int) -> int:
        place = self.derive(add, offset, nbytes, moves=offset != ZERO)
        self._shifts[place] = offset, nbytes
        return place

    def _start(self, view: View) -> int:
        """Return its offset from its buffer's first, which stays as a loop moves them all."""
        if (parts := self._shifts.get(view.offset)) is not None:
            return self.derive(add, self._start(view._replace(offset=parts[0])), parts[1])
        if view.offset >= self._given:
            origin = self._origins.setdefault(view.slot, ZERO)
            return self.derive(sub, view.offset, origin, moves=True)
        origin = self._origins.setdefault(view.slot, view.offset)
        return self.derive(distance, view.offset, origin, moves=True)

    def elements_between(self, view: View, target: View) -> int:
        assert target.dtype is not None
        function = given(maps.in_elements, target.dtype.itemsize)
        return self.derive(function, self.derive(sub, self._start(view), self._start(target)))

    def located(self, view: View, target: View) -> int | None:
        """Return the place of the index map from a view to another of its buffer, if any."""
        if (key := (view, target)) not in self._located:
            between = self.elements_between(view, target)
            index = self.derive(maps.located, view.layout, between, target.layout)
            self._located[key] = index if self.ask(bool, index) else None
        return self._located[key]

    def lies_in_dense(self, view: View, target: View) -> bool:
        places = view.layout, self.elements_between(view, target), target.layout
        return bool(self.ask(maps.lies_in_dense, *places))

    def share(self, layout: int, whole: int) -> float:
        return 1 if layout == whole else self.ask(_share, layout, whole)

    def allowance(self, layout: int, target: costs.Target) -> int:
        question = given(_allowance, costs.launch_work(target))
        return self.ask(question, layout)  # type: ignore[no-any-return]

    @property
    def evaluations(self) -> int:
        """Of derivations and questions, whenever the distances between offsets change."""
        return len(self._moving) + len(self._answers[True])

    def guards(self, moves: bool) -> Guards:
        asked: dict[Question, list[tuple[Any, ...]]] = {}
        for (question, *places), answer in self._answers[moves].items():
            asked.setdefault(question, []).append((answer, *places))
        columns = {question: [*zip(*rows, strict=True)] for question, rows in asked.items()}
        return tuple(
            (question, tuple(map(picker, places)), _Answers(answers))
            for question, (answers, *places) in columns.items()
        )

    def storage(self, view: View) -> int:
        """Return one number for all the buffers that may overlap."""
        return self._storages.get(view.slot, view.slot)

    def is_shared(self, view: View) -> bool:
        return view.slot in self._storages

    def elements(self, layout: int) -> int:
        """Return the class of a layout's size."""
        return self.ask(_size_class, layout)  # type: ignore[no-any-return]

    def rank(self, layout: int) -> int:
        return self.ask(_rank, layout)  # type: ignore[no-any-return]

    def is_smaller(self, layout: int, other: int) -> bool:
        return layout != other and bool(self.ask(_is_smaller, layout, other))

    def visit_alike(self, layout: int, other: int) -> bool:
        """Tell whether kernels over two layouts of one size number their positions alike."""
        return layout == other or bool(self.ask(_visit_alike, layout, other))

    def are_alike(self, layout: int, other: int) -> bool:
        """Tell whether one kernel can store both."""
        return layout == other or bool(self.ask(_are_alike, layout, other))

    def have_one_layout(self, view: View, other: View) -> bool:
        return view.layout == other.layout or bool(self.ask(is_, view.layout, other.layout))

    def is_at_start(self, view: View) -> bool:
        return bool(self.ask(eq, view.offset, ZERO, moves=True))

    def hint(self, view: View) -> object:
        """Return what views that are the same have in common. No guard holds it."""
        layout, offset = self._parameters[view.layout], self._parameters[view.offset]
        return view.slot, view.dtype, view.use, layout.shape and layout, offset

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
                return bool(self.ask(eq, view.offset, other.offset, moves=True))
        return self.have_one_layout(view, other) and bool(
            self.ask(eq, view.offset, other.offset, moves=True)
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
        return self._compare(conflicts, source, target)

    def are_apart(self, view: View, other: View) -> bool:
        """Tell whether two views are known to have no element in common."""
        if self.storage(view) != self.storage(other):
            return True
        if view.slot != other.slot or view.is_packed or other.is_packed or self.is_cautious:
            return False
        return view.use is other.use is ops.LOAD and self._compare(are_apart, view, other)

    def _compare(self, question: Question, view: View, other: View) -> bool:
        assert view.dtype is not None
        assert other.dtype is not None
        sized = given(_at_starts, question, view.dtype.itemsize, other.dtype.itemsize)
        return bool(
            self.ask(sized, view.layout, self._start(view), other.layout, self._start(other))
        )

    def _follow_one_way(self, source: View, target: View) -> bool:
        """A table's layout stands for the distinct places at which it is read or written."""
        return (
            source.use is ops.TABLE
            and source.dtype == target.dtype
            and self.have_one_layout(source, target)
            and bool(self.ask(eq, source.offset, target.offset, moves=True))
        )
