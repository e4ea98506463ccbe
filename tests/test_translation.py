"""What Python kernels compute, which types they give, and what they refuse."""

import colorsys
import functools
import math
import textwrap

import numpy as np
import pytest
from interpreter import Interpreted
from support import assert_same
from typed_functions import define

import xarrgpu as xg

X, K = np.ones(3, np.float32), np.ones(3, np.int32)
TABLE = np.arange(6).reshape(2, 3)


def function_of(body, filename="<cell>"):
    text = "def f(x, k, table):\n" + textwrap.indent(body, "    ") + "\n"
    names = {"PAIR": [0, 1], "OPTIONS": {"gain": 2}, "WORDS": np.array(["a"])}
    return xg.elementwise(define(text, filename, **names)["f"])


@pytest.mark.only("cpu")
@pytest.mark.parametrize(
    ("body", "line", "problem"),
    [
        ("y = [x]", 2, "a list is not supported"),
        ("y = {1: x}", 2, "a dict is not supported"),
        ("return sum(v for v in (x, k))", 2, "a generator expression is not supported"),
        ("y = x\nreturn f'{y}'", 3, "an f-string is not supported"),
        ("try:\n    return x\nfinally:\n    pass", 2, "`try` is not supported"),
        ("with x:\n    return x", 2, "`with` is not supported"),
        ("import os", 2, "`import` is not supported"),
        ("global g\ng = x", 2, "`global` is not supported"),
        ("del x", 2, "`del` is not supported"),
        ("def g():\n    pass", 2, "a nested function is not supported"),
        ("match k:\n    case 1: pass", 2, "`match` is not supported"),
        ("y = 1\nyield x", 3, "yield is not supported"),
        ("return x @ x", 2, "the @ operator is not supported"),
        ("a, *b = x, x", 2, r"unpacking with \* is not supported"),
        ("a, b = x, x, x", 2, "a tuple of 3 cannot be unpacked into 2 names"),
        ("print(x)", 2, "print cannot be used: it is not among the functions"),
        ("return np.sum(x)", 2, "np.sum cannot be used: it is not among the functions"),
        ("return missing", 2, "missing cannot be used: it is not defined"),
        ("return math.tua", 2, "math.tua cannot be used: it is not defined"),
        ("return OPTIONS['gain']", 2, "OPTIONS cannot be used: it is of type dict"),
        ("return WORDS[0]", 2, "it is an array of <U1"),
        ("return f(x, k, table)", 2, "recursive"),
        ("return x(1)", 2, "x cannot be called: it is a number"),
        ("return math.sin(x, x)", 2, "sin with 2 arguments"),
        ("return np.add(x, x, out=x)", 2, "no keyword arguments"),
        ("return x.T", 2, r"the attribute \.T"),
        ("return int(k).dtype", 2, "a Python int, which has no dtype"),
        ("return np.finfo(k.dtype).eps", 2, "no finfo for int32"),
        ("return x is k", 2, "only with None"),
        ("return x & 1", 2, "NumPy has no bitwise_and for float32 and int"),
        ("return math.sin(x * 1j)", 2, "a real number is needed"),
        ("return round(float(x), 2)", 2, "use np.round"),
        ("return k + 2**40", 2, "1099511627776 is out of bounds for int32"),
        ("return int(k) + 2**70", 2, "71 bits is too large"),
        ("if x:\n    k = np.uint64(k)\nreturn k", 4, "no integer type holds both"),
        ("y = (x, x) if k else x\nreturn y", 2, "a number on one path and a tuple of 2 on"),
        ("if k:\n    return x", 3, "None on one path and a number on another"),
        ("return 'a'", 2, "its result is a string"),
        ("while True:\n    pass", 1, "it never returns"),
        ("y = x\nraise ValueError('no {y}')", 3, "it can only fail: no {y}"),
        ("for i in range(x):\n    pass", 2, "an integer is needed here, not float32"),
        ("for i in 3:\n    pass", 2, "3 cannot be looped over"),
        ("return range(3)", 2, "range is supported only"),
        ("return table[x, 0]", 2, "an index must be an integer, not float32"),
        ("return table[k > 0, 0]", 2, "an index must be an integer, not bool"),
        ("return table[0, 0, 0]", 2, "table has 2 axes, but 3 indices"),
        ("return table[0] + 1", 2, "this is a whole array"),
        ("return table[1:]", 2, "a slice is supported only of a tuple"),
        ("return table[PAIR]", 2, "a list cannot be an index"),
        ("return PAIR == (0, 1)", 2, "a list is compared with a tuple"),
        ("table[0, 0] = k", 2, "only the output step of a ScanKernel may store"),
        ("return k + k[0]", 1, "k is used both as a number and as an array"),
        ("if k:\n    raise ValueError(x)", 3, "only a constant string"),
        ("if k:\n    raise UnicodeDecodeError('a')", 3, "cannot be made from a message"),
        ("if k:\n    raise x", 3, "x is not a class of exceptions"),
        ("return ValueError('a')", 2, "only after `raise`"),
        ("pairs = zip((x,), (k,))", 2, "an iterator, which cannot be kept"),
        ("y = reversed((x, k)), 1", 2, "an iterator, which cannot be kept"),
        ("return enumerate((x, k))[0]", 2, "it is an iterator"),
        ("return np.hypot(2**70, 1) + (np.float32(1) == 10**400)", 2, "1329 bits is too large"),
    ],
)
def test_refusals_give_the_place_and_the_construct(device, body, line, problem):
    function = function_of(body, name := f"<cell {body!r}>")
    with pytest.raises(xg.CompileError, match=problem) as caught:
        function(X, K, TABLE)
    assert f'f (file "{name}", line {line})' in str(caught.value)
    assert caught.value.source == ["def f(x, k, table):", *body.splitlines()][line - 1].strip()


