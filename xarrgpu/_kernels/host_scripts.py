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
from xarrgpu._runtime.kernel_cache import host_compiler
from xarrgpu._threads.native import keep_for_good

if TYPE_CHECKING:
    from xarrgpu._kernels.llvm_support import Native

_HEAD_WORDS = 4
# From this effort, a batch takes longer than handing it to a helper.
_POSTED_EFFORT = 1 << 19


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


def _script(words: Sequence[int]) -> bytes:
    return array("q", [*words, 0]).tobytes()


def _runner(script: bytes, records: Sequence[Record]) -> Callable[[bytes, bytes], None]:
    """Return a function of the places' addresses and the scalars."""
    (call, room), helpers = _entry(), max([record.helpers for record in records], default=0)

    # The records keep their code loaded.
    def run(places: bytes, scalars: bytes, records: object = records) -> None:
        if helpers:
            team().muster(helpers)
        call(script, places, scalars, room.pointer)

    return run


def work_of(records: Sequence[Record]) -> Work:
    run = _runner(_script(words_of(records)), records)
    return lambda places, scalars: run(
        array("Q", [place.address for place in places]).tobytes(), scalars
    )


class _Post:
    """Has a helper run one script at a time, while the caller records what comes next."""

    def __init__(self) -> None:
        self._team, self._room = team(), _entry()[1]
        self._native = self._team.compiled("post", interpreter=interpreter().address)
        self._call = ctypes.CFUNCTYPE(None)(self._native.address)
        # All that the posted script needs, until it is known to have run.
        self._kept: object = None
        keep_for_good(self)

    def start(self, script: bytes, places: bytes, scalars: bytes, owners: object) -> None:
        """No signal's handler may run meanwhile, as in any replay."""
        self._team.muster(1)
        with self._team.lock:
            self._call(script, places, scalars, self._room.pointer)
            self._kept = script, places, scalars, owners

    def finish(self) -> None:
        if self._kept is not None:
            with self._team.lock:
                self._finish_all()

    def _finish_all(self) -> None:
        # A signal's handler may post another as the call returns.
        while (kept := self._kept) is not None:
            self._call(None, None, None, self._room.pointer)
            if self._kept is kept:
                self._kept = None


_posts: list[_Post] = []


def _post() -> _Post:
    with host_compiler:
        _posts[:] = _posts or [_Post()]
    return _posts[0]


class Script(Part):
    """A launch's records, which are compiled only if it comes to a batch."""

    __slots__ = ("nbytes", "records", "scalar_bytes", "spare_effort")

    hot_runs = 12
    fewest = 2

    def __init__(
        self,
        records: Callable[[], Sequence[Record]],
        scalar_bytes: int,
        nbytes: int,
        spare_effort: int,
    ) -> None:
        """`spare_effort` is its effort if another thread could take that on, or else zero."""
        self.spare_effort = spare_effort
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
        self._script = _script(words)
        self._run = _runner(self._script, records)
        # Kernels that all threads share leave no core to spare.
        is_long = sum(part.spare_effort for part in parts) >= _POSTED_EFFORT
        self._post = _post() if is_long and not any(each.helpers for each in records) else None
        # It goes to the stream's thread only if one of its launches would.
        self._nbytes = max(part.nbytes for part in parts)

    def update(self, addresses: Sequence[int], scalars: bytes) -> None:
        self._arguments = array("Q", addresses).tobytes(), scalars

    def launch(self, queue: Any) -> None:
        if self._post is not None and queue.runs_ahead_of(self._post.finish, self._nbytes):
            memory = [operand.memory for operand in queue.in_hand[0]]
            self._post.start(self._script, *self._arguments, (self._run, memory))
        else:
            queue.submit_batch(partial(self._work, *self._arguments), self._nbytes)

    def _work(self, places: bytes, scalars: bytes) -> None:
        self._run(places, scalars)
