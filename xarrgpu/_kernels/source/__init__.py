"""Kernel text: C for CUDA and OpenCL, and Python templates for numba."""

from functools import cache
from importlib.resources import files


@cache
def source_file(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")


def routine_name(file: str) -> str:
    """Return the name that a profile shows, which is the same for each shape of a routine."""
    return file.removesuffix(".c").partition("_")[0]
