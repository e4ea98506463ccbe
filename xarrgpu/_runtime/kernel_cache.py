"""The kernels that are loaded on a device."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, TypeVar

from xarrgpu._runtime.observing import Label, host_work

if TYPE_CHECKING:
    from xarrgpu._runtime.runtime import Runtime

_Kernel = TypeVar("_Kernel")


class KernelCache(dict[Any, Any]):
    def __init__(self, runtime: Runtime | None) -> None:
        """Without a device, compiling does not show in a profile."""
        self._runtime = runtime

    def compile(self, key: object, name: str, build: Callable[[], _Kernel]) -> _Kernel:
        """Build and keep a kernel that is missing."""
        with (
            host_work(self._runtime, Label("compile", name, 0)) if self._runtime else nullcontext()
        ):
            kernel = self[key] = build()
        return kernel
