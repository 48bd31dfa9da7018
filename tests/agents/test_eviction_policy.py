"""The agent eviction-policy: its compiled episodes, its features, its search and its training."""

import subprocess
import sys
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest

from regal_agents.learned.eviction_policy.features import CONTEXT_FEATURES, FEATURES
from regal_agents.learned.eviction_policy.policies import load
from regal_agents.learned.eviction_policy.rollout import Rollout
from regal_agents.learned.scorer.weights import as_scorer_weights, flatten, scorer_shapes
from regal_env import Graph, GraphProblem, InputError, load_suite, load_task, solve, train
from regal_env.toolkit.eviction import POSITION
from tests import cases, oracle

# Compiling an episode takes more than ten seconds.
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::regal_env.InfeasibleWarning")]

AGENT, ENV = "eviction-policy", "regal/GraphRecompute-v0"
SMALL = {"agent": AGENT, "problems": 32, "envs": 16, "validation_episodes": 30}


def problem_of(graph, limit="50%", devices=1):
    return GraphProblem(graph, devices=devices, memory_limit=limit, recompute=True)


def synthetic(count):
    return load_suite("training-v1", "validation")[:count]


def odd_graphs(count):
    """Random graphs in which some ops forbid or force recomputation."""
    rng, choices = np.random.default_rng(0), [None, None, None, True, False]
    return [
        Graph([replace(op, recomputable=choices[rng.integers(5)]) for op in graph.ops])
        for graph in (cases.random_graph(rng, 25) for _ in range(count))
    ]


def linear_scorer(**by_feature):
    """A scorer that leaves the features unstandardised."""
    shapes = scorer_shapes(len(FEATURES), len(CONTEXT_FEATURES), 0)
    arrays = {name: np.full(shape, name.endswith("scale")) for name, shape in shapes.items()}
    return as_scorer_weights(arrays | {"linear": [by_feature.get(name, 0) for name in FEATURES]})


@pytest.mark.filterwarnings("ignore:.* runs with no bandwidth")
@pytest.mark.parametrize("limit", ["80%", "30%"])
def test_an_episode_equals_its_actions_played_in_the_environment(limit):
    graphs = odd_graphs(60) + synthetic(3) + [load_task("recompute").suite()["squeezenet-4-train"]]
    env = gym.make(ENV, graphs=graphs, memory_limit=limit, observation="compact")
    # The second scorer prefers long chains, and so meets the limit on their length.
    for weights in (load(None)[1], linear_scorer(chain_ops=1, size=0.1)):
        for index in range(len(graphs)):
            observation, _ = env.reset(options={"graph": index})
            problem = env.unwrapped.problem
            rollout = Rollout(problem, weights)
            assert rollout.play(weights)
            for action in rollout.actions.tolist() or [0]:
                assert observation["action_mask"][action]
                observation, _, terminated, _, info = env.step(action)
            assert terminated
            assert info["plan"] == problem.evaluate_steps(rollout.steps).solution
            assert info["extra_compute"] == pytest.approx(rollout.extra_compute)
            assert np.isfinite(rollout.buffers.rows).all()
            assert np.isfinite(rollout.buffers.context).all()


def test_the_features_of_a_worked_example():
    # Ops 1 to 4 cost 10, and ops 5 to 8 cost 20 and read tensors 3, 2, 1 and 0. Without evictions,
    # ops 4, 5 and 6 need 500, 600 and 500 bytes. Op 4 can evict tensor 1 or tensor 2.
    weights = linear_scorer(distance=1)
    rollout = Rollout(problem_of(cases.training_chain(4), 400), weights)

    def values(name, count):
        return np.exp(rollout.buffers.rows[:count, FEATURES.index(name)])

    rollout.play(weights, decisions=1)
    assert rollout.state.forecast.excess[4:9].tolist() == [100, 200, 100, 0, -100]
    assert values("size", 2) == pytest.approx([1 / 4, 1 / 4])
    assert values("distance", 2) == pytest.approx([4 / 9, 3 / 9])
    assert values("over_in_gap", 2) == pytest.approx([1, 2 / 3])
    assert rollout.actions.tolist() == [1]

    # Evicting tensor 2 as well would recompute tensor 1 for op 6 instead of op 7.
    rollout.play(weights, decisions=1)
    assert rollout.state.forecast.excess[5:9].tolist() == [100, 0, 0, -100]
    assert values("chain_ops", 1) == pytest.approx([1 + 2])
    assert values("advanced", 1) == pytest.approx([1 + 1])


