"""Gives Pillow's constructors NumPy's arrays: they read memory, and never call `__array__`."""

from xarrgpu._integrations.host_calls import call_reader
from xarrgpu._integrations.patching import find, redirect

for _name in ("fromarray", "frombuffer", "frombytes"):
    redirect(find(f"PIL.Image.{_name}"), call_reader)
