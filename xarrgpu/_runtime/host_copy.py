"""Copies of host memory that go on in the background, on threads that never take the GIL.

Handing work to a Python thread takes longer than copying 256 KiB. These threads take chunks from a
native queue instead, and spin briefly before they sleep. Whoever waits for a copy takes chunks too.
"""

from __future__ import annotations

import atexit
import ctypes
import os
from array import array
from typing import Any

from xarrgpu import _settings
from xarrgpu._runtime import copy_routines
from xarrgpu._threads import Crew, Latch, is_our_thread
from xarrgpu._threads.interrupts import Uninterrupted
from xarrgpu._threads.native import keep_for_good

# Below this, a copy takes less than handing it over.
_SHARED_BYTES = 48 << 10
# The same for a caller that has nothing else to do meanwhile.
SHARED_AWAITED_BYTES = 256 << 10
# The bytes that the callers copy alone, before it pays to load the compiler.
_COMPILED_AFTER = 16 << 20
# More are no faster.
_MAX_THREADS = 8
_SMALLEST_CHUNK, _LARGEST_CHUNK = 32 << 10, 256 << 10
_CHUNKS = 16
# The bytes of a copy that keep a thread busy, and those that pay for starting another at once.
_BYTES_A_THREAD = 64 << 10
_BYTES_A_START = 4 << 20
_STREAMED_BYTES = 64 << 10
# Up to a millisecond, which bridges the gaps between batches.
_SPINS = 16384
_SLEEP_MICROSECONDS = 250_000
# While another thread's chunk is held up, as by a disk.
_PAUSE_SECONDS = 1e-4
# Beyond this many, the copies that nobody has waited for are looked at.
_MANY_COPIES = 64

# These keep their memory alive for the threads, even if an interrupt drops them.
_unfinished: set[Copy] = set()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unfinished.clear)


class _Threads(Crew):
    def __init__(self) -> None:
        # One core is left to the caller, and some more to those who feed it.
        super().__init__("copy", min(_settings.cpu_threads() * 3 // 4, _MAX_THREADS))
        self.routines: copy_routines.Routines | None = None
        self.copied_alone = 0

    def _reset(self) -> None:
        super()._reset()
        self.serving: set[object] = set()

    def compile_if_due(self, nbytes: int) -> copy_routines.Routines | None:
        self.copied_alone += nbytes
        if self.size and self.copied_alone >= _COMPILED_AFTER:
            keep_for_good(_unfinished)
            self.routines = copy_routines.routines()
        return self.routines

    def add_one(self, routines: copy_routines.Routines) -> None:
        turn = object()

        def serve() -> None:
            # If no thread can start, a crew's job runs in its caller.
            if is_our_thread():
                routines.serve(_SPINS, _SLEEP_MICROSECONDS)
            self.serving.discard(turn)
            self._lingers = False
            _forget_finished()

        with Uninterrupted():
            routines.set_leaving(0)
            self.serving.add(turn)
            self.submit(serve)

    def dismiss(self) -> list[Any]:
        if self.routines is not None:
            self.routines.set_leaving(1)
        return super().dismiss()


_made: list[_Threads] = []


def threads() -> _Threads:
    if not _made:
        _made.append(_Threads())
    return _made[0]


def copy(target: int, source: int, nbytes: int) -> None:
    """Copy between two ranges of addresses that do not overlap, with the threads' help."""
    if nbytes < SHARED_AWAITED_BYTES:
        ctypes.memmove(target, source, nbytes)
    elif (planned := copy_or_plan(target, source, nbytes, None)) is not None:
        planned.run()


def copy_or_plan(target: int, source: int, nbytes: int, held: object) -> Copy | None:
    """Make a brief copy now. Return any other unstarted, so that the caller can first note it.

    `held` keeps the memory on both sides alive.
    """
    if nbytes >= _SHARED_BYTES:
        crew = threads()
        if routines := crew.routines or crew.compile_if_due(nbytes):
            return Copy(routines, target, source, nbytes, held)
    ctypes.memmove(target, source, nbytes)
    return None


class Copy:
    __slots__ = ("_address", "_held", "_job", "_routines")

    def __init__(
        self, routines: copy_routines.Routines, target: int, source: int, nbytes: int, held: object
    ) -> None:
        # None once it is known to be done.
        self._routines: copy_routines.Routines | None = routines
        chunk = min(max(nbytes // _CHUNKS & -4096, _SMALLEST_CHUNK), _LARGEST_CHUNK)
        fields = nbytes, target, source, nbytes, chunk, nbytes >= _STREAMED_BYTES, 0, 0, 0
        self._job = job = array("Q", fields)
        self._address, self._held = job.buffer_info()[0], held

    def start(self) -> None:
        """A second call does no harm."""
        if (routines := self._routines) is not None:
            if len(_unfinished) > _MANY_COPIES:
                _forget_finished()
            _unfinished.add(self)
            routines.start(self._address)
            crew, nbytes = _made[0], self._job[3]
            if (lack := min(nbytes // _BYTES_A_THREAD + 1, crew.size) - len(crew.serving)) > 0:
                for _ in range(min(lack, nbytes // _BYTES_A_START + 1)):
                    crew.add_one(routines)

    def is_done(self) -> bool:
        if (routines := self._routines) is not None:
            if not (_made[0].serving and self._job[7]):
                self.synchronize()
            elif self._job[0] or routines.missing(self._address):
                return False
            self._end()
        return True

    def synchronize(self) -> None:
        if (routines := self._routines) is not None:
            _unfinished.add(self)
            while routines.finish(self._address, _SPINS):
                Latch().wait(_PAUSE_SECONDS)
            self._end()

    def run(self) -> None:
        try:
            self.start()
            self.synchronize()
        except BaseException:
            # The caller will take the memory on both sides to be free.
            with Uninterrupted():
                self.synchronize()
            raise

    def _end(self) -> None:
        self._routines = self._held = None
        _unfinished.discard(self)


def lend_a_hand() -> bool:
    """Copy one chunk, and tell whether any was waiting."""
    routines = _made[0].routines if _unfinished else None
    return routines is not None and bool(routines.copy_chunk(0))


def _forget_finished() -> None:
    for each in _unfinished.copy():
        each.is_done()


# A driver unmaps its pinned memory as the process ends.
@atexit.register
def finish_all() -> None:
    for each in _unfinished.copy():
        each.synchronize()