@pytest.mark.only("cpu")
def test_a_refusal_names_the_callers(device):
    def inner(x):
        return {x}

    with pytest.raises(xg.CompileError, match=r"inner .* a set is not") as caught:
        xg.elementwise(lambda x: inner(x))(X)
    assert "It is called in <lambda>" in caught.value.__notes__[0]


@pytest.mark.only("cpu")
@pytest.mark.parametrize(
    ("body", "dtype"),
    [
        ("return x * 2.5", "float32"),
        ("return k * 2.5", "float64"),
        ("return k + x", "float64"),
        ("return k + 1", "int32"),
        ("return 1", "int64"),
        ("return k > 0", "bool"),
        ("return int(k) & (2**64 - 1)", "uint64"),
        ("return (int(k) * 2**40) % 2**64 + x * 0", "float32"),
        ("return x if k else 0.1", "float32"),
        ("return k if x else 0.5", "float64"),
        ("return np.uint8(k) if x else -1", "int16"),
        ("return max(np.int8(k), 2**40)", "int64"),
        ("return math.sin(x)", "float32"),
        ("return math.sin(k)", "float64"),
        ("return float(x) * x", "float32"),
        ("y = 0\nwhile y < k:\n    y += x\nreturn y", "float32"),
        ("y = k\ny = y > 0\nreturn y", "bool"),
        ("return np.clip(k > 0, 0.5, x)", "float32"),
        ("return x.dtype.type(k)", "float32"),
        ("return k.astype('uint8')", "uint8"),
        ("return x if x.dtype == np.float32 else 1j", "float32"),
    ],
)
def test_result_types(device, body, dtype):
    assert function_of(body, f"<cell {body!r}>")(X, K, 0).dtype == dtype


class Amplifier:
    def __init__(self, gain):
        self.gain = gain

    def offset(self):
        return self.gain + 1

    @xg.elementwise
    def apply(self, x):
        return x * self.gain + self.offset()


