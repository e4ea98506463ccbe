"""Recognises built-in callers, by the name at the call.

`bytearray` takes anything that is no buffer for a sequence of bytes, and NumPy's `shuffle` swaps
the rows of any array but its own through views. Such callers use the hooks that all other code
uses, and have no frames, so only the caller's bytecode tells them apart.
"""

from __future__ import annotations

import dis
import inspect
import sys
from functools import lru_cache
from types import CodeType, FrameType, ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from xarrgpu._array.ndarray import ndarray

_CALLS = ("PRECALL", "CALL", "CALL_KW")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
_NOT_OTHERS = ("__main__", "numpy", "xarrgpu")


def refuse_numpy_shuffle(caller: FrameType | None) -> None:
    """Raise if the length of an array of rows is wanted by a compiled `shuffle`."""
    if caller and calls(caller, "shuffle"):
        raise TypeError(
            "NumPy's shuffle would duplicate the rows of a device array: use "
            "xarrgpu.random.shuffle(x), or x[...] = x[rng.permutation(len(x))]"
        )


def is_read_by_bytearray(x: ndarray, caller: FrameType | None) -> bool:
    """Tell whether `x` is iterated for `bytearray(x)`, or for the `extend` of one."""
    if caller is None:
        return False
    names = caller.f_code.co_names
    if "bytearray" in names and callee(caller) == ("bytearray",):
        return True
    # Bytes give the same either way, and what is no integer raises.
    if "extend" not in names or x.ndim != 1 or x.dtype.kind not in "iu" or x.itemsize == 1:
        return False
    variable, *attributes = callee(caller)
    if attributes[-1:] != ["extend"]:
        return False
    owner = caller.f_locals.get(variable, caller.f_globals.get(variable))
    for name in attributes[:-1]:
        owner = inspect.getattr_static(owner, name, None)
    return isinstance(owner, bytearray)


def calls(frame: FrameType, *names: str) -> bool:
    """Tell whether the frame is calling a function or a method of one of these names."""
    return any(map(frame.f_code.co_names.__contains__, names)) and callee(frame)[-1] in names


def tests_a_class(frame: FrameType) -> bool:
    """Tell whether the frame is in `isinstance`, or in a class pattern of a `match`."""
    is_pattern = frame.f_code.co_code[frame.f_lasti] == dis.opmap["MATCH_CLASS"]
    return is_pattern or calls(frame, "isinstance")


def package_called(frame: FrameType) -> tuple[str | None, str]:
    """Return the name that a frame is calling, after its package if that is another library."""
    first, *attributes = name = callee(frame)
    found = frame.f_globals.get(first) if first not in frame.f_code.co_varnames else None
    for attribute in attributes:
        if type(found) is ModuleType:
            found = vars(found).get(attribute, found)
    module = found.__name__ if type(found) is ModuleType else getattr(found, "__module__", None)
    package = str(module or "builtins").partition(".")[0]
    is_other = not (package in sys.stdlib_module_names or package in _NOT_OTHERS)
    return package if is_other else None, name[-1]


def is_formatting(frame: FrameType) -> bool:
    """Tell whether the value that the frame is computing goes straight into an f-string."""
    later = (each for each in dis.get_instructions(frame.f_code) if each.offset > frame.f_lasti)
    return next((each.opname.startswith(("FORMAT_", "CONVERT_VALUE")) for each in later), False)


def callee(frame: FrameType) -> tuple[str, ...]:
    return _callee_at(frame.f_code, frame.f_lasti)


@lru_cache(256)
def _callee_at(code: CodeType, offset: int) -> tuple[str, ...]:
    """Return the parts of the dotted name that is called. The first is empty if it is no name."""
    *earlier, call = [each for each in dis.get_instructions(code) if each.offset <= offset]
    attributes: list[str] = []
    if call.opname not in _CALLS or (start := _start(call)) is None:
        return ("",)
    # The callee starts where the call does, and its arguments start later.
    for each in reversed(earlier):
        if each.opname in _ATTRIBUTES and _start(each) == start:
            attributes.insert(0, each.argval)
        elif "LOAD_" in each.opname and each.opname != "LOAD_CONST" and _start(each) == start:
            # An instruction may load two variables, of which only one has its position.
            return (each.argval if isinstance(each.argval, str) else "", *attributes)
        elif attributes and each.opname != "EXTENDED_ARG":
            # A load may be fused with the instruction before it, and then has that one's position.
            is_fused = "_LOAD_FAST" in each.opname
            return (each.argval[1] if is_fused else "", *attributes)
        elif each.opname in ("CALL", "CALL_KW") and _start(each) == start:
            break
    return ("", *attributes)


def _start(instruction: dis.Instruction) -> tuple[int | None, int] | None:
    place = instruction.positions
    return None if place is None or place.col_offset is None else (place.lineno, place.col_offset)
