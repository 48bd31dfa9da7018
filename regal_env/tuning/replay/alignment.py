"""Mapping a recording onto a kernel's parameters, so that replay and live tuning match."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from regal_env.core.errors import InputError
from regal_env.tuning.kernel import Kernel
from regal_env.tuning.kernel_registry import KERNELS, make_kernel
from regal_env.tuning.replay.recording import Recording, merged_values

Values = Mapping[str, tuple[Any, ...]]


def align(recording: Recording, values: Values) -> Recording:
    """Re-index a recording's configurations by the given parameters and values.

    Names match in any letter case. A recorded parameter that `values` lacks is dropped if it is
    constant, and a parameter that the recording lacks is added if it has only one value.

    Args:
        recording: The recording.
        values: Each parameter's possible values.

    Returns:
        A recording with the same rows and with these `values`.

    Raises:
        InputError: If the parameters don't match, or a recorded value is not among `values`.
    """
    if list(recording.values.items()) == list(values.items()) and not recording.reference:
        return replace(recording, values=dict(values))
    names = _matching_names(recording, values)
    for extra in recording.values.keys() - names.values():
        if len(recording.measured_values(extra)) > 1:
            raise InputError(
                f"{recording.name}: {extra} varies, and isn't one of {', '.join(values)}"
            )
    positions = np.zeros((len(recording), len(values)), dtype=np.int32, order="F")
    for axis, (name, choices) in enumerate(values.items()):
        if name not in names:
            if len(choices) > 1:
                raise InputError(f"{recording.name}: it has no values of {name}")
            continue
        column = names[name]
        for value in (each for each in recording.measured_values(column) if each not in choices):
            raise InputError(f"{recording.name}: {column} must be one of {choices}, not {value!r}")
        indices = [choices.index(v) if v in choices else -1 for v in recording.values[column]]
        recorded = recording.positions[:, [*recording.values].index(column)]
        positions[:, axis] = np.take(indices, recorded)
    stated = recording.reference or {}
    reference = {name: stated.get(names.get(name, ""), values[name][0]) for name in values}
    fits = stated and all(reference[name] in values[name] for name in values)
    return replace(
        recording, values=dict(values), positions=positions, reference=reference if fits else None
    )


def _matching_names(recording: Recording, values: Values) -> dict[str, str]:
    """Map each name in `values` to the recording's spelling of it, if the recording has it."""
    folded = {name.casefold(): name for name in recording.values if name not in values}
    pairs = ((n, n if n in recording.values else folded.get(n.casefold())) for n in values)
    return {name: match for name, match in pairs if match}


def recognise_kernel(recordings: Sequence[Recording]) -> Kernel | None:
    """Return the first installed kernel whose parameters and values match every recording's."""
    for name in KERNELS.names():
        kernel = _default_kernel(name)
        if not kernel:
            continue
        values = kernel.space.values
        if all(len(_matching_names(each, values)) == len(values) for each in recordings):
            try:
                for recording in recordings:
                    align(recording, values)
            except InputError as error:
                warnings.warn(f"{error}. So it isn't replayed as {name}", stacklevel=3)
            else:
                return kernel
    return None


@cache
def _default_kernel(name: str) -> Kernel | None:
    try:
        return make_kernel(name)
    except InputError:  # It needs options, or its plug-in is broken. `kernel=` reports which.
        return None


def merged_with(values: Values, recording: Recording) -> Values:
    """Extend each parameter's list of values with those that a recording has for it.

    Args:
        values: Each parameter's possible values.
        recording: The recording, whose parameter names match in any letter case.

    Returns:
        The same parameters. A list that gained values is sorted.
    """
    names = _matching_names(recording, values)
    return {
        name: merged_values(choices, recording.values[names[name]] if name in names else ())
        for name, choices in values.items()
    }
