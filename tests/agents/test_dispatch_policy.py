"""The agents `dispatch-policy` and `guided-search`, and the training of their policy."""

import subprocess
import sys
from statistics import geometric_mean

import gymnasium as gym
import numpy as np
import pytest

from regal_agents.learned.dispatch_policy import features
from regal_agents.learned.dispatch_policy.chains import find_chains
from regal_agents.learned.dispatch_policy.forecast import make_forecast
from regal_agents.learned.dispatch_policy.lookahead import analyze
from regal_agents.learned.dispatch_policy.rollout import Player
from regal_agents.learned.dispatch_policy.wide_graphs import random_wide_network
from regal_agents.learned.scorer.forward import best_candidate, new_buffers, score_candidates
from regal_agents.learned.scorer.weights import flatten, load_scorer
from regal_env import Graph, GraphProblem, InputError, Op, Tensor, load_task, solve, train
from regal_env.graph.builders import simulate
from regal_env.toolkit.dispatch import NUM_CANDIDATES, Instance, is_complete, restart
from tests import cases, oracle

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::regal_env.InfeasibleWarning"),
    pytest.mark.filterwarnings("ignore::regal_env.WeightTransferWarning"),
]
AGENT, ENV = "dispatch-policy", "regal/GraphDispatch-v0"
TRANSFERS = ("blocking", "overlapped", "queued", "staged")


def load(policy=None):
    return load_scorer(policy, AGENT, len(features.FEATURES), len(features.CONTEXT_FEATURES))[1]


def random_case(rng, seed):
    devices = int(rng.integers(1, 7))
    graph = cases.with_transfer_costs(rng, cases.random_graph(rng))
    if rng.random() < 0.3:
        graph = cases.with_device_costs(rng, graph, devices)
    hardware = cases.random_topology(rng, devices, TRANSFERS[seed % 4])
    constraints = cases.random_ties(rng, graph, devices) if seed % 5 < 2 else {}
    limit, objective = [(None, "runtime"), ("auto", "runtime"), (None, "peak_memory")][seed % 3]
    settings = {"objective": objective, "memory_limit": limit, **hardware, **constraints}
    return GraphProblem(graph, **settings), hardware, constraints


def play_in_python(problem, choose):
    """Play with the compiled functions' Python source, in which NumPy checks every index."""
    instance, weights = Instance.of(problem), load()
    dispatch, buffers = instance.new_dispatch(), new_buffers(weights, NUM_CANDIDATES)
    lookahead = analyze(problem, dispatch.graph, dispatch.hardware)
    kept = features.new_policy_state(dispatch)
    restart(dispatch)
    while not is_complete(dispatch):
        count = features.observe(dispatch, lookahead, kept, buffers.rows, buffers.context[0])
        assert (abs(buffers.rows[:count]) <= 8).all()
        score_candidates(weights, buffers, count)
        chosen = dispatch.state.candidates[choose(buffers.scores, count)]
        features.run_op(dispatch, lookahead, kept, int(chosen.subject), int(chosen.device_id))
    return instance.steps_of(dispatch.state), dispatch.state


@pytest.mark.parametrize("agent", [AGENT, "guided-search"])
def test_on_any_problem_a_plan_meets_constraints_and_matches_the_oracle(agent):
    rng = np.random.default_rng(0)
    for seed in range(120):
        problem, hardware, constraints = random_case(rng, seed)
        result = solve(problem, agent, budget=int(rng.choice([1, 2, 12, 100])), seed=seed)
        assert problem.is_valid(result.solution)
        assert not constraints or cases.obeys(result.solution, **constraints)
        runtime, peak = oracle.cost(problem.graph, oracle.steps_of(result.solution), **hardware)
        assert result.cost == pytest.approx(runtime if problem.objective == "runtime" else peak)


