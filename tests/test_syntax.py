"""Finding the syntax tree of a function, from its source or else from its bytecode."""

import ast
import doctest
import functools
import importlib.util
import linecache
import math
import sys
import zipfile
import zipimport

import pytest
import random_functions
from random_functions import define, rebuilt
from seeding import seeds

from xarrgpu._errors import CompileError
from xarrgpu._translation import bytecode, syntax
from xarrgpu._translation.syntax import body_of, refusal


def text_of(function):
    return ast.unparse(ast.Module(body_of(function.__code__), []))


def without_source(body, parameters="a, b, c"):
    return define("\n    ".join([f"def f({parameters}):", *body.splitlines()]))


def load(spec):
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture
def imported(tmp_path):
    def write_and_import(text):
        (tmp_path / "user.py").write_text(text)
        return load(importlib.util.spec_from_file_location("user", tmp_path / "user.py"))

    return write_and_import


# A list cannot be rebuilt from bytecode, so a tree that has one came from the source.


def test_lambdas_on_one_line_are_told_apart():
    functions = [lambda x: [x, 1], lambda x: [x, 1.0], lambda x: [x, True], lambda y: [y, 1]]
    assert list(map(text_of, functions)) == [
        f"return [{items}]" for items in ("x, 1", "x, 1.0", "x, True", "y, 1")
    ]


def test_lambdas_within_lambdas():
    outer = (lambda x, y=lambda x, y: [x]: lambda z: [x, z],)[0]
    assert text_of(outer) == "return lambda z: [x, z]"
    assert text_of(outer(1)) == "return [x, z]"
    assert text_of(outer.__defaults__[0]) == "return [x]"


def test_statements_have_their_lines(imported):
    module = imported("\nf = (lambda x:\n  [x])\ndef g(x):\n  'Doc.'\n\n  x += 1\n  return [x]")
    assert [statement.lineno for statement in body_of(module.f.__code__)] == [3]
    assert [statement.lineno for statement in body_of(module.g.__code__)] == [7, 8]


def test_decorated_nested_functions_and_methods():
    gain = 2

    class Filter:
        @staticmethod
        @functools.cache
        def apply(x: float = 1, *, y: int = 2) -> list:
            return [math.sqrt(x) * gain, Filter]

    assert text_of(Filter.apply.__wrapped__) == "return [math.sqrt(x) * gain, Filter]"


def test_recursive_functions(imported):
    def inner(x):
        return [inner(x)]

    assert text_of(inner) == "return [inner(x)]"
    assert text_of(imported("def f(x): return [f(x)]").f) == "return [f(x)]"


def test_private_names_are_given_as_compiled():
    class Filter:
        def apply(self, x):
            return self.__gain * x

    assert text_of(Filter.apply) == "return self._Filter__gain * x"


def test_a_cell_compiled_statement_by_statement(monkeypatch):
    cell, namespace = "import math\ndef f(x):\n    return [math.sqrt(x)]\n", {}
    monkeypatch.setitem(linecache.cache, "<cell>", (0, None, cell.splitlines(True), "<cell>"))
    for statement in ast.parse(cell).body:
        exec(compile(ast.Module([statement], []), "<cell>", "exec"), namespace)
    assert text_of(namespace["f"]) == "return [math.sqrt(x)]"


def test_doctest():
    example = ">>> text_of(lambda x: [x])\n'return [x]'"
    test = doctest.DocTestParser().get_doctest(example, {"text_of": text_of}, "example", None, 0)
    assert doctest.DocTestRunner(verbose=False).run(test) == (0, 1)


