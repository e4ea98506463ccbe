"""What a backend provides. Everything above it is written once for all of them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, NoReturn, Protocol, TypeAlias

import numpy as np

from xarrgpu._backends.batches import batchable, parts_of
from xarrgpu._backends.libraries import Libraries
from xarrgpu._dtypes import HostArray
from xarrgpu._errors import BackendUnavailableError, CompileError, FatalDeviceError

# A backend's own handle on an allocation. Dropping the last reference frees it safely.
Memory: TypeAlias = Any
# Memory that is full of this byte reads as NaN in every floating-point type.
POISON = 0xFF


class UnsuitableError(BackendUnavailableError):
    """A backend is installed, but does not suit the hardware. The message has the remedy."""


class KernelTooLargeError(CompileError):
    """A kernel needs more registers or local memory than a group of its size can have."""

    def __init__(self, source: str, log: str) -> None:
        super().__init__("A kernel is too large for its device.", source, log)


@dataclass(frozen=True)
class Limits:
    """What a device offers, as its driver reports it."""

    memory_bytes: int
    max_allocation_bytes: int
    compute_units: int
    warp_size: int
    max_group_size: int
    local_memory_bytes: int
    float64: bool


@dataclass(frozen=True)
class Traits:
    """The capabilities by which the upper layers tell devices apart."""

    # "groups": C, with cooperating threads on interleaved data. "chunks": C, with a contiguous
    # run for each work-item. "host": NumPy and numba, on host memory.
    kernel_style: Literal["groups", "chunks", "host"]
    argument_bytes: int = 4096
    # Whether a started work-group keeps running while another spins, so that one may wait.
    groups_progress: bool = False
    always_compile: bool = False
    # Whether each instruction runs alone and at once, as a reference for the scheduler.
    is_eager: bool = False
    # Whether float32 has NumPy's bits: division and roots round correctly, and subnormals stay.
    exact_float32: bool = True
    # Whether a 64-bit word can be replaced atomically.
    wide_atomics: bool = True
    # Whether its C may hold NVIDIA's assembly language. Its prelude then defines TAKES_PTX.
    takes_ptx: bool = False
    # Whether results of `Driver.part` may overlap, as a freed range does its successors.
    overlapping_parts: bool = True
    # Whether several threads may give a lane copies at the same moment.
    unlocked_lanes: bool = True
    # Whether several threads may compile at the same moment.
    parallel_builds: bool = True


class Place(Protocol):
    """A position in device memory."""

    memory: Memory
    offset: int
    address: int


class Shifted:
    """The place that lies `nbytes` after another."""

    __slots__ = ("address", "memory", "offset")

    def __init__(self, place: Place, nbytes: int) -> None:
        self.memory = place.memory
        self.offset = place.offset + nbytes
        self.address = place.address + nbytes


class Signal(ABC):
    """A point in a queue."""

    __slots__ = ()

    @abstractmethod
    def is_done(self) -> bool: ...

    @abstractmethod
    def synchronize(self) -> None: ...


class Queue(ABC):
    """Work that runs in order. `handle` is the backend's own stream or queue."""

    handle: Any
    # During a launch on the host, whose queue guards its jobs: the operands, and how many are read.
    in_hand: tuple[Sequence[Any], int] | None = None

    @abstractmethod
    def upload(self, place: Place, host: HostArray) -> object:
        """Start a copy of contiguous bytes. Keep `host` and the result until it is done."""

    @abstractmethod
    def download(self, place: Place, host: HostArray) -> object:
        """Start a copy of contiguous bytes. Keep `host` and the result until it is done."""

    @abstractmethod
    def copy(self, target: Place, source: Place, nbytes: int) -> None:
        """Start a copy from memory that this queue's driver `reaches`. The two do not overlap."""

    @abstractmethod
    def poison(self, place: Place, nbytes: int) -> None:
        """Start to fill a multiple of eight bytes with `POISON`."""

    @abstractmethod
    def record(self) -> Signal: ...

    def lend(self) -> Any:
        """Return the handle, for another library to put work on. Needs the device's lock."""
        raise TypeError("a stream of the CPU backend is a thread: no other library can use it")

    def end_of(self, copy: object) -> Signal:
        """Return a point that follows an upload or a download, given what that returned."""
        return self.record()

    def end_of_launch(self) -> Signal:
        """Return a point that follows the launch which has just returned."""
        return self.record()

    @abstractmethod
    def wait(self, signal: Any) -> None:
        """Hold later work until `signal`, without blocking the host."""

    def is_done(self) -> bool:
        return self.record().is_done()

    def synchronize(self) -> None:
        self.record().synchronize()


class Timing(NamedTuple):
    """Once `end` is done, `read` gives the work's start and end on `time.perf_counter`'s scale."""

    end: Signal
    read: Callable[[], tuple[float, float]]


