"""Binds a program and a geometry to frames, on which a generator's kernel runs its tasks."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from xarrgpu._dtypes import DType, HostArray
from xarrgpu._kernels import host_movers
from xarrgpu._kernels import host_words as at
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.geometry import Access, Geometry
from xarrgpu._kernels.host_blocks import Work
from xarrgpu._kernels.host_compiling import Compiled, build, compiled, permanent
from xarrgpu._kernels.host_rooms import FRAME_START, NOWHERE, ROOM, ROOM_BYTES, SCALARS, At
from xarrgpu._kernels.host_scripts import Record, work_of
from xarrgpu._kernels.host_tasks import in_tasks
from xarrgpu._kernels.llvm_source import render_framing
from xarrgpu._kernels.numba_stages import body_of, needed_for
from xarrgpu._kernels.program import INPUTS, Program
from xarrgpu._runtime.kernel_cache import KernelCache

if TYPE_CHECKING:
    from xarrgpu._kernels.llvm_support import Native

# Threads claim about this many positions at a time.
TASK_SIZE = 1 << 16
# A thread is worth having for this much `effort`, which takes some ten microseconds.
_THREAD_EFFORT = 1 << 20
_CACHE_LINE = 64


class Host(NamedTuple):
    """What a device's kernels share."""

    kernels: KernelCache
    threads: int
    # Whether numba computes transcendental functions itself.
    approximately: bool = False
    # How many blocks of a launch run the kernel that is being planned.
    repeats: int = 1


def effort(program: Program, geometry: Geometry) -> int:
    """Estimate a compiled kernel's time, as the bytes of memory traffic that take as long."""
    return geometry.size * (program.input_bytes + program.cost + 4)


def full_effort(program: Program, geometry: Geometry) -> int:
    return effort(program, geometry) + geometry.size * _slow_cost(program)


