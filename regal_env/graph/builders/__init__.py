"""The public toolkit for schedule builders."""

from regal_env.graph.decoding.keys import Decoder, decode_row, new_decoder
from regal_env.graph.decoding.layout import (
    KeyLayout,
    device_key,
    key_layout,
    priority_key,
    send_key,
)
from regal_env.graph.decoding.ready_queue import ReadyQueue, is_empty, new_queue, pop, push
from regal_env.graph.objective import (
    OBJECTIVES,
    PEAK_MEMORY,
    RUNTIME,
    THROUGHPUT,
    Objective,
    ObjectiveContext,
    PlanMetrics,
    find_objective,
)
from regal_env.graph.pipeline.contiguity import find_reentry
from regal_env.graph.pipeline.loads import (
    Loads,
    Microbatching,
    add_send_load,
    measure_loads,
    new_loads,
)
from regal_env.graph.pipeline.model import Pipeline
from regal_env.graph.pipeline.stages import ContractedGraph
from regal_env.graph.sim import bounds
from regal_env.graph.sim.bounds import worst_memory
from regal_env.graph.sim.placement import placement_of_steps, steps_of_placement
from regal_env.graph.sim.profile import Profile
from regal_env.graph.sim.rules import (
    earliest_start,
    is_final_output,
    max_transfer_times,
    mean_transfer_times,
    run_at,
    transfer_time,
)
from regal_env.graph.sim.simulator import (
    Simulation,
    Steps,
    max_steps,
    new_simulation,
    simulate,
    simulate_memory,
    simulate_time,
)
from regal_env.graph.sim.steps import (
    is_run,
    num_items,
    send_item,
    send_item_from,
    sent_tensor,
    split_send_item,
)
from regal_env.graph.sim.tables import Tables
