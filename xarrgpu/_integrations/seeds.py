"""Lets other libraries take our random generators, as the seeds of NumPy's.

Each use advances ours, so a seeded program still repeats.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from xarrgpu._functions.random.legacy import RandomState
from xarrgpu._functions.random.state import Source, _seed_sequence
from xarrgpu._integrations.patching import Function


def _generate_state(self: Source, n_words: int, dtype: Any = np.uint32) -> Any:
    return _seed_sequence(self).generate_state(n_words, dtype)


def call_with_numpys_generator(function: Function, args: Any, options: Any) -> Any:
    """Call a library's function that turns its `random_state` into one of NumPy's generators."""
    if args and isinstance(args[0], Source):
        kind = np.random.RandomState if isinstance(args[0], RandomState) else np.random.Generator
        args = (kind(np.random.PCG64(_seed_sequence(args[0]))), *args[1:])
    return function(*args, **options)


# With this, `numpy.random.default_rng(ours)` works, which is how libraries read `rng=`.
Source.generate_state = _generate_state  # type: ignore[attr-defined]
np.random.bit_generator.ISeedSequence.register(Source)
