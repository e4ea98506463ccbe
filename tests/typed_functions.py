"""Random typed functions, to compare their kernels with plain Python.

They avoid the documented differences. Where paths meet, a value has one type, or is read only
through `int` or `float`. An input on which Python raises for arithmetic, or needs more than 64
bits, is left out.
"""

import linecache
import math
import random
import re

import numpy as np
import pytest
from interpreter import Interpreted
from random_functions import indented
from support import special_values

import xarrgpu as xg

INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
LIMITS = [127, 128, 255, 2**15, 2**16, 2**31 - 2, 2**31 - 1, 2**31, 2**32 - 1, 2**32, 2**62]
LIMITS += [2**63 - 2, 2**63 - 1]
PARAMETERS = "a, b, c, d, n, line, grid"
# In the oracle, "«" opens a check that a Python integer has 64 bits, and "¡" that it has 53.
ARITHMETIC = [
    *["«{} + {})", "«{} - {})", "«{} * {})"] * 3,
    *["«{} // {})", "«{} % {})", "(¡{}) / ¡{}))", "«-{})", "«abs({}))", "(+{})"],
    *["«divmod({}, {})[0])", "np.maximum({}, {})", "«sum(({}, {}), 1))"],
]
ON_INTEGERS = [
    *["({} & {})", "({} | {})", "({} ^ {})", "(~{})", "«{} << ({} & 63))", "({} >> ({} & 63))"],
    *["«{} << 1)", "«{} << 31)", "({} >> 1)", "({} >> 32)", "«{} ** 2)", "«{} ** 3)", "({} % 8)"],
]
RELATIONS = ["<", "<=", ">", ">=", "==", "!="]
RAISED_LATER = (IndexError, UnboundLocalError, AssertionError)
# The refusals that the documented differences allow.
EXCUSES = "out of bounds for|no (64-bit|integer) type holds|can only fail|too large for a kernel"


def is_integer(kind):
    return kind is int or kind in INTEGERS


def is_float(kind):
    return issubclass(kind, (float, np.floating))


def name_of(kind):
    return kind.__name__ if kind in (int, float, bool) else f"np.{kind.__name__}"


