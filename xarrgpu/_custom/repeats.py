"""Repeats a call on other arrays of the same types and layouts, without describing it again.

Describing a call takes several times as long as a launch. Whatever is
unusual takes that way each time: host data, shared arrays, or methods.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from xarrgpu._engine.memory import distance, is_shared
from xarrgpu._engine.recipes import Recipe
from xarrgpu._engine.tensor import Tensor
from xarrgpu._engine.tracing import remember, traced
from xarrgpu._runtime.runtime import Runtime
from xarrgpu._translation.callables import Translatable, as_builtin, is_compiled_from_source
from xarrgpu._translation.closures import captured_by

# This also ends the walk through a function that calls itself.
_MAX_PARTS = 512


class _Unusual(Exception):
    pass


class Repeatable:
    """One call, with all that it depends on: its options, its arguments and its functions."""

    def __init__(
        self, options: tuple[Any, ...], arguments: tuple[Any, ...], *functions: Any
    ) -> None:
        self._arrays: list[Tensor] = []
        self._key: list[Any] = []
        # That of the arguments, if the call can be remembered.
        self.runtime: Runtime | None = None
        self._recipe: Recipe | None = None
        try:
            self._note(options)
            if self._arrays:
                # The host reads an option, so its value matters, and not only its type.
                raise _Unusual
            self._note(arguments)
            if self.runtime is not None:
                self._note(functions)
        except _Unusual:
            self.runtime = None
        if self.runtime is not None:
            self._recipe = self.runtime.recipes.get(tuple(self._key))

    @property
    def is_known(self) -> bool:
        return self._recipe is not None

    def _note(self, parts: Sequence[Any]) -> None:
        key = self._key
        if len(key) > _MAX_PARTS:
            raise _Unusual
        for part in parts:
            kind = type(part)
            if kind is Tensor._public:
                if is_shared(part):
                    raise _Unusual
                self.runtime = self.runtime or part._runtime
                # The last tells which earlier arrays it is, or shares memory with.
                twins = [(each is part, distance(each, part)) for each in self._arrays]
                key += part._form, part._layout, part._is_writable, *twins
                self._arrays.append(part)
            elif part is None or kind is int or kind is bool or kind is str:
                key += kind, part
            elif kind is float:
                key += kind, part.hex()
            elif kind is tuple and len(part) < _MAX_PARTS:
                key += tuple, len(part)
                self._note(part)
            elif kind is FunctionType and is_compiled_from_source(part):
                key.append(part.__code__)
                self._note((captured_by(part),))
            elif isinstance(part, Translatable):
                self._note((part.__wrapped__,))
            elif kind is complex or isinstance(part, np.generic):
                key += kind, np.array(part).tobytes()
            elif as_builtin(part) is not None:
                key.append(part)
            else:
                raise _Unusual

    def run(self, runtime: Runtime, call: Callable[[], Any]) -> Any:
        """Return what `call` does, which must depend on nothing that this has not been given."""
        if self.runtime is not runtime:
            return call()
        if (key := tuple(self._key)) not in runtime.recipes:
            self._recipe = traced(runtime, self._arrays, call)
            remember(runtime, key, self._recipe)
        return call() if self._recipe is None else self.repeat()

    def repeat(self) -> Any:
        assert self._recipe is not None
        assert self.runtime is not None
        return self._recipe.replay(self.runtime, self._arrays)
