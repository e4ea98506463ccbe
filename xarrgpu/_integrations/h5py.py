"""Lets h5py's direct reads and writes take our arrays. Its other calls convert by themselves."""

from functools import partial

from xarrgpu._integrations.host_calls import call_reader, call_with_copies
from xarrgpu._integrations.patching import find, redirect

_DATASET = find("h5py.Dataset")
redirect(getattr(_DATASET, "read_direct", None), partial(call_with_copies, library="h5py"))
redirect(getattr(_DATASET, "write_direct", None), call_reader)