def test_the_forecast_is_the_memory_of_the_plan_that_evicts_nothing_more():
    weights, checked = load(None)[1], 0
    for graph in synthetic(4):
        rollout = Rollout(problem := problem_of(graph), weights)
        capacity = rollout.state.problem.capacity
        rollout.play(weights, decisions=8)
        rollout.play(weights, decisions=1)  # This forecasts, and then evicts.
        excess = rollout.state.forecast.excess.copy()
        rollout.restart()
        rollout.play(weights, decisions=8)
        episode, tables = rollout.state.episode, problem.tables
        now, held = episode.counts[POSITION], set(np.flatnonzero(episode.resident).tolist())
        steps = []

        def run(op, held=held, steps=steps, graph=graph):  # An op's id is its output's index.
            for tensor in graph.ops[op].inputs:
                if tensor.producer not in held:
                    run(tensor.producer)
            steps.append(op)
            held.add(op)

        in_memory = held.copy()
        for op in range(now, len(graph.ops)):
            run(op)
        for op in range(now + 1, len(graph.ops)):
            done, later = steps[: steps.index(op) + 1], steps[steps.index(op) :]
            read = {tensor.producer for each in later for tensor in graph.ops[each].inputs}
            live = [t for t in in_memory | set(done) if t in read or t == op or tables.is_final[t]]
            assert excess[op] == tables.size[live].sum() - capacity
            checked += len(steps) > len(graph.ops) - now
    assert checked > 100


def test_plans_of_odd_graphs_are_valid():
    recomputes = 0
    for graph in odd_graphs(60):
        for limit in ("70%", 1, None):
            result = solve(problem_of(graph, limit), AGENT, budget=3)
            runtime, peaks = oracle.cost_with_recomputation(graph, result.solution)
            assert (result.cost, result.details["peak_memory"]) == (
                pytest.approx(runtime),
                peaks[0],
            )
            recomputes += result.solution.recomputes
    assert recomputes > 5


def test_the_policy_doesnt_depend_on_the_units():
    graph = synthetic(1)[0]
    scaled = Graph(
        replace(op, cost=8 * op.costs[0], output_sizes=(1024 * op.output_sizes[0],))
        for op in graph.ops
    )
    limit = problem_of(graph).hardware.limits[0]
    problems = problem_of(graph, limit), problem_of(scaled, 1024 * limit)
    first, second = ([s.op for s in solve(p, AGENT, budget=1).solution.steps] for p in problems)
    assert first == second


@pytest.mark.parametrize("policy", ["mlp", "linear"])
def test_a_shipped_policy_beats_greedy_eviction_on_validation_graphs(policy):
    task, ratios = load_task("recompute"), []
    for name in ("deepspeech2-0", "gpt-neox-1", "swin-0", "xlnet-0", "xlnet-1"):
        problem = task.problem(f"{name}-train", "validation")
        result = solve(problem, AGENT, budget=1, policy=policy)
        assert result.feasible
        assert result.notes.keys() == {"trained_beforehand"}
        greedy = solve(problem, "greedy-eviction", budget=1)
        ratios.append(result.details["extra_compute"] / greedy.details["extra_compute"])
    assert np.mean(ratios) < 0.9


def test_the_first_episode_is_deterministic_and_later_ones_improve_on_it():
    gains = []
    for problem in map(problem_of, synthetic(5)):
        first, longer = solve(problem, AGENT, budget=1), solve(problem, AGENT, budget=30, seed=1)
        assert longer.evaluations == 30
        assert longer.trace[0].cost == first.cost
        gains.append(first.cost - longer.cost)
    assert max(gains) > 0