@pytest.mark.parametrize("agent", [AGENT, "guided-search"])
@pytest.mark.parametrize("limit", [None, 1])
@pytest.mark.parametrize(
    "ops",
    [
        [Op(0)],
        [Op(0), Op(1)],
        [Op(0, persistent_memory=9, output_sizes=(0,)), Op(1, inputs=(Tensor(0),))],
        [Op(0, output_sizes=(3, 4)), Op(1, cost=2, inputs=(Tensor(0), Tensor(0, 1)))],
    ],
)
def test_a_graph_with_little_to_decide_gets_a_plan(agent, limit, ops):
    result = solve(GraphProblem(Graph(ops), memory_limit=limit), agent, budget=40)
    assert result.cost == sum(op.cost for op in ops)


def test_the_compiled_rollout_equals_its_python_source():
    rng = np.random.default_rng(1)
    for seed in range(24):
        problem = random_case(rng, seed)[0]
        plain, fast = play_in_python(problem, best_candidate)[0], Player(problem).play(load())
        assert np.array_equal(plain, fast)


def test_a_plan_is_an_episode_of_the_environment():
    env = gym.make(ENV, task="cluster", split="validation").unwrapped
    env.reset(options={"graph": "ple-0-infer"})
    result = solve(env.problem, AGENT, budget=1)
    *_, (_, _, terminated, _, info) = map(env.step, env.plan_to_actions(result.solution))
    assert (terminated, info["runtime"]) == (True, result.cost)


@pytest.mark.parametrize("transfers", ["blocking", "queued"])
def test_the_tracked_peaks_are_close_to_the_simulators(transfers):
    rng, errors = np.random.default_rng(2), []
    for _ in range(3):
        settings = {"devices": 3, "bandwidth": 1e5, "transfers": transfers, "memory_limit": 10**12}
        problem = GraphProblem(random_wide_network(rng), **settings)
        steps, state = play_in_python(problem, lambda _, count: rng.integers(count))
        tracked = state.devices["most_held"] + state.devices["persistent"]
        errors += list(tracked / simulate(problem.tables, steps)[1] - 1)
    assert np.abs(errors).max() < 0.1
    assert np.median(np.abs(errors)) < 0.01


def residual_block():
    """An input, a main branch of two ops, a shortcut of one op with a weight, and their sum."""
    ops = [
        Op(0, cost=1, output_sizes=(10,)),
        Op(1, cost=20, inputs=(Tensor(0),), output_sizes=(30,)),
        Op(2, cost=20, inputs=(Tensor(1),), output_sizes=(10,)),
        Op(3, output_sizes=(0,), persistent_memory=7),
        Op(4, cost=5, inputs=(Tensor(0), Tensor(3)), output_sizes=(4,)),
        Op(5, cost=2, inputs=(Tensor(2), Tensor(4)), output_sizes=(1,), is_final=True),
    ]
    problem = GraphProblem(Graph(ops))
    graph = Instance.of(problem).new_dispatch().graph
    return graph, make_forecast(problem, graph), np.argsort(graph.ops["index"])


def test_a_shortcut_is_a_chain_that_joins_the_main_branch():
    graph, forecast, number = residual_block()
    chains = find_chains(graph, graph.tensors["copy_bytes"] / 10, forecast.positions)
    assert (chains.head[number[[0, 1, 2, 5]]] == number[0]).all()
    assert chains.work[number[[0, 2, 4]]].tolist() == [43, 22, 5]
    shortcut = number[4]
    assert (chains.head[shortcut], chains.joins[shortcut]) == (shortcut, number[0])
    assert (chains.exit_time[shortcut], chains.join_slack[shortcut]) == (0.4, 40 - 5)


def test_the_forecast_gives_the_memory_and_the_work_of_the_reference_order():
    graph, forecast, _ = residual_block()
    order = graph.ops["index"][forecast.order].tolist()
    # Op 2 runs while the shortcut's input is still live, which needs 10 + 30 + 10.
    assert (order, forecast.growth[0]) == ([0, 1, 2, 4, 5], 50)
    assert forecast.largest_op[0] == 40
    assert forecast.total_work[-1] == 48


def test_random_wide_networks_have_parallel_work():
    rng = np.random.default_rng(0)
    problems = [GraphProblem(random_wide_network(rng), devices=64) for _ in range(20)]
    widths = [each.tables.cost[:, 0].sum() / each.lower_bound for each in problems]
    assert np.median(widths) > 2
    assert 5 <= sum(each.graph.is_backward.any() for each in problems) <= 15


