"""NumPy as the CPU backend's library of products and decompositions."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from xarrgpu._backends.base import Launch, Place
from xarrgpu._backends.cpu_queue import CpuQueue
from xarrgpu._backends.libraries import (
    Borrow,
    Libraries,
    Loan,
    Matrices,
    Product,
    Strided,
)
from xarrgpu._dtypes import DType, HostArray

# BLAS does about this many multiplications in the time that moving one byte takes,
_PRODUCTS_PER_BYTE = 4
# or reads this many bytes.
_READS_PER_BYTE = 8


class CpuLibraries(Libraries):
    product_dtypes = frozenset(map(np.dtype, ["i4", "i8", "u4", "u8", "f4", "f8", "c8", "c16"]))

    def product(self, product: Product) -> Launch:
        dtype, batch, rows, inner, columns, left, right = product
        shapes = (batch, rows, inner), (batch, inner, columns), (batch, rows, columns)
        strides = _strides(dtype, left), _strides(dtype, right)
        work = batch * rows * inner * columns // _PRODUCTS_PER_BYTE
        *reads, writes = [math.prod(shape) * dtype.itemsize for shape in shapes]
        nbytes = work + sum(reads) // _READS_PER_BYTE + writes

        def launch(queue: CpuQueue, places: Sequence[Place], scalars: bytes) -> None:
            a, b, out = places[:3]
            job = partial(
                _quiet_matmul,
                np.ndarray(shapes[0], dtype, a.memory, a.offset, strides[0]),
                np.ndarray(shapes[1], dtype, b.memory, b.offset, strides[1]),
                np.ndarray(shapes[2], dtype, out.memory, out.offset),
            )
            queue.submit(job, nbytes)

        return launch

    def decompose(
        self,
        queue: CpuQueue,
        routine: str,
        operands: Sequence[tuple[Loan, Strided]],
        options: Mapping[str, object],
        borrow: Borrow,
    ) -> list[tuple[object, Strided]]:
        queue.synchronize()
        views = [_view(loan, *described[1:]) for loan, described in operands]
        results: list[tuple[object, Strided]] = []
        for host in decompose_on_host(routine, views, options):
            loan = borrow(host.nbytes)
            kept = _view(loan, host.dtype, host.shape)
            queue.submit(partial(np.copyto, kept, host), host.nbytes)
            results.append((loan, Strided(loan.address, kept.dtype, kept.shape, kept.strides)))
        return results


@np.errstate(all="ignore")
def decompose_on_host(
    routine: str, operands: Sequence[HostArray], options: Mapping[str, object]
) -> list[HostArray]:
    found = getattr(np.linalg, routine)(*operands, **options)
    return [np.asarray(each) for each in (found if isinstance(found, tuple) else [found])]


_quiet_matmul = np.errstate(all="ignore")(np.matmul)


def _view(
    place: Place, dtype: DType, shape: Sequence[int], strides: Sequence[int] | None = None
) -> HostArray:
    return np.ndarray(shape, dtype, place.memory, place.offset, strides)


def _strides(dtype: DType, stack: Matrices) -> list[int]:
    within = (1, stack.leading) if stack.by_columns else (stack.leading, 1)
    return [step * dtype.itemsize for step in (stack.step, *within)]
