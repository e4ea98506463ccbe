"""Has a repeated draw cost no more than recording its instructions with new counters."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from xarrgpu._engine.recipes import key_of_plain
from xarrgpu._engine.tracing import remember, traced
from xarrgpu._engine.variables import filled_in, new_variables, places_in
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
    """For a method that needs only its generator's `_bits`. Calls with arrays run in full."""
    misses = 0

    @functools.wraps(method)
    def drawing(self: Source, *args: Any, **options: Any) -> Any:
        nonlocal misses
        key = key_of_plain([*args, *options, *options.values()] if options else args)
        if key is None:
            return method(self, *args, **options)
        runtime = Device()._runtime
        key = method, len(args), runtime.narrows, *key
        known = runtime.recipes.get(key)
        misses = 0 if known else misses + 1
        if known is None and misses > _PATIENCE:
            # Its arguments keep changing, so it is traced only once these come again.
            remember(runtime, key, ())
            return method(self, *args, **options)
        if not known:
            stand_in, bits = object.__new__(type(self)), _OpenBits()
            stand_in._bits = cast(Any, bits)
            recipe = traced(runtime, (), lambda: method(stand_in, *args, **options))
            known = recipe, places_in(recipe.parameters if recipe else ()), range(bits.calls)
            remember(runtime, key, known)
        recipe, places, calls = known
        if recipe is None:
            return method(self, *args, **options)
        counters = [word for _ in calls for word in self._bits._counters(runtime)]
        parameters = filled_in(recipe.parameters, places, counters)
        return recipe.replay(runtime, [], parameters)

    return cast(_Method, drawing)