class Author:
    """An expression is its text and its type. `names` has the type of each local that is set."""

    def __init__(self, seed, has_float64):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.floats = [np.float16, np.float32, *[np.float64, float] * has_float64]
        self.kinds = [*[int] * 8, bool, np.bool_, *INTEGERS, *self.floats]
        self.widest = float if has_float64 else np.float32
        self.arguments = [np.int32, np.int64, self.pick(INTEGERS), self.pick(self.floats[:3])]
        self.helpers, self.count = [], 0

    def chance(self, probability):
        return self.random.random() < probability

    def fresh(self, stem):
        self.count += 1
        return f"{stem}{self.count}"

    def literal(self):
        if self.chance(0.25):
            return f"({self.pick(LIMITS) * self.pick([1, 1, -1])})"
        return self.pick(["0", "1", "1", "2", "3", "5", "7", "100", "(-1)", "(-3)", "SEVEN"])

    def leaf(self, names):
        if self.chance(0.25):
            return self.literal(), int
        if self.chance(0.1):
            return self.pick(["«int(a))", "«int(b))", "«int(c))", "«int(mixed))", "len(line)"]), int
        if self.chance(0.005):
            return "late", int
        return self.pick(list(names.items()))

    def any(self, names, depth):
        while depth:
            form = self.pick([self.operation] * 4 + [self.choice, self.other])
            found = form(names, depth - 1)
            if found and found[1] in self.kinds:
                return found
        return self.leaf(names)

    def of(self, kind, names, depth=None):
        depth = self.pick([0, 1, 1, 2]) if depth is None else depth
        if kind in (bool, np.bool_):
            return f"{name_of(kind)}({self.test(names, depth)})"
        for _ in range(4):
            text, found = self.any(names, depth)
            if found is kind:
                return text
        if is_float(kind):
            return f"{name_of(kind)}(¡{text}))"
        if kind is int:
            return f"«int({text}))"
        return f"{name_of(kind)}({text if found in INTEGERS else f'np.int64(int({text}))'})"

    def operation(self, names, depth):
        (a, one), (b, other) = self.any(names, depth), self.any(names, self.pick([0, depth]))
        if is_float(one) and self.chance(0.3):
            b, other = self.pick(["0.5", "(-2.25)", "0.1", "1e3"]), float
        if is_float(one) or is_float(other):
            a, b = f"¡{a})", f"¡{b})"
        form = self.pick(ARITHMETIC + ON_INTEGERS * (is_integer(one) and is_integer(other)))
        # Which of two zeros NumPy takes for the greater depends on the processor.
        if "maximum" in form and (is_float(one) or is_float(other)):
            return None
        try:
            with np.errstate(all="ignore"):
                samples = {"np": np, "x": one(1), "y": other(1)}
                return form.format(a, b), type(eval(plain(form.format("x", "y")), samples))
        except TypeError:
            return None

    def choice(self, names, depth):
        a, kind = self.any(names, depth)
        outer, other = "({})", kind
        if is_integer(kind) and kind is not np.uint64 and self.chance(0.5):
            outer, other, kind = "int({})", self.pick([int, *INTEGERS[:-1]]), int
        b = self.of(other, names, depth)
        inner = self.pick(
            [
                *[f"min({a}, {b})", f"max({a}, {b})", f"{a} or {b}", f"{a} and {b}"],
                *[f"{a} if {self.test(names, depth)} else {b}"] * 3,
                f"({a}, {b})[{self.of(int, names, 0)} % 4 - 2]",
            ]
        )
        return outer.format(inner), kind

    def other(self, names, depth):
        def index(size):
            return f"{self.of(int, names, depth)} % {2 * size + self.chance(0.2)} - {size}"

        form = self.pick(["line", "grid", "tuple", "call", "call", "cast", "cast", "root", "kept"])
        if form == "line":
            return f"line[{index(5)}]", np.int16
        if form == "grid":
            return f"grid[{index(3)}{self.pick([', ', ']['])}{index(4)}]", np.float32
        if form == "tuple":
            return f"PRIMES[{index(4)}]", int
        if form == "call" and self.helpers:
            name, kinds = self.pick(self.helpers)
            p, q = (self.of(kind, names, depth) for kind in kinds[:2])
            position = self.pick([0, 1])
            return f"{name}({PARAMETERS}, {p}, q={q})[{position}]", kinds[2 + position]
        if form == "kept":
            name, (text, kind) = self.fresh("kept"), self.any(names, depth)
            return f"(({name} := {text}), {name})[{self.pick([0, -1, 'int(a) & 1'])}]", kind
        if form == "root":
            return f"np.sqrt(abs({self.of(np.float32, names, depth)}))", np.float32
        kind = self.pick(self.kinds)
        return self.of(kind, names, depth), kind

    def test(self, names, depth=1):
        form = self.pick(
            ["bound"] * 3 + ["pair"] * 2 + ["chain", "in", "tuples", "truth", "logic", "logic"]
        )
        if form == "logic" and depth:
            a, b = self.test(names, depth - 1), self.test(names, depth - 1)
            return self.pick([f"({a} and {b})", f"({a} or {b})", f"(not {a})"])
        local = self.pick([name for name, kind in names.items() if kind is int])
        if form == "bound":
            pair = self.random.sample(
                [local, self.pick([self.literal(), self.of(int, names, 0)])], 2
            )
            return f"({pair[0]} {self.pick(RELATIONS[:4])} {pair[1]})"
        if form == "chain":
            low, high = self.literal(), self.of(int, names, depth)
            return f"({low} {self.pick(RELATIONS)} {local} {self.pick(RELATIONS)} {high})"
        if form == "tuples":
            p, q, r = (self.of(int, names, 0) for _ in range(3))
            return f"(({local}, {p}) {self.pick(RELATIONS)} ({q}, {r}{self.pick(['', ', 0'])}))"
        if form == "in":
            return f"({local} {self.pick(['in', 'not in'])} (0, {self.of(int, names, 0)}, 2))"
        (a, one), (b, other) = self.any(names, depth), self.any(names, 0)
        if form == "truth":
            return a
        if is_float(one) or is_float(other):
            is_narrow = {one, other} <= {np.float16, np.float32, int}
            if self.widest is not float and not is_narrow:
                return a
            a, b = f"¡{a})", f"¡{b})"
        return f"({a} {self.pick(RELATIONS)} {b})"

    def suite(self, outer, depth, results, in_loop):
        """The locals of `outer` keep their types. Those that are new here may change theirs."""
        names, lines = dict(outer), []
        for _ in range(self.pick([1, 2, 2, 3])):
            lines += self.statement(names, outer, depth, results, in_loop)
        return lines

    def statement(self, names, fixed, depth, results, in_loop):
        def clause(header, in_loop=in_loop, first=(), **more):
            lines = self.suite(names | more, depth - 1, results, in_loop)
            return [f"{header}:", *indented([*first, *lines])]

        form = self.pick(
            ["set"] * 3 + ["leave"] + ["if", "if", "while", "for", "for"] * (depth > 0)
        )
        if form == "set":
            return self.assignment(names, fixed)
        if form == "leave":
            jump = self.pick([self.returning(names, results), *["break", "continue"] * 2 * in_loop])
            return [f"if {self.test(names)}:", f"    {jump}"]
        if form == "if":
            lines = clause(f"if {self.test(names)}")
            if self.chance(0.3):
                lines += clause(f"elif {self.test(names)}")
        elif form == "while":
            fuel = self.fresh("fuel")
            header, first = f"while {fuel} < 5 and {self.test(names)}", [f"{fuel} += 1"]
            if self.chance(0.3):
                header, first = "while True", [*first, f"if {fuel} > 3: break"]
            lines = [f"{fuel} = 0", *clause(header, True, first)]
        else:
            start, few = self.fresh("start"), f"{self.of(int, names)} % 7"
            step = self.pick(["1", "2", "-1", "-3", f"({self.of(int, names)} % 5 - 2 or 3)"])
            counted = f"range({start}, «{start} + ({few} - 2)), {step})"
            source, kind = self.pick(
                [
                    *[(f"range({few})", int), (counted, int), (counted, int), ("range(3)", int)],
                    *[(f"reversed({counted})", int), ("(2, SEVEN)", int), ("line", np.int16)],
                    ("reversed(grid[1])", np.float32),
                ]
            )
            item = self.fresh("item")
            lines = [f"{start} = {self.of(int, names)}"]
            target, more = item, {item: kind}
            if self.chance(0.3):
                other = self.fresh("item")
                target, more[other] = f"{other}, {item}", int
                pairs = [
                    f"enumerate({source})",
                    f"enumerate({source}, -2)",
                    f"zip(PRIMES, {source})",
                ]
                source = self.pick([*pairs, f"zip(range(1, 9, 3), {source})"])
            lines += clause(f"for {target} in {source}", True, **more)
        return lines + clause("else") if self.chance(0.35) else lines

    def assignment(self, names, fixed):
        free = [name for name in "uvw" if name not in fixed]
        one = self.pick([name for name in names if name not in "abcd"])
        other = self.pick([name for name in names if names[name] is names[one]])
        form = self.pick(["keep", "keep", "step", "step", "retype", "retype", "swap", "odd"])
        if form == "retype" and free:
            name, (text, kind) = self.pick(free), self.any(names, 2)
            names[name] = kind
            return [f"{name} = {text}"]
        if form == "step" and names[one] is int:
            sign, by = self.pick(["+", "+", "-", "*", "^", "//"]), self.of(int, names, 0)
            return [f"{one} {sign}= {by}", f"«{one})"]
        if form == "swap" and other not in "abcd":
            return [f"{one}, {other} = {self.pick([other, self.of(names[one], names)])}, {one}"]
        if form == "odd":
            mixed = self.of(self.pick([int, *INTEGERS[:-1]]), names)
            checked = f"assert {self.test(names)} or a % 8"
            return [self.pick([f"mixed = {mixed}", f"late = {self.of(int, names)}", checked])]
        return [f"{one} = {self.of(names[one], names, 2)}"]

    def returning(self, names, results):
        """Most locals go into the first result, so that few mistakes stay hidden."""
        first, second = (self.of(kind, names) for kind in results)
        wholes = [f"«int({name}))" for name, kind in names.items() if not is_float(kind)]
        return f"return {' ^ '.join([first, 'int(mixed)', *wholes[3:]])}, {second}"

    def function(self, name, kinds, depth):
        """`kinds` are those of two more parameters, and of the two results."""
        names = dict(zip("abcdnpq", [*self.arguments, int, *kinds[:2]], strict=True))
        lines = ["mixed = 0", "if a % 4: late = 1"]
        for local, kind in zip("xyz", [int, int, self.pick(self.kinds)], strict=True):
            lines.append(f"{local} = {self.of(kind, names, self.pick([0, 1]))}")
            names[local] = kind
        for _ in range(3):
            lines += self.statement(names, {}, depth, kinds[2:], False)
        lines.append(self.returning(names, kinds[2:]))
        return "\n".join([f"def {name}({PARAMETERS}, p=1, q=2):", *indented(lines), ""])

    def inputs(self, count):
        def number(kind):
            if self.chance(0.25):
                return self.pick(special_values(kind))
            if is_float(kind):
                return kind(self.random.uniform(-50, 50))
            near = self.pick([0] * 30 + LIMITS) * self.pick([1, -1]) + self.random.randint(-4, 12)
            return np.uint64(near % 2**64).astype(kind)

        return [tuple(map(number, self.arguments)) for _ in range(count)]


