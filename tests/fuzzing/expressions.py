"""Writes random expressions that fit the arrays which a program has at present.

A *kind* is NumPy's letter for a type: "b", "i" or "f". An expression of one kind has no operand of
a later kind, so no float is ever cast to an integer. Floats meet only operations that round alike
everywhere.
"""

import math
import random

import numpy as np

from fuzzing.twins import VARIABLE

OPERATORS = {"b": "&|^^", "i": "++--*^", "f": "++--*"}
FUNCTIONS = {"&": "bitwise_and", "|": "bitwise_or", "^": "bitwise_xor"}
FUNCTIONS |= {"+": "add", "-": "subtract", "*": "multiply"}
OPERAND_KINDS = {"b": "b", "i": "i", "f": "if"}


class Expressions:
    def __init__(self, twins, max_size):
        self.max_size = max_size
        self.twins, self.model, self.peek = twins, twins.model, twins.peek
        # What decides a kernel is drawn from the first, and its arguments from the second.
        self.random, self.numbers = random.Random(0), random.Random(0)
        # The program's lines, without those that only change its timing.
        self.script = []
        # For each variable, the number of the last line that mentioned it.
        self.last_use = {}

    def chance(self, probability):
        return self.random.random() < probability

    def one_of(self, *choices):
        return self.random.choice(choices)

    def note_uses(self, line):
        self.last_use |= dict.fromkeys(VARIABLE.findall(line), len(self.script))

    def by_recency(self):
        return sorted(self.model, key=self.last_use.get, reverse=True)

    def pick(self, prefixes="xxmi", where=None, scalars=False):
        """Return a variable or None. Recent ones are likelier, since faults need several uses."""
        prefix = self.random.choice(prefixes)
        names = [
            name
            for name in self.by_recency()
            if name[0] in prefixes
            and self.model[name].size
            and (scalars or self.model[name].ndim)
            and (where is None or where(self.model[name]))
        ]
        names = [name for name in names if name[0] == prefix] or names
        return names[int(len(names) * self.random.random() ** 2)] if names else None

    def alias(self, name):
        """Return any variable that shares memory with this one."""
        array = self.model[name]
        sharing = [other for other, each in self.model.items() if np.may_share_memory(array, each)]
        return self.random.choice(sharing)

    def shape(self, text):
        return self.peek(text).shape

    def kind(self, text):
        return kind_of(self.peek(text))

    def window(self, length, wanted):
        """Return a slice that takes `wanted` of `length` elements."""
        if wanted == length > 1:
            return self.one_of(":", ":", "::-1")
        step = self.one_of(1, 1, 2, 3)
        step = step if (wanted - 1) * step < length else 1
        last_start = length - 1 - (wanted - 1) * step
        start = self.numbers.choice([0, last_start, self.numbers.randint(0, last_start)])
        end = start + (wanted - 1) * step
        if self.chance(0.2):
            return f"{end}:{start - 1 if start else ''}:{-step}"
        return f"{start}:{end + 1}" + (f":{step}" if step > 1 else "")

    def part(self, name):
        """Return a subscript of slices and integers that leaves at least one axis."""
        shape = self.shape(name)
        parts = [
            self.window(n, max(1, self.one_of(n, n, n - 1, n - 1, n - 2, n // 2))) for n in shape
        ]
        if len(shape) > 1 and self.chance(0.25):
            axis = self.random.randrange(len(shape))
            parts[axis] = str(self.numbers.randrange(-shape[axis], shape[axis]))
        return f"{name}[{', '.join(parts)}]"

    def element(self, name):
        return f"{name}[{', '.join(str(self.numbers.randrange(n)) for n in self.shape(name))}]"

    def view(self, name):
        shape = self.shape(name)
        views = [self.part(name)] * 3 + [f"{name}[...]", f"{name}.T", f"{name}[::-1]"]
        views += [f"{name}.reshape(-1)", f"{name}.reshape({shape[::-1]})"]
        if len(shape) < 3:
            views.append(self.one_of(f"{name}[None]", f"{name}[:, None]"))
        return self.random.choice(views)

    def fitted(self, name, shape, broadcast=True):
        """Return a view of a variable that has `shape` or broadcasts to it, or None."""
        have = self.shape(name)
        if not have or (have == shape and self.chance(0.75)):
            return name if have or broadcast else None
        if len(have) > 1 and self.chance(0.25):
            name, have = f"{name}.T", have[::-1]
        if have != shape and math.prod(have) == math.prod(shape) and self.chance(0.7):
            return f"{name}.reshape({shape})"
        rank = max(len(have), len(shape))
        parts = []
        for length, wanted in zip(self._padded(have, rank), self._padded(shape, rank), strict=True):
            if wanted is None:
                parts.append(str(self.numbers.randrange(length)))
            elif length and 0 < wanted <= length:
                parts.append(self.window(length, wanted))
            elif not broadcast:
                return None
            else:
                parts.append(self.window(length, 1) if length else "None")
        return f"{name}[{', '.join(parts)}]"

    def _padded(self, shape, rank):
        padded = list(shape)
        while len(padded) < rank:
            padded.insert(self.random.randint(0, len(padded)), None)
        return padded

    def constant(self, kind):
        if kind == "b":
            return self.one_of("True", "False")
        return self.numbers.choice(("0.5", "-1.0") if kind == "f" and self.chance(0.3) else "12357")

    def operand(self, shape, kind):
        """Return an array that broadcasts to `shape`, or now and then a scalar."""
        if kind == "b" and self.chance(0.5) and (source := self.pick("x")):
            return self.condition(self.fitted(source, shape))
        name = self.pick("xxxim", lambda x: kind_of(x) in OPERAND_KINDS[kind], scalars=True)
        return self.constant(kind) if not name or self.chance(0.2) else self.fitted(name, shape)

    def condition(self, text):
        """Return a comparison that splits the values of an expression, where one can."""
        values = self.peek(text)
        if kind_of(values) == "b":
            return f"(~{text})"
        if kind_of(values) == "i" and self.chance(0.4):
            return f"({text} % {self.one_of(2, 3, 5)} {self.one_of('==', '!=')} 1)"
        level = self.quantile(values, self.random.random()) if values.size else 0
        return f"({text} {self.one_of('<', '>', '>=', '!=')} {level if np.isfinite(level) else 0})"

    def quantile(self, values, share):
        """Return a value near that quantile, so that a mask is about as full in every take."""
        sample = np.sort(values.flat[self.numbers.choices(range(values.size), k=40)])
        return sample[int(share * sample.size)]

    def formula(self, text, depth=None):
        """Return an elementwise expression of `text`, with its shape and kind."""
        shape, kind = self.shape(text), self.kind(text)
        for _ in range(depth or self.one_of(1, 1, 1, 2, 2, 3)):
            other, operator = self.operand(shape, kind), self.random.choice(OPERATORS[kind])
            choice = self.random.randrange(10)
            if choice == 0:
                text = f"xp.where({self.operand(shape, 'b')}, {text}, {other})"
            elif choice == 1:
                text = f"xp.{self.one_of('maximum', 'minimum')}({text}, {other})"
            elif choice == 2:
                unary = {"b": ["(~{})"], "i": ["({} % 11)", "({} // 2)"], "f": ["xp.floor({})"]}
                text = self.one_of(*unary[kind], "abs({})" if kind == "b" else "(-{})").format(text)
            elif choice < 5:
                text = f"({other} {operator} {text})"
            else:
                text = f"({text} {operator} {other})"
        return text

    def value(self, target, shape):
        """Return something to store in `shape` elements of a variable. Indices stay in range."""
        kind = self.kind(target)
        text = self.operand(shape, kind)
        if not VARIABLE.search(text):
            return text if target[0] != "i" else self.one_of("0", "1")
        if self.chance(0.5):
            text = self.formula(text)
        return text if target[0] != "i" else f"({text} % {self.reach(target)})"

    def reach(self, indices):
        """Return the length of the shortest axis that the indices fit, up to a limit."""
        values = self.peek(indices)
        return min(max(int(values.max()) + 1, -int(values.min()), 2), self.max_size // 2)


def kind_of(array):
    return array.dtype.kind.replace("u", "i")
