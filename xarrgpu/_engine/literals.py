"""Small constant arrays that a recipe can hold, where an upload would rule one out."""

from __future__ import annotations

from typing import TYPE_CHECKING

from xarrgpu._dtypes import HostArray
from xarrgpu._engine import known
from xarrgpu._engine.buffer import Buffer
from xarrgpu._engine.expressions import defer
from xarrgpu._engine.form import scalar_form, stored_form
from xarrgpu._engine.layout import dense
from xarrgpu._engine.recording import new_array
from xarrgpu._engine.transfer import upload
from xarrgpu._kernels.uploads import PAYLOAD_BYTES
from xarrgpu._runtime.runtime import Runtime

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray


def literal(runtime: Runtime, host: HostArray) -> ndarray:
    """Return host values that follow from the arguments of the call, in C order."""
    dtype, layout = host.dtype, dense(host.shape)
    if host.size == 1:
        return defer((scalar_form(runtime, dtype), (), (known.as_argument(host),)), layout)
    if not (runtime.scope.get().trace and 0 < host.nbytes <= PAYLOAD_BYTES):
        return upload(runtime, host, dtype, "C")
    values = Buffer()
    values.value = host.flatten()
    code, (_, *parameters) = known.defining(runtime, values)
    return new_array(code, stored_form(runtime, dtype), layout, (), (layout, *parameters))
