"""Every environment variable that xarrgpu reads, but for the one that `run` gives its children."""

import os
import re
from pathlib import Path


def default_device() -> str | None:
    return os.environ.get("XARRGPU_DEVICE", "").strip() or None


def cache_dir() -> Path:
    if chosen := os.environ.get("XARRGPU_CACHE_DIR"):
        return Path(os.path.expanduser(chosen)).absolute()
    # Relative paths, as "~" stays without a home, would leave a cache wherever a program runs.
    bases = os.environ.get("XDG_CACHE_HOME", ""), os.path.expanduser("~/.cache")
    return Path(next(filter(os.path.isabs, bases), os.devnull), "xarrgpu")


def cache_bytes() -> int:
    text = os.environ.get("XARRGPU_CACHE_SIZE", "").strip() or "1G"
    size = re.fullmatch(r"([0-9]+) *(?:([KMG])(?:I?B)?)?", text.upper())
    if size is None:
        raise ValueError(
            f"XARRGPU_CACHE_SIZE must be a whole number of bytes, or of K, M or G, not {text!r}"
        )
    return int(size[1]) << 10 * " KMG".index(size[2] or " ")


def cpu_kernels() -> str:
    return _choice("XARRGPU_CPU_KERNELS", ("auto", "numba"))


def opencl_kernels() -> str:
    return _choice("XARRGPU_OPENCL_KERNELS", ("auto", "gpu", "cpu"))


def narrows_float64() -> bool:
    return _choice("XARRGPU_NARROW_FLOAT64", ("0", "1")) == "1"


def keeps_small_arrays() -> bool:
    return _choice("XARRGPU_KNOWN_ARRAYS", ("1", "0")) == "1"


def cpu_threads() -> int:
    text = os.environ.get("XARRGPU_CPU_THREADS", "").strip()
    if not text:
        usable = getattr(os, "sched_getaffinity", None)
        return len(usable(0)) if usable else os.cpu_count() or 1
    if not text.isdecimal() or int(text) == 0:
        raise ValueError(f"XARRGPU_CPU_THREADS must be a positive integer, not {text!r}")
    return int(text)


def _choice(name: str, choices: tuple[str, ...]) -> str:
    value = os.environ.get(name, "").strip().lower() or choices[0]
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    return value
