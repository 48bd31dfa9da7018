"""The loads of a partial plan, which are those of `measure_loads` but are updated step by step."""

from regal_env._jit.arrays import Ints
from regal_env._jit.decorators import inner
from regal_env._jit.intrinsics import clear
from regal_env.envs.graph.throughput.arrays import PipelineData, PipelineState
from regal_env.envs.graph.throughput.stages import add_to_closure
from regal_env.graph.pipeline.loads import add_send_load
from regal_env.graph.sim.episode import Episode
from regal_env.graph.sim.steps import is_run, sent_tensor
from regal_env.graph.sim.tables import Tables


@inner
def restart_loads(state: PipelineState) -> None:
    for loads in (state.compute, state.transfer, state.link):
        clear(loads)
    clear(state.is_sent)
    clear(state.is_saved)
    clear(state.saved_bytes)
    clear(state.downstream)


@inner
def add_step_load(
    tables: Tables, data: PipelineData, state: PipelineState, episode: Episode, step: int
) -> None:
    """Add one of the steps that an episode has taken."""
    item, device = episode.steps.item[step], episode.steps.device[step]
    placement = episode.machine.placement
    if is_run(tables, item):
        state.compute[device] += tables.cost[item, device]
        _add_incoming_edges(tables, data, state, placement, item)
        return
    tensor = sent_tensor(tables, item)
    source, is_first = placement[tables.producer[tensor]], not state.is_sent[tensor]
    add_send_load(tables, tensor, source, device, is_first, state.transfer, state.link, 1.0)
    state.is_sent[tensor] = True


@inner
def _add_incoming_edges(
    tables: Tables, data: PipelineData, state: PipelineState, placement: Ints, op: int
) -> None:
    """Record the activations that a backward op reads, or the devices upstream of a forward op."""
    device = placement[op]
    for edge in range(tables.input_start[op], tables.input_start[op + 1]):
        tensor = tables.inputs[edge]
        source = placement[tables.producer[tensor]]
        if data.is_backward[tables.producer[tensor]]:
            continue
        if not data.is_backward[op]:
            add_to_closure(state.downstream, source, device)
        if tables.size[tensor]:
            _update_saved(tables, data, state, placement, tensor)
    for edge in range(tables.control_start[op], tables.control_start[op + 1]):
        if not (data.is_backward[op] or data.is_backward[tables.controls[edge]]):
            add_to_closure(state.downstream, placement[tables.controls[edge]], device)


@inner
def _update_saved(
    tables: Tables, data: PipelineData, state: PipelineState, placement: Ints, tensor: int
) -> None:
    """Work out which devices keep a forward op's output for the backward ops placed so far."""
    source, is_kept_at_source = placement[tables.producer[tensor]], False
    for device in range(len(state.saved_bytes)):
        read_forward = read_backward = False
        for edge in range(tables.consumer_start[tensor], tables.consumer_start[tensor + 1]):
            consumer = tables.consumers[edge]
            read_forward |= placement[consumer] == device and not data.is_backward[consumer]
            read_backward |= placement[consumer] == device and data.is_backward[consumer]
        is_kept_at_source |= read_backward and (device == source or not read_forward)
        _set_saved(tables, state, tensor, device, read_backward and read_forward)
    _set_saved(tables, state, tensor, source, is_kept_at_source)


@inner
def _set_saved(tables: Tables, state: PipelineState, tensor: int, device: int, saved: bool) -> None:
    if saved != state.is_saved[tensor, device]:
        state.is_saved[tensor, device] = saved
        state.saved_bytes[device] += tables.size[tensor] if saved else -tables.size[tensor]


@inner
def in_flight_bytes(data: PipelineData, state: PipelineState, device: int) -> int:
    """Return the saved activations that a device holds for all of its microbatches but one."""
    stages = 1
    for other in range(len(state.downstream)):
        stages += state.downstream[device, other] and other != device
    count = data.microbatches if data.holds_all else min(stages, data.microbatches)
    return int(state.saved_bytes[device] * (count - 1))


@inner
def highest_load(state: PipelineState) -> float:
    """Return the highest load of any device or link, which is the time per sample so far."""
    highest = 0.0
    for device in range(len(state.compute)):
        highest = max(highest, state.compute[device] + state.transfer[device])
    for link in range(len(state.link)):
        highest = max(highest, state.link[link])
    return highest


@inner
def preview_loads(
    tables: Tables, state: PipelineState, episode: Episode, op: int, device: int
) -> tuple[float, float]:
    """Compute what placing an op on a device would do to the loads, without changing them.

    Returns:
        The load that the device would gain, and the highest load among the devices and the links
        that the op's sends would use.
    """
    placement, transfer, link = episode.machine.placement, state.added_transfer, state.added_link
    for edge in range(tables.input_start[op], tables.input_start[op + 1]):
        tensor = tables.inputs[edge]
        if not episode.holds[tensor, device]:
            source, is_first = placement[tables.producer[tensor]], not state.is_sent[tensor]
            add_send_load(tables, tensor, source, device, is_first, transfer, link, 1.0)
    transfer[device] += tables.cost[op, device]
    added, highest = transfer[device], 0.0
    for other in range(len(transfer)):
        highest = max(highest, state.compute[other] + state.transfer[other] + transfer[other])
        transfer[other] = 0.0
    if tables.queued:
        for edge in range(tables.input_start[op], tables.input_start[op + 1]):
            source = placement[tables.producer[tables.inputs[edge]]]
            for hop in range(tables.routes.shape[2]):
                used = tables.routes[source, device, hop]
                if used >= 0:
                    highest = max(highest, state.link[used] + link[used])
                    link[used] = 0.0
    return added, highest
