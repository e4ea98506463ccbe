"""Uploads a few bytes as a launch's scalars. That needs no event, and a batch can hold it."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from xarrgpu._backends.base import CompilingDriver, Launch, Place
from xarrgpu._backends.batches import batchable, parts_of
from xarrgpu._dtypes import UINT8
from xarrgpu._kernels.budgets import kernel_for
from xarrgpu._kernels.c_expressions import Renderer
from xarrgpu._kernels.c_operands import render_context
from xarrgpu._kernels.source import source_file
from xarrgpu._runtime.runtime import Runtime

# The size of the scalars. With the rest, that fits OpenCL's smallest argument space.
PAYLOAD_BYTES = 960


def upload_launch(runtime: Runtime, nbytes: int) -> Launch:
    """Return the launch that stores the first `nbytes` of its scalars at the start of a block."""
    driver = runtime.driver
    if not isinstance(driver, CompilingDriver):
        return lambda queue, places, scalars: queue.upload(
            places[0], np.frombuffer(scalars, UINT8, nbytes)
        )
    bound: list[Launch] = []

    def launch(queue: Any, places: Sequence[Place], scalars: bytes) -> None:
        # Recording must not compile, so a device's first upload does.
        if not bound:
            kernel = kernel_for(driver, runtime.kernels, upload_launch, 1, _describe)
            bound.append(kernel.bind(1, 1, struct.pack("q", nbytes), PAYLOAD_BYTES))
            batchable(launch, parts_of(bound[0]))
        bound[0](queue, places, scalars)

    return launch


def _describe() -> tuple[str, str]:
    context = render_context([("u64", "target")], ["i64 size;", "u64 word[WORDS];"])
    sizes = f"#define GROUP_SIZE 1\n#define WORDS {PAYLOAD_BYTES // 8}"
    return "upload", "\n".join([sizes, Renderer().helpers(), context, source_file("upload.c")])
