"""Gives `statistics` NumPy's scalars for ours, since it calls their class to make its result."""

from xarrgpu._integrations.host_calls import on_host
from xarrgpu._integrations.patching import Function, wrap


def _on_host_numbers(total: Function) -> Function:
    return lambda data, *args, **options: total(map(on_host, data), *args, **options)


for _name in ("_sum", "_ss"):
    wrap(_on_host_numbers, f"statistics.{_name}")
