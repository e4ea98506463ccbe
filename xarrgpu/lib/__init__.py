"""The parts of `numpy.lib` that work on arrays."""

import typing as _typing

import numpy as _numpy

from xarrgpu._functions import fallback as _fallback
from xarrgpu.lib import stride_tricks

__all__ = ["stride_tricks"]


def __getattr__(name: str) -> _typing.Any:
    return _fallback.missing(_numpy.lib, name)
