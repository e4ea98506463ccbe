"""What generated numba kernels import. Only a first compilation loads this, and numba with it."""

from __future__ import annotations

import sys
import types
from collections.abc import Callable
from typing import Any, TypeVar

import numba
from numba.core.ccallback import CFunc
from numba.extending import register_jitable

from xarrgpu._errors import CompileError
from xarrgpu._kernels.numba_cache import Entry

INLINING = {"forceinline": True, "error_model": "numpy"}

_Function = TypeVar("_Function", bound=Callable[..., Any])


def inlined(function: _Function) -> _Function:
    """Let kernels call `function`. A loop vectorises only if all that it calls is inlined."""
    register_jitable(**INLINING)(function)
    return function


def build(source: str) -> Any:
    """Compile `run` in `source` as a C function of words, or take it from the disk cache.

    Hold `host_compiler`.
    """
    entry = Entry(source)
    # Compiled code finds its module again by name.
    name = entry.path.stem.replace("-", "_kernel_")
    module = sys.modules[name] = types.ModuleType(name)
    exec(compile(source, f"<{name}>", "exec"), module.__dict__)
    signature = (numba.int64,) * module.run.__code__.co_argcount, numba.void
    function = CFunc(module.run, signature, locals={}, options={"error_model": "numpy"})
    function._cache = entry
    try:
        function.compile()
    except numba.core.errors.NumbaError as error:
        raise CompileError("numba could not compile a kernel.", source, str(error)) from error
    return function
