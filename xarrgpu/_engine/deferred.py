"""Work that a flush leaves undone. It goes back on a tape when its results or inputs are used.

Mostly that is one value that the program holds and that nothing has needed in memory. After a
failure, it is whatever did not run.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, final
from weakref import ref

from mypy_extensions import mypyc_attr

from xarrgpu._engine.buffer import Buffer
from xarrgpu._engine.instructions import Code
from xarrgpu._runtime.scope import Scope

# From this length, a list forgets its dead each time that it doubles.
_LONG_LIST = 16


@final
@mypyc_attr(weakrefs=True)
class Deferred:
    """The buffers that it writes keep it alive, and it keeps its inputs alive."""

    __slots__ = (
        "__weakref__",
        "code",
        "has_failed",
        "inputs",
        "lines",
        "memory",
        "outputs",
        "parameters",
        "scope",
    )

    def __init__(
        self,
        code: Code,
        inputs: list[Buffer],
        outputs: Sequence[Buffer],
        parameters: Sequence[Any],
        scope: Scope,
    ) -> None:
        """Its code numbers the outputs last. Needs the device's lock."""
        self.code, self.inputs, self.parameters, self.scope = code, inputs, parameters, scope
        self.outputs = [*map(ref, outputs)]
        # It may still read an output that has died.
        self.memory = [buffer.allocation for buffer in outputs]
        # Set once its failure has been raised. Then only a use tries it again.
        self.has_failed = False
        # The user's lines that it came from, while they are being explained.
        self.lines: Sequence[Any] = ()
        reference = ref(self)
        for buffer in inputs:
            buffer.readers = _with(buffer.readers or [], reference)
        runtime = scope.stream._runtime
        runtime.deferred = _with(runtime.deferred, reference)
        for buffer in outputs:
            buffer.deferred = self

    def buffers(self) -> list[Buffer]:
        """Return its outputs, or stand-ins for those that have died."""
        pairs = zip(self.outputs, self.memory, strict=True)
        return [output() or Buffer(allocation) for output, allocation in pairs]

    @property
    def is_waiting(self) -> bool:
        """Whether it is still wanted, and is on no tape. A traceback may keep one that is not."""
        for output in self.outputs:
            if (buffer := output()) and buffer.deferred is self and not buffer.tape.is_open:
                return True
        return False


def _with(references: list[ref[Deferred]], reference: ref[Deferred]) -> list[ref[Deferred]]:
    count = len(references)
    if count >= _LONG_LIST and not count & count - 1:
        alive = [each for each in references if each() is not None]
        # With fewer dead, it would soon have this length again.
        if 2 * len(alive) <= count:
            references = alive
    references.append(reference)
    return references


def waiting(references: Sequence[ref[Deferred]] | None) -> list[Deferred]:
    found = [reference() for reference in references or ()]
    return [*{each: None for each in found if each is not None and each.is_waiting}]
