"""Lays out C's definitions."""

from __future__ import annotations

from collections.abc import Sequence


def record(name: str, fields: Sequence[str]) -> str:
    return "\n".join(["typedef struct {", *(f"    {field}" for field in fields), f"}} {name};"])


def function(head: str, body: Sequence[str]) -> str:
    return "\n".join([f"INLINE {head} {{", *(f"    {line}" for line in body), "}"])