def plain(text):
    return re.sub("[«¡]", "(", text)


def within(bits):
    def check(value):
        if type(value) is int and not -(2**bits) <= value < 2**bits:
            raise OverflowError
        return value

    return check


def define(text, filename="<nowhere>", **names):
    """Run source text. Under a file name of its own it can be found, as an IPython cell can."""
    if filename != "<nowhere>":
        linecache.cache[filename] = (len(text), None, text.splitlines(True), filename)
    namespace = {"np": np, "xg": xg, "math": math, **names}
    exec(compile(text, filename, "exec"), namespace)
    return namespace


def outcomes(function, inputs, shared):
    """Yield each input that the documented differences spare, with its results or its error."""
    for numbers in inputs:
        try:
            with np.errstate(all="ignore"):
                yield numbers, function(*numbers, *shared)
        except RAISED_LATER as error:
            yield numbers, type(error)
        except (ArithmeticError, ValueError):
            pass


CONSTANTS = {"SEVEN": 7, "PRIMES": (2, 3, 2**31 - 1, 5)}
LINE = np.array([3, -7, 0, 32767, 11, 5, -32768, 2, 9, 1], np.int16)
GRID = np.linspace(-3, 8, 12, dtype=np.float32).reshape(4, 3)
NUMBERS = [0, 3, -2, 1000, 2**31 - 1, -(2**31), 2**40]


