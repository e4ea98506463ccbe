"""Launches the kernels of our own Fourier transform."""

from __future__ import annotations

import enum
import math
from functools import cache
from typing import NamedTuple

import numpy as np

from xarrgpu._backends.base import Launch
from xarrgpu._dtypes import FLOAT64, DType
from xarrgpu._kernels.butterflies import butterfly
from xarrgpu._kernels.c_expressions import Renderer
from xarrgpu._kernels.c_types import literal, value_type
from xarrgpu._kernels.fourier_shapes import LARGEST_PRIME, Room, Shape, exchanges, held_values
from xarrgpu._kernels.matmul import fused
from xarrgpu._kernels.routines import c_routine
from xarrgpu._kernels.source import source_file
from xarrgpu._kernels.tiling import CHUNK_PACKS, ceil_divide
from xarrgpu._runtime.runtime import Runtime

_RADIX_BITS = LARGEST_PRIME.bit_length()
_NARROW_REACH = 1 << 31
_GENERAL_RADICES = (2, 3, 4, 5)


class Kind(enum.IntEnum):
    """How an array holds the elements that a pass transforms."""

    WHOLE = 0
    # The first half of a real signal's terms: for a transform of the signal's length, and for one
    # of half that, whose elements are pairs of samples.
    HALF = 1
    PAIRED = 2
    # The transform of such pairs, from which a kernel of its own makes the terms.
    TANGLED = 3


class Side(NamedTuple):
    kind: Kind
    # The positions that the array has. A source is zero beyond them.
    extent: int
    # In its elements: between signals along three axes, and along a signal.
    outer: int
    middle: int
    inner: int
    line: int
    is_real: bool
    conjugates: bool
    # Whether each position is multiplied by an element of a vector; in a source, by its conjugate.
    has_factors: bool


class Pass(NamedTuple):
    """One of Stockham's passes, over `outer * middle * inner` signals of `parts` lines."""

    room: Room
    shape: Shape
    batch: tuple[int, int, int]
    parts: int
    # The product of the lengths of the passes before it.
    done: int
    source: Side
    target: Side
    # The length of the real signal, for the kinds that hold its terms.
    samples: int
    # A source with factors is zero from this position.
    factor_count: int
    scale: float

    @property
    def has_factors(self) -> bool:
        return self.source.has_factors or self.target.has_factors


