"""What the CPU backend calls for an operation that NumPy lacks, or where the standard differs."""

from __future__ import annotations

import numpy as np

from xarrgpu._dtypes import FLOAT32, HostArray


def from_parts(real: HostArray, imag: HostArray) -> HostArray:
    result = np.empty(np.broadcast(real, imag).shape, real.dtype)
    result.real, result.imag = real.real, imag.real
    return result


def half_power(x: HostArray) -> HostArray:
    result: HostArray = np.sqrt(x, out=np.empty_like(x))
    np.copyto(result, x, where=x == -np.inf)
    return np.abs(result, out=result)


def bessel_i0(x: HostArray) -> HostArray:
    return np.i0(x.astype(np.promote_types(x.dtype, FLOAT32))).astype(x.dtype)
