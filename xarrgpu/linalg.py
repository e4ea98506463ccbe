"""Linear algebra: the Array API standard's extension, and the rest of `numpy.linalg`."""

import typing as _typing

import numpy as _numpy
from numpy.linalg import LinAlgError

from xarrgpu._functions import stand_ins as _stand_ins
from xarrgpu._functions.decompositions import (
    cholesky,
    det,
    eig,
    eigh,
    eigvals,
    eigvalsh,
    qr,
    slogdet,
    svd,
    svdvals,
)
from xarrgpu._functions.linalg_variants import cross, diagonal, outer, trace
from xarrgpu._functions.manipulation import matrix_transpose
from xarrgpu._functions.matrix_chains import matrix_power, multi_dot
from xarrgpu._functions.norms import cond, matrix_norm, norm, vector_norm
from xarrgpu._functions.products import matmul, tensordot, vecdot
from xarrgpu._functions.solving import inv, lstsq, matrix_rank, pinv, solve, tensorinv, tensorsolve

__all__ = [
    "LinAlgError",
    "cholesky",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "lstsq",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "multi_dot",
    "norm",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "tensordot",
    "tensorinv",
    "tensorsolve",
    "trace",
    "vecdot",
    "vector_norm",
]


def __getattr__(name: str) -> _typing.Any:
    return _stand_ins.missing(_numpy.linalg, name)
