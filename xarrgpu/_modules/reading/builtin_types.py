"""The types that each dialect, or a usual header of it, gives a name to."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

import numpy as np

from xarrgpu._modules.reading.tokens import UnreadableError, quoted
from xarrgpu._modules.signature import VOID, Element

INTEGER_WORDS = frozenset(("signed", "unsigned", "char", "short", "int", "long"))

# CUDA's `long` is the host's. OpenCL's always has 64 bits, and its `long long` is reserved.
_INTEGER_BYTES = {
    "cuda": {"char": 1, "short": 2, "int": 4, "long": np.dtype("long").itemsize, "long long": 8},
    "opencl": {"char": 1, "short": 2, "int": 4, "long": 8},
}
_SHARED = {"float": "f4", "double": "f8", "half": "f2", "bool": "?"}
_ADDRESSES = {"size_t": "u8", "uintptr_t": "u8", "ptrdiff_t": "i8", "intptr_t": "i8"}
_OWN = {
    "cuda": {
        "__half": "f2",
        "cudaTextureObject_t": "u8",
        "cudaSurfaceObject_t": "u8",
        "complex<float>": "c8",
        "complex<double>": "c16",
        **{f"int{8 * n}_t": f"i{n}" for n in (1, 2, 4, 8)},
        **{f"uint{8 * n}_t": f"u{n}" for n in (1, 2, 4, 8)},
    },
    "opencl": {
        "uchar": "u1",
        "ushort": "u2",
        "uint": "u4",
        "ulong": "u8",
        "cfloat_t": "c8",
        "cdouble_t": "c16",
        **{f"atomic_{name}": _SHARED[name] for name in ("float", "double")},
        **{"atomic_int": "i4", "atomic_uint": "u4", "atomic_long": "i8", "atomic_ulong": "u8"},
    },
}
_CUDA_SYNONYMS = {
    "cuComplex": "float2",
    "cuFloatComplex": "float2",
    "cuDoubleComplex": "double2",
    "__half2": "half2",
}


@cache
def named_types(dialect: str) -> dict[str, Element]:
    codes = {**_SHARED, **_ADDRESSES, **_OWN[dialect]}
    types = {name: Element.of(name, np.dtype(code)) for name, code in codes.items()}
    lanes = {name: np.dtype(codes[name]) for name in ("float", "double", "half")}
    for name, size in _INTEGER_BYTES[dialect].items():
        lanes[name.replace(" ", "")] = np.dtype(f"i{size}")
        lanes["u" + name.replace(" ", "")] = np.dtype(f"u{size}")
    for name, dtype in lanes.items():
        if dialect == "opencl":
            for count in (2, 3, 4, 8, 16):
                size = dtype.itemsize * (4 if count == 3 else count)
                types[f"{name}{count}"] = Element(f"{name}{count}", dtype, count, size, size)
        else:
            for count in (2,) if name == "half" else (1, 2, 3, 4):
                size = dtype.itemsize * count
                alignment = dtype.itemsize if count == 3 else min(size, 16)
                types[f"{name}{count}"] = Element(f"{name}{count}", dtype, count, size, alignment)
    if dialect == "cuda":
        types |= {name: types[meant] for name, meant in _CUDA_SYNONYMS.items()}
    return {**types, "void": VOID}


def integer_type(words: Sequence[str], dialect: str) -> Element:
    """Return the type of such words as `long unsigned int`."""
    name = " ".join(word for word in words if word in ("char", "short", "long")) or "int"
    if name not in _INTEGER_BYTES[dialect]:
        raise UnreadableError(f"{quoted(words)} is not a type that can be passed")
    dtype = np.dtype(f"{'u' if 'unsigned' in words else 'i'}{_INTEGER_BYTES[dialect][name]}")
    if "unsigned" in words or (name == "char" and "signed" in words):
        name = f"{'un' * ('unsigned' in words)}signed {name}"
    return Element.of(name, dtype)
