"""The preludes and options under which one C text compiles for CUDA and for OpenCL."""

from functools import cache
from importlib.resources import files

KERNEL_NAME = "run"

# Fused multiply-adds and flushed subnormals would both change NumPy's bits.
NVRTC_OPTIONS = ("--std=c++17", "--fmad=false", "--ftz=false", "--prec-div=true", "-w")


@cache
def prelude(dialect: str) -> str:
    return files(__package__).joinpath(f"{dialect}_prelude.h").read_text(encoding="utf-8")
