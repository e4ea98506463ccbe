"""A case is a line of NumPy code, in which `np` is the library and other names are inputs."""

import ast
import builtins
import functools
import operator
from typing import NamedTuple

import numpy as np

from calls.agreement import same_values

_GLOBALS = {"operator": operator, "numpy": np}


class Case(NamedTuple):
    # Statements may come before the result, as in `x[index] = 0; x`.
    text: str
    check: object = same_values
    # What the peers run, if they lack a name in `text`.
    peer_text: str | None = None
    # Its work is the host's in every library, so that a GPU's large size would only take long.
    is_on_host: bool = False


def cases(lines, **options):
    return [Case(line.strip(), **options) for line in lines.strip().splitlines()]


def each(template, names, **options):
    return [Case(template.format(name), **options) for name in names.split()]


def beside(pairs, **options):
    return [Case(text, peer_text=peer_text, **options) for text, peer_text in pairs.items()]


@functools.cache
def compiled(text):
    """Return the line as a function of `np` and of its inputs, and the names of those."""
    *statements, result = text.split("; ")
    nodes = [*ast.walk(ast.parse(text))]
    names = [node for node in nodes if isinstance(node, ast.Name)]
    bound = {node.arg for node in nodes if isinstance(node, ast.arg)}
    bound |= {
        t.id
        for node in nodes
        if isinstance(node, ast.Assign)
        for t in node.targets
        if isinstance(t, ast.Name)
    }
    inputs = sorted({node.id for node in names} - bound - {"np", *_GLOBALS, *vars(builtins)})
    body = "; ".join([*statements, f"return {result}"])
    namespace = {**_GLOBALS}
    exec(f"def case({', '.join(['np', *inputs])}): {body}", namespace)
    return namespace["case"], inputs