def test_zip_import(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.writestr("zipped.py", "def f(x): return [x]")
    module = load(zipimport.zipimporter(str(tmp_path / "all.zip")).find_spec("zipped"))
    monkeypatch.setitem(sys.modules, "zipped", module)
    assert text_of(module.f) == "return [x]"


@pytest.mark.parametrize(
    "edited", ["def f(x):\n return x + 1.0", "def f(x):\n\n return x + 1", "def f(x:", ""]
)
def test_an_edited_file_is_not_believed(imported, tmp_path, edited):
    function = imported("def f(x):\n return x + 1").f
    (tmp_path / "user.py").write_text(edited)
    assert text_of(function) == "return x + 1"
    assert body_of(function.__code__)[0].lineno == 2
    assert refusal(function.__code__, 2, "no").source == ""


def test_a_file_imported_again_is_read_again(imported):
    assert text_of(imported("def f(x): return [x]").f) == "return [x]"
    assert text_of(imported("def f(x): return [x, x]").f) == "return [x, x]"


def test_a_borrowed_file_name_is_not_believed(imported):
    module, namespace = imported("def f(x): return x + 1"), {}
    exec(compile("def f(x): return x - 1", module.__file__, "exec"), namespace)
    assert text_of(namespace["f"]) == "return x - 1"


def test_a_file_is_parsed_once(imported):
    module = imported("many = [\n" + "".join(f"lambda: [{i}],\n" for i in range(20)) + "]")
    misses = syntax._parse.cache_info().misses
    assert list(map(text_of, module.many)) == [f"return [{i}]" for i in range(20)]
    assert syntax._parse.cache_info().misses == misses + 1


def test_a_refusal_says_where(imported):
    module = imported("def scale(x):\n    return [x]")
    error = refusal(module.scale.__code__, 2, "a list is not supported")
    assert str(error) == (
        f'Cannot compile scale (file "{module.__file__}", line 2): a list is not supported\n'
        "    return [x]"
    )
    assert error.source == "return [x]"


@pytest.mark.parametrize(
    ("text", "problem"),
    [("async def f(): return 1", "an async function"), ("def f():\n return 1\n yield", "yield")],
)
def test_functions_that_suspend_are_refused(imported, text, problem):
    with pytest.raises(CompileError, match=problem):
        body_of(imported(text).f.__code__)


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
def test_random_functions_are_rebuilt(pytestconfig):
    for seed in seeds(pytestconfig, 120, 20):
        random_functions.check(seed, calls=6)


@pytest.mark.parametrize(
    "body",
    [
        "return math.sqrt(self.gain * a, base=b)",
        "a[b, 0] += c\na *= 2\nreturn (-1, None)",
        "for i, (x, y) in enumerate(a):\n    if not x:\n        continue\n    break\n"
        "else:\n    x = y\nb = x + 1\nc = b + 1\nreturn c",
        "if a < 1 and b or c:\n    x = 1\nelse:\n    x = 2.5\nb = x + 1\nc = b + 1\nreturn c",
        "while a or b:\n    a -= 1\n    continue\nreturn a",
    ],
)
def test_plain_code_comes_back_as_written(body):
    assert text_of(without_source(body)) == ast.unparse(ast.parse(body))


def test_dotted_names_stay_in_place_across_branches():
    assert "math.hypot(self.gain, ." in text_of(
        without_source("x = math.hypot(self.gain, a if b else c)\nreturn x + x + x")
    )


def test_closure_cells_are_names():
    assert text_of(define("f = (lambda gain: lambda x: gain * x)(2)")) == "return gain * x"


def test_a_test_with_statements_still_chooses_by_one_if():
    body = "if 0 < a + 1 < 5 or 0 < b + 1 < 5:\n x = 1\nelse:\n x = 2.5\nreturn x + x + x"
    choice = body_of(without_source(body).__code__)[-2]
    assert {ast.unparse(choice.body), ast.unparse(choice.orelse)} == {"x = 1", "x = 2.5"}


def test_a_loop_that_starts_with_a_loop_starts_it_afresh():
    body = "while True:\n for x in range(2):\n  a += 1\n  if a > 4:\n   return a, x"
    assert rebuilt(without_source(body))(0, 0, 0) == (5, 0)


def test_an_assertion_whose_message_branches():
    # From Python 3.12, the compiler gives each branch its own copy of the `raise`.
    with pytest.raises(AssertionError, match="6"):
        rebuilt(without_source("assert a, 1 + (b if c else 5)"))(0, 2, 0)


def test_an_idle_loop():
    assert text_of(without_source("while True:\n pass")) == "while True:\n    continue"


@pytest.mark.parametrize(
    "part",
    [
        "if a < 1 and b or c:\n a += 1\n",
        "if a:\n return b\n",
        "a += b if 0 < a + 1 < 5 or c else b and c or a\n",
        "while True:\n a += 1\n if a > b:\n  break\n",
        "for x in range(a):\n if x > b:\n  return x\n",
    ],
)
def test_parts_in_a_row_neither_multiply_nor_nest(part):
    def size(count):
        return len(text_of(without_source(part * count + "return a + b + c")))

    assert size(40) < 2.2 * size(20)


@pytest.mark.parametrize(
    ("statement", "construct"),
    [
        ("a = [b]", "a list"),
        ("a = {b: c}", "a dict"),
        ("a = b in {1, 2}", "a set"),
        ("a = b[1:2]", "a slice"),
        ("a = f'is {b}'", "an f-string"),
        ("a = [x for x in b]", "a comprehension"),
        ("a = all(x for x in b)", "a comprehension"),
        ("a = lambda: b", "a nested function"),
        ("a, *b = c", r"unpacking with \*"),
        ("a.b = c", "assignment to an attribute"),
        ("global g; g = 1", "assignment to a global"),
        ("with a: pass", "with"),
        ("raise ValueError from a", "`raise` alone or with `from`"),
        ("del a", "del"),
        ("import math", "import"),
    ],
)
def test_bytecode_outside_the_subset_is_refused(statement, construct):
    with pytest.raises(CompileError, match=rf"line 3\): {construct} is not supported"):
        text_of(without_source(f"c += 1\n{statement}"))


def test_try_is_refused():
    with pytest.raises(CompileError, match="try is not supported"):
        text_of(without_source("try:\n a = 1 / b\nexcept ZeroDivisionError:\n a = 0"))


def test_an_assert_that_pytest_rewrote_is_named():
    def checked(x):
        assert x > 0

    with pytest.raises(CompileError, match="an assert that pytest has rewritten is not"):
        text_of(checked)


def test_an_unknown_instruction_is_refused_with_advice(monkeypatch):
    monkeypatch.delitem(bytecode._ACTIONS, "BUILD_TUPLE")
    with pytest.raises(CompileError, match="Put the function in a file"):
        text_of(without_source("return a, b"))
