"""`regal-env devices`."""

from dataclasses import asdict

from regal_env.cli import flags
from regal_env.cli.printing import eprint, format_result
from regal_env.core.errors import DeviceError
from regal_env.tuning.backends.opencl.devices import choose_device, find_fault, list_devices


def command(as_json: flags.Json = False) -> str:
    """List the OpenCL devices, and test each with a kernel launch."""
    devices = list_devices()
    try:
        default = choose_device()
    except DeviceError as error:
        default = None
        eprint(f"warning: {error}")
    if as_json:
        records = [asdict(device) | {"fault": find_fault(device)} for device in devices]
        found = {"devices": records, "default": default.index if default else None}
        return format_result(found, as_json=True)
    lines = []
    for device in devices:
        fault = find_fault(device)
        verdict = f"fails: {fault}" if fault else "works"
        lines.append(f"{device.index}: {device}: {verdict}{', the default' * (device == default)}")
    return "\n".join(lines)
