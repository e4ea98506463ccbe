"""Random functions that know nothing of the translator's subset, or of types."""

import cmath
import math
import operator
import random

import numpy as np
from random_functions import indented
from support import special_values

from xarrgpu._dtypes import SUPPORTED
from xarrgpu._translation.library import LIBRARY

FUNCTIONS = {
    f"call_{getattr(key, '__module__', 'numpy').partition('.')[0]}_{key.__name__}": key
    for key in [*LIBRARY, print, sorted, range, np.sum, np.divmod, math.frexp]
}
NAMES = {
    **{"math": math, "cmath": cmath, "operator": operator, **FUNCTIONS},
    **{"LINE": np.array([3, -7, 0], np.int16), "GRID": np.eye(2, dtype=np.float32)},
    **{"ZERO_D": np.array(2.5), "EMPTY": np.zeros(0), "PAIR": [1, 2.5], "LONG": list(range(40))},
    **{"SINGLE": np.float32(1.5), "BYTE": np.uint8(200), "DTYPE": np.dtype("int16")},
    **{"DAY": np.datetime64("2000"), "WORD": np.str_("a"), "OPTIONS": {"a": 1}},
    "same": lambda value: value,
}
CONSTANTS = "0 1 2 3 -1 -2 7 64 300 True False 0.0 -0.0 0.5 -2.5 3.0 1e300 2j SINGLE BYTE ZERO_D"
ODDITIES = """
    2**31 2**63 2**64 -2**70 10**400 1e999 None 'a' '1' 'float32' b'' ... () (x,) (x,y) (1,2.5,x)
    ((x,1),(y,2)) LINE GRID EMPTY PAIR LONG DTYPE DAY WORD OPTIONS np np.float32 np.int8 int float
    same abs ValueError missing np.finfo(np.float32) LINE[0] GRID[1] LINE.shape zip((x,y),(y,x))
"""
SIGNS = "+ - * / // % ** << >> & | ^ @ < <= > >= == != in is"
ATTRIBUTES = "real imag dtype shape size ndim T type eps max bits kind itemsize conjugate() item()"
FORMS = [
    *["(-{})", "(+{})", "(~{})", "(not {})", "{}[{}]", "{}[{}, {}]", "{}[{}:{}]", "{}[::{}]"],
    *["{}.astype({})", "{}({})", "same(*{})", "same(value={})", "({} < {} <= {})", "(z := {})"],
    *["({} not in ({}, {}))", "({} is None)", "(*{}, {})", "len({})", "sum({})", "({}, {})"],
]
FOREIGN_VALUES = [
    *["[{}]", "{{{}}}", "{{{}: {}}}", "[v for v in ({}, 1)]", "sum(v for v in ({}, 1))"],
    *["f'{{x}}'", "(lambda: {})", "same(**{})", "(yield {})", "super().a", "(x @ {})"],
]
FOREIGN_STATEMENTS = [
    *["del x", "import os", "from os import sep", "global g; g = {}", "x.a = {}", "x.a += {}"],
    *["LINE[0] = {}", "PAIR[0] += {}", "y, *z = {}, 1", "raise", "raise KeyError from {}"],
    *["try:\n x = 1 // {}\nexcept KeyError:\n pass", "try:\n x = 1 // {}\nfinally:\n y = 1"],
    *["with {}:\n pass", "def g(): return x", "class C: pass", "match {}:\n case [a]: pass"],
    *["for v in {{{}: 1}}: pass", "assert x, [{}]", "raise KeyError(x)", "x = LINE[:{}]"],
]
STATEMENTS = [
    *["x = {}", "y = {}", "z = {}", "x += {}", "y *= {}", "x, y = {}", "(x, y), z = {}", "{}"],
    *["z: int = {}", "return {}", "assert {}", "assert {}, {}", "raise {}", "raise KeyError({})"],
    *["break", "continue", "return", "x, y = y, x", "z = x, z", "return x, y"],
]
HEADERS = [
    *["if {}:", "if x:", "if y > 1:", "while {}:", "while x:", "for z in {}:", "for x, y in {}:"],
    *["for z in range({}):", "for z in range({}, {}, {}):", "for x, z in enumerate({}, {}):"],
    *["for y, z in zip({}, {}):", "for z in reversed({}):", "for z in (x, {}):"],
]


class Author:
    """Its functions take NumPy's numbers `x` and `y`, and Python's number `n`."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.dtypes = [self.pick(sorted(SUPPORTED, key=str)) for _ in "xy"]
        self.python_type = self.pick([int, int, float, bool, complex])

    def arguments(self):
        def number(dtype):
            if self.random.random() < 0.25:
                return self.pick(special_values(dtype))
            parts = [
                self.pick([self.random.randint(-3, 9), self.random.uniform(-4, 4)]) for _ in "ri"
            ]
            value = complex(*parts) if dtype.kind == "c" else parts[0]
            return np.array(int(value) if dtype.kind in "iu" else value).astype(dtype)[()]

        python = self.pick([0, 1, 2, 5, -1, -3, 0.25, -1.5, 100])
        return *map(number, self.dtypes), self.python_type(python)

    def leaf(self, oddness):
        if self.random.random() < oddness:
            return f"({self.pick(ODDITIES.split())})"
        return self.pick([*"xxxyyynn", *[f"({self.pick(CONSTANTS.split())})"] * 3])

    def value(self, depth, oddness):
        if not depth:
            return self.leaf(oddness)
        name = self.pick(sorted(FUNCTIONS))
        counts = LIBRARY[FUNCTIONS[name]][1][:3] if FUNCTIONS[name] in LIBRARY else [1]
        count = (
            self.random.randrange(4) if self.random.random() < oddness / 4 else self.pick(counts)
        )
        form = self.pick(
            [
                *[f"{name}({', '.join(['{}'] * count)})"] * 5,
                *[f"({{}} {self.pick(SIGNS.split())} {{}})", self.pick(FORMS)] * 2,
                f"{{}}.{self.pick(ATTRIBUTES.split())}",
            ]
        )
        return self.filled(form, depth - 1, oddness)

    def filled(self, form, depth, oddness):
        depths = [self.random.randint(0, depth) for _ in range(form.count("{}"))]
        return form.format(*(self.value(each, oddness) for each in depths))

    def suite(self, depth):
        lines = []
        for _ in range(self.pick([1, 1, 2, 3])):
            form = self.pick(HEADERS if depth and self.random.random() < 0.5 else STATEMENTS)
            lines.append(self.filled(form, self.pick([0, 0, 1]), 0.3))
            if form in HEADERS:
                lines += indented(self.suite(depth - 1))
                lines += ["else:", *indented(self.suite(0))] * (self.random.random() < 0.2)
        return lines

    def foreign(self):
        """Return lines that are outside the subset, wherever they stand."""
        if self.random.random() < 0.5:
            return self.filled(self.pick(FOREIGN_STATEMENTS), 0, 0).splitlines()
        place = self.pick(["x = {}", "return {}", "if {}: x = 1", "y = abs({})", "x += x and {}"])
        return [place.format(self.filled(self.pick(FOREIGN_VALUES), 0, 0))]


def function(lines):
    return "\n".join(["def f(x, y, n):", *indented(lines), ""])
