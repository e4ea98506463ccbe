"""`python -m xarrgpu run`: runs a program as `python` does, with xarrgpu for its NumPy."""

from __future__ import annotations

import argparse
import builtins
import contextlib
import importlib.util
import io
import os
import pkgutil
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType, TracebackType
from typing import Any

from xarrgpu._callers import module_of
from xarrgpu._cli.line_report import reported_at_exit
from xarrgpu._engine.forking import go_on_in_forked_children
from xarrgpu._errors import BackendUnavailableError
from xarrgpu._numpy_imports import redirect
from xarrgpu._runtime.device import Device, set_default_device, synchronize

SUMMARY = "run a NumPy program unchanged, with xarrgpu in place of its NumPy"
_USAGE = "%(prog)s [--device DEVICE] [--also PACKAGE] [--report] (SCRIPT | -m MODULE) [ARG ...]"


class CannotStartError(Exception):
    """The command names a program, a package or a device that is not there."""


def parsed(arguments: Sequence[str]) -> argparse.Namespace:
    """As with `python`, all that follows the program's name is the program's."""
    parser = argparse.ArgumentParser(
        prog="python -m xarrgpu run", usage=_USAGE, description=SUMMARY, allow_abbrev=False
    )
    parser.add_argument("--device", help="such as cuda, opencl:0 or cpu (default: the best)")
    parser.add_argument(
        "--also",
        action="append",
        default=[],
        metavar="PACKAGE",
        help="an installed package that gets xarrgpu too; repeat it, or use commas",
    )
    parser.add_argument("--report", action="store_true", help="end with the costliest lines")
    parser.add_argument("-m", action="store_true", help="the program is a module, as for python -m")
    parser.add_argument("argv", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    chosen = parser.parse_args(arguments)
    chosen.argv = chosen.argv[chosen.argv[:1] == ["--"] :]
    chosen.also = [name.strip() for each in chosen.also for name in each.split(",")]
    return chosen


def main(arguments: Sequence[str]) -> int:
    chosen = parsed(arguments)
    try:
        _run(chosen)
    except CannotStartError as error:
        print(f"xarrgpu run: {' '.join(str(error).split())}", file=sys.stderr)
        return 2
    except BaseException:
        # Python itself prints the error and chooses the exit status.
        _hide_our_frames()
        raise
    return 0


def _run(chosen: argparse.Namespace) -> None:
    if not chosen.argv:
        raise CannotStartError("name a script, or a module after -m")
    program, sys.argv[:] = chosen.argv[0], chosen.argv
    if not chosen.m:
        _put_first_on_path(program)
    for package in chosen.also:
        _check_package(package)
    _choose_device(chosen.device)
    go_on_in_forked_children()
    _redirect_here_and_in_children(chosen.also)
    module = sys.modules["__main__"] = ModuleType("__main__")
    with reported_at_exit() if chosen.report else contextlib.nullcontext():
        code, names = _from_module(program) if chosen.m else _from_path(program)
        vars(module).update(names, __builtins__=builtins)
        _execute(code, module)


def _execute(code: CodeType, module: ModuleType) -> None:
    """An index that was out of range on the device must still fail a program that ends well."""
    try:
        exec(code, vars(module))
    except SystemExit as exit:
        if not exit.code:
            synchronize()
        raise
    synchronize()


def _put_first_on_path(script: str) -> None:
    if not os.path.exists(script):
        raise CannotStartError(f"there is no script {script!r}")
    # `python -m` has put the working folder there, unless the path is to be safe.
    if pkgutil.get_importer(script) is not None:
        sys.path[: not sys.flags.safe_path] = [os.path.abspath(script)]
    elif not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(script))


def _check_package(name: str) -> None:
    """It is not imported, since that is the program's to do."""
    first, *others = name.split(".")
    if first in ("numpy", "xarrgpu", "numba", "cupy", "pyopencl"):
        raise CannotStartError(f"--also cannot take {name!r}, on which xarrgpu itself runs")
    spec = importlib.util.find_spec(first) if first.isidentifier() else None
    for part in others:
        folders = (spec and spec.submodule_search_locations) or []
        spec = PathFinder.find_spec(part, [*folders]) if part else None
    if spec is None:
        raise CannotStartError(f"--also takes the name that is imported, and there is no {name!r}")


def _choose_device(spec: str | None) -> None:
    try:
        if spec is not None:
            set_default_device(spec)
            os.environ["XARRGPU_DEVICE"] = spec
        elif os.environ.get("XARRGPU_DEVICE"):
            Device()
    except (ValueError, BackendUnavailableError) as error:
        raise CannotStartError(" ".join([str(error), *getattr(error, "__notes__", ())])) from None


def _redirect_here_and_in_children(packages: Sequence[str]) -> None:
    # The program itself is the user's, even if it is installed.
    redirect([*packages, "__main__"])
    paths = [str(Path(__file__).with_name("child_site")), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    os.environ["XARRGPU_RUN"] = f"{sys.prefix}{os.pathsep}{' '.join(packages)}"


def _from_path(script: str) -> tuple[CodeType, dict[str, Any]]:
    """Return the code of a file, a folder or a zip archive, and its module's first globals."""
    path = os.path.abspath(script)
    if (importer := pkgutil.get_importer(path)) is not None:
        return _from_spec(importer.find_spec("__main__"), f"there is no __main__.py in {script!r}")
    try:
        with io.open_code(path) as file:
            source = file.read()
    except OSError as error:
        raise CannotStartError(f"cannot read {script!r}: {error.strerror}") from None
    code = pkgutil.read_code(io.BytesIO(source)) or compile(source, path, "exec", dont_inherit=True)
    loader = SourceFileLoader("__main__", path)
    return code, {"__file__": path, "__loader__": loader, "__cached__": None}


def _from_module(name: str) -> tuple[CodeType, dict[str, Any]]:
    missing = f"there is no module {name!r}"
    try:
        spec = None if "" in name.split(".") else importlib.util.find_spec(name)
    except ModuleNotFoundError as error:
        # Any other is an error in the program's own packages.
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise CannotStartError(missing) from None
    if spec is not None and spec.submodule_search_locations is not None:
        spec = importlib.util.find_spec(f"{name}.__main__")
        missing = f"the package {name!r} has no __main__ module"
    code, names = _from_spec(spec, missing)
    sys.argv[0] = names["__file__"]
    return code, names


def _from_spec(spec: ModuleSpec | None, missing: str) -> tuple[CodeType, dict[str, Any]]:
    if spec is None:
        raise CannotStartError(missing)
    code = getattr(spec.loader, "get_code", lambda name: None)(spec.name)
    if code is None:
        raise CannotStartError(f"the module {spec.name!r} has no Python code to run")
    names = {"__file__": spec.origin, "__loader__": spec.loader, "__cached__": spec.cached}
    return code, {**names, "__spec__": spec, "__package__": spec.parent}


def _hide_our_frames() -> None:
    """Have the traceback start in the program, as under `python`."""
    hook = sys.excepthook

    def shortened(kind: Any, error: BaseException, trace: TracebackType | None) -> None:
        sys.excepthook = hook
        entry = trace
        while entry is not None:
            if module_of(entry.tb_frame) == __name__:
                trace = entry.tb_next
            entry = entry.tb_next
        hook(kind, error.with_traceback(trace), trace)

    sys.excepthook = shortened
