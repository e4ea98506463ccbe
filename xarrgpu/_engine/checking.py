"""Has the device's own findings judged on the host, without waiting for them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING
from weakref import ref

from xarrgpu._dtypes import UINT64
from xarrgpu._engine.buffer import Buffer
from xarrgpu._engine.expressions import copy_as, defer
from xarrgpu._engine.form import Term, leaf_form, scalar_form
from xarrgpu._engine.instructions import ANY, Role, instruction
from xarrgpu._engine.layout import SCALAR, dense
from xarrgpu._engine.recording import put_on_tape, record
from xarrgpu._engine.region import Verdict
from xarrgpu._engine.tensor import array_on
from xarrgpu._kernels import operations as ops
from xarrgpu._runtime import transfer
from xarrgpu._runtime.checks import Check, Judge
from xarrgpu._runtime.runtime import Runtime
from xarrgpu._runtime.stream import Stream

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray


class Checker:
    """Starts a recorded check. One that a trace holds is a new check in each replay."""

    __slots__ = ("_check", "_judge")

    def __init__(self, judge: Judge, check: Check | None) -> None:
        self._judge, self._check = judge, check

    def due(self, stream: Stream) -> Check:
        return self._check or stream._runtime.checks.new_check(stream, self._judge)

    def __call__(self, stream: Stream, word: Buffer) -> None:
        assert word.allocation is not None
        transfer.check_later(stream, word.allocation, self.due(stream))


def check_later(word: ndarray, judge: Judge) -> Check | None:
    """Record that `judge` is to turn the bits of a new array of 8 bytes into an error or None.

    The error is raised at the stream's next wait, and by reads of whatever comes of the array.
    A trace has no check to return.
    """
    form = word._form
    scope = form.runtime.scope.get()
    check = None if scope.trace else form.runtime.checks.new_check(scope.stream, judge)
    checking = instruction(Role.CHECK, 0, (form.dtype,), (False,), ANY, None, True)
    parameters = word._layout, 0, Checker(judge, check)
    put_on_tape(form.runtime, checking, (word._buffer,), (), parameters)
    return check


def weakly(word: ndarray) -> Callable[[], ndarray | None]:
    """Return what gives a verdict again while it lasts. One that is not held needs no block."""
    reference, form = ref(word._buffer), word._form

    def again() -> ndarray | None:
        with form.runtime.lock:
            buffer = reference()
            is_left = buffer is not None and (buffer.tape.node or buffer.allocation)
            return array_on(buffer, form, SCALAR) if buffer and is_left else None

    return again


def checked_later(word: ndarray, judge: Judge) -> ndarray:
    """Return a copy of a 0-d array, for which `check_later` holds."""
    check_later(copy := copy_as(word, dense(())), judge)
    return copy


def new_verdict(runtime: Runtime, judge: Judge) -> Term:
    """Return a table of one zero, which is judged after the first launch that takes it."""
    word = defer((scalar_form(runtime, UINT64), (), (bytes(8),)), dense((1,)))
    watching = instruction(Role.CHECK, 0, (UINT64,), (False,))
    record(runtime, watching, (word._buffer,), (), (word._layout, 0, partial(_watch, judge)))
    return leaf_form(runtime, ops.TABLE, UINT64), ((word._buffer, dense(()), 0),), ()


def _watch(judge: Judge, stream: Stream, word: Buffer) -> None:
    assert word.allocation is not None
    word.allocation = Verdict(word.allocation, judge)
    stream._runtime.checks.watch(word.allocation)
