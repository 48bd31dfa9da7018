"""What a decision would do to the clocks and the memory, computed without taking it."""

from typing import Any

from regal_env._jit.decorators import inner
from regal_env._jit.intrinsics import nonnegative, select
from regal_env.envs.graph.dispatch.arrays import Dispatch
from regal_env.envs.graph.dispatch.timing import free_at, time_op, time_send
from regal_env.envs.graph.dispatch.transitions import copy_bytes, copy_index, fixed_device

# These are larger than any time, and put whole classes of devices after the others.
_RANK_OF_OVERFLOW, _RANK_WITHOUT_NEIGHBOUR = 1e200, 1e12


@inner
def _new_trial(dispatch: Dispatch) -> int:
    progress = dispatch.state.progress[0]
    progress.trial += 1
    return nonnegative(progress.trial - 1) + 1


@inner
def peak_with(dispatch: Dispatch, preview: Any) -> int:
    """Return the peak memory of a preview's device, if the decision were taken."""
    memory = dispatch.state.devices[nonnegative(preview.device_id)]
    return int(max(memory.most_held, preview.in_use) + memory.persistent + preview.persistent)


@inner
def neighbour_of(
    dispatch: Dispatch, consumer: int, other_than: int, device: int
) -> tuple[Any, Any]:
    """Describe the largest input of an op that exists, apart from a given tensor.

    Returns:
        Its size, which is negative if there is none, and whether it is on a device.
    """
    record = dispatch.state.ops[consumer]
    is_skipped = record.largest_input == other_than
    tensor = select(is_skipped, record.second_input, record.largest_input)
    # The array is never empty, so reading its first entries needs no branch.
    arrival = dispatch.state.arrival[copy_index(dispatch, max(tensor, 0), device)]
    size = select(is_skipped, record.second_bytes, record.largest_bytes)
    return size, (arrival >= 0) & (tensor >= 0)


@inner
def preview_run(dispatch: Dispatch, op: int, device: int, preview: Any) -> None:
    """Preview running a ready op on a device, with the placements and sends that it needs."""
    graph, hardware, state = dispatch
    record, trial = graph.ops[op], _new_trial(dispatch)
    ready = sender_delay = transfer_time = shared_transfer_time = 0.0
    received = freed = elsewhere = local_bytes = remote_bytes = 0
    persistent = record.persistent
    for edge in range(nonnegative(record.first_input), nonnegative(record.end_input)):
        tensor = nonnegative(graph.edges[edge].tensor)
        sizes, home = graph.tensors[tensor], int(state.tensors[tensor].home)
        is_last_use = state.tensors[tensor].remaining == 1
        if home < 0 and sizes.is_free:  # This shortens the next case, for most weights.
            persistent, received = persistent + sizes.weight_bytes, received + sizes.home_bytes
            freed += select(is_last_use, sizes.home_bytes, 0)
            continue
        if home < 0:
            producer = nonnegative(sizes.producer)
            fixed = fixed_device(dispatch, producer)
            home = device if fixed < 0 else fixed
            produced = time_op(dispatch, producer, nonnegative(home), 0.0, trial)[1]
            if home == device:
                persistent += graph.ops[producer].persistent
                received += graph.ops[producer].allocated
                freed += select(is_last_use, sizes.home_bytes, 0)
                continue
            arrival = -1.0
        else:
            produced = state.arrival[copy_index(dispatch, tensor, home)]
            arrival = state.arrival[copy_index(dispatch, tensor, device)]
            elsewhere -= select(is_last_use & (home != device), sizes.home_bytes, 0)
        freed += select(is_last_use, select(home == device, sizes.home_bytes, sizes.copy_bytes), 0)
        if arrival < 0:
            sender = state.devices[nonnegative(home)]
            before = free_at(sender, trial)
            start, arrival = time_send(dispatch, tensor, nonnegative(home), device, produced, trial)
            sender_delay += free_at(sender, trial) - before
            transfer_time += arrival - start
            shared_transfer_time += select(is_last_use, 0.0, arrival - start)
            received += sizes.copy_bytes
            remote_bytes += sizes.copy_bytes
        else:
            local_bytes += sizes.copy_bytes
        ready = max(ready, arrival)
    preview.start, preview.finish = time_op(dispatch, op, device, ready, trial)
    preview.sender_delay, preview.transfer_time = sender_delay, transfer_time
    preview.shared_transfer_time, preview.device_id = shared_transfer_time, device
    preview.in_use = state.devices[device].held + received + record.allocated
    preview.change, preview.change_elsewhere = received + record.kept - freed, elsewhere
    preview.persistent = persistent
    preview.local_bytes, preview.remote_bytes = local_bytes, remote_bytes
    # Counting transfers twice favours the device that has the inputs, even if it is busy.
    peak = peak_with(dispatch, preview)
    rank = preview.finish + transfer_time if hardware.settings[0].minimizes_runtime else float(peak)
    preview.rank = select(peak > hardware.devices[device].limit, _RANK_OF_OVERFLOW * peak, rank)


@inner
def preview_send(dispatch: Dispatch, tensor: int, device: int, preview: Any) -> None:
    """Preview sending a queued tensor to a device that hasn't had it."""
    graph, hardware, state = dispatch
    trial, home = _new_trial(dispatch), nonnegative(state.tensors[tensor].home)
    produced = state.arrival[copy_index(dispatch, tensor, home)]
    start, end = time_send(dispatch, tensor, home, device, produced, trial)
    size, sender = graph.tensors[tensor].copy_bytes, state.devices[home]
    preview.start, preview.finish, preview.device_id = start, end, device
    preview.sender_delay, preview.transfer_time = free_at(sender, trial) - sender.clock, end - start
    preview.shared_transfer_time = select(state.tensors[tensor].remaining > 1, end - start, 0.0)
    preview.in_use, preview.change = state.devices[device].held + size, size
    preview.change_elsewhere = -copy_bytes(dispatch, tensor, home)
    preview.persistent = preview.local_bytes = 0
    preview.remote_bytes = size
    # The devices that have the next consumer's other input come first, and then those that would
    # lose the least time.
    consumer = nonnegative(state.tensors[tensor].consumer)
    has_neighbour = neighbour_of(dispatch, consumer, tensor, device)[1]
    lost = preview.sender_delay + max(end - state.devices[device].clock, end - start)
    time_scale = hardware.settings[0].time_scale
    preview.rank = lost * time_scale + select(has_neighbour, 0.0, _RANK_WITHOUT_NEIGHBOUR)


@inner
def preview_placement(dispatch: Dispatch, tensor: int, device: int, preview: Any) -> None:
    """Preview running the deferred producer of a queued tensor on a device."""
    graph, hardware, state = dispatch
    op = nonnegative(graph.tensors[tensor].producer)
    record = graph.ops[op]
    preview.start, preview.finish = time_op(dispatch, op, device, 0.0, _new_trial(dispatch))
    preview.sender_delay = preview.transfer_time = preview.shared_transfer_time = 0.0
    preview.in_use = state.devices[device].held + record.allocated
    preview.change, preview.persistent, preview.device_id = record.kept, record.persistent, device
    preview.change_elsewhere = preview.local_bytes = preview.remote_bytes = 0
    # The devices with the most free memory come first. Without a limit, those that use the least.
    preview.rank = peak_with(dispatch, preview) - min(hardware.devices[device].limit, 2.0**50)
