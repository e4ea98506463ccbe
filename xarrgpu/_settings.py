"""Every environment variable that xarrgpu reads."""

import os
from pathlib import Path


def default_device() -> str | None:
    return os.environ.get("XARRGPU_DEVICE", "").strip() or None


def cache_dir() -> Path:
    if chosen := os.environ.get("XARRGPU_CACHE_DIR"):
        return Path(os.path.expanduser(chosen)).absolute()
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(base, "xarrgpu").absolute()


def cpu_kernels() -> str:
    return _choice("XARRGPU_CPU_KERNELS", ("auto", "numba"))


def opencl_kernels() -> str:
    return _choice("XARRGPU_OPENCL_KERNELS", ("auto", "gpu", "cpu"))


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
