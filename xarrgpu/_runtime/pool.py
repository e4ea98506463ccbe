"""Memory pools that are safe across streams."""

from __future__ import annotations

import operator
import weakref
from collections import deque
from dataclasses import dataclass
from typing import Self

from xarrgpu._errors import OutOfMemoryError, format_bytes
from xarrgpu._runtime.block import Block
from xarrgpu._runtime.device import Device, DeviceLike
from xarrgpu._runtime.runtime import Runtime, Scope
from xarrgpu._runtime.stream import Stream, enter_scope, leave_scope, scope_stacks
from xarrgpu._runtime.stressing import stressors
from xarrgpu._runtime.unheld import unheld
from xarrgpu._threads.exits import popping
from xarrgpu._threads.interrupts import is_interrupt

GRANULE = 512
# From this size, storing pending arrays to free their inputs beats growing.
LARGE = 1 << 16
# From this size, a pass over an array takes longer than the host needs to think about it.
HEAVY = 1 << 22
# Once this many blocks of a size are free but busy on other streams, a request queues behind one.
_MAX_BUSY_BLOCKS = 8
_MAX_BUSY_SMALL_BLOCKS = 128
# Beyond this many sizes, a search forgets those that have no block.
_MANY_SHELVES = 32
# The cache may always hold this much; beyond it, twice the most that was ever in use.
_CACHE_ALLOWANCE = 256 << 20
# The share of the device that other pools may keep cached while one grows.
_OTHERS_SHARE = 0.25

ADVICE = "Free some arrays, or process the data in batches with xarrgpu.pipeline."


