import math

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.vector import AutoresetMode

from regal_env import Evaluator, GraphProblem, InputError, Status, make_env
from regal_env.envs.sb3 import make_vec_env
from tests import cases

SCHEDULE, PLACEMENT = "regal/GraphSchedule-v0", "regal/GraphPlacement-v0"
PROPOSAL, REPLAY = "regal/GraphProposal-v0", "regal/KernelReplay-v0"
RECOMPUTE, LIVE = "regal/GraphRecompute-v0", "regal/Kernel-v0"


def small_arguments(env_id):
    """Return arguments for short episodes whose `info` includes failures, strings and limits."""
    if env_id == LIVE:
        return {"kernel": cases.sized, "episode_steps": 2, "repeats": 1, "rounds": 1}
    if env_id == REPLAY:
        values = {"A": (1, 2, 4.5), "B": ("x", "yy")}
        recordings = [
            cases.recording(lambda c: None if c["A"] == 2 else 9 / c["A"], values, name)
            for name in ("first", "second")
        ]
        return {"recordings": recordings, "episode_steps": 3}
    if env_id == RECOMPUTE:
        return {"graphs": [cases.diamond(), cases.training_chain(6)], "memory_limit": "70%"}
    graphs = [cases.diamond(), cases.chains(2, 3)]
    sizes = {"max_ops": 8, "max_tensors": 8, "max_edges": 8}
    more = {"budget": 30} if env_id == PROPOSAL else {}
    return {"graphs": graphs, "memory_limit": [500, None], **sizes, **more}


@pytest.fixture
def env_id(request):
    if request.param == LIVE:
        request.getfixturevalue("device")
    return request.param


every_class = pytest.mark.parametrize(
    "env_id", [SCHEDULE, PLACEMENT, PROPOSAL, RECOMPUTE, REPLAY, cases.slow(LIVE)], indirect=True
)
native = pytest.mark.parametrize("env_id", [SCHEDULE, PLACEMENT, RECOMPUTE, REPLAY])


def layout(info):
    arrays = {key: np.asarray(value) for key, value in info.items()}
    assert all(array.dtype.kind in "bif" and not np.isnan(array).any() for array in arrays.values())
    return tuple((key, array.shape, array.dtype) for key, array in arrays.items())


def episodes(env, count, convert=np.asarray):
    """Yield every `info` of some episodes, including those of the resets."""
    env.action_space.seed(0)
    for seed in range(count):
        yield env.reset(seed=seed)[1]
        ended = False
        while not ended:
            _, _, ended, _, info = env.step(convert(env.action_space.sample()))
            yield info


@every_class
def test_keys_shapes_and_dtypes_never_change(env_id):
    with gym.make(env_id, info="numeric", **small_arguments(env_id)) as env:
        assert len(set(map(layout, episodes(env, 3)))) == 1
        check_env(env, skip_render_check=True)


def test_a_graphs_numbers_are_those_of_its_plan():
    env = gym.make(PLACEMENT, info="numeric", **small_arguments(PLACEMENT))
    first = env.reset(options={"graph": 0})[1]
    assert (first["graph_index"], first["action"], first["lower_bound"]) == (0, -1, 45)
    assert first["memory_limit"].tolist() == [500, math.inf]
    *_, before, last = [env.step(0)[4] for _ in range(4)]
    assert (before["action"], before["runtime"], before["feasible"]) == (0, 0, False)
    assert (last["runtime"], last["feasible"]) == (sum(op.cost for op in cases.diamond().ops), True)
    assert [step.device for step in env.last_plan.steps] == [0, 0, 0, 0]
    assert env.reset(options={"graph": cases.diamond()})[1]["graph_index"] == -1
    charged = make_env(Evaluator(GraphProblem(cases.diamond()), 3), info="numeric")
    assert len(set(map(layout, episodes(charged, 2)))) == 1


def test_a_replays_numbers_are_those_of_its_recording():
    env = gym.make(REPLAY, info="numeric", **small_arguments(REPLAY))
    first = env.reset(options={"recording": 1})[1]
    assert (first["recording_index"], first["action"].tolist(), first["time_ms"]) == (1, [0, 0], 9)
    failed, best, last = [env.step(action)[4] for action in ([1, 0], [2, 1], [0, 0])]
    assert list(Status)[failed["status"]] is not Status.OK
    assert (failed["time_ms"], failed["best_time_ms"]) == (math.inf, 9)
    assert (best["status"], best["time_ms"], best["winner"].tolist()) == (0, 2, [-1, -1])
    assert (last["winner"].tolist(), last["winner_time_ms"]) == ([2, 1], 2)


