"""What generated numba kernels import. Only a first compilation loads this, and numba with it."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
from numba.extending import register_jitable

from xarrgpu._backends import disk_cache
from xarrgpu._errors import CompileError

INLINING = {"forceinline": True, "error_model": "numpy"}

_Function = TypeVar("_Function", bound=Callable[..., Any])


def inlined(function: _Function) -> _Function:
    """Let kernels call `function`. A loop vectorises only if all that it calls is inlined."""
    register_jitable(**INLINING)(function)
    return function


def build(source: str) -> Any:
    """Compile `run` in `source` as a C function of words, through the disk cache where that works.

    Hold `host_compiler`.
    """
    path = disk_cache.entry(
        ".py", source, numba.__version__, np.__version__, sys.version, _callees()
    )
    path = path.with_name(f"xarrgpu_kernel_{path.name}")
    # numba caches only for a file on disk whose module can be imported.
    module = sys.modules[path.stem] = types.ModuleType(path.stem)
    exec(compile(source, str(path), "exec"), module.__dict__)
    if _holds(path, source) or disk_cache.write_atomically(path, source.encode()):
        # Damaged cache files fail in many ways; none of them matters to the result.
        with contextlib.suppress(Exception):
            return _jit(module.run, cache=True)
        with contextlib.suppress(OSError):
            for damaged in path.parent.glob(f"__pycache__/{path.stem}.*"):
                damaged.unlink()
    try:
        return _jit(module.run, cache=False)
    except numba.core.errors.NumbaError as error:
        raise CompileError("numba could not compile a kernel.", source, str(error)) from error


@functools.cache
def _callees() -> str:
    """Return a digest of the code that a kernel may import, which numba compiles into it."""
    texts = (path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    return hashlib.sha256(b"".join(texts)).hexdigest()


def _holds(path: Path, source: str) -> bool:
    try:
        return path.read_bytes() == source.encode()
    except OSError:
        return False


def _jit(function: Callable[..., None], cache: bool) -> Any:
    signature = numba.void(*[numba.int64] * function.__code__.co_argcount)
    return numba.cfunc(signature, cache=cache, error_model="numpy")(function)
