"""The last step of every CUDA launch, written out for each number of places."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

from cupy_backends.cuda.api import driver

from xarrgpu._backends.base import Launch

# A loop over the places would take as long as all the rest of this.
_MAKER = """
def make(owner, function, pack_into, arguments, parameters, fixed, groups, group, shared, kept):
    context, (gx, gy, gz), (x, y, z) = owner.context, groups, group

    def launch(queue, operands, scalars, _kept_alive=kept):
        [{places}] = operands
        pack_into(arguments, 0, {addresses}fixed, scalars)
        if current_context() == context:
            launch_kernel(function, gx, gy, gz, x, y, z, shared, queue.pointer, parameters, 0)
        else:
            rest = shared, queue.pointer, parameters, 0
            owner.call(launch_kernel, function, *groups, *group, *rest)

    return launch
"""


@cache
def launch_maker(places: int) -> Callable[..., Launch]:
    """Return `make`. Each launch packs the places' addresses, the `fixed` bytes and the scalars
    into `arguments`, under the device's lock. `parameters` is the address of pointers into that.
    """
    names: dict[str, Any] = {
        "__name__": __name__,
        "current_context": driver.ctxGetCurrent,
        "launch_kernel": driver.launchKernel,
    }
    text = _MAKER.format(
        places=", ".join(f"place{k}" for k in range(places)),
        addresses="".join(f"place{k}.address, " for k in range(places)),
    )
    exec(text, names)
    make: Callable[..., Launch] = names["make"]
    return make
