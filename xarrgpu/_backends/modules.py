"""What a backend provides to run a user's kernel, which has arguments of its own."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from xarrgpu._backends.base import Launch

# Before the name of an OpenCL kernel's twin, which also takes an offset into each buffer.
SHIFTED_PREFIX = "xarrgpu_shifted_"

# Along x, y and z.
Extents: TypeAlias = tuple[int, ...]


class KernelLimits(NamedTuple):
    most_threads: int
    # The threads that run in step.
    multiple: int
    largest_group: Extents
    most_groups: Extents
    # What is left for a launch to ask for.
    local_bytes: int
    required_group: Extents | None = None


class Slot(NamedTuple):
    """One argument of a launch."""

    kind: Literal["pointer", "value", "local"]
    # A pointer's position among the places, or where a value starts among the scalars.
    start: int
    nbytes: int
    is_written: bool = False


class Function(ABC):
    limits: KernelLimits

    @abstractmethod
    def bind(self, slots: Sequence[Slot], places: int, groups: Extents, group: Extents) -> Launch:
        """Return the launch with these arguments. It may ignore some of its places."""