def oracle_of(text, name):
    checked = text.replace("«", "wide(").replace("¡", "exact(")
    return define(checked, wide=within(63), exact=within(53), **CONSTANTS)[name]


def loaded(text, seed):
    """Every other seed's functions are read from their bytecode."""
    return define(plain(text), f"<seed {seed}>" if seed % 2 else "<nowhere>", **CONSTANTS)


def check_translation(seed):
    """Compare one function's translation with Python, and return how many inputs counted."""
    author = Author(seed, has_float64=True)
    kinds = [author.pick(author.kinds), int, int, author.pick(author.floats)]
    text = author.function("helper", kinds, 1) if author.chance(0.3) else ""
    author.helpers += [("helper", kinds)] * bool(text)
    text += author.function("f", [int, *kinds[1:]], 2)
    shared = (author.pick(NUMBERS), LINE[::-2], GRID.T, 1)
    found = list(outcomes(oracle_of(text, "f"), author.inputs(16), shared))
    if not found:
        return 0
    try:
        function = Interpreted(loaded(text, seed)["f"], *found[0][0], *shared)
    except xg.CompileError as error:
        if re.search(EXCUSES, str(error)):
            return 0
        error.add_note(f"seed {seed}:\n{plain(text)}")
        raise
    for numbers, expected in found:
        try:
            ours = [each.item() for each in function(*numbers, *shared)]
        except RAISED_LATER as error:
            ours = type(error)
        if isinstance(expected, tuple):
            expected = [expected[0], float(expected[1])]
        assert repr(ours) == repr(expected), f"seed {seed}, {numbers}, {shared[0]}\n{plain(text)}"
    return len(found)


