"""The state of an open device."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, ClassVar, cast, final

from mypy_extensions import mypyc_attr

from xarrgpu import _settings
from xarrgpu._backends.base import Clock, Driver
from xarrgpu._backends.cpu_queue import CpuQueue
from xarrgpu._dtypes import SINGLE_PRECISION, DType
from xarrgpu._errors import FatalDeviceError, NoFloat64Error
from xarrgpu._runtime import waiting
from xarrgpu._runtime.aliases import Spans
from xarrgpu._runtime.block import Block, Mark, Operand
from xarrgpu._runtime.checks import Checks
from xarrgpu._runtime.crossings import Crossing
from xarrgpu._runtime.kernel_cache import KernelCache
from xarrgpu._runtime.loans import Loans
from xarrgpu._runtime.pinned_pool import PinnedPool
from xarrgpu._runtime.scope import Scope as Scope
from xarrgpu._runtime.staging import Ring
from xarrgpu._threads import is_held_here, new_lock, new_reentrant_lock
from xarrgpu._threads.finalisers import WeakSet, WeakValueDictionary

if TYPE_CHECKING:
    from xarrgpu._runtime.device import Device
    from xarrgpu._runtime.pool import Pool
    from xarrgpu._runtime.stream import Stream


@final
@mypyc_attr(weakrefs=True)
class Runtime:
    """Lives from a device's first use until it is closed."""

    # The engine supplies these. The first launches the work and stores the pending arrays of a
    # stream or a pool (of all, given None). The others let go of memory that it could do without.
    launch_pending: ClassVar[Callable[[Runtime, Stream | Pool | None], None]]
    flush_tapes: ClassVar[Callable[[Runtime], None]]
    forget_facts: ClassVar[Callable[[Runtime], None]]

    scope: ContextVar[Scope]
    solo_mark: Mark

    def __init__(self, device: Device, driver: Driver) -> None:
        self.device = device
        self.driver = driver
        self.host_visible: bool = driver.traits.kernel_style == "host"
        # Makes each recording and each run of a schedule one step. Compiling and waits stay out.
        self.lock = new_reentrant_lock()
        self.streams: WeakSet[Stream] = WeakSet()
        self.pools: WeakSet[Pool] = WeakSet()
        self.concurrent = False
        self.launches = 0
        self.closed_because: str | None = None
        # Set while the device is closed or any memory is shared, to leave the fast paths.
        self.careful = False
        # The mark of each unfinished copy, with the host memory that it uses. Compiled code would
        # copy a typed pair, which then never `is` the one in the queue.
        self.in_flight: dict[Stream, deque[Any]] = {}
        # The last error of a launch or an allocation, whose traceback may hold pending arrays.
        self.failure: weakref.ref[BaseException] | None = None
        self.checks = Checks(self)
        self.pinned = PinnedPool(driver)
        # Added to under the lock. Anyone may remove one that is over.
        self.crossings: set[Crossing] = set()
        # These two are made on first use, under a lock that nobody holds for long.
        self._ring: Ring | None = None
        self._clock: Clock | None = None
        self._making = new_lock()
        # The engine's: the open tapes, the work that is on none, and the buffers that have facts.
        self.tapes: dict[Any, None] = {}
        self.deferred: list[weakref.ref[Any]] = []
        # How many of those were left by the last sweep.
        self.swept = 0
        self.noted: list[weakref.ref[Any]] = []
        # Weak references to the arrays whose masks have not been counted, oldest first.
        self.uncounted: list[Any] = []
        # Whether each instruction is launched alone and at once, which tests compare with.
        self.is_eager: bool = driver.traits.is_eager
        # Whether the host reads and writes single elements itself.
        self.reads_directly = self.host_visible and not (
            self.is_eager or driver.traits.always_compile
        )
        # Whether it keeps copies for that instead.
        self.has_mirrors = not (self.host_visible or self.is_eager)
        # The live allocations that other libraries can reach, and the largest at each address.
        self.shared: WeakSet[Any] = WeakSet()
        self.shared_at: WeakValueDictionary[int, Any] = WeakValueDictionary()
        self.spans = Spans()
        self.loans = Loans(self)
        # The upper layers' caches.
        self.forms: dict[Any, Any] = {}
        self.stored_forms: dict[DType, Any] = {}
        self.plans: dict[Any, Any] = {}
        self.recipes: dict[Any, Any] = {}
        self.trie: Any = None
        self.bindings: dict[Any, Any] = {}
        self.latest_bindings: dict[Any, Any] = {}
        self.bound_steps = self.schedules_made = 0
        self.kernels = KernelCache(self)

    def start(self, stream: Stream, pool: Pool) -> None:
        self.default_scope = Scope(stream, pool, None)
        self.scope = ContextVar("xarrgpu_scope", default=self.default_scope)
        self.solo_mark = Mark(stream, 0, None)

    def add_stream(self, stream: Stream) -> None:
        with self.lock:
            if self.streams and not self.concurrent:
                self.solo_mark.signal = self.solo_mark.stream._queue.record()
                self.concurrent = True
            self.streams.add(stream)

    def check_open(self) -> None:
        if self.closed_because is not None:
            if self.driver.fatal_error is not None:
                raise FatalDeviceError(self.driver.fatal_error)
            raise RuntimeError(f"{self.device} cannot be used: {self.closed_because}")

    def relax(self) -> None:
        """Return to the fast paths once no shared memory is left."""
        if not self.shared:
            with self.lock:
                self.careful = bool(self.shared) or self.closed_because is not None

    @property
    def narrows(self) -> bool:
        """Whether the device lacks float64, and the user has let float32 stand in for it."""
        return not self.driver.limits.float64 and _settings.narrows_float64()

    def working(self, dtype: DType) -> DType:
        """Return the device's nearest type, for an intermediate that can do without float64."""
        return dtype if self.driver.limits.float64 else SINGLE_PRECISION.get(dtype, dtype)

    def implicit(self, dtype: DType) -> DType:
        """Return the type for data or a result that NumPy gives `dtype` without being told to."""
        if self.driver.limits.float64 or dtype not in SINGLE_PRECISION:
            return dtype
        if not self.narrows:
            single = SINGLE_PRECISION[dtype]
            raise NoFloat64Error(
                f"{self._lack(dtype)}, which NumPy would use here: ask for {single} with dtype= or "
                f"astype, use another device, or set XARRGPU_NARROW_FLOAT64=1 to round to {single}"
            )
        return SINGLE_PRECISION[dtype]

    def explicit(self, dtype: DType) -> DType:
        """Return a type that the user named, which nothing may stand in for."""
        if self.working(dtype) != dtype:
            raise TypeError(f"{self._lack(dtype)}: use {self.working(dtype)}, or another device")
        return dtype

    def _lack(self, dtype: DType) -> str:
        return f"{self.device} ({self.device.name}) has no {dtype}"

    def ring(self) -> Ring:
        with self._making:
            self._ring = self._ring or Ring(self.driver)
            return self._ring

    def clock(self) -> Clock:
        with self._making:
            self._clock = self._clock or self.driver.new_clock()
            return self._clock

    def stop_clock(self) -> None:
        """The next one is tied to the host's clock anew, since the two drift."""
        with self.lock:
            clock, self._clock = self._clock, None
            if clock is not None:
                clock.stop()

    def rival_crossings(self, block: Block, writes: bool) -> list[Crossing]:
        return [c for c in self.crossings.copy() if c.needs(block) and (writes or c.writes)]

    def let_crossings_pass(self, sources: Sequence[Operand], targets: Sequence[Operand]) -> None:
        """Wait for what a launch would otherwise wait for under the lock, stopping everyone."""
        if not is_held_here(self.lock):
            rivals = [c for each in sources for c in self.rival_crossings(each.block, False)]
            rivals += [c for each in targets for c in self.rival_crossings(each.block, True)]
            waiting.rest(rivals)

    def wait_for_crossings(self) -> None:
        """Block until the transfers through the ring have let go of their memory."""
        for crossing in self.crossings.copy():
            crossing.wait()

    def end_crossing(self, crossing: Crossing) -> None:
        """Forget one that is over, and raise its failure."""
        self.crossings.discard(crossing)
        crossing.synchronize()

    def keep_until(self, mark: Mark, held: object) -> None:
        """Hold `held` until `mark` has passed. Needs the lock."""
        self._drop_finished_copies()
        self.in_flight.setdefault(mark.stream, deque()).append((mark, held))

    def drop_finished_copies(self) -> None:
        with self.lock:
            self._drop_finished_copies()

    def _drop_finished_copies(self) -> None:
        for stream, copies in list(self.in_flight.items()):
            # A signal's handler may have dropped the first one meanwhile.
            while copies and (first := copies[0])[0].is_done() and copies and copies[0] is first:
                copies.popleft()
            if not copies and self.in_flight.get(stream) is copies:
                self.in_flight.pop(stream, None)

    def release_finished(self) -> None:
        """Let go of the host's and other libraries' memory that finished work used."""
        if self.in_flight:
            self.drop_finished_copies()
        self.loans.settle()

    def wait_for_streams(self) -> None:
        """Block until all launched work is done."""
        for stream in self._all_streams():
            stream._queue.synchronize()
        self.wait_for_crossings()
        self.release_finished()

    def _all_streams(self) -> list[Stream]:
        with self.lock:
            return list(self.streams)

    def synchronize(self) -> None:
        self.check_open()
        Runtime.launch_pending(self, None)
        for stream in self._all_streams() if self.concurrent else [self.default_scope.stream]:
            stream._wait()
        if self.crossings:
            waiting.park_for(list(self.crossings.copy()))
        self.release_finished()
        self.checks.report(None)

    def release_caches(self) -> None:
        with self.lock:
            pools = list(self.pools)
        for pool in pools:
            pool._trim()

    def forget_plans(self) -> None:
        """Drop all that holds launches."""
        self.plans.clear()
        self.recipes.clear()
        self.forget_bindings()

    def forget_bindings(self) -> None:
        self.bindings, self.latest_bindings, self.bound_steps = {}, {}, 0

    def drop_kernels(self) -> None:
        self.wait_for_streams()
        self.forget_plans()
        self.kernels.clear()

    def drop_buffers(self) -> None:
        """Release the pinned memory. A transfer that is under way keeps its ring until it ends."""
        ring, self._ring = self._ring, None
        if ring is not None:
            ring.synchronize()
        self.pinned = PinnedPool(self.driver)

    def recover_from_fork(self) -> None:
        """Replace what another thread may have been holding."""
        self.lock, self._making = new_reentrant_lock(), new_lock()
        self.crossings.clear()
        self.kernels.under_way.clear()
        if self.host_visible:
            self._ring = None
            for stream in self._all_streams():
                cast(CpuQueue, stream._queue).recover_from_fork()

    def refuse_use(self, reason: str) -> None:
        """Make every later operation raise."""
        self.closed_because = reason
        self.careful = True
        self.forget_plans()
        for tape in [*self.tapes]:
            tape.is_watched = True
