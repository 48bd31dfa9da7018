"""`regal-env devices`."""

from dataclasses import asdict

from regal_env.cli import flags
from regal_env.cli.output import say, show
from regal_env.core.errors import DeviceError
from regal_env.tuning.devices import choose_device, find_fault, list_devices


def command(as_json: flags.Json = False) -> None:
    """List the OpenCL devices, trying a real launch on each."""
    devices = list_devices()
    try:
        default = choose_device()
    except DeviceError as error:
        default = None
        say(f"warning: {error}")
    if as_json:
        records = [asdict(device) | {"fault": find_fault(device)} for device in devices]
        show({"devices": records, "default": default.index if default else None}, as_json=True)
        return
    for device in devices:
        fault = find_fault(device)
        verdict = (
            f"fails: {fault}" if fault else "works, the default" if device == default else "works"
        )
        print(f"{device.index}: {device}: {verdict}")
