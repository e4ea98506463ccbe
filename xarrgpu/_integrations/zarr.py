"""Has zarr download an array once. Without this it still works, with several for each chunk."""

from xarrgpu._integrations.host_calls import on_host
from xarrgpu._integrations.patching import Function, wrap_method


def _on_a_download(construct: Function) -> Function:
    return lambda self, array, *args, **options: construct(self, on_host(array), *args, **options)


wrap_method(_on_a_download, "zarr.core.buffer.cpu.NDBuffer", "__init__")
