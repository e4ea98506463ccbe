"""Keeps the caches of PoCL and PyOpenCL from failing where ours would only cost time."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
from collections.abc import Iterator
from pathlib import Path

import pyopencl as cl

from xarrgpu._backends import disk_cache, scratch

_POCL_FOLDER = "POCL_CACHE_DIR"


@contextlib.contextmanager
def somewhere_for_pocl() -> Iterator[None]:
    """Hold this while the drivers start. PoCL compiles through files, or else has no device."""
    chosen = os.environ.get(_POCL_FOLDER)
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    if not disk_cache.takes_files(Path(chosen or os.path.join(base, "pocl", "kcache"))):
        with contextlib.suppress(OSError):
            os.environ[_POCL_FOLDER] = str(scratch.folder())
    try:
        yield
    finally:
        # Our child processes may outlive the folder.
        if chosen is None:
            os.environ.pop(_POCL_FOLDER, None)
        else:
            os.environ[_POCL_FOLDER] = chosen


class _Invokers(dict[object, object]):
    def store_if_not_present(self, key: object, invoker: object) -> None:
        self.setdefault(key, invoker)


@functools.cache
def keep_invokers_in_memory() -> None:
    """PyOpenCL pickles the functions that pass arguments into a database, which it opens at import.

    It raises if that is unwritable, full or damaged, though each takes a millisecond to make.
    """
    is_off = getattr(cl, "_PYOPENCL_NO_CACHE", False)
    vars(cl)["_PYOPENCL_NO_CACHE"] = True
    try:
        vars(importlib.import_module("pyopencl.invoker"))["invoker_cache"] = _Invokers()
    finally:
        vars(cl)["_PYOPENCL_NO_CACHE"] = is_off
