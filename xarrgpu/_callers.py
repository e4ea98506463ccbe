"""Tells the user's code from that of Python and of installed libraries.

A child process loads this before NumPy, so it imports only the standard library.
"""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Iterator, Mapping
from itertools import takewhile
from types import FrameType
from typing import Any

_INSTALLATION_FOLDERS = {"site-packages", "dist-packages"}
_STANDARD_LIBRARY = os.path.join(os.path.dirname(os.__file__), "")

# Installed packages and modules that count as the user's.
also: set[str] = set()
# The modules that were given xarrgpu for NumPy, and those that asked for it by name.
redirected: set[str] = set()
aware: set[str] = set()


def stack(frame: FrameType | None) -> Iterator[FrameType]:
    """Yield a frame and its callers."""
    while frame is not None:
        yield frame
        frame = frame.f_back


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def package_of(frame: FrameType) -> str:
    return module_of(frame).partition(".")[0]


def is_within(module: str, packages: tuple[str, ...] | set[str]) -> bool:
    return any(module == each or module.startswith(f"{each}.") for each in packages)


def is_pythons(frame: FrameType) -> bool:
    """Tell whether it runs the standard library."""
    file = frame.f_globals.get("__file__")
    if package_of(frame) not in sys.stdlib_module_names:
        return False
    return not isinstance(file, str) or file.startswith(_STANDARD_LIBRARY)


def is_users(frame: FrameType) -> bool:
    """Code that was given to `exec` is the user's if the nearest module that called it is."""
    for each in stack(frame):
        names = each.f_globals
        if is_pythons(each):
            if each is frame:
                return False
        elif isinstance(names.get("__file__"), str) or names.get("__name__") == "__main__":
            return _is_users_module(names)
    return False


def user_frame(frame: FrameType | None) -> FrameType | None:
    """Return the innermost of a frame and its callers that runs the user's code."""
    return next(filter(is_users, stack(frame)), None)


def library_frames(frame: FrameType | None) -> list[FrameType]:
    """Return the libraries' frames between a frame and the user's code, the innermost first."""
    inside = takewhile(lambda each: not is_users(each), stack(frame))
    return [each for each in inside if not (is_pythons(each) or package_of(each) == "xarrgpu")]


def library_called(frame: FrameType | None) -> str | None:
    """Return the package, other than NumPy, through which the user's code has reached a frame."""
    packages = [package_of(each) for each in library_frames(frame)]
    return next((each for each in reversed(packages) if each != "numpy"), None)


def takes_us_for_numpy(frame: FrameType) -> bool:
    """Tell whether its module was given xarrgpu for NumPy, and knows no other name for it."""
    module = module_of(frame)
    return module in redirected and module not in aware


def _is_users_module(names: Mapping[str, Any]) -> bool:
    # The main module has its real name only in its spec.
    module = str(getattr(names.get("__spec__"), "name", names.get("__name__")))
    if module.partition(".")[0] in ("numpy", "xarrgpu"):
        return False
    file = names.get("__file__")
    if not isinstance(file, str) or not _is_installed(module, file):
        return True
    # multiprocessing's children know the program by this name.
    return is_within(module, also) or names.get("__name__") in (*also, "__mp_main__")


@functools.lru_cache(4096)
def _is_installed(module: str, file: str) -> bool:
    parts = file.split(os.sep)
    if file.startswith(_STANDARD_LIBRARY) or not _INSTALLATION_FOLDERS.isdisjoint(parts):
        return True
    # `pip install --target` leaves its records in a folder of any name.
    depth = module.count(".") + 1 + (parts[-1].partition(".")[0] == "__init__")
    return len(parts) > depth and parts[-depth] in _installed_in(os.sep.join(parts[:-depth]))


@functools.lru_cache(256)
def _installed_in(folder: str) -> set[str]:
    """Return the names of the files and folders there that an installer has recorded."""
    from pathlib import Path

    records = Path(folder).glob("*.dist-info/RECORD")
    texts = [each.read_text("utf-8", "replace") for each in records if os.access(each, os.R_OK)]
    return {row.partition(",")[0].partition("/")[0] for text in texts for row in text.splitlines()}
