"""Runs native kernels in turn, in one call: those of a launch, or of a whole batch."""

from __future__ import annotations

import ctypes
from array import array
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from xarrgpu._backends.batches import Batch, Part
from xarrgpu._kernels.host_blocks import Work
from xarrgpu._kernels.host_compiling import build
from xarrgpu._kernels.host_rooms import Room
from xarrgpu._kernels.host_team import team
from xarrgpu._kernels.source import source_file

if TYPE_CHECKING:
    from xarrgpu._kernels.llvm_support import Native

_HEAD_WORDS = 4


class Record(NamedTuple):
    """A call of `kernel(words, places, scalars, room)`."""

    kernel: Native
    words: Sequence[int]
    # The further threads that it can use.
    helpers: int = 0
    # Keeps alive what its words point to.
    owner: object = None


@cache
def interpreter() -> Native:
    return build(source_file("host_script.ll.txt"))


@cache
def _entry() -> tuple[Callable[..., None], Room]:
    # Without declared arguments, ctypes converts them fastest.
    return ctypes.CFUNCTYPE(None)(interpreter().address), Room()


def words_of(records: Sequence[Record], first_place: int = 0, first_scalar: int = 0) -> list[int]:
    words: list[int] = []
    for kernel, own, *_ in records:
        words += (kernel.address, _HEAD_WORDS + len(own), first_place, first_scalar, *own)
    return words


def _runner(words: Sequence[int], records: Sequence[Record]) -> Callable[[bytes, bytes], None]:
    """Return a function of the places' addresses and the scalars."""
    (call, room), script = _entry(), array("q", [*words, 0]).tobytes()
    helpers = max([record.helpers for record in records], default=0)

    # The records keep their code loaded.
    def run(places: bytes, scalars: bytes, records: object = records) -> None:
        if helpers:
            team().muster(helpers)
        call(script, places, scalars, room.pointer)

    return run


def work_of(records: Sequence[Record]) -> Work:
    run = _runner(words_of(records), records)
    return lambda places, scalars: run(
        array("Q", [place.address for place in places]).tobytes(), scalars
    )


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
        records: list[Record] = []
        words, first_place, first_scalar = list[int](), 0, 0
        for part, count in zip(parts, places, strict=True):
            records += (own := part.records())
            words += words_of(own, first_place, first_scalar)
            first_place, first_scalar = first_place + count, first_scalar + part.scalar_bytes
        self._run = _runner(words, records)
        # It goes to the stream's thread only if one of its launches would.
        self._nbytes = max(part.nbytes for part in parts)

    def update(self, addresses: Sequence[int], scalars: bytes) -> None:
        self._arguments = array("Q", addresses).tobytes(), scalars

    def launch(self, queue: Any) -> None:
        queue.submit(partial(self._work, *self._arguments), self._nbytes)

    def _work(self, places: bytes, scalars: bytes) -> None:
        self._run(places, scalars)
