"""Keeps PyOpenCL's cache from failing where ours would only cost time."""

from __future__ import annotations

import functools
import importlib

import pyopencl as cl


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