def test_greedy_eviction_follows_an_episode_that_exceeds_the_limit():
    problem = load_task("recompute").problem("lstm-lm-0-train", "train")
    alone, result = solve(problem, AGENT, budget=1), solve(problem, AGENT, budget=2)
    assert (alone.feasible, "fallback" in alone.notes) == (False, False)
    assert (result.feasible, result.notes["fallback"]) == (True, "greedy-eviction")
    assert result.notes["trained_on_this"]


def test_an_episode_is_abandoned_at_the_time_limit():
    problem = problem_of(cases.training_chain(100), "30%")
    result = solve(problem, AGENT, max_seconds=1e-9)
    assert (result.evaluations, result.notes["fallback"]) == (1, "greedy-eviction")


def test_other_problems_get_the_plan_of_greedy_eviction():
    graph = synthetic(1)[0]
    plain, several = (
        GraphProblem(graph, devices=1, memory_limit="50%"),
        problem_of(graph, devices=2),
    )
    assert not solve(plain, AGENT, budget=5).solution.recomputes
    with pytest.warns(UserWarning, match="models one device"):
        result = solve(several, AGENT, budget=5)
    assert result.solution == solve(several, "greedy-eviction", budget=1).solution
    with pytest.raises(InputError, match="only runtime"):
        solve(GraphProblem(graph, devices=1, objective="peak_memory"), AGENT, budget=1)


def test_inference_doesnt_import_torch():
    code = """if True:
        import sys, regal_env
        problem = regal_env.load_task("recompute").problem("swin-0-train", "validation")
        assert regal_env.solve(problem, "eviction-policy", budget=2).solution.recomputes
        assert "torch" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("width", [0, 32])
def test_training_lowers_the_extra_time_on_unseen_graphs(tmp_path, width):
    options = SMALL | {"width": width, "checkpoints": 1, "noise_std": 0.1}
    before = train(ENV, tmp_path / "before", steps=1, learning_rate=0, **options)
    after = train(ENV, tmp_path / "after", steps=2000, learning_rate=0.04, **options)
    assert -after["validation_return"] - 1 < 0.95 * (-before["validation_return"] - 1)
    results = [
        solve(problem_of(g), AGENT, budget=1, policy=tmp_path / "after") for g in synthetic(30)
    ]
    assert np.mean([each.score for each in results]) == pytest.approx(-after["validation_return"])


def test_a_resumed_training_ends_with_the_same_weights(tmp_path):
    def interrupt(steps):
        if steps >= 96:
            raise KeyboardInterrupt

    options = SMALL | {"steps": 192, "checkpoints": 3, "validation_episodes": 0, "problems": 4}
    train(ENV, tmp_path / "whole", **options)
    with pytest.raises(KeyboardInterrupt):
        train(ENV, tmp_path / "parts", progress=interrupt, **options)
    interrupted = flatten(load(tmp_path / "parts")[1])
    train(ENV, tmp_path / "parts", resume=True, **options)
    whole, parts = (flatten(load(tmp_path / name)[1]) for name in ("whole", "parts"))
    assert (whole == parts).all()
    assert (whole != interrupted).any()


def test_a_network_that_starts_from_a_linear_policy_acts_like_it(tmp_path):
    options = SMALL | {"problems": 2, "envs": 1, "validation_episodes": 0, "learning_rate": 0}
    train(ENV, tmp_path, steps=1, start="eviction-policy/linear", **options)
    for problem in map(problem_of, synthetic(3)):
        plans = [solve(problem, AGENT, budget=1, policy=p).solution for p in (tmp_path, "linear")]
        assert plans[0] == plans[1]


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("regal/GraphSchedule-v0", {}, "learns on regal/GraphRecompute-v0"),
        (ENV, {"width": 10}, "multiple of 32"),
        (ENV, {"noise_std": 0}, "noise_std must be"),
        (ENV, {"max_headroom": 1}, "max_headroom must be"),
        (ENV, {"shares": [1, 2]}, "one number for each of the 1 variants"),
        (ENV, {"shares": [-1]}, "shares must be"),
        (ENV, {"env_options": {"memory_limit": None}}, "nothing to learn"),
    ],
)
def test_bad_training_options_are_refused(tmp_path, env, options, message):
    with pytest.raises(InputError, match=message):
        train(env, tmp_path, agent=AGENT, steps=1, problems=2, **options)
