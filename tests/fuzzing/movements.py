"""Random programs of views, joins, partial writes and stencils, for any namespace.

One seed chooses a program's calls, and another its sizes and offsets. So the same tape comes again
with other parameters, which tries its schedule's guards.
"""

import math
from random import Random

import numpy as np


class Program:
    def __init__(self, xp, calls, places, dtype="int64", side=5, evaluate=lambda *arrays: None):
        self._xp, self._dtype, self._side, self._evaluate = xp, np.dtype(dtype), side, evaluate
        self._calls, self._places = Random(calls), Random(places)
        values = np.random.default_rng(places)
        self.arrays = [
            xp.asarray(values.integers(-9, 9, self._shape(rank, 3)).astype(dtype))
            for rank in (1, 2, 2, 3)
        ]
        self.seen = []

    def run(self, statements):
        """Return all that it has looked at, and then all its arrays."""
        kinds = [self._bind, self._write, self._stencils, self._borders, self._rows, self._look]
        kinds.append(self._refill)
        for _ in range(statements):
            self._calls.choices(kinds, (4, 3, 2, 1, 2, 2, 2))[0]()
        return self.seen + [np.array(each) for each in self.arrays]

    def _shape(self, rank, least=1):
        return tuple(self._places.randint(least, least + self._side) for _ in range(rank))

    def _slice(self, extent, length):
        step = self._calls.choice((1, 1, 1, 1, 1, 1, -1, 2, 2, 3, -2))
        step = step if (length - 1) * abs(step) < extent else 1
        span = (length - 1) * abs(step) + 1
        first = self._places.randint(0, extent - span)
        if step > 0:
            return slice(first, first + span, step)
        return slice(first + span - 1, first - 1 if first else None, step)

    def _part(self, array, shape):
        """Return a view with that shape, of the array or else of a padded one."""
        while array.ndim > len(shape):
            axis = self._calls.randrange(array.ndim)
            array = array[(slice(None),) * axis + (self._places.randrange(array.shape[axis]),)]
        if self._calls.random() < 0.2:
            array = array.T
        own = shape[len(shape) - array.ndim :]
        lacking = tuple((0, max(n - has, 0)) for n, has in zip(own, array.shape, strict=True))
        if any(after for _, after in lacking):
            array = self._xp.pad(array, lacking, constant_values=3)
        part = array[tuple(map(self._slice, array.shape, own))]
        return part if part.shape == shape else self._xp.broadcast_to(part, shape)

    def _expression(self, shape, depth):
        xp, calls, places = self._xp, self._calls, self._places
        if depth <= 0 or calls.random() < 0.1:
            return self._part(calls.choice(self.arrays), shape)

        def inner(own=shape, deeper=1):
            return self._expression(own, depth - deeper)

        axis = calls.randrange(len(shape))

        def along(extent):
            return (*shape[:axis], extent, *shape[axis + 1 :])

        match calls.randrange(18):
            case 0 | 1:
                return inner() - inner()
            case 2:
                return xp.maximum(inner(), inner(deeper=2)) * calls.choice((-1, 2))
            case 3 | 4:
                larger = [n + places.randint(0, 3) for n in shape]
                larger += self._shape(len(shape) < 3 and calls.random() < 0.3)
                return self._part(inner(tuple(larger)) + 1, shape)
            case 5:
                return (inner(shape[::-1]) + 1).T
            case 6:
                other = calls.choice(((math.prod(shape),), shape[::-1], (shape[0], -1)))
                return (inner(np.empty(shape).reshape(other).shape) + 1).reshape(shape)
            case 7:
                return xp.roll(inner() + 1, places.randint(-3, 3), axis)
            case 8:
                return xp.diff(inner(along(shape[axis] + 1)), axis=axis)
            case 9:
                cut = places.randint(0, shape[axis])
                pieces = [inner(along(n)) for n in (cut, shape[axis] - cut) if n]
                return xp.concatenate(pieces, axis)
            case 10:
                pieces = xp.stack([inner(deeper=2) for _ in range(calls.randint(2, 3))], axis)
                return calls.choice((xp.max, xp.sum))(pieces * 2, axis).astype(self._dtype)
            case 11:
                mode = calls.choice(("constant",) * 4 + ("edge", "wrap", "reflect", "symmetric"))
                return self._part(xp.pad(inner(), calls.randint(1, 2), mode), shape)
            case 12:
                counted = xp.arange(math.prod(along(1)), dtype=self._dtype).reshape(along(1))
                return inner() + counted
            case 13:
                return xp.maximum.accumulate(inner(), axis)
            case 14:
                order = [places.randrange(shape[axis]) for _ in range(shape[axis])]
                return xp.take(inner(), xp.asarray(order), axis) + 1
            case 15:
                return self._tiled(shape, axis, depth - 2)
        built = inner() * 2 if calls.random() < 0.6 else xp.zeros(shape, self._dtype)
        for _ in range(calls.randint(1, 3)):
            self._update(built, depth - 2)
        if calls.random() < 0.3 and min(shape) > 1:
            self._borders(built)
        if calls.random() < 0.2 and len(shape) == 2:
            xp.fill_diagonal(built, 4)
        return built

    def _tiled(self, shape, axis, depth):
        """Write to parts that mostly, but not always, leave nothing of a fill."""
        built, count = self._xp.full(shape, 6, self._dtype), self._calls.randint(2, 3)
        for first in range(count):
            first = self._places.choice((first,) * 5 + (0,))
            index = (slice(None),) * axis + (slice(first, None, count),)
            if built[index].size:
                built[index] = self._expression(built[index].shape, depth)
            if self._calls.random() < 0.15:
                built[(slice(None),) * axis + (slice(None, None, count),)] += built.max()
        return built

    def _update(self, array, depth):
        shape = tuple(self._places.randint(max(n - 2, 1), n) for n in array.shape)
        if self._calls.random() < 0.3:
            shape = tuple(self._places.randint(1, n) for n in array.shape)
        index, kind = tuple(map(self._slice, array.shape, shape)), self._calls.randrange(4)
        if kind == 0:
            array[index] = 7
        elif kind == 1:
            array[index] = self._expression(shape, depth)
        elif kind == 2:
            array[index] -= self._expression(shape, depth)
        else:
            array[index] += self._part(array, shape)

    def _bind(self):
        number = self._calls.randrange(len(self.arrays))
        shape = self._shape(self.arrays[number].ndim, 3)
        if len(shape) > 1 and self._calls.random() < 0.3:
            rows = [self._expression(shape[1:], 1) for _ in range(3)]
            self.arrays[number] = self._xp.stack(rows) + self._expression((3, *shape[1:]), 0)
        else:
            self.arrays[number] = self._expression(shape, 3) + 0

    def _write(self):
        self._update(self._calls.choice(self.arrays), 2)

    def _refill(self):
        """Write to the parts of an array that has memory. They mostly cover it."""
        array = self._calls.choice(self.arrays)
        self._evaluate(array)
        for _ in range(self._calls.randint(1, 2)):
            rows = self._xp.moveaxis(array, self._calls.randrange(array.ndim), 0)
            parts = [rows[:1], rows[1:-1], rows[-1 - (self._places.random() < 0.15) :]]
            others, self.arrays = self.arrays, [each for each in self.arrays if each is not array]
            old = array + 1 if self._calls.random() < 0.3 else others[0]
            self.arrays += [old] * (old is not array) + [array] * (self._calls.random() < 0.1)
            for part in self._calls.sample(parts, self._calls.choice((3, 3, 3, 2))):
                part[...] = self._expression(part.shape, 1)
                self.arrays += [part] * (self._calls.random() < 0.3)
            self.arrays = others

    def _stencils(self):
        array = self._calls.choice(self.arrays)
        for _ in range(self._calls.choice((1, 1, 2, 3, 4))):
            self._stencil(array)

    def _stencil(self, array):
        old = array.copy() if self._calls.random() < 0.4 else array
        inner = (slice(1, -1),) * array.ndim
        array[inner] = self._xp.maximum(old[(slice(2, None), *inner[1:])], -20) - (
            old[(*inner[1:], slice(-2))] + self._expression(array[inner].shape, 1)
        )
        if self._calls.random() < 0.3:
            self.arrays[{1: 0, 2: 1, 3: 3}[old.ndim]] = old
        if self._calls.random() < 0.5:
            self._borders(array)

    def _borders(self, array=None):
        array = self._calls.choice(self.arrays) if array is None else array
        for _ in range(self._calls.randint(1, 4)):
            before = (slice(None),) * self._calls.randrange(array.ndim)
            edge, next_to = self._calls.choice(((0, 1), (-1, -2), (0, -2)))
            if self._calls.random() < 0.2:
                next_to = self._places.randrange(array.shape[len(before)])
            inside = array[(*before, next_to)]
            match self._calls.randrange(8):
                case 0 | 1:
                    inside = 5
                case 2:
                    inside = -inside
                case 3 if inside.ndim:
                    inside = inside[::-1] + self._expression(inside.shape, 0)
                case 4 if inside.ndim:
                    inside = inside[:1]
            array[(*before, edge)] = inside
            if self._calls.random() < 0.15:
                array[(*before, next_to)] = inside

    def _rows(self):
        array = self._calls.choice(self.arrays[1:])
        rows = self._xp.moveaxis(array, self._calls.randrange(array.ndim), 0)
        first = self._places.randrange(len(rows))
        for row in range(first, first + self._calls.randint(2, 4)):
            earlier = rows[(row - 1) % len(rows)]
            if self._calls.random() < 0.3:
                turned = self._xp.roll(rows[row % len(rows)], self._places.randint(-1, 1), -1)
                rows[row % len(rows)] = turned
            else:
                rows[row % len(rows)] = earlier - self._expression(earlier.shape, 0)

    def _look(self):
        array = self._calls.choice(self.arrays)
        if self._calls.random() < 0.4:
            self._evaluate(array)
        else:
            self.seen.append(np.array(self._expression(array.shape, 1)))
