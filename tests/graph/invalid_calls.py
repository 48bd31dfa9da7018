"""Calls that would crash if they reached compiled code unchecked. test_invalid_calls runs them."""

import copy
import inspect
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest

from regal_env import Graph, GraphProblem, Hardware, InputError, Op, Tensor, generate_graph
from regal_env._jit.decorators import unchecked
from regal_env.graph.decoding import keys, ready_queue
from regal_env.graph.sim import episode, rules
from regal_env.graph.sim.steps import Steps

HUGE_INDEX = 10**12
# Op 0 makes tensors 0 and 1, which ops 1 and 2 read.
GRAPH = Graph(
    [
        Op(0, cost=1, output_sizes=(4, 8)),
        Op(1, cost=2, inputs=(Tensor(0, 0),)),
        Op(2, cost=3, inputs=(Tensor(0, 1),), control_inputs=(1,)),
    ]
)


def arguments_for(problem):
    tables, devices = problem.tables, problem.hardware.devices
    state = episode.new_episode(tables)
    episode.restart(tables, state)
    episode.run_op(tables, state, 0, 0)
    return {
        **{"tables": tables, "episode": state, "machine": state.machine},
        **{"op": 1, "tensor": 0, "device": 1, "source": 0, "target": 1, "start": 0.0},
        **{"incoming": np.zeros(devices, dtype=np.int64)},
        **{"clock": np.zeros(devices), "finish": np.zeros(devices)},
    }


def rules_and_episode_steps():
    problem, small = GraphProblem(GRAPH), arguments_for(GraphProblem(Graph([Op(0)])))
    wide = arguments_for(GraphProblem(GRAPH, devices=3))
    invalid = {
        "op": (-1, 3, HUGE_INDEX),
        "tensor": (-1, 2, HUGE_INDEX),
        "device": (-1, 2, HUGE_INDEX),
        "start": (),  # A time is not an index, so no value is out of range.
    }
    invalid["source"] = invalid["target"] = invalid["device"]
    invalid |= {name: (small[name], wide[name]) for name in ("machine", "episode")}
    invalid |= {name: (wide[name], wide[name][:1]) for name in ("clock", "finish", "incoming")}
    invalid["tables"] = (GraphProblem(generate_graph(0)).tables, wide["tables"])
    functions = {
        name: function
        for name, function in (vars(rules) | vars(episode)).items()
        if hasattr(function, "py_func")
        and not name.startswith("_")
        and name not in ("is_final_output", "send_item")  # These also accept arrays.
    }
    assert len(functions) == 22
    for function in functions.values():
        names = inspect.signature(function.py_func).parameters
        valid = {name: value for name, value in arguments_for(problem).items() if name in names}
        function(**valid)
        for name in names if "tables" in names else ():
            if name == "tables" and not {"machine", "episode"} & set(names):
                continue  # It takes no state that other tables could fail to match.
            for value in invalid[name]:
                changed = valid | {name: value}
                with pytest.raises(InputError):
                    function(**changed)
                with pytest.raises(InputError):
                    function(*(changed[each] for each in names))
    machine = rules.new_machine(problem.tables)
    with pytest.raises(InputError):
        rules.peak_of(machine._replace(persistent=machine.persistent[:1]))
    with pytest.raises(IndexError, match="isn't placed"):
        rules.time_send(problem.tables, machine, 0, 1)
    with pytest.raises(InputError):
        episode.copy_episode(wide["episode"], small["episode"])


def an_episode_with_too_many_steps():
    given = arguments_for(GraphProblem(GRAPH))
    for _ in range(4):  # The longest plan has three ops and two sends.
        episode.run_op(given["tables"], given["episode"], 1, 0)
    with pytest.raises(IndexError):
        episode.run_op(given["tables"], given["episode"], 1, 0)


def steps():
    problem = GraphProblem(GRAPH)
    for items, devices, cause in [
        ([0, 5], [0, 0], "neither an op nor a tensor"),
        ([0, -HUGE_INDEX], [0, 0], "neither an op nor a tensor"),
        ([0, 1], [0, 2], "device is out of range"),
        ([0, 1], [0, -HUGE_INDEX], "device is out of range"),
        ([0, 1], [0], "differ in length"),
        ([0] * 6, [0] * 6, "more than any plan"),
    ]:
        for method in (problem.evaluate_steps, problem.encode_steps):
            with pytest.raises(InputError, match=cause):
                method(Steps(np.array(items), np.array(devices)))
    with pytest.raises(InputError, match="before its producer"):
        problem.evaluate_steps(Steps(np.array([3]), np.array([1])))
    with pytest.raises(InputError, match="shorter"):
        keys.encode_steps(problem.tables, problem.greedy_steps(), np.empty(problem.num_keys - 1))


