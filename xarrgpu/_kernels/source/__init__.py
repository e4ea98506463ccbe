"""Kernel text: C for CUDA and OpenCL, and Python templates for numba."""

from functools import cache
from importlib.resources import files


@cache
def source_file(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")
