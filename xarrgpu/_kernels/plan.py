"""What a generator is asked for, and what it returns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from xarrgpu._backends.base import Launch
from xarrgpu._kernels.chains import Chain, Frame
from xarrgpu._kernels.folds import Fold
from xarrgpu._kernels.geometry import Geometry, Strides
from xarrgpu._kernels.operations import Operation
from xarrgpu._kernels.program import Program
from xarrgpu._kernels.scan_steps import ScanSteps

_LONGEST_TINY = 4


class Plan(NamedTuple):
    """A launch, ready for its places: the inputs, the outputs, then any scratch memory."""

    launch: Launch
    scratch_bytes: int = 0
    # Set where the kernel has a place for scratch memory that this launch leaves alone.
    has_idle_scratch: bool = False


class Lines(NamedTuple):
    """A geometry's positions as three axes in C order. A line runs along the second."""

    outer: int
    length: int
    inner: int

    @property
    def is_single(self) -> bool:
        return self.outer == self.inner == 1

    @property
    def is_tiny(self) -> bool:
        """Whether each is folded from its first element to its last, as a map could do too."""
        return self.length <= _LONGEST_TINY and not self.is_single


class Generators(Protocol):
    """The generators. Each evaluates a program at every position of a non-empty geometry."""

    def map(self, program: Program, geometry: Geometry) -> Plan:
        """Store each result. The geometry's operands are the inputs, then the outputs."""

    def scatter(self, program: Program, geometry: Geometry, operator: Operation | None) -> Plan:
        """Where the third result is true, store the first at the offset that is the second.

        An operator combines it with what is there, atomically. The geometry's operands are the
        inputs.
        """

    def tally(self, program: Program, geometry: Geometry, bins: int) -> Plan:
        """Like `scatter` with a sum, into `bins` adjacent real elements of 4 or 8 bytes."""

    def reduce(self, program: Program, geometry: Geometry, fold: Fold, lines: Lines) -> Plan:
        """Fold each line, into one dense output for each kept field.

        The geometry's operands are the inputs.
        """

    def chain(self, chain: Chain, frame: Frame, lines: Lines, strides: Sequence[Strides]) -> Plan:
        """Fold each line as `reduce` does. The strides are of the inputs, then of the outputs."""

    def scan(self, program: Program, geometry: Geometry, operator: Operation, lines: Lines) -> Plan:
        """Store the running totals of each line. The geometry's operands are as for `map`."""

    def custom_scan(
        self, program: Program, geometry: Geometry, steps: ScanSteps, lines: Lines
    ) -> Plan:
        """Scan each line in order. The geometry's operands are the inputs, then what `finish`
        stores. Without that step, there is one dense output for each field, as for `reduce`.
        """

    def compact(self, program: Program, geometry: Geometry, room: int, stride: int) -> Plan:
        """Scan the second result, a flag, and store the first at the count of flags before it.

        The outputs are `room` elements `stride` apart, and the int64 count of all flags. The
        geometry's operands are the inputs.
        """