class Clock(ABC):
    """Times work on the device, without making anything wait for it."""

    @abstractmethod
    def time(self, queue: Any, work: Callable[[Any], object]) -> Timing:
        """Call `work` with `queue`, or with a queue that stands in for it."""

    def stop(self) -> None:  # noqa: B027 - most clocks leave nothing behind
        """Undo whatever makes the timed queues slower. Needs the device's lock."""


# Enqueues a kernel on its memory operands and its packed scalars. Needs the device's lock.
Launch: TypeAlias = Callable[[Any, Sequence[Place], bytes], None]


def in_turn(launches: Sequence[Launch]) -> Launch:
    if len(launches) == 1:
        return launches[0]

    def launch(queue: Any, places: Sequence[Place], scalars: bytes) -> None:
        for each in launches:
            each(queue, places, scalars)

    if all(map(parts_of, launches)):
        batchable(launch, [part for each in launches for part in parts_of(each)])
    return launch


class Driver(ABC):
    """One device of one backend. Nothing is allocated on it before `open`."""

    backend: str
    name: str
    platform: str
    version: str
    is_gpu: bool
    limits: Limits
    traits: Traits
    # The PCI bus number, where known, which shows a card that two backends both list.
    bus: int | None = None
    part_alignment: int = 1
    # Products, decompositions and Fourier transforms, where the backend has libraries for them.
    libraries: Libraries | None = None
    # Why the backend cannot drive this device, with the remedy, if it cannot.
    unsuitable: str | None = None
    # Why the device is dead, if it is, and whom to tell when that happens.
    fatal_error: str | None = None
    on_fatal_error: Callable[[], None] | None = None

    @abstractmethod
    def open(self) -> Queue:
        """Make the device ready, and return its default queue."""

    def close(self) -> None:  # noqa: B027 - most backends keep nothing of their own
        """Release what the libraries keep. Needs the device's lock."""

    @abstractmethod
    def new_queue(self, timed: bool = False) -> Queue:
        """If `timed`, the queue may cost a little more, so that a `Clock` disturbs it less."""

    @abstractmethod
    def new_lane(self) -> Queue:
        """Return a queue to which our transfer threads give copies, without the device's lock."""

    def adopt_queue(self, foreign: Any) -> Queue:
        """Wrap another library's stream on this device."""
        raise TypeError(f"the {self.backend} backend has no foreign streams to adopt")

    @abstractmethod
    def allocate(self, nbytes: int) -> Memory:
        """Return memory aligned for every type, or raise MemoryError."""

    @abstractmethod
    def address(self, memory: Memory) -> int:
        """Return a number for the first byte, such that equal numbers mean the same byte."""

    @abstractmethod
    def part(self, memory: Memory, offset: int, nbytes: int) -> Memory:
        """Return a handle on a range of `memory` that starts at a multiple of `part_alignment`."""

    def reaches(self, other: Driver) -> bool:
        """Tell whether this device's queues can copy from the memory of another."""
        return False

    def pinned_buffer(self, nbytes: int) -> HostArray:
        """Return host bytes for which `is_pinned` holds, or raise MemoryError."""
        return np.empty(nbytes, np.uint8)

    def is_pinned(self, host: HostArray) -> bool:
        """Tell whether a queue copies these bytes at full speed, without blocking its caller."""
        return True

    @abstractmethod
    def new_clock(self) -> Clock: ...

    def free_bytes(self) -> int | None:
        """Return the unallocated memory, if the driver tells."""
        return None

    def wait_for_other_libraries(self) -> None:  # noqa: B027 - most backends see no such work
        """Wait for work on this device that other libraries have queued."""

    def is_held_elsewhere(self, memory: Memory) -> bool:
        """Tell whether another library still has its own handle on exported memory."""
        return False

    def raise_if_fatal(self, error: Exception) -> None:  # noqa: B027 - the host cannot die
        """Call `give_up` if the device no longer works after a call that raised `error`."""

    def give_up(self, error: Exception) -> NoReturn:
        self.fatal_error = self.fatal_error or (
            f"{self.name} has had a fatal error under {self.backend}, and its arrays are lost "
            f"({str(error).strip()}). Restart the process to use it again."
        )
        if self.on_fatal_error is not None:
            self.on_fatal_error()
        raise FatalDeviceError(self.fatal_error) from error


class Kernel(ABC):
    """A compiled C kernel, whose one struct argument is: places, fixed bytes, scalars."""

    @abstractmethod
    def bind(self, groups: int, places: int, fixed: bytes, scalar_bytes: int) -> Launch: ...


class CompilingDriver(Driver):
    """A device that runs C kernels."""

    @abstractmethod
    def build(self, body: str, group_size: int) -> Kernel:
        """Compile the kernel named `run` in `body`, after this backend's prelude.

        Raise KernelTooLargeError if it cannot run in groups of this size.
        """

    @abstractmethod
    def clear(self, queue: Any, place: Place, nbytes: int) -> None:
        """Enqueue the zeroing of a multiple of eight bytes."""
