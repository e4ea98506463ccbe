"""Calls a backend's decompositions on our stream, with memory from our pool."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Literal
from weakref import ref

from xarrgpu._backends.base import Launch, Queue
from xarrgpu._backends.libraries import Factorisation, Libraries, Loan, Strided
from xarrgpu._dtypes import INT32, UINT8, DType
from xarrgpu._engine.explanation import tell_unrecorded
from xarrgpu._engine.expressions import copy_as
from xarrgpu._engine.layout import copied, dense, strided
from xarrgpu._engine.memory import allocate, allocate_now, evaluate_all, materialize
from xarrgpu._engine.routines import label_for, submit, submit_now
from xarrgpu._engine.tape import listeners
from xarrgpu._engine.tensor import view_of
from xarrgpu._runtime import observing
from xarrgpu._runtime.crossings import require_values
from xarrgpu._runtime.runtime import Runtime

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray


def factorise(
    libraries: Libraries,
    routine: Literal["cholesky", "solve"],
    operands: Sequence[ndarray],
    dtype: DType,
) -> tuple[ndarray, ndarray]:
    """Record a factorisation of one matrix. The copies that it takes fuse with their sources.

    Return what replaces the last of them, and two statuses, of which the first is 0 on success.
    """
    runtime, (rows, columns) = operands[0]._runtime, operands[-1].shape
    work, work_bytes = _launch(libraries, Factorisation(routine, dtype, rows, columns))
    status = allocate(runtime, INT32, dense((2,)))
    area = allocate(runtime, UINT8, dense((work_bytes,)))
    copies = [copy_as(operand, dense(operand.shape, "F"), dtype) for operand in operands]
    submit(work, (), [status, area, *copies])
    return copies[-1], status


@lru_cache(256)
def _launch(libraries: Libraries, factorisation: Factorisation) -> tuple[Launch, int]:
    routine, dtype, rows, columns = factorisation
    work, work_bytes = libraries.factorisation(factorisation)
    label = observing.Label("kernel", routine, rows * (rows + columns) * dtype.itemsize)
    return observing.labelled(work, label), work_bytes


def decompose(
    libraries: Libraries,
    routine: str,
    operands: Sequence[ndarray],
    dtype: DType,
    options: Mapping[str, object],
) -> list[ndarray]:
    """Run a routine on copies of `operands` that have `dtype`.

    The call may wait and compile, so it runs outside the device's lock. That is sound since nobody
    else can reach its memory; the copies cost little beside a decomposition.
    """
    runtime = operands[0]._runtime
    lender, label = _Lender(runtime), label_for(routine, operands)
    results: list[tuple[object, Strided]] = []
    try:
        copies = [copy_as(operand, dense(operand.shape), dtype) for operand in operands]
        evaluate_all(copies)
        lent = [(lender.lend(copy), _described(copy)) for copy in copies]
        for copy in copies:
            require_values(runtime, materialize(copy).block)
        stream = runtime.scope.get().stream

        def run(queue: Queue) -> None:
            results.extend(libraries.decompose(queue, routine, lent, options, lender.borrow))

        observing.enqueue_whole(label, stream, stream._queue, run)
    finally:
        lender.record_work()
    kept = [lender.keep(result) for _, result in results]
    if listeners:
        with runtime.lock:
            tell_unrecorded(label, kept)
    return kept


def _described(array: ndarray) -> Strided:
    return Strided(materialize(array).address, array.dtype, array.shape, array.strides)


def _no_work(*_: object) -> None:
    """Stand in for the library's work, so that the stream orders and marks its blocks."""


class _Lender:
    """Holds each lent array until its block is marked with the library's work on it."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._lent: list[tuple[ref[Loan], ndarray]] = []

    def borrow(self, nbytes: int) -> Loan:
        # A loop over a stack of matrices must not hold the work areas of them all.
        ended = {id(array): array for loan, array in self._lent if loan() is None}
        if ended:
            submit_now(self._runtime, _no_work, list(ended.values()), 0)
            self._lent = [entry for entry in self._lent if id(entry[1]) not in ended]
            ended.clear()
        return self.lend(allocate_now(self._runtime, UINT8, dense((max(nbytes, 1),))))

    def lend(self, array: ndarray) -> Loan:
        # The block's last owner may still be at work on another stream.
        submit_now(self._runtime, _no_work, [array], 0)
        region = materialize(array)
        loan = Loan(region.memory, region.offset, region.address, array.nbytes)
        self._lent.append((ref(loan), array))
        return loan

    def record_work(self) -> None:
        if self._lent:
            submit_now(self._runtime, _no_work, [array for _, array in self._lent], 0)

    def keep(self, result: Strided) -> ndarray:
        """Return a result as our array. Only one that is a part of its loan is copied."""
        address, dtype, shape, strides = result
        for _, whole in self._lent:
            region = materialize(whole)
            if 0 <= address - region.address < whole.nbytes:
                layout = strided(shape, tuple([stride // dtype.itemsize for stride in strides]))
                array = view_of(whole, layout, address - region.address, dtype)
                if not layout.is_dense or array.nbytes < whole.nbytes:
                    return copy_as(array, copied(layout, "C"))
                array._base = None
                return array
        raise RuntimeError(f"a library on {self._runtime.device} left a result outside our pool")
