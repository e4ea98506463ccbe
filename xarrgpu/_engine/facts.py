"""Keeps what has been found out about an array's values, until they change."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final
from weakref import ref

from xarrgpu._engine.memory import is_shared, pool_of
from xarrgpu._engine.tensor import Tensor, settled
from xarrgpu._runtime.runtime import Runtime

# Of views in one buffer, and of entries for one view. Beyond it, they are all forgotten.
_MOST: Final = 24
# Of buffers whose facts may hold memory. Beyond it, the oldest are forgotten.
_MOST_BUFFERS = 1024


def facts_of(array: Tensor) -> dict[Any, Any]:
    """Return those of its whole buffer."""
    buffer = settled(array)._buffer
    with array._form.runtime.lock:
        facts = buffer.facts
        if facts is None or len(facts) > _MOST:
            facts = buffer.facts = {}
        return facts


def facts_about(array: Tensor) -> dict[Any, Any]:
    """Return the facts about an array, or where none can be kept, a table that is thrown away.

    Take them before computing an entry: after another thread's write, they are nobody's.
    """
    runtime = settled(array)._form.runtime
    scope = runtime.scope.get()
    # An entry may hold memory, which must not count against a budget or outlive its own pool.
    if scope.trace or scope.pool._limit is not None or is_shared(array):
        return {}
    if len(runtime.pools) > 1 and scope.pool is not pool_of(array):
        return {}
    buffer, key = array._buffer, (array._form, array._layout, array._offset)
    facts = buffer.facts
    own: dict[Any, Any] | None = facts.get(key) if facts else None
    if own is None:
        own = facts_of(array).setdefault(key, {})
        if len(runtime.noted) >= _MOST_BUFFERS:
            # Most were masks and indices of earlier steps, which must not push out those that last.
            runtime.noted = [each for each in runtime.noted if each() is not None]
            _forget(runtime, max(len(runtime.noted) - _MOST_BUFFERS // 2, 0))
        runtime.noted.append(ref(buffer))
    elif len(own) > _MOST:
        own.clear()
    return own


def forget_facts(runtime: Runtime) -> None:
    """Let go of the memory that only spares finding something out again."""
    _forget(runtime, len(runtime.noted))


def _forget(runtime: Runtime, count: int) -> None:
    oldest, runtime.noted = runtime.noted[:count], runtime.noted[count:]
    for reference in oldest:
        if (buffer := reference()) is not None:
            buffer.facts = None


def watch(array: Tensor) -> Callable[[], bool] | None:
    """Return a test that holds until the next write, or None if a write could come unseen."""
    if is_shared(array):
        return None
    buffer, facts = settled(array)._buffer, facts_of(array)
    return lambda: array._buffer is buffer and buffer.facts is facts
