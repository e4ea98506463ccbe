"""A batch on its way through a pipeline: which of its parts are arrays, and where results go."""

from __future__ import annotations

import numbers
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from xarrgpu._array.ndarray import ndarray
from xarrgpu._dtypes import HostArray
from xarrgpu._engine.transfer import Download, Upload, host_output
from xarrgpu._flow.nests import rebuilt
from xarrgpu._flow.pipeline_args import is_array
from xarrgpu._functions.application import check_output_dtype
from xarrgpu._functions.creation import asarray
from xarrgpu._runtime.pinned_pool import Lease
from xarrgpu._runtime.waiting import Waitable


class Fetch(Download):
    """The download of one result, which arrives as a NumPy scalar if it stands for one."""

    is_scalar = False


class Batch:
    __slots__ = (
        "args",
        "arriving",
        "awaited",
        "ends",
        "error",
        "fetches",
        "follows_kernels",
        "is_finished",
        "is_in_out",
        "leases",
        "nbytes",
        "number",
        "outline",
        "overwrites",
        "uploads",
    )

    def __init__(self, number: int) -> None:
        self.number = number
        # The function's arguments, the bytes of their arrays, and those that are yet to be sent.
        self.args: list[Any] = []
        self.nbytes = 0
        self.uploads: list[Upload] = []
        # The pinned buffers of those that were sent without an event.
        self.leases: list[Lease] = []
        # Its uploads through the ring.
        self.arriving: Sequence[Waitable] = ()
        # What must be done before its next stage.
        self.awaited: list[Waitable] = []
        # What the function returned, with a download in place of each array.
        self.outline: Any = None
        self.fetches: list[Fetch] = []
        # The parts of `out` that are stored once more, after earlier batches, and their values.
        self.overwrites: list[tuple[HostArray, HostArray]] = []
        # Of its work on the device, and whether the last of them comes after all its kernels.
        self.ends: list[Waitable] = []
        self.follows_kernels = False
        self.error: BaseException | None = None
        self.is_in_out = self.is_finished = False

    def result(self) -> Any:
        """Return the host values of a finished batch."""
        if self.error is not None:
            error, self.error = self.error, None
            try:
                raise error
            finally:
                del error
        outline = self.outline
        return _arrived(outline) if type(outline) is Fetch else rebuilt(outline, _arrived)


def _arrived(leaf: Any) -> Any:
    if not isinstance(leaf, Fetch):
        return leaf
    return leaf.result()[()] if leaf.is_scalar else leaf.result()


def is_uploaded(leaf: Any) -> bool:
    return is_array(leaf) or is_numbers(leaf) or _is_buffer(leaf)


def is_numbers(value: Any) -> bool:
    """Tell whether `value` is a list or a deque that stands for one array."""
    return isinstance(value, (list, deque)) and _holds_only_numbers(value)


def _holds_only_numbers(value: Any) -> bool:
    if isinstance(value, (list, tuple, deque)):
        return all(map(_holds_only_numbers, value))
    return isinstance(value, numbers.Number)


def _is_buffer(value: Any) -> bool:
    """Tell whether `value` is memory that its owner may fill again, such as a bytearray."""
    try:
        with memoryview(value) as memory:
            return memory.ndim > 0 and not isinstance(value, (bytes, np.generic))
    except TypeError:
        return False


def targets_in(out: Any, number: int, result: Any) -> list[tuple[ndarray, HostArray]] | None:
    """Pair each result with its part of `out`, unless `out` must be assigned to afterwards."""
    if not isinstance(out, (np.ndarray, list, tuple)):
        return None
    if number >= len(out):
        raise IndexError(f"out has room for only {len(out)} batches")
    entry = out[number, ...] if isinstance(out, np.ndarray) else out[number]
    if not isinstance(entry, (np.ndarray, list, tuple)):
        return None
    name, several = f"out[{number}]", isinstance(result, (tuple, list))
    if several and isinstance(entry, np.ndarray):
        entry = [entry[index, ...] for index in range(len(entry) if entry.ndim else 0)]
    if several and len(entry) != len(result):
        raise ValueError(f"{name} must have an array for each of the {len(result)} results")
    pairs = []
    for index, each in enumerate(result if several else [result]):
        array = asarray(each)
        part, its_name = (entry[index], f"{name}[{index}]") if several else (entry, name)
        target = host_output(part, array.shape, its_name)
        check_output_dtype(array.dtype, target.dtype, "pipeline")
        pairs.append((array, target))
    return pairs
