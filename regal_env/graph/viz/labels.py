"""The names by which plots, traces and commands refer to devices."""

from regal_env.graph.hardware import Hardware


def device_labels(hardware: Hardware) -> list[str]:
    """Name each device by its index, with its host if there are several, and say if it is a CPU."""
    labels = []
    for device, host in enumerate(hardware.host_of):
        is_cpu = device >= hardware.devices - hardware.cpus
        notes = [f"host {host}"] * bool(hardware.hosts) + ["CPU"] * is_cpu
        labels.append(f"device {device} ({', '.join(notes)})" if notes else f"device {device}")
    return labels
