"""Compiled kernels on disk. A damaged or unwritable cache only costs a compilation."""

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

from xarrgpu import _settings

_DIGEST_BYTES = hashlib.sha256().digest_size


def entry(suffix: str, *key: str) -> Path:
    """Return the file for everything that decides a kernel's binary."""
    return _settings.cache_dir() / (hashlib.sha256("\0".join(key).encode()).hexdigest() + suffix)


def load(path: Path) -> bytes | None:
    """Return what `store` wrote, unless it is missing or damaged."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    digest, binary = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
    return binary if hashlib.sha256(binary).digest() == digest else None


def store(path: Path, binary: bytes) -> None:
    write_atomically(path, hashlib.sha256(binary).digest() + binary)


def write_atomically(path: Path, content: bytes) -> bool:
    """Write so that other processes see all of the file or none, and tell whether it worked."""
    draft = None
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(dir=path.parent, suffix=".draft")
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
        os.replace(draft, path)
    except OSError:
        if draft is not None:
            with contextlib.suppress(OSError):
                os.unlink(draft)
        return False
    return True
