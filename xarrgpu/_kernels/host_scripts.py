"""Runs native kernels in turn, in one call: those of a launch, or of a whole batch."""

from __future__ import annotations

import ctypes
import threading
from array import array
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from xarrgpu._backends.base import Place
from xarrgpu._backends.batches import Batch, Part
from xarrgpu._kernels.host_blocks import Work
from xarrgpu._kernels.host_compiling import COMPILE_SIZE
from xarrgpu._kernels.llvm_source import BUFFER_BYTES
from xarrgpu._kernels.source import source_file
from xarrgpu._runtime.kernel_cache import host_compiler
from xarrgpu._threads.interrupts import Uninterrupted

if TYPE_CHECKING:
    from xarrgpu._kernels.llvm_support import Native

# After the buffers, a room holds the values that a small reduction folds.
_ROOM_BYTES = BUFFER_BYTES + 16 * COMPILE_SIZE
_HEAD_WORDS, _END = 4, bytes(8)


class Record(NamedTuple):
    """A call of `kernel(words, places, scalars, room)`."""

    kernel: Native
    words: Sequence[int]


class _Room(threading.local):
    """Memory for a kernel's own use. Only the pages that one touches are ever mapped."""

    def __init__(self) -> None:
        self._memory = np.empty(_ROOM_BYTES + 64, np.uint8)
        self.pointer = ctypes.c_void_p(self._memory.ctypes.data + 63 & -64)


def build(source: str) -> Native:
    # Compilers swallow interrupts, in callbacks and finalisers, or are broken by them.
    with host_compiler, Uninterrupted():
        from xarrgpu._kernels import llvm_support

        return llvm_support.build(source)


@cache
def _interpreter() -> tuple[Callable[..., None], _Room, Native]:
    native = build(source_file("host_script.ll.txt"))
    # Without declared arguments, ctypes converts them fastest.
    return ctypes.CFUNCTYPE(None)(native.address), _Room(), native


def _encoded(records: Sequence[Record], first_place: int = 0, first_scalar: int = 0) -> bytes:
    words: list[int] = []
    for kernel, own in records:
        words += (kernel.address, _HEAD_WORDS + len(own), first_place, first_scalar, *own)
    return array("q", words).tobytes()


def work_of(records: Sequence[Record]) -> Work:
    (run, room, _), script = _interpreter(), _encoded(records) + _END

    # The records keep their code loaded.
    def work(places: Sequence[Place], scalars: bytes, records: object = records) -> None:
        run(
            script, array("Q", [place.address for place in places]).tobytes(), scalars, room.pointer
        )

    return work


class Script(Part):
    """A launch's records, which are compiled only if it comes to a batch."""

    __slots__ = ("nbytes", "records", "scalar_bytes")

    hot_runs = 12
    fewest = 2

    def __init__(
        self, records: Callable[[], Sequence[Record]], scalar_bytes: int, nbytes: int
    ) -> None:
        self.records, self.scalar_bytes, self.nbytes = records, scalar_bytes, nbytes

    @classmethod
    def join(cls, parts: Sequence[Self], places: Sequence[int]) -> Batch:
        return _Joined(parts, places)


class _Joined(Batch):
    def __init__(self, parts: Sequence[Script], places: Sequence[int]) -> None:
        self._records = [part.records() for part in parts]
        pieces, first_place, first_scalar = [], 0, 0
        for part, records, count in zip(parts, self._records, places, strict=True):
            pieces.append(_encoded(records, first_place, first_scalar))
            first_place, first_scalar = first_place + count, first_scalar + part.scalar_bytes
        self._script = b"".join([*pieces, _END])
        # It goes to the stream's thread only if one of its launches would.
        self._nbytes = max(part.nbytes for part in parts)
        self._run, self._room, _ = _interpreter()

    def update(self, addresses: Sequence[int], scalars: bytes) -> None:
        self._arguments = array("Q", addresses).tobytes(), scalars

    def launch(self, queue: Any) -> None:
        queue.submit(partial(self._work, *self._arguments), self._nbytes)

    def _work(self, places: bytes, scalars: bytes) -> None:
        self._run(self._script, places, scalars, self._room.pointer)
