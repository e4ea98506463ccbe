"""Holds the CPU backend to one form of its kernels, whatever would pay."""

import contextlib
import functools
from unittest import mock

from xarrgpu._backends.cpu import CpuDriver
from xarrgpu._kernels import host_tiers
from xarrgpu._kernels.host_scripts import Script
from xarrgpu._runtime.device import Device

TIERS = ("numpy", "llvm", "numba")


def _tiered(chosen, account, seconds, slow, fast):
    """Unlike the real one, this lets a failure to compile be seen."""
    return fast() if account.compiler in chosen else slow()


@contextlib.contextmanager
def held_to(tier):
    """`numba` compiles whatever it might, and leaves the rest to NumPy."""
    chosen = {"numpy": [], "llvm": [host_tiers.LLVM], "numba": [host_tiers.NUMBA]}[tier]
    with contextlib.ExitStack() as stack:
        for name, value in [
            ("tiered", functools.partial(_tiered, chosen)),
            ("CREDIT.grants", lambda *_: tier == "numba"),
            ("_NESTED_ROW", 1 << 62),
        ]:
            stack.enter_context(mock.patch(f"xarrgpu._kernels.host_generators.{name}", value))
        if tier != "llvm":
            stack.enter_context(mock.patch.object(Script, "fewest", 1 << 62))
        yield


@functools.cache
def _device_for(tier):
    return Device._create(CpuDriver(), f"cpu on {tier}")


@contextlib.contextmanager
def on(tier):
    """The same, on a device that has the plans of no other tier."""
    with held_to(tier), _device_for(tier) as device:
        yield device
