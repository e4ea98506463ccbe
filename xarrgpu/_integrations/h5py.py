"""Lets h5py's subscripts and direct transfers take our arrays. Its other calls convert them."""

from functools import partial

from xarrgpu._functions.round_trip import mapped
from xarrgpu._integrations.host_calls import call_reader, call_with_copies, on_host
from xarrgpu._integrations.patching import Function, find, redirect, wrap_method


def _with_a_host_key(access: Function) -> Function:
    return lambda self, key, *args, **options: access(self, mapped(key, on_host), *args, **options)


for _name in ("__getitem__", "__setitem__"):
    wrap_method(_with_a_host_key, "h5py.Dataset", _name)

_DATASET = find("h5py.Dataset")
redirect(getattr(_DATASET, "read_direct", None), partial(call_with_copies, library="h5py"))
redirect(getattr(_DATASET, "write_direct", None), call_reader)
