"""Binds a program and a geometry to frames, and runs a generator's kernel on them over threads."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from xarrgpu._backends.base import Place
from xarrgpu._dtypes import DType, HostArray
from xarrgpu._kernels import host_movers
from xarrgpu._kernels import host_words as at
from xarrgpu._kernels import operations as ops
from xarrgpu._kernels.geometry import Access, Geometry
from xarrgpu._kernels.host_compiling import Compiled, compiled, permanent
from xarrgpu._kernels.host_threads import run_parts
from xarrgpu._kernels.numba_stages import body_of, needed_for
from xarrgpu._kernels.program import INPUTS, Program
from xarrgpu._runtime.kernel_cache import KernelCache

# Threads claim about this many positions at a time.
TASK_SIZE = 1 << 16
# Waking a thread takes about as long as this much `effort`.
_THREAD_EFFORT = 1 << 20
# Sharing out a kernel at all takes Python a tenth of a millisecond, and keeps it out of a batch.
_SHARED_EFFORT = 1 << 23
_CACHE_LINE = 64


class Host(NamedTuple):
    """What a device's kernels share."""

    kernels: KernelCache
    threads: int
    # Whether numba computes transcendental functions itself.
    approximately: bool = False


def effort(program: Program, geometry: Geometry) -> int:
    """Estimate a compiled kernel's time, as the bytes of memory traffic that take as long."""
    return geometry.size * (program.input_bytes + program.cost + 4)


def threads_for(host: Host, program: Program, geometry: Geometry) -> int:
    own = effort(program, geometry)
    if own < _THREAD_EFFORT or own + geometry.size * _slow_cost(program) < _SHARED_EFFORT:
        return 1
    return min(host.threads, max(own // _THREAD_EFFORT, 2))


@lru_cache(4096)
def _slow_cost(program: Program) -> int:
    """Return the further effort of what is no single instruction, at each position."""
    return sum(each.cost * dtype.itemsize for each, dtype, _ in program.nodes if each.cost > 2)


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
        self._in_tiles = in_tiles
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
        # One for each word that counts from the frame's own address.
        self._relative = np.zeros_like(words)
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
        self._placed = [k for k, _ in operands if program.use_of(k) is not ops.OFFSET]
        self._bases = np.array([_record(k) + at.BASE for k in self._placed], np.intp)
        for n, number in enumerate(results or ()):
            k = passed[number] if number in passed else inputs + outputs.index(number)
            words[at.RESULTS + n] = _record(k) + at.HERE

    def _reserve(self, word: int | None, nbytes: int) -> None:
        if word is not None:
            self._words[word], self._relative[word] = self._bytes, 1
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
            mover = host_movers.loader(kernels, own, dtype, self._in_tiles)
        else:
            mover = host_movers.storer(kernels, own, dtype)
        self._alive.append(mover)
        self._words[at.LOCATE] = permanent("locate").address
        record[at.MOVER], record[at.AXES] = mover.function.address, mover.axes.ctypes.data
        record[at.ITEMSIZE] = dtype.itemsize
        self._reserve(_record(k) + at.BUFFER, mover.buffer_bytes)
        self.has_buffers = True
        self.has_buffered_rows |= use is ops.OFFSET or geometry.strides[k][-1] != 1

    def run(
        self,
        kernel: Compiled,
        tasks: int,
        places: Sequence[Place],
        scalars: bytes,
        integers: Sequence[int],
        targets: Sequence[int] = (),
    ) -> None:
        words = self._words.copy()
        # The counter of tasks, and then the scalars.
        shared = np.frombuffer(bytearray(_CACHE_LINE) + scalars, np.uint8)
        words[at.TICKET] = address = shared.ctypes.data
        words[at.SCALARS], words[at.TASKS] = address + _CACHE_LINE, tasks
        words[self._bases] = [places[k].address for k in self._placed]
        words[at.INTEGERS : at.INTEGERS + len(integers)] = integers
        words[at.TARGETS : at.TARGETS + len(targets)] = targets

        def work(_: int) -> None:
            memory = np.empty((self._bytes + _CACHE_LINE) // 8, np.int64)
            origin = memory.ctypes.data
            gap = -origin % _CACHE_LINE
            memory[gap // 8 : gap // 8 + words.size] = words + self._relative * (origin + gap)
            kernel.ctypes(origin + gap)

        run_parts(work, min(self._threads, tasks), self._host.threads)


def _record(k: int) -> int:
    return at.RECORDS + k * at.RECORD
