"""Writes the API reference from the signatures and docstrings of what xarrgpu adds to NumPy."""

import functools
import inspect
from collections.abc import Iterator
from typing import Any

import xarrgpu

# Each topic's page of the manual, and its names.
TOPICS = {
    "[Arrays](arrays.md)": """ndarray.backend ndarray.pool ndarray.stream ndarray.native
        fill axpbz axpbyz copy_if copy_if_into evaluate""",
    "[Devices](devices.md)": "devices set_default_device Device",
    "[Streams and memory](streams-and-memory.md)": """Stream Event synchronize Pool PoolStats Arena
        ArenaStats""",
    "[Transfers and pipelines](pipelines.md)": """asnumpy ndarray.get ndarray.get_async ndarray.set
        empty_pinned pipeline Pipeline""",
    "[Interchange](interchange.md)": "from_dlpack ndarray.__dlpack__ get_array_module",
    "[Tasks](tasks.md)": "spawn Task",
    "[Capture](capture.md)": "capture Captured",
    "[Profiling](profiling.md)": "profile Profile ProfileRecord explain Explanation",
    "[Python kernels](python-kernels.md)": "elementwise Elementwise",
    "[Reductions and scans](custom-scans.md)": """reduce scan ScanKernel remove_if partition_if
        unique_consecutive run_length_encode reduce_by_key""",
    "[Kernels in C](modules.md)": "Module Kernel LocalMemory pack_vectors unpack_vectors",
    "[Algorithms of several steps](processing.md)": "Processing",
    "[Testing](testing.md)": """testing.strict testing.lenient testing.stress
        testing.assert_on_device testing.assert_work testing.assert_no_leaks""",
    "Errors": """BackendUnavailableError CompileError FatalDeviceError OutOfMemoryError
        HostFallbackWarning
        testing.StrictModeError""",
}
# Functions return these, and users do not construct them.
_RETURNED = ("Captured", "Elementwise", "Explanation", "Kernel", "Pipeline", "Profile", "Task")

_INTRODUCTION = """\
# API reference

`python -m xarrgpu reference` prints this page, of the names that xarrgpu adds to NumPy's. The
names that it shares with NumPy take NumPy's arguments, and the [coverage table](coverage.md) lists
them. Each heading leads to the topic's page, and `help` shows a name's whole text. `x` is an array,
and `fill`, `axpbz`, `axpbyz`, `copy_if` and `copy_if_into` are its methods too."""


def report() -> str:
    sections = [_INTRODUCTION]
    for title, names in TOPICS.items():
        rows = [row for name in names.split() for row in _rows(name)]
        sections.append("\n".join([f"## {title}\n", "| Name | Meaning |", "|---|---|", *rows]))
    return "\n\n".join(sections)


def _rows(path: str) -> Iterator[str]:
    found: Any = functools.reduce(getattr, path.split("."), xarrgpu)
    summary = " ".join((inspect.getdoc(found) or "").partition("\n\n")[0].split())
    if not isinstance(found, type):
        # The array's methods are functions too, so they do not call their first parameter `self`.
        is_method = path.startswith("ndarray.")
        parameters = _parameters(found, skip=is_method) if callable(found) else ""
        yield f"| `{path.replace('ndarray.', 'x.')}{parameters}` | {summary} |"
    elif issubclass(found, Exception):
        yield f"| `{path}` | A `{found.__bases__[0].__name__}`. {summary} |"
    else:
        yield f"| `{path}{'' if path in _RETURNED else _parameters(found)}` | {summary} |"
        for name, member in vars(found).items():
            is_member = inspect.isroutine(member) or isinstance(member, property)
            if is_member and name[0] != "_" and name not in getattr(found, "_fields", ()):
                yield from _rows(f"{path}.{name}")


def _parameters(function: Any, skip: int = 0) -> str:
    """Return the signature as a caller writes it: without `self` and the annotations."""
    given = list(inspect.signature(function).parameters.values())[skip:]
    plain = [each.replace(annotation=each.empty) for each in given if each.name != "self"]
    return str(inspect.Signature(plain))
