"""Compiles the CPU backend's functions from their templates, and keeps them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from string import Template
from textwrap import indent
from typing import TYPE_CHECKING, Protocol

from xarrgpu._kernels.source import source_file
from xarrgpu._runtime.kernel_cache import KernelCache, host_compiler
from xarrgpu._threads.interrupts import Uninterrupted

if TYPE_CHECKING:
    from xarrgpu._kernels.llvm_support import Native

# Below this many positions numba compiles nothing, and a fold has the order of NumPy's calls.
COMPILE_SIZE = 1 << 17
# For functions that have only one form, and those compiled inside a job, which knows no device.
DEVICELESS = KernelCache(None)
_MOST_DEVICELESS = 4096


class Compiled(Protocol):
    """A C function of int64 words."""

    address: int
    # Calls it without the GIL.
    ctypes: Callable[..., None]


def build(source: str) -> Native:
    """Compile the function `run` in LLVM's IR."""
    # Compilers swallow interrupts, in callbacks and finalisers, or are broken by them.
    with host_compiler, Uninterrupted():
        from xarrgpu._kernels import llvm_support

        return llvm_support.build(source)


def compiled(kernels: KernelCache, key: Hashable, name: str, render: Callable[[], str]) -> Compiled:
    """Return the function `run` of a source, which is rendered only if `key` is new."""
    function: Compiled | None = kernels.get(key) or DEVICELESS.get(key)
    if function is None:
        # Plans keep what they use.
        if len(DEVICELESS) >= _MOST_DEVICELESS:
            DEVICELESS.clear()

        def build() -> Compiled:
            from xarrgpu._kernels import numba_support

            built: Compiled = numba_support.build(source_file("host_imports.py.txt") + render())
            return built

        with host_compiler:
            function = kernels.get(key) or kernels.compile(key, name, build)
    return function


def from_template(kernels: KernelCache, name: str, **texts: object) -> Compiled:
    """Return a function that depends on no program."""
    key = (name, *texts.items())
    return compiled(kernels, key, name.replace("_", " "), lambda: filled(name, **texts))


def permanent(name: str) -> Compiled:
    """Return a function that has only one form, and so is kept for every device."""
    return from_template(DEVICELESS, name)


def filled(name: str, /, **texts: object) -> str:
    return Template(source_file(f"host_{name}.py.txt")).substitute(texts)


def indented(lines: Iterable[str], depth: int) -> str:
    """Join lines for a template's placeholder, which is itself indented."""
    return indent("\n".join(lines), "    " * depth).lstrip()