def threads_for(host: Host, program: Program, geometry: Geometry) -> int:
    return max(min(host.threads, full_effort(program, geometry) // _THREAD_EFFORT), 1)


@lru_cache(4096)
def _slow_cost(program: Program) -> int:
    """Return the further effort of what is no single instruction, at each position."""
    return sum(each.cost * dtype.itemsize for each, dtype, _ in program.nodes if each.cost > 2)


class Tasks(NamedTuple):
    """A kernel's tasks. The places of its record are a task's number, and then the launch's."""

    record: Record
    tasks: int
    threads: int
    places: int


def shared(*siblings: Tasks) -> Record:
    """Run kernels that have equally many tasks. A thread takes a task through each in turn."""
    records, tasks, threads, places = zip(*siblings, strict=True)
    operands = [(NOWHERE, 0, 1), *[(place, 0, 0) for place in range(max(places))]]
    return in_tasks(tasks[0], max(threads), operands, records)


@cache
def _framing() -> Native:
    return build(render_framing())


class Frames:
    """Evaluates blocks of a program: into the geometry's outputs, or `results` for a kernel."""

    def __init__(
        self,
        host: Host,
        program: Program,
        geometry: Geometry,
        results: Sequence[int] | None = None,
        scratch_bytes: int = 0,
        in_tiles: bool = False,
    ) -> None:
        # Without buffers a block may be of any length: anywhere, or at least within a row.
        self.has_buffers = self.has_buffered_rows = False
        self._in_tiles, self._operands = in_tiles, len(geometry.accesses)
        self._host = host
        self._threads = threads_for(host, program, geometry)
        nodes, inputs = program.nodes, len(program.input_dtypes)
        repeated = tuple(access is Access.REPEATED for access in geometry.accesses[:inputs])
        # A kernel reads these results where the input is, so a stored array needs no body.
        passed = {
            number: nodes[number].args[0]
            for number in results or ()
            if nodes[number].operation is ops.LOAD and not repeated[nodes[number].args[0]]
        }
        outputs = program.outputs
        if results is not None:
            outputs = tuple(dict.fromkeys(number for number in results if number not in passed))
        self._words = words = np.zeros(at.RECORDS + (inputs + len(outputs)) * at.RECORD, np.int64)
        # Where each word counts from, among the places of `Tasks.record`.
        self._origins = np.full_like(words, NOWHERE)
        self._origins[at.TASK], self._origins[at.SCALARS] = 0, SCALARS
        self._bytes, self._alive = 0, list[object]()
        self._reserve(None, words.nbytes)
        self._reserve(at.SCRATCH, scratch_bytes)
        words[at.EVALUATE] = self._keep(permanent("evaluate"))
        words[at.INPUTS], words[at.OPERANDS] = inputs, inputs + len(outputs)
        if outputs:
            self._add_body(program, outputs, repeated)
        needed = [nodes[number] for number in needed_for(program, results or outputs)]
        operands = [(node.args[0], node.dtype) for node in needed if node.operation in INPUTS]
        for k, number in enumerate(outputs, inputs):
            if results is None:
                operands.append((k, nodes[number].dtype))
            else:
                self._reserve(_record(k) + at.BASE, host_movers.buffer_bytes(nodes[number].dtype))
                self.has_buffers = True
        for k, dtype in operands:
            self._add_operand(program, geometry, k, dtype)
            if program.use_of(k) is not ops.OFFSET:
                self._origins[_record(k) + at.BASE] = 1 + k
        assert FRAME_START + self._bytes <= ROOM_BYTES
        for n, number in enumerate(results or ()):
            k = passed[number] if number in passed else inputs + outputs.index(number)
            words[at.RESULTS + n] = _record(k) + at.HERE

    def _reserve(self, word: int | None, nbytes: int) -> None:
        if word is not None:
            self._words[word], self._origins[word] = FRAME_START + self._bytes, ROOM
        self._bytes += nbytes + -nbytes % _CACHE_LINE

    def _keep(self, target: Compiled | HostArray) -> int:
        self._alive.append(target)
        return target.ctypes.data if isinstance(target, np.ndarray) else target.address

    def _add_body(
        self, program: Program, outputs: tuple[int, ...], repeated: tuple[bool, ...]
    ) -> None:
        key = (program, outputs, repeated, self._host.approximately)
        body = body_of(*key)
        function = compiled(self._host.kernels, key, program.describe(), body.source)
        self._words[at.BODY] = self._keep(function)
        loops = np.array([loop.words for loop in body.loops.values()], np.int64)
        self._words[at.LOOPS] = self._keep(loops)
        self._reserve(at.SPARE, body.spare_bytes)

    def _add_operand(self, program: Program, geometry: Geometry, k: int, dtype: DType) -> None:
        record, use, access = self._words[_record(k) :], program.use_of(k), geometry.accesses[k]
        if use is ops.TABLE or (use is ops.LOAD and access is Access.REPEATED):
            return
        record[at.STEP] = 1 if use is ops.OFFSET else dtype.itemsize
        if use is ops.LOAD and access is Access.DENSE:
            return
        kernels, own = self._host.kernels, geometry.of_operands([k])
        if use is ops.OFFSET:
            mover = host_movers.offsets(kernels, own, dtype)
        elif k < len(program.input_dtypes):
            mover = host_movers.loader(kernels, own, dtype, self._in_tiles, self._host.repeats)
        else:
            mover = host_movers.storer(kernels, own, dtype)
        self._alive.append(mover)
        self._words[at.LOCATE] = permanent("locate").address
        record[at.MOVER], record[at.AXES] = mover.function.address, mover.axes.ctypes.data
        record[at.ITEMSIZE] = dtype.itemsize
        self._reserve(_record(k) + at.BUFFER, mover.buffer_bytes)
        self.has_buffers = True
        self.has_buffered_rows |= use is ops.OFFSET or geometry.strides[k][-1] != 1

    def tasks(
        self,
        kernel: Compiled,
        count: int,
        integers: Sequence[int],
        targets: Sequence[At] = (),
        owner: object = None,
        operands: Sequence[At] = (),
    ) -> Tasks:
        """The geometry's operands are the launch's first places, unless they are given."""
        pairs = np.stack([self._origins, self._words], 1)
        for k, (place, shift) in enumerate(operands[: self._operands]):
            if pairs[_record(k) + at.BASE, 0] > 0:
                pairs[_record(k) + at.BASE] = 1 + place, shift
        pairs[at.INTEGERS : at.INTEGERS + len(integers), 1] = integers
        for word, (place, shift) in enumerate(targets, at.TARGETS):
            pairs[word] = place + (place >= 0), shift
        words = [kernel.address, len(pairs), *pairs.ravel().tolist()]
        record = Record(_framing(), words, owner=(kernel, self._alive, owner))
        return Tasks(record, count, self._threads, int(pairs[:, 0].max()))

    def work(self, kernel: Compiled, count: int, integers: Sequence[int], targets: int = 0) -> Work:
        """Its places are the geometry's operands, and then the targets."""
        places = [(self._operands + k, 0) for k in range(targets)]
        return work_of([shared(self.tasks(kernel, count, integers, places))])


def _record(k: int) -> int:
    return at.RECORDS + k * at.RECORD
