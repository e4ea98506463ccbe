"""The helper threads among which native kernels share their tasks.

A helper waits in native code, so handing it work takes neither the GIL nor, soon after its last
job, a system call. `source/host_helper.ll.txt` describes the states of its *seat*.
"""

from __future__ import annotations

import ctypes
import os
import sys
from functools import partial
from string import Template
from typing import TYPE_CHECKING

from xarrgpu._kernels.host_compiling import build
from xarrgpu._kernels.host_rooms import Room
from xarrgpu._kernels.source import source_file
from xarrgpu._runtime.kernel_cache import host_compiler
from xarrgpu._threads import Crew, new_reentrant_lock, thread_identity
from xarrgpu._threads.interrupts import Uninterrupted
from xarrgpu._threads.native import address_of, lock_functions, new_held_lock

if TYPE_CHECKING:
    from xarrgpu._kernels.llvm_support import Native

MOST_HELPERS = 255
_STATES = {"ABSENT": 0, "IDLE": 1, "ASLEEP": 2, "WORKING": 3}
_SEAT_WORDS = 16
# A helper polls for some tenths of a millisecond, which spans the Python between two kernels.
_YIELDS = 1024
# It then leaves its seat soon enough for `dismiss_idle_threads` to find it idle.
_SLEEP_MICROSECONDS = 10_000
# A thread that waits for a helper polls for some tens of microseconds before it yields.
_POLLS = 1 << 17


def _yielding() -> int:
    if sys.platform == "win32":
        return address_of(ctypes.windll.kernel32.SwitchToThread)
    return address_of(ctypes.CDLL(None).sched_yield)


class Team:
    def __init__(self) -> None:
        # Never freed, since a helper may still poll its seat while the interpreter exits.
        # After the seats comes the job of `source/host_post.ll.txt`.
        words = (MOST_HELPERS + 1) * _SEAT_WORDS
        allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)
        self._seats = allocate(("PyMem_RawCalloc", ctypes.pythonapi))(words, 8)
        self._words = memoryview((ctypes.c_char * (8 * words)).from_address(self._seats))
        self._words = self._words.cast("B").cast("q")
        # What the templates need.
        self._names = {
            **_STATES,
            **lock_functions(),
            "seats": self._seats,
            "yield": _yielding(),
            "post": self._seats + 8 * MOST_HELPERS * _SEAT_WORDS,
            "polls": _POLLS,
            "yields": _YIELDS,
            "sleep_microseconds": _SLEEP_MICROSECONDS,
        }
        self._helper = self.compiled("helper")
        self._crew, self._room = Crew("kernel", MOST_HELPERS), Room()
        self.lock = new_reentrant_lock()

    def compiled(self, name: str, **values: int) -> Native:
        source = source_file("host_seats.ll.txt") + source_file(f"host_{name}.ll.txt")
        return build(Template(source).substitute(self._names | values))

    def reset(self) -> None:
        """A forked child has no helpers, and their locks may be in any state."""
        ctypes.memset(self._seats, 0, self._words.nbytes)
        self.lock = new_reentrant_lock()

    def muster(self, helpers: int) -> None:
        """Have a thread in each of the first seats, or on its way there."""
        if _STATES["ABSENT"] in self._words[: helpers * _SEAT_WORDS : _SEAT_WORDS]:
            with self.lock, Uninterrupted():
                for number in range(helpers):
                    self._fill(number)

    def _fill(self, number: int) -> None:
        words, state = self._words, number * _SEAT_WORDS
        if words[state] == _STATES["ABSENT"]:
            words[state + 1] = words[state + 1] or new_held_lock()
            words[state] = _STATES["IDLE"]
            self._crew.submit(partial(self._serve, number, thread_identity()))

    def _serve(self, number: int, caller: int) -> None:
        # Where no thread can be started, the seat stays idle, and each offer is withdrawn.
        if thread_identity() != caller:
            kind = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p)
            seat = self._seats + 8 * _SEAT_WORDS * number
            kind(self._helper.address)(seat, number + 1, self._room.pointer)


_teams: list[Team] = []


def team() -> Team:
    if not _teams:
        with host_compiler:
            _teams[:] = _teams or [Team()]
    return _teams[0]


def _forget_helpers() -> None:
    for each in _teams:
        each.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_helpers)
