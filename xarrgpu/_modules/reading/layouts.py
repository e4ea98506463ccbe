"""Lays out structs and enums as the compilers do."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from xarrgpu._modules.reading.integers import evaluate
from xarrgpu._modules.reading.tokens import Item, UnreadableError, split
from xarrgpu._modules.signature import Element

# NumPy visits every nested field to compare or print a dtype, and has 32 bits for its size.
_MOST_FIELDS = 1024
_MOST_DEPTH = 32
_MOST_BYTES = 2**31 - 1


def struct_of(members: Iterable[tuple[str, Element, Sequence[int | str]]]) -> Element:
    """Each member has a name, an element, and its extents or "*"."""
    fields: dict[str, tuple[np.dtype, int]] = {}
    end, alignment, count = 0, 1, 0
    for name, element, layers in members:
        if not name or element.dtype is None or "*" in layers or 0 in layers:
            raise UnreadableError("a struct has a field that NumPy cannot hold")
        offset = end + -end % element.alignment
        extents = [int(extent) for extent in layers[:_MOST_DEPTH]]
        end = offset + element.size * math.prod(extents)
        alignment = max(alignment, element.alignment)
        depths = list(_depths(element.dtype))
        count += len(depths)
        is_deep = max(*depths, len(layers)) >= _MOST_DEPTH - 1
        if is_deep or count > _MOST_FIELDS or end + alignment > _MOST_BYTES:
            raise UnreadableError("a struct is too large")
        fields[name] = np.dtype((element.storage, tuple(extents))), offset
    if not fields:
        raise UnreadableError("a struct has no fields")
    size = end + -end % alignment
    formats, offsets = zip(*fields.values(), strict=True)
    layout = {"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": size}
    return Element("", np.dtype(layout), 1, size, alignment)  # type: ignore[call-overload]


def _depths(dtype: np.dtype) -> Iterator[int]:
    """Yield how deep each of its numbers, or arrays of them, lies in structs."""
    waiting = [(dtype, 0)]
    while waiting:
        dtype, depth = waiting.pop()
        if dtype.subdtype:
            waiting.append((dtype.base, depth))
        elif dtype.names:
            waiting += [(dtype[name], depth + 1) for name in dtype.names]
        else:
            yield depth


def enum_of(enumerators: Sequence[Item]) -> Element:
    """Return the type of an enum that names none. A value that we cannot tell is taken as small."""
    low, high, value = 0, 0, -1
    for enumerator in split(enumerators, ","):
        if "=" in enumerator:
            value = -1
            with contextlib.suppress(UnreadableError):
                value = evaluate(enumerator[enumerator.index("=") + 1 :]) - 1
        value += 1
        low, high = min(low, value), max(high, value)
    for dtype in map(np.dtype, ("i4", "u4", "i8", "u8")):
        if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max:
            return Element.of("", dtype)
    raise UnreadableError("no integer type holds the values of an enum")
