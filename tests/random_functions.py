"""Random functions in the translator's subset, to compare with the trees rebuilt from them."""

import ast
import random
import sys

from xarrgpu._translation.syntax import body_of

PARAMETERS = "a, b, c, items, optional"
SUBSET = {
    *["Assign", "AugAssign", "Expr", "If", "While", "For", "Break", "Continue", "Return", "Pass"],
    "Raise",
    *["Constant", "Name", "Attribute", "Subscript", "Tuple", "Call"],
    *["UnaryOp", "BinOp", "BoolOp", "Compare"],
}


class Author:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice

    def function(self):
        start = self.pick([[], ["x = y = 1"], ["x, y = b, 2"], ["x = 0; y = c"]])
        lines = start + self.suite(self.pick([1, 2, 3, 4]), in_loop=False)
        lines += self.pick([[], ["return a"], ["return a, b, c, x, y"]])
        return "\n".join([f"def f({PARAMETERS}):", *indented(lines)])

    def value(self, depth=None):
        depth = self.pick([0, 0, 1, 1, 2, 3]) if depth is None else depth
        if depth == 0:
            return self.pick([*"aabbccxy0123", "-1", "2.5", "True", "LIMIT", "probe.gain"])
        form = self.pick(
            [
                *["({} + {})", "({} - {})", "({} % {})", "({} // {})", "({} & {})", "(-{})"],
                *["(+{})", "(~{})", "(not {})", "(not not {})", "({} < {})", "({} != {})"],
                *["({} <= {} < {})", "({} < {} != {} >= {})", "({} if {} else {})"] * 2,
                *["({} and {})", "({} or {})", "({} and {} or {})", "({} or {} or {})"] * 2,
                *["(optional is None)", "({} is not None)", "({} in (1, 2))", "items[{}]"],
                *["({} not in ({}, 0))", "({}, {})[{} > 0]", "note({})", "note({}, extra={})"],
                *["probe.note({}, {})", "note(value={})", "bump(items)", "(x := {})", "(a := {})"],
            ]
        )
        return form.format(*(self.value(self.random.randrange(depth)) for _ in range(4)))

    def target(self):
        return self.pick([*"abcxy", f"items[{self.value()}]", "items[a]"])

    def suite(self, depth, in_loop):
        count = self.pick([1, 1, 2, 3])
        lines = [line for _ in range(count) for line in self.statement(depth, in_loop)]
        endings = [
            f"return {self.value()}",
            "return",
            f"raise KeyError({self.value()})",
            *["break", "continue"] * 2 * in_loop,
        ]
        return [*lines, self.pick(endings)] if self.random.random() < 0.25 else lines

    def statement(self, depth, in_loop):
        def clause(header, in_loop=in_loop):
            lines = self.suite(depth - 1, in_loop)
            if self.random.random() < 0.2 and not any(":" in line for line in lines):
                # A loop that does nothing, all on one line, would never count as running a line.
                return [f"{header}: y = c; {'; '.join(lines)}"]
            return [f"{header}:", *indented(lines)]

        kind = self.pick(["simple", "simple", "if", "if", "while", "for"]) if depth else "simple"
        if kind == "simple":
            return [self.simple_statement(in_loop)]
        if kind == "if":
            lines = clause(f"if {self.value()}")
            while self.random.random() < 0.2:
                lines += clause(f"elif {self.value()}")
        elif kind == "while":
            lines = clause(f"while {self.pick([self.value()] * 3 + ['True'])}", True)
        else:
            headers = [
                f"for {self.target()} in range({self.value()} % 4)",
                f"for x in ({self.value()}, {self.value()})",
                f"for y, {self.target()} in enumerate(items if {self.value()} else ())",
            ]
            lines = clause(self.pick(headers), True)
        return lines + clause("else") if self.random.random() < 0.4 else lines

    def simple_statement(self, in_loop):
        p, q, r = (self.target() for _ in range(3))
        u, v, w = (self.value() for _ in range(3))
        return self.pick(
            [
                *[f"{p} = {u}", f"{p} += {u}", f"{p} -= {u}", f"{p} = {q} = {u}", u, "pass"],
                *[f"{p}, {q} = {u}, {v}", f"{p}, {q} = {q}, {p}", f"{p}, {q} = divmod({u}, 3)"],
                *[f"{p}, {q}, {r} = {u}, {v}, {w}", f"({p}, {q}), {r} = ({u}, {v}), {w}"],
                *[f"{p}, ({q}, {r}) = {u}, divmod({v}, 2)", f"note({u})"],
                *[f"assert {u} or a", f"assert {u}, {v}", f"{p}: int = {u}"],
                *["break", "continue"] * in_loop,
            ]
        )


def indented(lines):
    return [f"    {line}" for line in lines]


class Probe:
    """Logs the calls that a function makes."""

    gain = 3

    def __init__(self):
        self.log = []

    def note(self, value, extra=0):
        self.log.append((value, extra))
        return value

    def bump(self, items):
        items[0] += 1
        return items[0]


def outcome(function, arguments, lines):
    """Return all that can be seen of a call, or None if it runs for more than so many lines."""
    probe, items, budget = Probe(), [1, 0, 3, 2], iter(range(lines))
    function.__globals__.update(probe=probe, note=probe.note, bump=probe.bump, LIMIT=2)
    # Where never assigned, these are globals, and a missing global may be found out later.
    function.__globals__.update(x=1, y=0)

    def count_line(*_):
        next(budget)
        return count_line

    tracer = sys.gettrace()
    sys.settrace(count_line)
    try:
        result = function(*arguments[:3], items, arguments[3])
    except StopIteration:
        return None
    except Exception as error:
        result = type(error)
    finally:
        sys.settrace(tracer)
    return repr((result, items, probe.log))


def define(source):
    """Return the function `f` that source text or a tree defines, with no file to read it from."""
    namespace = {}
    exec(compile(source, "<nowhere>", "exec"), namespace)
    return namespace["f"]


def rebuilt(function):
    """Return a function compiled from the tree of another."""
    code = function.__code__
    module = ast.parse(f"def f({', '.join(code.co_varnames[: code.co_argcount])}): pass")
    # A name is local even if its only assignment is never reached.
    declarations = [ast.parse(f"{name}: int").body[0] for name in code.co_varnames]
    module.body[0].body = declarations + (body := body_of(code))
    for node in ast.walk(ast.Module(body, [])):
        assert not isinstance(node, ast.stmt | ast.expr) or type(node).__name__ in SUBSET, node
    return define(module)


def check(seed, calls=12):
    author = Author(seed)
    source = author.function()
    original = define(source)
    copy = rebuilt(original)
    for _ in range(calls):
        arguments = [*author.random.choices([0, 0, 1, 2, 3, -1], k=3), author.pick([None, 1])]
        if expected := outcome(original, arguments, lines=200):
            actual = outcome(copy, arguments, lines=20_000)
            assert actual == expected, f"seed {seed}, {arguments}:\n{source}"
