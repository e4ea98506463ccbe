"""Leaves pandas objects to pandas, in the calls where NumPy does so.

Uploading one would drop its labels, and count the NaNs that its own methods skip.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from xarrgpu._functions.round_trip import downloaded
from xarrgpu._tensor.layout import SCALAR
from xarrgpu._tensor.tensor import Tensor

# Besides the ufuncs, these call the object's own method, or return an object like it.
DELEGATING = frozenset(
    """all amax amin any argmax argmin argsort around clip cumprod cumsum fix max mean min prod
    repeat round searchsorted squeeze std sum take transpose var""".split()  # noqa: SIM905
)


def is_pandas_object(operand: Any) -> bool:
    return hasattr(type(operand), "__pandas_priority__")


def belongs_to_pandas(operands: Iterable[Any]) -> bool:
    """Tell whether there is a pandas object among the operands, and no device array but scalars."""
    found = False
    for operand in operands:
        if isinstance(operand, Tensor):
            if operand._layout is not SCALAR:
                return False
        elif is_pandas_object(operand):
            found = True
    return found


def call_for_pandas(
    function: Callable[..., Any], args: Sequence[Any], options: Mapping[str, Any]
) -> Any:
    return function(*downloaded(args), **downloaded(options))