def polynomial(a, x, *, b=1):
    return a * x + b


def always_fails():
    raise ValueError("too large")


AMPLIFIER, SLOPE = Amplifier(3), functools.partial(polynomial, 5, b=2)
WORDS = [(k * 0x9E3779B97F4A7C15) % 2**64 for k in range(40)]
WEIGHTS = np.array([3, -1, 4, 1, 5], np.int16)
SINGLE = np.dtype("float32")


def idioms(x, k):
    total = 0
    for position, weight in enumerate(WEIGHTS, 1):
        total += position * int(weight)
    for weight, step in zip(reversed(WEIGHTS), range(int(k), -9, -2)):  # noqa: B905
        total = total * 3 + int(weight) * step
    for position, scale in enumerate(reversed([1, 10, 100])):
        total += position * scale
    for big in range(2**63 - 9, 2**63 - 1, int(k) % 7 + 1):
        total += big % 5
    if (half := k // 2) > 1 and any((x > 2, x < -2)) and not all((k, k - 4)):
        total += int(half)
    if k > 1000:
        total = always_fails()
    state = WORDS[k]
    for _ in range(3):
        state = (state * 6364136223846793005 + 1442695040888963407) % 2**64
        state ^= state >> 33
    return (
        total + (7, 11)[int(k) > 0] + math.prod((2, int(k))),
        state >> 1,
        AMPLIFIER.apply(x) + SLOPE(x) + np.finfo(x.dtype).eps + SINGLE.type(np.iinfo(np.int8).max),
        round(x, 2) + np.round(x * 50, -1) + np.clip(x, None, 1),
        np.clip(np.uint8(k), -5, 300),
        np.clip(np.int8(k), x * 100, 300),
        colorsys.rgb_to_hsv(abs(x), np.float32(0.25), np.float32(2))[0],
    )


@pytest.mark.only("opencl", "cuda")
def test_idioms(device):
    x, k = np.linspace(-3, 3, 25, dtype=np.float32), np.arange(-12, 13, dtype=np.int32)
    results = xg.elementwise(idioms)(xg.asarray(x), k)
    for got, expected in zip(results, zip(*map(idioms, x, k), strict=True), strict=True):
        assert_same(got, np.array(expected))


@pytest.mark.only("cpu")
def test_methods_and_partial_functions(device):
    amplifier = Amplifier(2)
    assert amplifier.apply(4) == 11
    assert_same(amplifier.apply(X), X * 2 + 3)
    assert_same(xg.elementwise(SLOPE)(X, b=0), X * 5)
    with pytest.raises(TypeError, match="def or lambda"):
        xg.elementwise(np.sin)


def test_math_computes_in_the_widest_precision_throughout():
    def f(narrow, wide):
        return math.hypot(narrow, 7, wide), math.log(narrow, wide)

    numbers = np.float16(1.863), np.int32(3)
    assert Interpreted(f, *numbers)(*numbers) == pytest.approx(f(*numbers), rel=1e-14)


@pytest.mark.composed
def test_arithmetic_that_python_would_refuse(device):
    def f(k):
        n, zero = int(k), int(k) - 3
        return n // zero, n % zero, n / zero, math.sqrt(-n), n * 2**62, np.int8(1) + n * 100

    results = xg.elementwise(f)(xg.asarray([3, 3]))
    xg.evaluate(*results)
    assert repr([each.get()[0].item() for each in results]) == repr(
        [0, 0, math.inf, math.nan, -(2**62), 45]
    )


@pytest.mark.only("opencl-weak")
def test_without_float64_pythons_floats_are_single(device):
    assert_same(xg.elementwise(lambda k: int(k) * 0.1)(K * 3), np.float32(0.1) * X * 3)
    with pytest.raises(xg.CompileError, match="this device has no float64"):
        xg.elementwise(lambda x: np.float64(x))(X)
