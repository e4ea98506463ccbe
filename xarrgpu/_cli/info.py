"""Describes every backend and device, the engine's form, and the kernel cache."""

from xarrgpu import _settings
from xarrgpu._backends import BACKENDS, disk_cache
from xarrgpu._engine import IS_COMPILED
from xarrgpu._errors import BackendUnavailableError, format_bytes
from xarrgpu._runtime.device import Device, backend_devices

_UNCOMPILED = (
    "Python. Install xarrgpu with a C compiler present, and small calls take half as long."
)


def report() -> str:
    lines = []
    for backend in BACKENDS:
        try:
            for device in backend_devices(backend):
                lines += _describe(device)
        except (BackendUnavailableError, ValueError) as error:
            lines += [f"{backend}: missing", f"  {error}", ""]
    lines.append(f"engine: {'compiled' if IS_COMPILED else _UNCOMPILED}")
    lines.append(f"kernel cache: {_describe_cache()}")
    try:
        lines.append(f"default device: {Device()}")
    except (BackendUnavailableError, ValueError) as error:
        lines.append(" ".join([f"no default device: {error}.", *getattr(error, "__notes__", ())]))
    return "\n".join(lines)


def _describe_cache() -> str:
    try:
        folder, bound = _settings.cache_dir(), _settings.cache_bytes()
    except ValueError as error:
        return str(error)
    if not bound:
        return "off"
    if reason := disk_cache.distrust(folder):
        return f"{folder} is not used, since {reason}"
    if not disk_cache.takes_files(folder):
        return f"{folder} cannot be written to"
    used = sum(nbytes for _, nbytes, _ in disk_cache.contents(folder))
    return f"{folder} holds {format_bytes(used)} of at most {format_bytes(bound)}"


def _describe(device: Device) -> list[str]:
    if reason := device._driver.unsuitable:
        return [f"{device}: left out", f"  {reason}", ""]
    limits = device.limits
    facts = {
        "platform": device.platform,
        "driver": device.driver_version,
        "memory": format_bytes(limits.memory_bytes),
        "largest array": format_bytes(limits.max_allocation_bytes),
        "compute units": limits.compute_units,
        "warp size": limits.warp_size,
        "group size": limits.max_group_size,
        "local memory": format_bytes(limits.local_memory_bytes),
        "float64": "yes" if limits.float64 else "no",
    }
    kind = "GPU" if device.is_gpu else "CPU"
    return [f"{device}: {device.name} ({kind})", *(f"  {k:<15}{v}" for k, v in facts.items()), ""]
