"""The kernels that are loaded on a device."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, TypeVar

from xarrgpu._runtime.observing import Label, host_work
from xarrgpu._threads import Latch, new_reentrant_lock, thread_identity
from xarrgpu._threads.interrupts import Uninterrupted

if TYPE_CHECKING:
    from xarrgpu._runtime.runtime import Runtime

_Kernel = TypeVar("_Kernel")

# Held to import or call numba and llvmlite. Their own locks survive neither a fork nor gevent's
# patching. Take no other lock under it.
host_compiler = new_reentrant_lock()


class KernelCache(dict[Any, Any]):
    def __init__(self, runtime: Runtime | None) -> None:
        """Without a device, compiling does not show in a profile."""
        self._runtime = runtime
        # Each builder's thread and the end of its work. Each step on it is atomic.
        self.under_way: dict[object, tuple[int, Latch]] = {}

    def compile(self, key: object, name: str, build: Callable[[], _Kernel]) -> _Kernel:
        """Build and keep a kernel that is missing, or wait for the thread that is building it."""
        while True:
            # Compilers swallow interrupts, in callbacks and finalisers, or are broken by them. And
            # a handler that needs this kernel would wait for ever for the call that it cut into.
            with Uninterrupted():
                own = thread_identity(), Latch()
                thread, done = claim = self.under_way.setdefault(key, own)
                try:
                    # Another claim of this thread's is that of a call which a finaliser cut into.
                    if thread == own[0]:
                        return self._built(key, name, build)
                finally:
                    if claim is own:
                        self.under_way.pop(key, None)
                        done.set()
            done.wait()

    def _built(self, key: object, name: str, build: Callable[[], _Kernel]) -> _Kernel:
        kernel: _Kernel | None = self.get(key)
        if kernel is None:
            label = Label("compile", name, 0)
            with host_work(self._runtime, label) if self._runtime else nullcontext():
                kernel = self[key] = build()
        return kernel