@native
@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_a_native_vector_gives_the_arrays_of_sync_vector_env(env_id, mode):
    options = small_arguments(env_id) | {"info": "numeric"}
    ours = gym.make_vec(env_id, 3, autoreset_mode=mode, **options)
    theirs = gym.make_vec(env_id, 3, "sync", {"autoreset_mode": mode}, **options)
    ours.action_space.seed(0)
    first = ours.reset(seed=0)[1]
    assert data_equivalence(first, theirs.reset(seed=0)[1], exact=True)
    for _ in range(25):
        actions = ours.action_space.sample()
        info, expected = ours.step(actions)[4], theirs.step(actions)[4]
        assert data_equivalence(info, expected, exact=True)
        assert layout({key: info[key] for key in info if "final" not in key}) == layout(first)


@native
def test_numpy_to_torch_converts_every_info(env_id):
    single = gym.wrappers.NumpyToTorch(gym.make(env_id, info="numeric", **small_arguments(env_id)))
    infos = list(episodes(single, 2, torch.as_tensor))
    envs = gym.make_vec(env_id, 3, info="numeric", **small_arguments(env_id))
    envs = gym.wrappers.vector.NumpyToTorch(envs)
    infos.append(envs.reset(seed=0)[1])
    infos += [envs.step(torch.as_tensor(envs.action_space.sample()))[4] for _ in range(15)]
    assert all(torch.is_tensor(value) for info in infos for value in info.values())


def test_sb3s_vec_env_takes_the_argument():
    envs = make_vec_env(PLACEMENT, 2, graphs=cases.diamond(), info="numeric")
    envs.reset()
    last = [envs.step(np.array([0, 0]))[3] for _ in range(4)][-1]
    assert (last[0]["runtime"], last[0]["graph_index"], "plan" in last[0]) == (70, 0, False)


@pytest.mark.parametrize("env_id", [PROPOSAL, REPLAY, "regal/Sgemm-v0"])
def test_an_unknown_keyword_is_an_input_error_and_pythons_usual_type_error(env_id):
    with pytest.raises(TypeError, match="unexpected keyword argument 'frameskip'") as caught:
        gym.make(env_id, frameskip=1)
    assert isinstance(caught.value, InputError)
    with pytest.raises(InputError, match="Did you mean 'numeric'") as caught:
        gym.make(env_id, info="numerc")
    assert not isinstance(caught.value, TypeError)


def test_a_kernel_that_is_already_built_refuses_keywords_in_the_same_way():
    with pytest.raises(TypeError, match="unexpected keyword argument 'frameskip'"):
        gym.make(LIVE, kernel=cases.twice(), repeats=1, frameskip=1)


@pytest.mark.slow
@every_class
def test_torchrl_makes_an_environment_by_its_id(env_id):
    from torchrl.envs import GymEnv

    env = GymEnv(env_id, categorical_action_encoding=True, **small_arguments(env_id))
    assert env.rollout(14, break_when_any_done=False)["next", "terminated"].any()
    env.close()


@pytest.mark.slow
@native
def test_torchrl_records_a_native_vectors_info(env_id):
    from torchrl.envs import GymWrapper

    envs = gym.make_vec(
        env_id, 3, autoreset_mode="same-step", info="numeric", **small_arguments(env_id)
    )
    rollout = GymWrapper(envs, categorical_action_encoding=True).rollout(
        20, break_when_any_done=False
    )
    ended = rollout["next", "terminated"][..., 0]
    result = rollout["next", "winner_time_ms" if env_id == REPLAY else "runtime"]
    assert ended.any()
    assert ((result > 0) == ended).all()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")  # Minari asks for an author and a licence.
@every_class
def test_minari_records_every_info(env_id, tmp_path, monkeypatch):
    import minari

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = gym.make(env_id, info="numeric", **small_arguments(env_id))
    env.spec = None  # Minari saves it as JSON, and these arguments are objects.
    with minari.DataCollector(env, record_infos=True) as collector:
        infos = list(episodes(collector, 2))
        dataset = collector.create_dataset("regal/test-v0")
    for key in infos[0]:
        recorded = np.concatenate([episode.infos[key] for episode in dataset])
        assert recorded.tolist() == np.array([info[key] for info in infos]).tolist()