def block_size(nbytes: int) -> int:
    """Round up to 512 bytes, or by under 0.4% where that is more."""
    if nbytes <= GRANULE:
        return GRANULE
    step = max(GRANULE, 1 << (nbytes.bit_length() - 9))
    return -(-nbytes // step) * step


@dataclass(frozen=True)
class PoolStats:
    """A pool's bytes, and how often it has gone to the driver."""

    in_use: int
    cached: int
    reserved: int
    peak_in_use: int
    limit: int | None
    driver_allocations: int


class Pool:
    """A cache of one device's memory. As a context manager, it supplies that device's new arrays.

    It holds at most `limit` bytes, in use and cached together. Blocks are never split, so a small
    array cannot pin a large one.
    """

    def __init__(self, limit: int | None = None, *, device: DeviceLike = None) -> None:
        if limit is not None and operator.index(limit) < 0:
            raise ValueError(f"a pool's limit must be a number of bytes, not {limit}")
        self._attach(Device(device)._runtime, None if limit is None else operator.index(limit))

    @classmethod
    def _default(cls, runtime: Runtime) -> Self:
        pool = object.__new__(cls)
        pool._attach(runtime, None)
        return pool

    def _attach(self, runtime: Runtime, limit: int | None) -> None:
        self._runtime = runtime
        self._limit = limit
        # Finalisers can fire inside the allocator, so all they do is append here.
        self._returned: deque[Block] = deque()
        # The device's lock guards the rest.
        # Blocks in use are listed too, so the cycle collector never finalises their marks.
        self._blocks: set[Block] = set()
        self._shelves: dict[int, list[Block]] = {}
        self._quarantine: list[Block] = []
        self._in_use = self._reserved = self._peak = self._driver_allocations = 0
        with runtime.lock:
            runtime.pools.add(self)

    @staticmethod
    def current(device: DeviceLike = None) -> Pool:
        """Return the pool that supplies the arrays of `device` in this context."""
        return Device(device)._runtime.scope.get().pool

    @property
    def device(self) -> Device:
        """The device whose memory it holds."""
        return self._runtime.device

    @property
    def limit(self) -> int | None:
        """The most bytes that it may reserve, or None."""
        return self._limit

    def stats(self) -> PoolStats:
        """Report on memory. A pending array has none yet."""
        Runtime.flush_tapes(self._runtime)
        return self._stats()

    def _stats(self) -> PoolStats:
        with self._runtime.lock:
            self._recover_dropped()
            self._shelve_returned()
            return PoolStats(
                in_use=self._in_use,
                cached=self._reserved - self._in_use,
                reserved=self._reserved,
                peak_in_use=self._peak,
                limit=self._limit,
                driver_allocations=self._driver_allocations,
            )

    def trim(self) -> int:
        """Give cached memory back to the driver, once its work is done. Return the bytes."""
        Runtime.flush_tapes(self._runtime)
        return self._trim()

    def _trim(self) -> int:
        Runtime.forget_facts(self._runtime)
        self._recover_dropped()
        self._end_quarantine()
        with self._runtime.lock:
            self._shelve_returned()
            blocks = [block for shelf in self._shelves.values() for block in shelf]
            released = sum(block.size for block in blocks)
            self._shelves.clear()
            self._reserved -= released
            self._blocks.difference_update(blocks)
        for block in blocks:
            for mark in block.marks():
                mark.synchronize()
        return released

    def __enter__(self) -> Self:
        outer = self._runtime.scope.get()
        enter_scope(self._runtime, Scope(outer.stream, self, outer))
        return self

    @popping(scope_stacks)
    def __exit__(self, kind: object, *exception: object) -> None:
        leave_scope(self._runtime, self, failed=kind is not None)

    def __repr__(self) -> str:
        stats = self._stats()
        used, cached = format_bytes(stats.in_use), format_bytes(stats.cached)
        return f"<{type(self).__name__} on {self.device}: {used} in use, {cached} cached>"

    def _recover_dropped(self) -> None:
        """Take back the blocks that an interrupt dropped on their way to or from an array."""
        with self._runtime.lock:
            if dropped := unheld(self._blocks):
                self._recount()
                self._returned.extend(dropped)

    def _recount(self) -> None:
        """Work the bookkeeping out again, taking each block that is not idle to be in use."""
        idle = set(self._quarantine).union(*self._shelves.values())
        self._in_use = sum(block.size for block in self._blocks - idle)

    def _close(self) -> None:
        """Release the cache, and let each block in use go with its last array."""
        self._trim()
        with self._runtime.lock:
            # In place, since the finalisers hold it.
            deque.__init__(self._returned, (), 0)
            self._blocks.clear()

    def _take(self, size: int, stream: Stream) -> Block:
        """Return a block of at least `size` bytes, which is a result of `block_size`."""
        runtime = self._runtime
        with runtime.lock:
            returned, shelves = self._returned, self._shelves
            is_alone = not runtime.concurrent
            if not (runtime.careful or stressors):
                # What `_shelve_returned` and `_hand_out` do, when there is nothing to wait for.
                # Python 3.13 leaves the end of a loop with a condition outside the `with`.
                while True:
                    if not returned or returned[0].shared:
                        break
                    block = returned.popleft()
                    if block.size == size and not returned and is_alone:
                        return block
                    self._in_use -= block.size
                    block.doubts, block.fate = (), None
                    shelves.setdefault(block.size, []).append(block)
                shelf = shelves.get(size) or self._roomier_shelf(size)
                if shelf and not returned and (is_alone or shelf[-1].is_ready_for(stream)):
                    block = shelf.pop()
                    block.stream = stream
                    self._in_use = in_use = self._in_use + block.size
                    if in_use > self._peak:
                        self._peak = in_use
                    return block
        runtime.check_open()
        return self._reuse(size, stream) or self._obtain(size, stream)

    def _roomier_shelf(self, size: int) -> list[Block] | None:
        shelves, most = self._shelves, self._most_for(size)
        if len(shelves) > _MANY_SHELVES:
            for each in [each for each, shelf in shelves.items() if not shelf]:
                del shelves[each]
        sizes = [each for each in shelves if size < each <= most and shelves[each]]
        return shelves[min(sizes)] if sizes else None

    def _obtain(self, size: int, stream: Stream) -> Block:
        """Try each way to get memory, the cheapest first."""
        runtime = self._runtime
        if size > runtime.driver.limits.max_allocation_bytes:
            raise self._refusal(size)
        if any(self._fits(block.size, size) for block in tuple(self._quarantine)):
            self._end_quarantine()
        if block := self._reuse(size, stream):
            return block
        if size >= HEAVY and (block := self._make_do(size, stream)):
            return block
        if self._reserved - self._in_use > max(_CACHE_ALLOWANCE, 2 * self._peak):
            self._trim()
        self._trim_others()
        if block := self._grow(size, stream) or self._reuse(size, stream, even_if_busy=True):
            return block
        runtime.wait_for_crossings()
        self._trim()
        if block := self._grow(size, stream):
            return block
        if not self._exceeds_limit(size):
            runtime.release_caches()
            if block := self._grow(size, stream):
                return block
        raise self._refusal(size)

    def _make_do(self, size: int, stream: Stream) -> Block | None:
        """Keep arrays whose sizes drift from each adding a block to the cache.

        Return a cached block of up to twice the size. Failing that, release one of at least half
        the size, whose requests the new block can serve.
        """
        with self._runtime.lock:
            # With several streams, releasing would hold all of them up.
            if self._limit is not None or self._runtime.concurrent:
                return None
            if larger := self._cached_sizes(size, 2 * size):
                return self._hand_out(self._shelves[min(larger)].pop(), stream)
            smaller = self._cached_sizes(size / 2, size - 1)
            if not smaller:
                return None
            spare = self._shelves[max(smaller)].pop()
            self._give_up(spare)
        for mark in spare.marks():
            mark.synchronize()
        return None

    def _cached_sizes(self, least: float, most: float) -> list[int]:
        return [size for size, shelf in self._shelves.items() if shelf and least <= size <= most]

    def _trim_others(self) -> None:
        """One small array keeps its pool, and so that pool's cache, alive."""
        runtime = self._runtime
        with runtime.lock:
            pools = list(runtime.pools)
        others = [pool for pool in pools if pool is not self]
        cached = sum(pool._trimmable() for pool in others)
        if cached > runtime.driver.limits.memory_bytes * _OTHERS_SHARE:
            for pool in others:
                pool._trim()

    def _trimmable(self) -> int:
        with self._runtime.lock:
            self._shelve_returned()
            return self._reserved - self._in_use

    def _most_for(self, size: int) -> int:
        # Under a limit, slack would count against later requests.
        return size + size // 4 if self._limit is None else size

    def _fits(self, available: int, size: int) -> bool:
        return size <= available <= self._most_for(size)

    def _exceeds_limit(self, size: int) -> bool:
        return self._limit is not None and self._reserved + size > self._limit

    def _reuse(self, size: int, stream: Stream, even_if_busy: bool = False) -> Block | None:
        with self._runtime.lock:
            self._shelve_returned()
            return self._from_shelves(size, stream, even_if_busy)

    def _from_shelves(self, size: int, stream: Stream, even_if_busy: bool) -> Block | None:
        shelves = self._shelves
        most_busy = _MAX_BUSY_BLOCKS if size >= LARGE else _MAX_BUSY_SMALL_BLOCKS
        sizes = [size] if shelves.get(size) else [s for s in shelves if self._fits(s, size)]
        for shelf in [shelves[fitting] for fitting in sorted(sizes)]:
            for position in reversed(range(len(shelf))):
                if shelf[position].is_ready_for(stream):
                    return self._hand_out(shelf.pop(position), stream)
            # The block's marks make its first write wait, on the device.
            if shelf and (even_if_busy or len(shelf) >= most_busy):
                return self._hand_out(shelf.pop(0), stream)
        return None

    def _grow(self, size: int, stream: Stream) -> Block | None:
        runtime = self._runtime
        driver = runtime.driver
        block, claimed = None, 0
        try:
            with runtime.lock:
                # Some drivers promise more than they have, and fail when it is touched.
                reserved = sum(pool._reserved for pool in runtime.pools)
                if self._exceeds_limit(size) or reserved + size > driver.limits.memory_bytes:
                    return None
                self._reserved, claimed = self._reserved + size, size
            memory = driver.allocate(size)
            with runtime.lock:
                self._driver_allocations += 1
                written = None if runtime.concurrent else runtime.solo_mark
                block = Block(memory, driver.address(memory), size, stream, written)
                self._blocks.add(block)
                return self._hand_out(block, stream)
        except BaseException as error:
            with runtime.lock:
                if block not in self._blocks:
                    self._reserved -= claimed
            if isinstance(error, MemoryError) and not is_interrupt(error):
                return None
            raise

    def _hand_out(self, block: Block, stream: Stream) -> Block:
        block.stream = stream
        self._in_use += block.size
        self._peak = max(self._peak, self._in_use)
        if stressors:
            self._poison(block, stream)
        return block

    def _poison(self, block: Block, stream: Stream | None = None) -> None:
        for stressor in stressors[-1:]:
            stressor.poison(block, stream)

    def _shelve_returned(self) -> None:
        returned = self._returned
        while returned:
            block = returned.popleft()
            self._in_use -= block.size
            block.doubts, block.fate = (), None
            if block.shared:
                self._quarantine.append(block)
            else:
                if stressors:
                    self._poison(block)
                self._shelve(block)

    def _end_quarantine(self) -> None:
        """Take exported blocks back, after any kernel that another library queued on them."""
        runtime = self._runtime
        with runtime.lock:
            self._shelve_returned()
            # They stay listed through the wait, which an interrupt may end.
            listed, count = self._quarantine, len(self._quarantine)
        if not count:
            return
        if not runtime.host_visible:
            runtime.wait_for_streams()
            runtime.driver.wait_for_other_libraries()
        with runtime.lock:
            if listed is not self._quarantine:
                # Another thread has been quicker.
                return
            self._quarantine = listed[count:]
            for block in listed[:count]:
                self._take_back(block)

    def _take_back(self, block: Block) -> None:
        if self._runtime.driver.is_held_elsewhere(block.handle):
            self._give_up(block)
        else:
            block.shared, block.span = False, None
            block.partners, block.partner = (), None
            self._poison(block)
            self._shelve(block)

    def _shelve(self, block: Block) -> None:
        self._shelves.setdefault(block.size, []).append(block)

    def _give_up(self, block: Block) -> None:
        """Forget a block that is not in use. It goes when nobody else holds it."""
        self._reserved -= block.size
        self._blocks.remove(block)

    def _refusal(self, size: int) -> OutOfMemoryError:
        runtime = self._runtime
        limits = runtime.driver.limits
        holder, advice = str(self.device), ADVICE
        if self._limit is not None and self._exceeds_limit(size):
            holder = f"A pool on {holder} with a limit of {format_bytes(self._limit)}"
            in_use = self._stats().in_use
            free = self._limit - in_use
        else:
            with runtime.lock:
                in_use = sum(pool._stats().in_use for pool in runtime.pools)
            reported = runtime.driver.free_bytes()
            free = limits.memory_bytes - in_use if reported is None else reported
            if limits.max_allocation_bytes < size <= limits.memory_bytes:
                largest = format_bytes(limits.max_allocation_bytes)
                advice = f"Its driver allows {largest} in one allocation: split the array."
        return self._out_of_memory(holder, size, in_use, free, advice)

    def _out_of_memory(
        self, holder: str, size: int, in_use: int, free: int, advice: str
    ) -> OutOfMemoryError:
        error = OutOfMemoryError(
            f"{holder} cannot allocate {format_bytes(size)}: {format_bytes(in_use)} is in use "
            f"and {format_bytes(free)} is free. {advice}",
            size,
            in_use,
            free,
        )
        self._runtime.failure = weakref.ref(error)
        return error
