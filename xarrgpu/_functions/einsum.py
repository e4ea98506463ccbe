"""Einstein summation, as a series of matrix products and sums."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from xarrgpu._dtypes import DType, canonical
from xarrgpu._engine.layout import broadcasts_to, strided
from xarrgpu._functions import reductions
from xarrgpu._functions.application import check_cast
from xarrgpu._functions.einsum_labels import parse, split_arguments
from xarrgpu._functions.elementwise import astype
from xarrgpu._functions.manipulation import view, with_shape
from xarrgpu._functions.matrix_product import matrix_product, sum_of_products, summed_as
from xarrgpu._functions.operands import ArrayLike, named_dtype, new_shape
from xarrgpu._functions.outputs import deliver, with_output
from xarrgpu._functions.repeated_elements import cast
from xarrgpu._kernels.geometry import Shape

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

__all__ = ["einsum", "einsum_path"]

# Up to this many operands, trying every order of contraction takes a few milliseconds.
_FEW_OPERANDS = 5


class _Term(NamedTuple):
    array: ndarray
    labels: str

    def arranged(self, labels: str) -> ndarray:
        """Return a view with these axes: diagonals for repeated labels, length one for new ones."""
        if labels == self.labels:
            return self.array
        layout = self.array._layout
        extents = dict(zip(self.labels, layout.shape, strict=True))
        strides = dict.fromkeys(labels, 0)
        for label, stride in zip(self.labels, layout.strides, strict=True):
            strides[label] = strides.get(label, 0) + stride
        shape = new_shape([extents.get(label, 1) for label in labels])
        return view(self.array, strided(shape, tuple([strides[label] for label in labels])))

    def shape(self, labels: str) -> Shape:
        return tuple([self.array.shape[self.labels.index(label)] for label in labels])


def einsum(
    *operands: Any,
    out: ArrayLike = None,
    dtype: DTypeLike | None = None,
    order: str = "K",
    casting: Any = "safe",
    optimize: Any = False,
) -> ndarray:
    """Sum products of the operands' elements over the subscripts that the output lacks.

    The operands are always contracted two at a time, in a good order or in the path given.
    """
    text, given = split_arguments(operands)
    arrays = with_output(given, out)
    shapes = tuple([array.shape for array in arrays])
    labels, output, extents = parse(text, shapes)
    shape = new_shape([extents[label] for label in output])
    if out is not None and (out.ndim != len(shape) or not broadcasts_to(shape, out.shape)):
        raise ValueError(f"einsum: out has shape {out.shape}, not {shape}")
    wanted = _checked_dtype(arrays, out, dtype, casting)
    terms = [
        _distinct(
            _Term(
                cast(array, wanted) if len(arrays) > 1 else astype(array, wanted, copy=False),
                its_labels,
            ),
            extents,
        )
        for array, its_labels in zip(arrays, labels, strict=True)
    ]
    for chosen in _path(text, shapes, optimize):
        group = [terms.pop(position) for position in sorted(chosen, reverse=True)]
        term = group.pop()
        while group:
            other = group.pop()
            needed = output + "".join(rest.labels for rest in (*terms, *group))
            term = _contract(term, other, needed, wanted)
        terms.append(term)
    if len(terms) != 1:
        raise ValueError(f"einsum: the path {optimize} leaves {len(terms)} operands, not one")
    result = _summed(terms[0], output).arranged(output)
    if out is not None:
        return deliver(result, out, "einsum", casting)
    if result is arrays[0] and shape:
        result = view(result, result._layout)
    return with_shape(astype(result, wanted, order, copy=False), shape)


def _checked_dtype(
    arrays: Sequence[ndarray], out: ArrayLike, dtype: DTypeLike | None, casting: Any
) -> DType:
    """Casts are judged as in NumPy, even where the device has only a narrower type."""
    outs = [] if out is None else [out]
    named = np.result_type(*[each.dtype for each in (*arrays, *outs)]) if dtype is None else dtype
    for array in arrays:
        check_cast(array.dtype, canonical(named), casting)
    runtime = arrays[0]._runtime
    return runtime.implicit(canonical(named)) if dtype is None else named_dtype(runtime, dtype)


def _only(labels: Iterable[str], among: str) -> str:
    return "".join(label for label in labels if label in among)


def _except(labels: Iterable[str], among: str) -> str:
    return "".join(label for label in labels if label not in among)


def _distinct(term: _Term, extents: dict[str, int]) -> _Term:
    """Take the diagonals, and drop the axes that are only broadcast."""
    own = dict(zip(term.labels, term.array.shape, strict=True))
    labels = "".join(label for label, extent in own.items() if extent == extents[label])
    return _Term(term.arranged(labels), labels)


def _summed(term: _Term, needed: str) -> _Term:
    axes = tuple([axis for axis, label in enumerate(term.labels) if label not in needed])
    if not axes:
        return term
    dtype = term.array.dtype
    total = reductions.sum(term.array, axes, summed_as(dtype))
    return _Term(astype(total, dtype, copy=False), _only(term.labels, needed))


def _contract(left: _Term, right: _Term, needed: str, dtype: DType) -> _Term:
    """Multiply two terms, and sum over the labels that are not needed later."""
    left, right = _summed(left, needed + right.labels), _summed(right, needed + left.labels)
    shared = _only(left.labels, right.labels)
    stack, inner = _only(shared, needed), _except(shared, needed)
    rows, columns = _except(left.labels, shared), _except(right.labels, shared)
    if not inner:
        labels = _only(dict.fromkeys(needed), left.labels + right.labels)
        return _Term(left.arranged(labels) * right.arranged(labels), labels)
    if not rows and not columns:
        axes = tuple(map(left.labels.index, inner))
        return _Term(sum_of_products(left.array, right.arranged(left.labels), axes, dtype), stack)
    shape = new_shape((*left.shape(stack + rows), *right.shape(columns)))
    first, second = left.arranged(stack + rows + inner), right.arranged(stack + columns + inner)
    product = matrix_product(first, second, len(stack), len(inner), dtype, shape)
    return _Term(product, stack + rows + columns)


def _path(text: str, shapes: tuple[Shape, ...], optimize: Any) -> Sequence[Sequence[int]]:
    if isinstance(optimize, list | tuple) and optimize and optimize[0] == "einsum_path":
        return optimize[1:]
    if len(shapes) <= 2:
        return [range(len(shapes))]
    return _good_path(text, shapes)


@lru_cache(1024)
def _good_path(text: str, shapes: tuple[Shape, ...]) -> Sequence[Sequence[int]]:
    method = "optimal" if len(shapes) <= _FEW_OPERANDS else "greedy"
    # Under a memory limit NumPy gives up on pairs, and leaves the rest to one loop over everything.
    path, _ = np.einsum_path(text, *_stand_ins(shapes), optimize=(method, sys.maxsize))
    return path[1:]


def _stand_ins(shapes: Iterable[Shape]) -> list[Any]:
    return [np.broadcast_to(False, shape) for shape in shapes]


def einsum_path(*operands: Any, optimize: Any = "greedy") -> tuple[list[Any], str]:
    """Return NumPy's order of contraction for operands of these shapes, and its description."""
    text, given = split_arguments(operands)
    shapes = [each.shape if hasattr(each, "shape") else np.shape(each) for each in given]
    return np.einsum_path(text, *_stand_ins(shapes), optimize=optimize)