def small_instances(task):
    suite = load_task(task).suite("validation")
    return [suite.problem(index) for index, each in enumerate(suite.entries) if each["ops"] < 450]


def mean_score(problems, agent, **options):
    return geometric_mean(solve(problem, agent, **options).score for problem in problems)


def test_one_rollout_beats_the_one_pass_heuristics_on_unseen_families():
    problems = small_instances("slow-links")
    assert mean_score(problems, AGENT, budget=1) < 0.99 * mean_score(
        problems, "one-pass", budget=99
    )


def test_further_rollouts_improve_the_first_which_doesnt_depend_on_the_seed():
    problems = small_instances("slow-links")
    first = mean_score(problems, AGENT, budget=1)
    assert mean_score(problems, AGENT, budget=1, seed=5) == first
    assert mean_score(problems, AGENT, budget=50) < 0.99 * first


def test_a_short_search_is_better_with_the_policy():
    problems = small_instances("cluster")
    guided, plain = (mean_score(problems, x, budget=300) for x in ("guided-search", "local-search"))
    assert guided < 0.97 * plain


def test_inference_doesnt_import_torch():
    code = """if True:
        import sys, regal_env
        problem = regal_env.load_task("cluster").problem("dcn-0-infer", "validation")
        for agent in ("dispatch-policy", "guided-search"):
            assert "trained_beforehand" in regal_env.solve(problem, agent, budget=40).notes
        assert "torch" not in sys.modules
    """
    subprocess.run([sys.executable, "-W", "ignore", "-c", code], check=True)


@pytest.mark.parametrize(
    ("method", "width"),
    [("parameter-noise", 32), ("action-noise", 0), ("evolution", 0)],
)
def test_each_method_learns_to_schedule_a_graph(method, width, tmp_path):
    graph, hardware = random_wide_network(np.random.default_rng(3)), {"devices": 3, "latency": 3}
    options = {"env_options": {"graphs": graph, "memory_limit": None, **hardware}, "envs": 2}
    options |= {"agent": AGENT, "method": method, "width": width, "checkpoints": 1}
    costs = []
    for steps, rate in ((1, 0.0), (480, 0.05)):
        train(ENV, tmp_path / str(steps), steps=steps, learning_rate=rate, **options)
        policy = tmp_path / str(steps)
        costs.append(solve(GraphProblem(graph, **hardware), AGENT, budget=1, policy=policy).cost)
    assert costs[1] < 0.9 * costs[0]


def test_a_resumed_training_on_a_mix_ends_with_the_same_weights(tmp_path):
    def interrupt(steps):
        if steps >= 24:
            raise KeyboardInterrupt

    variants = [{"task": "cluster"}, {"graphs": "synthetic-v1"}]
    options = {"agent": AGENT, "steps": 48, "envs": 3, "checkpoints": 2, "validation_episodes": 1}
    options |= {"env_variants": variants, "augment": 0.5, "wide_graphs": 0.5}
    record = train(ENV, tmp_path / "whole", **options)
    with pytest.raises(KeyboardInterrupt):
        train(ENV, tmp_path / "parts", progress=interrupt, **options)
    train(ENV, tmp_path / "parts", resume=True, **options)
    assert (flatten(load(tmp_path / "whole")) == flatten(load(tmp_path / "parts"))).all()
    assert "synthetic-v1/train" in record["graph_digests"]
    assert "synthetic-v1/validation" in record["validation_graph_digests"]


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("regal/GraphSchedule-v0", {}, "learns on regal/GraphDispatch-v0"),
        (ENV, {"method": "ppo"}, "method is one of"),
        (ENV, {"samples": 3}, "samples must be even"),
        (ENV, {"noise_std": 0}, "noise_std must be"),
        (ENV, {"augment": 2}, "augment is a share"),
        (ENV, {"width": 10}, "multiple of 32"),
        (ENV, {"env_variants": [{"task": "cluster", "split": "test"}]}, "held out"),
    ],
)
def test_bad_training_options_are_refused(env, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train(env, tmp_path, agent=AGENT, steps=1, **options)