def rows_of_keys():
    tables = GraphProblem(GRAPH).tables
    evaluator = keys.KeyEvaluator(tables)
    with pytest.raises(InputError, match="different problem"):
        evaluator.decode(np.zeros(1))
    runtimes, peaks = np.zeros(3), np.zeros((3, 2), dtype=np.int64)
    with pytest.raises(InputError):
        evaluator.evaluate(np.zeros((3, 1)), runtimes, peaks, time=True, memory=True)
    # Another thread can overwrite keys after they were checked. Any plan takes 1 + 2 + 3.
    rows = np.array([[np.nan], [-1e5], [np.inf]]).repeat(GraphProblem(GRAPH).num_keys, axis=1)
    evaluator.evaluate(rows, runtimes, peaks, time=True, memory=True)
    assert runtimes.tolist() == [6, 6, 6]
    with pytest.raises(IndexError):
        ready_queue.push(ready_queue.new_queue(2), np.zeros(2), HUGE_INDEX)


def arrays_of_another_problem():
    small, large = GraphProblem(GRAPH), GraphProblem(generate_graph(0))
    for problem, other in permutations((small, large, GraphProblem(GRAPH, devices=3)), 2):
        tables, foreign = problem.tables, keys.new_decoder(other.tables)
        for constructor in (keys.KeyEvaluator, keys.new_decoder):
            with pytest.raises(TypeError):
                constructor(tables, foreign.adjacency)
        row, placement = np.zeros(problem.num_keys), np.zeros(len(tables.cost), dtype=np.int64)
        for decode_row in (keys.decode_row, unchecked(keys.decode_row)):
            with pytest.raises(InputError, match="different problem"):
                decode_row(tables, row, placement, foreign)


def overwritten_arrays():
    original = GraphProblem(GRAPH)
    row = np.zeros((1, original.num_keys))
    original.evaluate_keys(row)
    values = {"cost", "temporary", "persistent", "is_final", "output_size", "size", "sent_size"}
    values |= {"send_time", "transfer_cost", "overlapped", "queued", "staged", "num_accelerators"}
    for problem in (original, copy.deepcopy(original), pickle.loads(pickle.dumps(original))):
        for name in set(problem.tables._fields) - values:
            with pytest.raises(ValueError, match="read-only"):
                getattr(problem.tables, name)[:] = HUGE_INDEX
        problem.greedy_steps().item[:] = HUGE_INDEX
        assert problem.greedy_order.tolist() == [0, 1, 2]
        assert problem.evaluate(problem.greedy_plan()).cost == 6
        assert problem.evaluate_keys(row).costs.tolist() == [6]


def replaced_attributes():
    problem, other = GraphProblem(GRAPH), GraphProblem(generate_graph(0))
    for name, value in [
        ("tables", other.tables),
        ("tables", problem.tables._replace(pinned=np.full(3, HUGE_INDEX))),
        ("path_after", other.path_after),
        ("hardware", Hardware(3)),
    ]:
        with pytest.raises(InputError, match="make a new GraphProblem"):
            setattr(problem, name, value)
    problem.tables = problem.tables._replace(cost=2 * problem.tables.cost)
    assert problem.evaluate(problem.greedy_plan()).cost == 12


def inconsistent_graph_arrays():
    complete = GRAPH.arrays._replace(transfer_cost=np.zeros(len(GRAPH.tensors)))
    for name, value in complete._asdict().items():
        if name in ("cost", "cost_counts"):
            continue
        is_index = name.endswith(("start", "inputs", "controls"))
        for changed in (
            value[:-1],
            *((value + HUGE_INDEX, value - HUGE_INDEX) if is_index else ()),
        ):
            arrays = GRAPH.arrays._replace(**{name: changed})
            with pytest.raises(InputError, match="inconsistent"):
                GraphProblem(Graph.deferred(lambda: GRAPH, arrays=arrays))
    waits_for = []
    graph = Graph([replace(GRAPH.ops[0], control_inputs=waits_for), *GRAPH.ops[1:]])
    waits_for.append(2)
    with pytest.raises(InputError, match="cycle"):
        GraphProblem(graph)


def extreme_numbers():
    with pytest.raises(InputError, match=r"2\*\*61"):
        Graph([Op(0, output_sizes=(np.int64(2**62),) * 4)])
    with np.errstate(over="ignore"), pytest.raises(InputError, match="more than a float holds"):
        GraphProblem(Graph([Op(0, cost=1e308), Op(1, cost=1e308, control_inputs=(0,))]))
    many = GraphProblem(Graph([Op(0, output_sizes=(1,) * 2**19)]), devices=4096)
    with pytest.raises(InputError, match="32-bit"):
        keys.new_decoder(many.tables)


def threads_that_share_a_problem():
    problem = GraphProblem(generate_graph(0), memory_limit="auto", threads=2)
    batches = [problem.sample_keys(np.random.default_rng(seed), 8) for seed in range(16)]
    with ThreadPoolExecutor(4) as pool:
        found = [batch.scores.tolist() for batch in pool.map(problem.evaluate_keys, batches)]
    assert found == [[problem.evaluate_row(row).score for row in rows] for rows in batches]


if __name__ == "__main__":
    rules_and_episode_steps()
    an_episode_with_too_many_steps()
    steps()
    rows_of_keys()
    arrays_of_another_problem()
    overwritten_arrays()
    replaced_attributes()
    inconsistent_graph_arrays()
    extreme_numbers()
    threads_that_share_a_problem()
