"""Puts a whole test on one device."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from xarrgpu._runtime import device as devices
from xarrgpu._runtime.device import Device


@contextlib.contextmanager
def as_default(device: Device) -> Iterator[None]:
    """Make `device` current here, and the default of the threads that start from nothing."""
    former = devices._default
    devices.set_default_device(device)
    try:
        with device:
            yield
    finally:
        devices.set_default_device(former)
