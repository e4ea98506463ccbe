"""What a backend's numerical libraries provide. Arguments arrive checked, and are never empty."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

from xarrgpu._dtypes import DType

if TYPE_CHECKING:
    from xarrgpu._backends.base import Launch, Memory, Place


class Matrices(NamedTuple):
    """A stack of matrices as BLAS reads it, with distances in elements."""

    # Whether the columns are contiguous, and not the rows.
    by_columns: bool
    # From one contiguous row or column to the next, and from one matrix to the next.
    leading: int
    step: int


class Product(NamedTuple):
    """`batch` products of a `rows` by `inner` matrix and an `inner` by `columns` one."""

    dtype: DType
    batch: int
    rows: int
    inner: int
    columns: int
    left: Matrices
    right: Matrices


class Transform(NamedTuple):
    """An unscaled Fourier transform of each of `batch` contiguous signals of shape `lengths`.

    If one side is real, the other holds the first `lengths[-1] // 2 + 1` terms of the last axis.
    """

    source: DType
    target: DType
    batch: int
    lengths: tuple[int, ...]
    inverse: bool

    def shape(self, dtype: DType) -> tuple[int, ...]:
        """Return the shape of the side that has type `dtype`."""
        *others, last = self.lengths
        is_halved = dtype.kind == "c" and self.source != self.target
        return (self.batch, *others, last // 2 + 1 if is_halved else last)


class Factorisation(NamedTuple):
    """Of one square matrix: by Cholesky's method, or by LU to solve for `columns` right sides."""

    routine: Literal["cholesky", "solve"]
    dtype: DType
    rows: int
    columns: int


class Strided(NamedTuple):
    """An array in a loan, with strides in bytes."""

    address: int
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]


@dataclass(eq=False)
class Loan:
    """Pool memory that a library may use, on the queue of its call, while it holds this object."""

    memory: Memory
    offset: int
    address: int
    nbytes: int


Borrow: TypeAlias = Callable[[int], Loan]


class Libraries(ABC):
    product_dtypes: frozenset[DType]

    @abstractmethod
    def product(self, product: Product) -> Launch:
        """Return the launch whose places are the two operands, then a contiguous result."""

    def transform(self, transform: Transform, target: Place) -> tuple[Launch, int]:
        """Return a launch, and the bytes of work area that it needs.

        Its places are the source, the target and the work area. A transform to real values may
        overwrite its source. Only a GPU's libraries are asked.
        """
        raise NotImplementedError

    def factorisation(self, factorisation: Factorisation) -> tuple[Launch, int]:
        """Return a launch, and the bytes of work area that it needs.

        Its places are two int32, the first of which gets 0 on success, the work area, the matrix,
        and any right sides, both by columns. Solutions replace those; a Cholesky factor, the lower
        triangle. Only a GPU's libraries are asked.
        """
        raise NotImplementedError

    @abstractmethod
    def decompose(
        self,
        queue: Any,
        routine: str,
        operands: Sequence[tuple[Loan, Strided]],
        options: Mapping[str, object],
        borrow: Borrow,
    ) -> list[tuple[object, Strided]]:
        """Run the routine of that name in `numpy.linalg`, and return its results.

        All its memory comes from `borrow`. Each result is paired with whatever keeps its loan
        alive. It may wait and compile, so the device's lock is not held.
        """
