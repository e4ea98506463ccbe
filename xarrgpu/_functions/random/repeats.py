"""Has a repeated draw cost no more than recording its instructions with new counters."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from xarrgpu._engine.known import values_of
from xarrgpu._engine.memory import is_shared
from xarrgpu._engine.recipes import Recipe, outline, unlikely
from xarrgpu._engine.tensor import Tensor
from xarrgpu._engine.tracing import remember, stand_ins, traced
from xarrgpu._engine.variables import Places, filled_in, new_variables, places_in
from xarrgpu._functions.random.state import Source
from xarrgpu._runtime.device import Device
from xarrgpu._runtime.runtime import Runtime

_Method = TypeVar("_Method", bound=Callable[..., Any])

# Of the calls of one method in a row, each with new arguments.
_PATIENCE = 8


class _OpenBits:
    """Stands for any bit generator, while a draw is traced."""

    def __init__(self) -> None:
        self.calls = 0

    def _counters(self, runtime: Runtime) -> Sequence[bytes]:
        self.calls += 1
        return new_variables(2 * self.calls - 2, 2)


def repeatable(method: _Method) -> _Method:
    """For a method that needs only its generator's `_bits`, and is otherwise fit to be memoised."""
    misses = 0

    @functools.wraps(method)
    def drawing(self: Source, *args: Any, **options: Any) -> Any:
        nonlocal misses
        parts: list[Any] = [method, len(args)]
        arrays: list[Tensor] = []
        if not outline([*args, *options, *options.values()] if options else args, parts, arrays):
            return method(self, *args, **options)
        runtime = arrays[0]._runtime if arrays else Device()._runtime
        if arrays and any(each._runtime is not runtime or is_shared(each) for each in arrays):
            return method(self, *args, **options)
        known = runtime.recipes.get(key := (runtime.narrows, *parts))
        misses = 0 if known else misses + 1
        if known is None and misses > _PATIENCE:
            # Its arguments keep changing, so it is traced only once these come again.
            remember(runtime, key, ())
            return method(self, *args, **options)
        if not known:
            remember(runtime, key, known := _learn(runtime, method, type(self), args, options))
        recipe, places, calls = known
        # The host checks the parameters that it knows without waiting.
        if recipe is None or (recipe.assumed and all(values_of(a) is not None for a in arrays)):
            return method(self, *args, **options)
        counters = [word for _ in calls for word in self._bits._counters(runtime)]
        flags: list[Any] | None = [] if recipe.assumed else None
        drawn = recipe.replay(
            runtime, arrays, filled_in(recipe.parameters, places, counters), flags
        )
        return method(self, *args, **options) if flags and any(map(unlikely, flags)) else drawn

    return cast(_Method, drawing)


def _learn(
    runtime: Runtime,
    method: Callable[..., Any],
    kind: type[Source],
    args: tuple[Any, ...],
    options: dict[str, Any],
) -> tuple[Recipe | None, Places, range]:
    """Return the recipe, the places of its counters, and the calls that it reserves."""
    source, bits, arrays = object.__new__(kind), _OpenBits(), list[Tensor]()
    source._bits = cast(Any, bits)
    args, options = stand_ins(args, arrays), {k: stand_ins(v, arrays) for k, v in options.items()}
    recipe = traced(runtime, arrays, lambda: method(source, *args, **options), is_pure=True)
    return recipe, places_in(recipe.parameters if recipe else ()), range(bits.calls)