def check(seed, device, functions=4, depth=2):
    """Compare one kernel of several functions with Python, and return how many inputs counted."""
    author = Author(seed, device.limits.float64)
    n = author.pick(NUMBERS)
    hosts, shared = (n, LINE[::-2], GRID.T), (n, xg.asarray(LINE)[::-2], xg.asarray(GRID).T)
    samples = [np.zeros(2, kind) for kind in author.arguments]
    text, cases, branches = "", [], []
    while len(branches) < functions:
        is_helper = not author.helpers
        name, kinds = author.fresh("f"), [int, int, int, author.pick(author.floats)]
        kinds[0] = author.pick(author.kinds) if is_helper else int
        new = author.function(name, kinds, 1 if is_helper else depth)
        extra = (kinds[0](1),)
        found = list(outcomes(oracle_of(text + new, name), author.inputs(48), hosts + extra))
        if sum(isinstance(outcome, tuple) for _, outcome in found) < 12:
            continue
        try:
            xg.elementwise(loaded(text + new, seed)[name]).source(*samples, *shared, *extra)
        except xg.CompileError as error:
            if re.search(EXCUSES, str(error)):
                continue
            error.add_note(f"seed {seed}:\n{plain(text + new)}")
            raise
        text += new
        if is_helper:
            author.helpers.append((name, kinds))
            continue
        cases += [((len(branches), *numbers), outcome) for numbers, outcome in found]
        branches.append(
            f"    if which == {len(branches)}:\n"
            f"        whole, real = {name}({PARAMETERS})\n"
            f"        return np.int64(whole), {name_of(author.widest)}(real)\n"
        )
    text += f"def kernel(which, {PARAMETERS}):\n{''.join(branches)}"
    text += "    return line[0] + grid[0, 0] > 0, 0\n"
    kernel = xg.elementwise(loaded(text, seed)["kernel"])

    def run(rows):
        results = kernel(*(xg.asarray(np.array(each)) for each in zip(*rows, strict=True)), *shared)
        xg.evaluate(*results)
        return [each.get().tolist() for each in results]

    passing = [case for case in cases if isinstance(case[1], tuple)]
    got = run([row for row, _ in passing])
    for (row, (whole, real)), *ours in zip(passing, *got, strict=True):
        expected = [whole, float(real)]
        assert repr(ours) == repr(expected), f"seed {seed}, {row}, {n}: {ours}, {expected}\n{text}"
    failing = {(row[0], error): row for row, error in cases if error in RAISED_LATER}
    for (_, error), row in failing.items():
        with pytest.raises(error):
            run([row, *(row for row, _ in passing[1:])])
    return len(passing) + len(failing)
