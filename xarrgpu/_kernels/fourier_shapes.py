"""Cuts a Fourier transform into passes, and chooses each pass's kernel, radices and teams."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate
from operator import attrgetter, mul
from typing import NamedTuple

from xarrgpu._dtypes import DType
from xarrgpu._kernels.budgets import Budget
from xarrgpu._kernels.butterflies import prime_factors
from xarrgpu._kernels.tiling import ceil_divide

# A length with a larger prime factor is cheaper as a convolution.
LARGEST_PRIME = 61
# From so many elements a kernel is compiled for the length. Below, the launch is most of the cost.
COMPILED_ELEMENTS = 1 << 18
# The bytes of registers that hold a thread's values, and the largest radix that is no prime.
_HELD_BYTES = 256
_LARGEST_RADIX = 16
_LARGEST_CAPACITY = 2048
_SMALLEST_CAPACITY = 64
# Drivers take a little local memory for themselves.
_RESERVED_BYTES = 64
_VECTOR_BYTES = 32
_BANK_BYTES = 128
_WARP = 32
_USUAL_GROUP = 128

# Costs are in passes over memory. A side costs more if neighbouring threads cover fewer bytes.
_SIDE_COSTS = ((128, 0.5), (64, 0.55), (32, 0.75), (16, 1.3), (0, 2.2))
_STAGE_COST = 0.12
# Of using most of the registers, which leaves room for few groups.
_CROWDING_COST = 0.2
_GENERAL_COST = 1.5


class Room(NamedTuple):
    """All that the choice depends on, beside the length."""

    real: DType
    budget: Budget
    is_gpu: bool
    is_large: bool

    @property
    def lanes(self) -> int:
        """The lines that a thread of the general kernel takes as one vector."""
        lanes = _VECTOR_BYTES // self.real.itemsize
        is_vector = self.budget.threads == 1 and not self.is_gpu
        return lanes if is_vector and self._capacity(lanes) >= _SMALLEST_CAPACITY else 1

    @property
    def capacity(self) -> int:
        """The elements in each of the general kernel's two buffers."""
        return max(self._capacity(self.lanes), _SMALLEST_CAPACITY)

    def _capacity(self, lanes: int) -> int:
        each = (4 * lanes + 1) * self.real.itemsize
        return min(
            _power_up_to((self.budget.local_bytes - _RESERVED_BYTES) // each), _LARGEST_CAPACITY
        )


class Shape(NamedTuple):
    """A group has `teams` teams of `team` threads. Lines are `pitch` apart in local memory."""

    cost: float
    is_general: bool
    radices: tuple[int, ...]
    team: int
    teams: int
    pitch: int

    @property
    def length(self) -> int:
        return math.prod(self.radices)


def is_large(elements: int) -> bool:
    return elements >= COMPILED_ELEMENTS


def is_smooth(length: int) -> bool:
    return prime_factors(length, LARGEST_PRIME) is not None


def convenient_length(least: int) -> int:
    """Return a fast length from `least`, among few enough that their kernels are met again."""
    return min(odd << (ceil_divide(least, odd) - 1).bit_length() for odd in (1, 3, 5))


def held_values(radices: tuple[int, ...], team: int) -> int:
    length = math.prod(radices)
    return max(ceil_divide(length // radix, team) * radix for radix in radices)


def exchanges(radices: tuple[int, ...], real: DType) -> Iterator[tuple[int, int, int, int]]:
    """Give the radix before each exchange, the length of its rows, their gap and the next radix."""
    for before, done, radix in zip(radices, accumulate(radices, mul), radices[1:], strict=False):
        earlier = done // before
        is_aligned = before % 2 == 0 and earlier * real.itemsize < _BANK_BYTES
        yield before, done, earlier if is_aligned else 0, radix


@lru_cache(4096)
def passes(length: int, is_across: bool, room: Room) -> tuple[Shape, ...]:
    """Return the cheapest for a smooth length. `is_across`: if other lines lie within each."""
    whole = _shape(length, is_across, room)
    choices: list[tuple[Shape, ...]] = [(whole,)] if whole else []
    # Two passes cost at least 2. Caches gather the parts of a short line, whoever takes them.
    if whole is None or (whole.cost > 2 and room.is_large and length > _SMALLEST_CAPACITY):
        longest = max(room.capacity, room.budget.threads * _HELD_BYTES // 8)
        for factor in range(2, min(math.isqrt(length), longest) + 1):
            if length % factor == 0 and (last := _shape(factor, True, room)):
                choices.append((*passes(length // factor, True, room), last))
    return min(choices, key=lambda each: (round(sum(s.cost for s in each), 6), each[0].length))


@lru_cache(4096)
def _shape(length: int, is_across: bool, room: Room) -> Shape | None:
    is_compiled = room.is_large and room.budget.threads > 1
    compiled = _compiled_shapes(length, is_across, room) if is_compiled else ()
    return min(compiled, key=attrgetter("cost"), default=None) or _general(length, is_across, room)


def _general(length: int, is_across: bool, room: Room) -> Shape | None:
    threads, capacity, primes = (
        room.budget.threads,
        room.capacity,
        prime_factors(length, LARGEST_PRIME),
    )
    if length > capacity or primes is None:
        return None
    fours = primes.count(2) // 2
    radices = (*[4] * fours, *primes[2 * fours :])
    # A thread takes about one butterfly, unless large data need more lines side by side.
    teams = threads // min(threads, 1 << (ceil_divide(length, 4) - 1).bit_length())
    if is_across and room.is_large:
        teams = max(teams, min(threads, _BANK_BYTES // (2 * room.real.itemsize)))
    teams = min(teams, _power_up_to(capacity // length))
    team, pitch = threads // teams, length | 1 if teams * (length | 1) <= capacity else length
    cost = _GENERAL_COST
    if room.is_large:
        cost += 2 * _side_cost(room.lanes * teams if is_across else length, room)
    return Shape(cost, True, radices, team, teams, pitch)


def _compiled_shapes(length: int, is_across: bool, room: Room) -> Iterator[Shape]:
    threads, most = room.budget.threads, _HELD_BYTES // (2 * room.real.itemsize)
    if length > threads * most:
        return
    for radices in _radices(length, most):
        sizes = {
            ceil_divide(length // r, turns) for r in radices for turns in range(1, most // r + 1)
        }
        for team in sorted(size for size in sizes if size <= threads):
            held, usual = held_values(radices, team), max(min(threads, _USUAL_GROUP) // team, 1)
            if held > most:
                continue
            if is_across:
                wanted = max(usual, _BANK_BYTES // (2 * room.real.itemsize))
                counts = [_power_up_to(min(wanted, threads // team))]
            else:
                counts = [usual, threads // team]
            for teams in counts:
                pitch = _pitch(radices, team, teams, is_across, room.real)
                if teams * pitch * room.real.itemsize + _RESERVED_BYTES > room.budget.local_bytes:
                    continue
                lanes = ceil_divide(team * teams, _WARP) * _WARP / teams
                turns = sum(ceil_divide(length // r, team) * r for r in radices)
                cost = _STAGE_COST * turns * lanes / length + _CROWDING_COST * (held / most) ** 4
                for radix in radices[0], radices[-1]:
                    cost += _side_cost(teams if is_across else min(team, length // radix), room)
                yield Shape(cost, False, radices, team, teams, pitch)


def _radices(length: int, most: int) -> list[tuple[int, ...]]:
    """Return the ways to take the fewest stages, or two, each with its largest radix first."""
    primes = prime_factors(length, most)
    if not primes:
        return [] if primes is None else [(1,)]
    allowed = sorted({*range(2, _LARGEST_RADIX + 1), *primes})
    ways: list[tuple[int, ...]] = [()]
    found: list[tuple[int, ...]] = []
    while ways and not (found and len(ways[0]) >= 2):
        ways = [
            (*way, radix)
            for way in ways
            for radix in allowed
            if (not way or radix <= way[-1]) and length % (math.prod(way) * radix) == 0
        ]
        found += [way for way in ways if math.prod(way) == length]
    return found


def _pitch(radices: tuple[int, ...], team: int, teams: int, is_across: bool, real: DType) -> int:
    """The lines that a warp touches start in banks that are as far apart as its runs are long."""
    length, banks = math.prod(radices), _BANK_BYTES // real.itemsize
    gaps = max([length // done * gap for _, done, gap, _ in exchanges(radices, real)], default=0)
    run = max(banks // teams, 1) if is_across else team
    if run >= banks:
        return length + gaps
    # Any odd multiple of the run will do.
    return length + gaps + (run - length - gaps) % (2 * run)


def _side_cost(elements: int, room: Room) -> float:
    return next(cost for nbytes, cost in _SIDE_COSTS if 2 * elements * room.real.itemsize >= nbytes)


def _power_up_to(number: int) -> int:
    return 1 << max(number, 1).bit_length() - 1
