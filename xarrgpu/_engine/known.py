"""Buffers whose values the host *knows*. It then has them in the buffer's `value`, as one of these:

- NumPy's scalar, for a scalar result;
- a flat array that owns its data: a *copy*. If it is small it is replaced, and never changed;
- a view of the memory itself, on a device whose memory is the host's.

A scalar or a small copy may be all there is, until a kernel needs the buffer. A write that the host
does not follow sets `value` to None, once the device has the old values.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Final, final

import numpy as np

from xarrgpu import _settings
from xarrgpu._dtypes import DType, HostArray
from xarrgpu._engine import costs
from xarrgpu._engine.buffer import Buffer
from xarrgpu._engine.deferred import Deferred
from xarrgpu._engine.form import scalar_form
from xarrgpu._engine.instructions import ANY, Instruction, Role, instruction, mapping
from xarrgpu._engine.layout import SCALAR, dense
from xarrgpu._engine.planning import remember_plan
from xarrgpu._engine.tape import Tape
from xarrgpu._engine.tensor import Tensor, settled
from xarrgpu._kernels.program import slot_bytes
from xarrgpu._kernels.uploads import PAYLOAD_BYTES, upload_launch
from xarrgpu._runtime.observing import Label, labelled
from xarrgpu._runtime.runtime import Runtime
from xarrgpu._runtime.scope import Scope
from xarrgpu._runtime.stressing import stressors

# Among the facts: an instruction without inputs that gives the values, and its parameters.
FORMULA: Final = "formula"
# The length of the chain of the host's results that led to them, counted from `reads.mark`.
DEPTH: Final = "depth"

_ARE_KEPT: Final[bool] = _settings.keeps_small_arrays()


@final
class _Reads:
    """Each read by the host moves a mark past every depth."""

    __slots__ = ("mark",)

    def __init__(self) -> None:
        self.mark = 0

    def note(self) -> None:
        self.mark += costs.LONGEST_HOST_CHAIN


reads: Final = _Reads()


def is_small(nbytes: int) -> bool:
    most: int = costs.KNOWN_BYTES
    return nbytes <= most and most > 0 and _ARE_KEPT


def may_know(runtime: Runtime, nbytes: int) -> bool:
    """Tell whether the host may keep so many bytes in place of the device."""
    return is_small(nbytes) and not (runtime.is_eager or stressors or runtime.closed_because)


def is_only_known(buffer: Buffer) -> bool:
    """Tell whether the device has neither its values nor work that gives them."""
    has_none = buffer.allocation is None and buffer.deferred is None
    return has_none and not buffer.tape.is_open and buffer.value is not None


def replace(buffer: Buffer, old: Any, new: Any, facts: dict[Any, Any] | None) -> bool:
    """Write to a buffer that is only known and still holds `old`, or else return False.

    No call lies between the tests and the stores, where a signal's handler could use the buffer.
    """
    if buffer.allocation is not None or buffer.deferred is not None or buffer.tape.is_open:
        return False
    if buffer.value is not old:
        return False
    buffer.value, buffer.facts = new, facts
    return True


def is_default(runtime: Runtime, scope: Scope) -> bool:
    """What is only known has the default stream and pool, so the others get all their work."""
    default = runtime.default_scope
    return scope.stream is default.stream and scope.pool is default.pool


def values_of(array: Tensor) -> HostArray | None:
    """Return the values of a small array if the host knows them. Read them at once."""
    layout, value, form = settled(array)._layout, array._buffer.value, array._form
    if value is None:
        return None
    if layout is SCALAR:
        return np.asarray(value)
    # A replay may find other values, and another library may change the memory itself.
    if value.base is not None or form.runtime.scope.get().trace:
        return None
    if not layout.size or not is_small(layout.size * form.itemsize):
        return None
    strides = [stride * form.itemsize for stride in layout.strides]
    return np.ndarray(layout.shape, form.dtype, value, array._offset, strides)


def all_values(buffer: Buffer, dtype: DType) -> HostArray | None:
    """The same for a whole buffer of that type, outside a trace."""
    value = buffer.value
    if value is None or value.base is not None or value.dtype != dtype or not value.size:
        return None
    return np.asarray(value) if is_small(value.nbytes) else None


def bounds_of(values: HostArray) -> tuple[int, int]:
    """Return the least and the greatest of a few integers."""
    numbers = values.ravel().tolist()
    return min(numbers), max(numbers)


def is_known(array: Tensor) -> bool:
    """Tell whether it has its values on the host alone, and so nothing to launch."""
    return is_only_known(settled(array)._buffer)


def as_argument(value: Any) -> bytes:
    """Return NumPy's scalar, or an array of one element, as a kernel takes it."""
    return value.tobytes().ljust(slot_bytes(value.dtype), b"\0")  # type: ignore[no-any-return]


def defining(runtime: Runtime, buffer: Buffer) -> tuple[Instruction, Sequence[Any]]:
    """Return the instruction that gives the device a known buffer's values, with its parameters."""
    value, facts = buffer.value, buffer.facts
    if isinstance(value, np.generic):
        program = scalar_form(runtime, value.dtype).program
        return mapping(program, True, 0), (SCALAR, 0, as_argument(value))
    if facts and FORMULA in facts:
        return facts[FORMULA]  # type: ignore[no-any-return]
    dtypes, layout, nbytes = (value.dtype,), dense(value.shape), value.nbytes
    if not nbytes:
        return instruction(Role.DECLARE, 0, dtypes, (True,), ANY, 0), (layout, 0)
    key = upload_launch, nbytes
    launch = runtime.plans.get(key) or remember_plan(
        runtime, key, labelled(upload_launch(runtime, nbytes), Label("upload", "upload", nbytes))
    )
    payload = value.tobytes().ljust(PAYLOAD_BYTES, b"\0")
    return instruction(Role.CALL, 0, dtypes, (True,), ANY, 0), (layout, 0, payload, launch)


def repeat_definitions(tape: Tape, operands: Sequence[Buffer]) -> bool:
    """Enter the operands as they were at this point before, if that was all that held an entry up.

    A loop that makes a small operand at each step then costs no search. Needs the device's lock.
    """
    has_defined = False
    for buffer in operands:
        if buffer.tape is tape or tape.admit(buffer):
            continue
        value, last, first = buffer.value, tape.node, tape.count
        if last is None or tape.is_watched or not is_only_known(buffer):
            return False
        if not (isinstance(value, np.generic) or is_default(tape.runtime, tape.scope)):
            return False
        code, parameters = defining(tape.runtime, buffer)
        node = last.following(code, (), first)
        if node is None or tape.node is not last or tape.count != first:
            return False
        if buffer.value is not value or buffer.tape.is_open:
            return False
        buffer.slot, tape.node, tape.count = first, node, first + 1
        buffer.tape = buffer.written_on = tape
        tape.parameters += parameters
        tape.buffers.append(buffer)
        has_defined = True
    return has_defined


def deferred_for(scope: Scope, buffer: Buffer) -> Deferred:
    """Return the same as work that can go on a tape. Needs the device's lock."""
    runtime = scope.stream._runtime
    code, parameters = defining(runtime, buffer)
    owner = scope if isinstance(buffer.value, np.generic) else runtime.default_scope
    return Deferred(code, [], (buffer,), parameters, owner)


def forget_small(buffer: Buffer) -> None:
    """For one that has memory, to which a library may write that takes it for a private copy."""
    value = buffer.value
    if value is not None and is_small(value.nbytes):
        buffer.value = None
