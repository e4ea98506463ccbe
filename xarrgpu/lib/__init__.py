"""The parts of `numpy.lib` that work on arrays."""

import typing as _typing

import numpy as _numpy

from xarrgpu._functions import stand_ins as _stand_ins
from xarrgpu.lib import stride_tricks

__all__ = ["stride_tricks"]


def __getattr__(name: str) -> _typing.Any:
    return _stand_ins.missing(_numpy.lib, name)
