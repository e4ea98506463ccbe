"""A second device, for checking that work stays with its operands."""

import functools

from xarrgpu._backends.cpu import CpuDriver
from xarrgpu._runtime.device import Device


@functools.cache
def other_device():
    """Unlike the variant `cpu-numba`, it compiles nothing for small arrays."""
    return Device._create(CpuDriver(), "cpu-other")
