"""The steps of one chain: which may follow, and the one step that does all their work.

A team of threads takes a line through every step. Nothing goes through memory, so a step may read
what an earlier one has written only where each position reads what it, or its line, wrote. Results
for positions are stored after the last fold, and results for lines after that.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import lru_cache, partial
from operator import eq
from typing import NamedTuple

from xarrgpu._engine import costs
from xarrgpu._engine.generator import Generator
from xarrgpu._engine.instructions import Role, instruction
from xarrgpu._engine.schedule import frames
from xarrgpu._engine.schedule.chain_generators import generating, operands_of
from xarrgpu._engine.schedule.frames import Outline, Seat, Seated
from xarrgpu._engine.schedule.graph import Step, View
from xarrgpu._engine.schedule.guards import Oracle
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.chains import Chain
from xarrgpu._kernels.folds import Fold
from xarrgpu._kernels.host_chains import holds_lines
from xarrgpu._kernels.program import INPUTS, Builder, Node, Program, slot_bytes

# Of the arguments by which a kernel finds its lines.
_INTEGER_BYTES = 112
_REASON = "no later step lies along its lines"


class _Access(NamedTuple):
    view: View
    seat: Seat
    # The numbers of its link, and of the output that a write is.
    link: int
    output: int = -1
    defines: bool = False

    @property
    def seated(self) -> Seated:
        return Seated(self.seat.axes, self.view.is_packed)


class _Link(NamedTuple):
    step: Step
    fold: Fold | None
    # For each input: an earlier write, or a number among the chain's reads.
    sources: list[_Access | int]
    per_line: bool
    # Whether it needs a total.
    is_late: bool

    @property
    def has_totals(self) -> bool:
        return self.is_late or self.fold is not None

    @property
    def program(self) -> Program:
        return _program(self.step)


def _program(step: Step) -> Program:
    assert step.instruction.program is not None
    return step.instruction.program


def can_link(step: Step) -> bool:
    """A procedure may have effects."""
    program = step.instruction.program
    return program is not None and not program.has_calls


@lru_cache(16384)
def _is_held(generator: Generator) -> bool:
    return generator.reduced is not None and holds_lines(generator.reduced.lines)


class Links:
    def __init__(self, reduction: Step, outline: Outline, oracle: Oracle, target: costs.Target):
        """The reduction gives the frame."""
        self._oracle, self._target, self._outline = oracle, target, outline
        self._space, self._generator = reduction.added
        self._links: list[_Link] = []
        self._reads: list[_Access] = []
        # The last to each place. They do not overlap.
        self._writes: list[_Access] = []

    @classmethod
    def of(
        cls, steps: Sequence[Step], oracle: Oracle, target: costs.Target, *later: Step
    ) -> Links | None:
        """Return a chain of some steps, if one of them or of the `later` ones is a reduction."""
        reduction = next((s for s in (*steps, *later) if s.instruction.role is not Role.MAP), None)
        if reduction is None or not all(map(can_link, steps)):
            return None
        outline = oracle.ask(frames.outline_of, reduction.added[1])
        links = outline and cls(reduction, outline, oracle, target)
        return links if links and all(links.add(step, must_gain=False) for step in steps) else None

    @property
    def steps(self) -> list[Step]:
        return [link.step for link in self._links]

    def add(self, step: Step, must_gain: bool = True) -> bool:
        """Add a later step, if that is right. Otherwise change nothing."""
        if (found := self._seats(step)) is None:
            return False
        (fold, seat, stored_seat), number = found, len(self._links)
        reads, sources = self._reads[:], []
        for view in step.inputs:
            if (source := self._source(_Access(view, seat, number), reads)) is None:
                return False
            sources.append(source)
        is_dependent = any(type(source) is _Access for source in sources)
        if must_gain and not (is_dependent or self._is_sibling(step, reads, sources)):
            return False
        # Each position would compute again what fusion has stored for its line.
        if fold is None and seat.per_line and not is_dependent:
            return False
        is_late = any(type(s) is _Access and self._links[s.link].has_totals for s in sources)
        if not self._can_take(step, seat, is_late):
            return False
        writes, defines = self._writes, step.instruction.defines
        for k, view in enumerate(step.outputs):
            later = self._with_write(writes, _Access(view, stored_seat, number, k, defines[k]))
            if later is None:
                return False
            writes = later
        links = [*self._links, _Link(step, fold, sources, seat.per_line, is_late)]
        if not self._fits(links, len(reads), len(writes)):
            return False
        self._links, self._reads, self._writes = links, reads, writes
        return True

    def _seats(self, step: Step) -> tuple[Fold | None, Seat, Seat] | None:
        """Return a step's fold if it has one, and the seats of its inputs and of its outputs."""
        ask, places = self._oracle.ask, (self._generator, step.outputs[0].layout)
        if step.instruction.role is not Role.GENERATE:
            seat = ask(frames.seat_of, *places) or ask(frames.turned_seat_of, *places)
            return seat and (None, seat, seat)
        if step.added[1] == self._generator:
            seat = ask(frames.seat_of, *places)
            return seat and (self._outline.fold, self._outline.seat, seat)
        seats = ask(frames.seats_of, self._generator, step.added[1], places[1])
        return seats and (ask(frames.outline_of, step.added[1]).fold, *seats)

    def _can_take(self, step: Step, seat: Seat, is_late: bool) -> bool:
        """Long lines are folded in parts, so no position can have a total."""
        oracle, is_map = self._oracle, step.instruction.role is Role.MAP
        # A map may number its positions, which only the frame's own order repeats.
        # So does no block of the host's.
        is_host = self._target.is_host
        is_reordered = seat.per_line or step.outputs[0].is_packed or is_host
        if is_reordered and _program(step).counts_positions:
            return False
        if seat.per_line:
            return True
        if self._outline.suits_one_team and (not is_host or oracle.ask(_is_held, self._generator)):
            is_alone = is_map and self._outline.is_single
            return not is_alone or _program(step).cost <= costs.MAX_SINGLE_LINE_COST
        if is_late or not is_map or is_host:
            return not (is_late or is_map)
        return oracle.elements(self._space) >= costs.STREAMING_ELEMENTS and all(
            oracle.ask(frames.is_dense, view.layout) for view in (*step.inputs, *step.outputs)
        )

    def _source(self, read: _Access, reads: list[_Access]) -> _Access | int | None:
        """Return where an input's values are, or None if they cannot be had."""
        for write in self._writes:
            if self._are_same(read, write):
                return write
            if not self._are_apart(read.view, write.view):
                return None
        for number, known in enumerate(reads):
            if self._are_same(read, known):
                return number
        reads.append(read)
        return len(reads) - 1

    def _is_sibling(self, step: Step, reads: list[_Access], sources: list[_Access | int]) -> bool:
        """Tell whether a reduction or the chain reads all that the other does, but for broadcasts.

        An assignment ends a loop's turn, and several turns in one would be so many more kernels.
        """
        if step.instruction.role is Role.MAP or not all(write.defines for write in self._writes):
            return False
        is_smaller = self._oracle.is_smaller
        whole = {n for n, read in enumerate(reads) if not is_smaller(read.view.layout, self._space)}
        own, its = {n for n in whole if n < len(self._reads)}, whole.intersection(sources)
        if own and its:
            return own <= its or its <= own
        # Broadcasts cost nothing to read, so the gain must be in the work.
        return any(not {*link.step.positions}.isdisjoint(step.positions) for link in self._links)

    def _with_write(self, writes: list[_Access], write: _Access) -> list[_Access] | None:
        # A single line's results are stored once everything has been read.
        is_last = write.seat.per_line and self._outline.is_single
        for read in () if is_last else self._reads:
            if not (self._are_same(read, write) or self._are_apart(read.view, write.view)):
                return None
        others = []
        for earlier in writes:
            if self._are_same(earlier, write):
                # A new buffer takes the layout of the step that defines it.
                write = earlier._replace(link=write.link, output=write.output)
            elif earlier.link == write.link or self._are_apart(earlier.view, write.view):
                others.append(earlier)
            else:
                return None
        return [*others, write]

    def _are_same(self, one: _Access, other: _Access) -> bool:
        """Tell whether two accesses take the same element at each position."""
        view, its, ask = one.view, other.view, self._oracle.ask
        if view.slot != its.slot or view.dtype != its.dtype or view.use is not its.use:
            return False
        return bool(
            ask(frames.agreement(one.seated, other.seated), view.layout, its.layout)
            and (view.offset == its.offset or ask(eq, view.offset, its.offset, moves=True))
        )

    def _are_apart(self, view: View, written: View) -> bool:
        if self._oracle.storage(view) != self._oracle.storage(written):
            return True
        if view.slot != written.slot or view.use is not ops.LOAD or written.is_packed:
            return False
        assert view.dtype is not None
        assert written.dtype is not None
        question = frames.distance(view.dtype.itemsize, written.dtype.itemsize)
        places = view.layout, view.offset, written.layout, written.offset
        return bool(self._oracle.ask(question, *places, moves=True))

    def _fits(self, links: list[_Link], reads: int, writes: int) -> bool:
        folds = [link.fold for link in links if link.fold]
        # The size of the values decides how a sum's terms are shared out among threads.
        if len({fold.ordered_bytes for fold in folds} - {0}) > 1 or len(folds) > costs.MAX_FOLDS:
            return False
        if sum(dtype.itemsize for fold in folds for dtype in fold.dtypes) > costs.MAX_ITEM_BYTES:
            return False
        # A position may be computed again in each phase, and one thread computes a line's results.
        has_phases = any(link.is_late and not link.per_line for link in links)
        rejects = any(node.operation.branches for link in links for node in link.program.nodes)
        if has_phases and rejects and self._oracle.elements(self._space):
            return False
        costly = [link for link in links if has_phases or link.fold is None]
        if sum([link.program.cost for link in costly]) > costs.MAX_CHAIN_COST:
            return False
        nodes = sum([len(link.program.nodes) for link in links])
        sizes = {
            place: slot_bytes(dtype)
            for link in links
            for place, dtype in zip(link.step.scalars, link.program.scalar_dtypes, strict=True)
        }
        # Should no kernel hold it all, the totals are operands too.
        places = reads + sum([len(fold.kept) for fold in folds])
        nbytes, rank = sum(sizes.values()) + _INTEGER_BYTES, len(self._outline.seat.axes)
        return self._target.holds(nodes, places, writes, nbytes, rank)

    def step(self, needed: Collection[int]) -> Step:
        """Return the one step, which stores only to the slots that are `needed` afterwards."""
        oracle = self._oracle
        writes = [write for write in self._writes if not write.defines or write.view.slot in needed]
        writes = writes or self._writes[-1:]
        chain, places = self._chain(writes)
        chain, inputs, scalars = chain.canonical()
        make = generating(chain, tuple([write.seated for write in writes]))
        generator = oracle.derive(make, self._generator, *[write.view.layout for write in writes])
        dtypes, defines = chain.program.output_dtypes, tuple([write.defines for write in writes])
        return Step(
            instruction(Role.GENERATE, operands_of(chain), dtypes[: len(writes)], defines),
            [self._in_frame(self._reads[number]) for number in inputs],
            [write.view for write in writes],
            [places[number] for number in scalars],
            [self._space, generator],
            sorted({position for link in self._links for position in link.step.positions}),
            _REASON,
            is_chain=not any(write.seat.is_turned for write in writes),
        )

    def _in_frame(self, read: _Access) -> View:
        if read.seat.is_broadcast:
            return read.view
        layout = self._oracle.derive(frames.embedding(read.seated), read.view.layout)
        return read.view._replace(layout=layout, is_packed=False)

    def _chain(self, writes: list[_Access]) -> tuple[Chain, list[int]]:
        """Return it with the places of its scalars."""
        builder, scalars, slots = Builder(), dict[int, int](), len(self._reads)
        results: list[list[int]] = []
        folded: list[int] = []

        def leaf(link: _Link, node: Node) -> int | None:
            operation, dtype, args = node
            if operation is ops.SCALAR:
                slot = scalars.setdefault(link.step.scalars[args[0]], len(scalars))
                return builder.add(operation, dtype, slot)
            if operation not in INPUTS:
                return None
            source = link.sources[args[0]]
            if isinstance(source, _Access):
                return results[source.link][source.output]
            return builder.add(operation, dtype, source)

        for link in self._links:
            nodes = builder.copy(link.program, partial(leaf, link))
            if link.fold is not None:
                folded += nodes
                totals = enumerate(link.step.instruction.dtypes, slots)
                nodes = [builder.add(ops.LOAD, dtype, slot) for slot, dtype in totals]
                slots += len(nodes)
            results.append(nodes)
        program = builder.finish(*[results[write.link][write.output] for write in writes], *folded)
        folds = tuple([link.fold for link in self._links if link.fold])
        return Chain(program, folds, tuple([write.seat.per_line for write in writes])), [*scalars]
