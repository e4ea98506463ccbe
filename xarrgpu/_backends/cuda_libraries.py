"""cuBLAS, cuFFT and cuSOLVER, through CuPy. Each is loaded when it is first needed."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, cast
from weakref import ref

import cupy
import numpy as np
from cupy_backends.cuda.api import runtime

from xarrgpu._backends.base import Launch, Place, Signal
from xarrgpu._backends.cuda_targets import suits_cupy
from xarrgpu._backends.libraries import (
    Borrow,
    Factorisation,
    Libraries,
    Loan,
    Product,
    Strided,
    Transform,
)
from xarrgpu._backends.library_handles import HandlePool
from xarrgpu._dtypes import COMPLEX64, COMPLEX128, FLOAT16, FLOAT32, FLOAT64, real_part
from xarrgpu._errors import OutOfMemoryError

if TYPE_CHECKING:
    from xarrgpu._backends.cuda import CudaDriver
    from xarrgpu._backends.cuda_queue import CudaQueue

_DATA_TYPES = {
    FLOAT16: runtime.CUDA_R_16F,
    FLOAT32: runtime.CUDA_R_32F,
    FLOAT64: runtime.CUDA_R_64F,
    COMPLEX64: runtime.CUDA_C_32F,
    COMPLEX128: runtime.CUDA_C_64F,
}
# The factors 1 and 0, in the type in which each type's products are added up.
_FACTORS = {dtype: np.array([1, 0], np.promote_types(dtype, FLOAT32)) for dtype in _DATA_TYPES}
_FACTOR_ADDRESSES = {dtype: (a.ctypes.data, a[1:].ctypes.data) for dtype, a in _FACTORS.items()}
# cuBLAS's math mode without TF32, and with no partial sums in float16.
_FULL_PRECISION = 16
# cuBLAS's statuses NOT_INITIALIZED and ALLOC_FAILED.
_NO_ROOM_FOR_A_HANDLE = (1, 3)
# cuFFT's letter for each type, from which it names its transforms.
_FFT_LETTERS = {FLOAT32: "R", FLOAT64: "D", COMPLEX64: "C", COMPLEX128: "Z"}
_MAX_PLANS = 32
# LAPACK's letter for each type that is factorised.
_LAPACK_LETTERS = {FLOAT64: "d", COMPLEX128: "z"}
# cuBLAS's CUBLAS_FILL_MODE_LOWER and CUBLAS_OP_N, which cuSOLVER shares.
_LOWER = _UNTRANSPOSED = 0
# The routines that fail on some finite matrices. Asking CuPy whether one did waits for the stream.
_FALLIBLE = frozenset(("cholesky", "eig", "eigh", "eigvals", "eigvalsh", "inv", "solve", "svd"))


class _LastDecomposition(threading.local):
    """CuPy has one cuSOLVER handle and one cuBLAS handle for each thread, whatever the stream."""

    queue: ref[CudaQueue] | None = None
    end: Signal | None = None


class CudaLibraries(Libraries):
    product_dtypes = frozenset(_DATA_TYPES)

    def __init__(self, owner: CudaDriver) -> None:
        self._driver = owner
        # CuPy's own cache would keep each plan's work area, and share it between streams.
        self._plans: dict[Transform, tuple[Any, int]] = {}
        self._blas_handles = HandlePool(_new_blas_handle, _destroy_blas_handle)
        self._last = _LastDecomposition()

    def release(self) -> None:
        self._plans.clear()
        self._blas_handles.clear()

    def product(self, product: Product) -> Launch:
        dtype, batch, rows, inner, columns, left, right = product
        blas, kind, (one, zero) = cupy.cuda.cublas, _DATA_TYPES[dtype], _FACTOR_ADDRESSES[dtype]
        is_double = real_part(dtype) == FLOAT64
        precision = blas.CUBLAS_COMPUTE_64F if is_double else blas.CUBLAS_COMPUTE_32F

        # A single product takes the routine that has no steps and no count.
        gemm = blas.gemmStridedBatchedEx if batch > 1 else blas.gemmEx
        first, second, third, count = (
            (each,) if batch > 1 else () for each in (right.step, left.step, rows * columns, batch)
        )

        def multiply(queue: CudaQueue, places: Sequence[Place]) -> None:
            lease = self._blas_handles.lease(queue)
            # cuBLAS stores by columns, so it is asked for the transpose: right.T @ left.T.
            with queue.handle:
                gemm(
                    lease.handle,
                    blas.CUBLAS_OP_T if right.by_columns else blas.CUBLAS_OP_N,
                    blas.CUBLAS_OP_T if left.by_columns else blas.CUBLAS_OP_N,
                    *(columns, rows, inner),
                    one,
                    *(places[1].address, kind, right.leading, *first),
                    *(places[0].address, kind, left.leading, *second),
                    zero,
                    *(places[2].address, kind, columns, *third),
                    *count,
                    precision,
                    blas.CUBLAS_GEMM_DEFAULT,
                )
            # Only the default stream is sure to be there later, and it is spared the event.
            lease.end = queue.record() if queue.pointer else queue

        return lambda queue, places, _: self._driver.call(multiply, queue, places)

    def transform(self, transform: Transform, target: Place) -> tuple[Launch, int]:
        cufft, key = cupy.cuda.cufft, transform._replace(inverse=False)
        plan, work_bytes = self._plans.get(key) or self._driver.call(self._plan, key, target)
        direction = cufft.CUFFT_INVERSE if transform.inverse else cufft.CUFFT_FORWARD
        set_stream, set_work_area = map(_plan_setter, ("cufftSetStream", "cufftSetWorkArea"))
        run = getattr(cufft, f"exec{_kind_of(transform)}")
        options = (direction,) if transform.source == transform.target else ()

        def execute(queue: CudaQueue, places: Sequence[Place]) -> None:
            cufft.check_result(set_stream(plan.handle, queue.pointer))
            cufft.check_result(set_work_area(plan.handle, places[2].address))
            run(plan.handle, places[0].address, places[1].address, *options)

        return lambda queue, places, _: self._driver.call(execute, queue, places), work_bytes

    def _plan(self, transform: Transform, placeholder: Place) -> tuple[Any, int]:
        cufft, sizes = cupy.cuda.cufft, [0]
        kind = getattr(cufft, f"CUFFT_{_kind_of(transform)}")

        def measure(nbytes: int) -> Any:
            # Every execution sets its own work area, so this one is never touched.
            sizes.append(nbytes)
            return self._pointer(placeholder.address, nbytes, None)

        contiguous = (None, 1, 0)
        with cupy.cuda.using_allocator(measure):
            plan = cufft.PlanNd(
                transform.lengths, *contiguous, *contiguous, kind, transform.batch, "C", -1, None
            )
        # cuFFT fills a plan's tables on the default stream, which our other streams do not follow.
        runtime.streamSynchronize(0)
        if len(self._plans) >= _MAX_PLANS:
            self._plans.clear()
        made = self._plans[transform] = plan, max(sizes)
        return made

    def factorisation(self, factorisation: Factorisation) -> tuple[Launch, int]:
        routine, dtype, n, columns = factorisation
        solver, current_handle = cupy.cuda.cusolver, cupy.cuda.device.get_cusolver_handle
        # The routines agree in their arguments, except that LU has two extents and its pivots.
        name, first = ("potrf", _LOWER) if routine == "cholesky" else ("getrf", n)
        measure, factor, substitute = (
            getattr(solver, _LAPACK_LETTERS[dtype] + each)
            for each in (f"{name}_bufferSize", name, "getrs")
        )
        elements = self._driver.call(lambda: measure(current_handle(), first, n, 0, n))
        used = elements * dtype.itemsize

        def cholesky(status: int, work: int, matrix: int) -> None:
            factor(current_handle(), first, n, matrix, n, work, elements, status)

        # The pivots follow cuSOLVER's own part of the work area.
        def solve(status: int, work: int, matrix: int, sides: int) -> None:
            handle, pivots = current_handle(), work + used
            factor(handle, first, n, matrix, n, work, pivots, status)
            substitute(handle, _UNTRANSPOSED, n, columns, matrix, n, pivots, sides, n, status + 4)

        def launch(queue: CudaQueue, places: Sequence[Place], scalars: bytes) -> None:
            call = cholesky if routine == "cholesky" else solve
            self._with_solver(queue, partial(call, *[place.address for place in places]))

        return launch, used + 4 * n

    def decompose(
        self,
        queue: CudaQueue,
        routine: str,
        operands: Sequence[tuple[Loan, Strided]],
        options: Mapping[str, object],
        borrow: Borrow,
    ) -> list[tuple[object, Strided]]:
        card = self._driver._architecture
        if not suits_cupy(card, self._driver._supported):
            # NumPy's routine then runs on the host.
            raise NotImplementedError(f"CuPy needs a newer CUDA toolkit to compile for sm_{card}")
        errstate = import_module("cupyx").errstate

        def allocate(nbytes: int) -> Any:
            loan = borrow(nbytes)
            return self._pointer(loan.address, nbytes, loan)

        def run() -> Any:
            arrays = [
                cupy.ndarray(shape, dtype, self._pointer(address, loan.nbytes, loan), strides)
                for loan, (address, dtype, shape, strides) in operands
            ]
            errors = errstate(linalg="raise" if routine in _FALLIBLE else "ignore")
            with cupy.cuda.using_allocator(allocate), errors:
                return getattr(cupy.linalg, routine)(*arrays, **options)

        found = self._with_solver(queue, run)
        return [
            (each, Strided(each.data.ptr, each.dtype, each.shape, each.strides))
            for each in (found if isinstance(found, tuple) else [found])
        ]

    def _with_solver(self, queue: CudaQueue, work: Callable[[], Any]) -> Any:
        """Call `work`, which uses this thread's handles, once no other queue has work of theirs."""

        def on_queue() -> Any:
            with queue.handle:
                return work()

        last = self._last
        if last.end is not None and last.queue is not None and last.queue() is not queue:
            last.end.synchronize()
        try:
            return self._driver.call(on_queue)
        finally:
            last.queue, last.end = ref(queue), queue.record()

    def _pointer(self, address: int, nbytes: int, owner: object) -> Any:
        memory = cupy.cuda.UnownedMemory(address, nbytes, owner, self._driver.index)
        return cupy.cuda.MemoryPointer(memory, 0)


def _new_blas_handle() -> int:
    """Return a handle whose modes no other code can change."""
    blas = cupy.cuda.cublas
    try:
        handle: int = blas.create()
    except blas.CUBLASError as error:
        if error.status not in _NO_ROOM_FOR_A_HANDLE:
            raise
        raise OutOfMemoryError(
            f"cuBLAS could not start ({error}), as happens when the device's memory is full. "
            "Free some arrays, and call xarrgpu.Pool.current().trim()."
        ) from error
    blas.setMathMode(handle, _FULL_PRECISION)
    return handle


def _destroy_blas_handle(handle: int) -> None:
    cupy.cuda.cublas.destroy(handle)


def _kind_of(transform: Transform) -> str:
    return f"{_FFT_LETTERS[transform.source]}2{_FFT_LETTERS[transform.target]}"


@cache
def _plan_setter(name: str) -> Callable[[int, int], int]:
    """Return a function that CuPy does not wrap, from the cuFFT that CuPy loaded."""
    path = import_module("cuda.pathfinder").load_nvidia_dynamic_lib("cufft").abs_path
    function: Any = getattr(ctypes.CDLL(path), name)
    function.argtypes = (ctypes.c_int, ctypes.c_void_p)
    return cast(Callable[[int, int], int], function)
