"""Fourier transforms: the Array API standard's extension, and the rest of `numpy.fft`."""

import typing as _typing

import numpy as _numpy

from xarrgpu._functions import stand_ins as _stand_ins
from xarrgpu._functions.fourier import (
    fft,
    fft2,
    fftn,
    hfft,
    ifft,
    ifft2,
    ifftn,
    ihfft,
    irfft,
    irfft2,
    irfftn,
    rfft,
    rfft2,
    rfftn,
)
from xarrgpu._functions.frequencies import fftfreq, fftshift, ifftshift, rfftfreq

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]


def __getattr__(name: str) -> _typing.Any:
    return _stand_ins.missing(_numpy.fft, name)
