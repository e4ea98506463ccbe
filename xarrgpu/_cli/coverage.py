"""Sorts NumPy's names by what happens when they are used through xarrgpu."""

import textwrap
from collections.abc import Iterable
from typing import Any

import numpy as np

import xarrgpu
from xarrgpu._cli import standard
from xarrgpu._functions import iteration
from xarrgpu._functions.stand_ins import HostFunction, HostModule

OURS = "Implemented"
THEIRS = "NumPy's own"
HOST = "Through the host"
ABSENT = "Absent"
ADDED = "Added by xarrgpu"
_COUNTED = (OURS, THEIRS, HOST, ABSENT)

NAMESPACES: dict[str, tuple[Any, Any]] = {
    "xarrgpu": (xarrgpu, np),
    "xarrgpu.linalg": (xarrgpu.linalg, np.linalg),
    "xarrgpu.fft": (xarrgpu.fft, np.fft),
    "xarrgpu.random": (xarrgpu.random, np.random),
    "xarrgpu.ndarray": (xarrgpu.ndarray, np.ndarray),
}

_INTRODUCTION = f"""\
# Coverage

`python -m xarrgpu coverage` prints this page, here against NumPy {np.__version__}.

- **{OURS}:** xarrgpu's own. The work is done on the arrays' device, except where the
  [differences from NumPy](numpy-differences.md) say otherwise.
- **{THEIRS}:** types, constants and classes. A class that is given an array reads a host copy.
- **{HOST}:** NumPy's function runs on copies of the arrays, with a `HostFallbackWarning`,
  and its results are uploaded. One that is given no device array does not warn.
"""


def status(namespace: str, name: str) -> str:
    ours, theirs = NAMESPACES[namespace]
    if not hasattr(ours, name):
        return ABSENT
    found = getattr(ours, name)
    if isinstance(found, (HostFunction, HostModule)) or name in iteration.__all__:
        return HOST
    return THEIRS if hasattr(theirs, name) and found is getattr(theirs, name) else OURS


def public_names(owner: Any) -> set[str]:
    listed = getattr(owner, "__all__", None) or dir(owner)
    # A name that only `__getattr__` supplies is not xarrgpu's own.
    own = vars(xarrgpu) if owner is xarrgpu else listed
    return {name for name in listed if name in own and not name.startswith("_")}


def report() -> str:
    rows = [["Namespace", "Names from", *_COUNTED], ["---"] * (2 + len(_COUNTED))]
    sections = []
    for namespace, (ours, theirs) in NAMESPACES.items():
        if namespace in standard.NAMES:
            rows.append(_row(namespace, "Array API 2025.12", standard.NAMES[namespace]))
        names = public_names(theirs)
        rows.append(_row(namespace, "NumPy", names))
        groups = {**_grouped(namespace, names), ADDED: sorted(public_names(ours) - names)}
        sections.append(f"## `{namespace}`")
        sections += [_paragraph(title, group) for title, group in groups.items() if group]
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return "\n\n".join([_INTRODUCTION.rstrip(), table, *sections])


def _grouped(namespace: str, names: Iterable[str]) -> dict[str, list[str]]:
    found = {name: status(namespace, name) for name in sorted(names)}
    return {title: [name for name in found if found[name] == title] for title in _COUNTED}


def _row(namespace: str, source: str, names: Iterable[str]) -> list[str]:
    counts = [str(len(group)) for group in _grouped(namespace, names).values()]
    return [f"`{namespace}`", source, *counts]


def _paragraph(title: str, names: list[str]) -> str:
    return textwrap.fill(f"**{title}:** `{' '.join(names)}`", 100)
