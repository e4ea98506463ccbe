"""Describes every backend and device."""

from xarrgpu._backends import BACKENDS
from xarrgpu._errors import BackendUnavailableError, format_bytes
from xarrgpu._runtime.device import Device, backend_devices


def report() -> str:
    lines = []
    for backend in BACKENDS:
        try:
            for device in backend_devices(backend):
                lines += _describe(device)
        except (BackendUnavailableError, ValueError) as error:
            lines += [f"{backend}: missing", f"  {error}", ""]
    try:
        lines.append(f"default device: {Device()}")
    except (BackendUnavailableError, ValueError) as error:
        lines.append(" ".join([f"no default device: {error}.", *getattr(error, "__notes__", ())]))
    return "\n".join(lines)


def _describe(device: Device) -> list[str]:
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