def pass_launch(runtime: Runtime, own: Pass) -> Launch:
    """Its places are the source, any factors of the source and of the target, and the target."""
    room, shape, (outer, middle, inner), parts, done, source, target = own[:7]
    length, real, lines = shape.length, room.real, math.prod(own.batch) * parts
    integers = {"lines": lines, "middle": middle, "inner": inner, "parts": parts, "done": done}
    for name, side in ("source", source), ("target", target):
        integers |= {f"{name}_{field}": getattr(side, field) for field in Side._fields[1:6]}
    integers |= {"samples": own.samples, "factor_count": own.factor_count}
    numbers = {
        "outer_step": _step(done * length),
        "samples_step": _step(own.samples),
        "source_sign": -1 if source.conjugates else 1,
        "scale": own.scale,
        "imaginary_scale": -own.scale if target.conjugates else own.scale,
    }
    is_halved = source.kind in (Kind.HALF, Kind.PAIRED)
    # These are compiled in, except in the general kernel.
    options = {
        "length": length,
        "team": shape.team,
        "teams": shape.teams,
        "pitch": shape.pitch,
        "source_kind": source.kind,
        "target_kind": target.kind,
        "source_is_real": source.is_real,
        "target_is_real": target.is_real,
        "source_is_across": inner > 1 or parts > 1,
        "target_is_across": inner > 1 or done > 1,
        "source_has_factors": source.has_factors,
        "target_has_factors": target.has_factors,
        "has_inner": inner > 1,
        "has_outer": outer > 1,
        "is_split": parts > 1,
        "is_later": done > 1,
        "is_padded": source.extent < (own.samples // 2 + 1 if is_halved else length * parts),
        "is_cut": target.extent < length * parts,
    }
    macros: dict[str, object] = {name.upper(): int(value) for name, value in options.items()}
    threads, lanes, lines_each = shape.team * shape.teams, 1, shape.teams
    if source.kind is Kind.TANGLED:
        file, threads = "fourier_terms.c", room.budget.threads
        macros["TURNS"], lines_each = _turns(room), threads * _turns(room)
    elif shape.is_general:
        file, lanes, lines_each = "fourier_general.c", room.lanes, shape.teams * room.lanes
        integers |= {name: int(value) for name, value in options.items()}
        integers["radices"] = sum(r << k * _RADIX_BITS for k, r in enumerate(shape.radices))
        numbers["step"] = _step(length)
        macros = {name.upper(): f"((int)c->arguments.{name})" for name in options}
        macros |= {"CAPACITY": room.capacity, "RADIX_BITS": _RADIX_BITS}
        macros["BUTTERFLIES"] = _butterflies(_GENERAL_RADICES, real)
    else:
        file = "fourier_groups.c"
        macros |= _stages(shape, real)
    macros |= _arithmetic(room, lanes) | _indices(_reach(own) + lines_each)
    macros |= {f"KIND_{kind.name}": kind.value for kind in Kind}
    macros["HAS_FACTORS"] = int(own.has_factors)
    integers |= {name: _bits(number, real) for name, number in numbers.items()}
    names = ["source", *["source_factors", "target_factors"] * own.has_factors, "target"]
    groups, buffers = ceil_divide(lines, lines_each), dict.fromkeys(names, real)
    return c_routine(runtime, file, groups, threads, buffers, integers, macros, _header)


def chirp_launch(runtime: Runtime, room: Room, length: int, count: int) -> Launch:
    """Its place is a complex vector of `count`."""
    threads, turns = room.budget.threads, _turns(room)
    integers = {"length": length, "count": count, "step": _bits(_step(2 * length), room.real)}
    macros = {**_arithmetic(room, 1), **_indices(8 * length), "TURNS": turns}
    groups, buffers = ceil_divide(count, threads * turns), {"chirp": room.real}
    return c_routine(
        runtime, "fourier_chirp.c", groups, threads, buffers, integers, macros, _header
    )


def _header(_: Renderer) -> list[str]:
    return [source_file("fourier.h")]


def _turns(room: Room) -> int:
    """Return the elements that a thread takes in a kernel without stages."""
    return CHUNK_PACKS if room.budget.threads == 1 else 1


def _butterflies(radices: tuple[int, ...], real: DType) -> str:
    return " ".join(butterfly(radix, real) for radix in dict.fromkeys(radices))


def _stages(shape: Shape, real: DType) -> dict[str, object]:
    later = [f"NEXT_STAGE{each}" for each in exchanges(shape.radices, real)]
    return {
        "STAGES": " ".join([f"FIRST_STAGE({shape.radices[0]})", *later]),
        "BUTTERFLIES": _butterflies(shape.radices, real),
        "LAST": shape.radices[-1],
        "HELD": held_values(shape.radices, shape.team),
        "STEP": literal(np.asarray(_step(shape.length), real)),
    }


def _reach(own: Pass) -> int:
    """Return a bound on the numbers of the lines, the offsets, and all that `root` computes."""
    positions = max(own.shape.length * own.parts, own.target.extent) + 1
    offsets = [
        sum(abs(stride) * n for stride, n in zip(side[2:6], (*own.batch, positions), strict=True))
        for side in (own.source, own.target)
    ]
    return max(*offsets, math.prod(own.batch) * own.parts, 4 * positions, 4 * own.samples)


def _indices(reach: int) -> dict[str, object]:
    bits = 32 if reach < _NARROW_REACH else 64
    return {"index_t": f"i{bits}", "count_t": f"u{bits}"}


@cache
def _arithmetic(room: Room, lanes: int) -> dict[str, object]:
    real, terms = room.real, 8 if room.real == FLOAT64 else 5

    def series(first: int) -> str:
        """Taylor's, from the term after `first`, over the square. It holds up to pi / 4."""
        text = ""
        for k in range(terms, 0, -1):
            factor = literal(np.asarray((-1) ** k / math.factorial(2 * k + first), real))
            text = f"FUSED({text}, square, {factor})" if text else factor
        return text

    return {
        "REAL": value_type(real),
        "LANES": lanes,
        "LANE_VECTOR": f"{value_type(real)}{lanes if lanes > 1 else ''}",
        "FUSED(a, b, sum)": fused(room.is_gpu),
        "SINE(x, square)": f"FUSED(x * square, {series(1)}, x)",
        "COSINE(square)": f"FUSED(square, {series(0)}, (REAL)1)",
    }


def _step(points: int) -> float:
    return math.pi / (2 * points)


def _bits(number: float, real: DType) -> int:
    return int(np.asarray(number, real).view(f"i{real.itemsize}"))
