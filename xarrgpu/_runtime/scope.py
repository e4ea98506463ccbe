"""Where new work runs and allocates."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, final

if TYPE_CHECKING:
    from xarrgpu._runtime.pool import Pool
    from xarrgpu._runtime.stream import Stream


@final
class Scope:
    """A stream and a pool, and the scope to return to. The rest is the engine's."""

    __slots__ = ("outer", "pool", "stream", "tape", "trace")

    def __init__(self, stream: Stream, pool: Pool, outer: Scope | None) -> None:
        self.stream, self.pool, self.outer = stream, pool, outer
        self.tape: Any = None
        # While a function is being traced, what takes its calls instead of a tape.
        self.trace: Any = outer and outer.trace
