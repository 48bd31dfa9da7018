import gymnasium as gym
import pytest

from regal_env import Evaluator, load_suite, make_env
from regal_env.graph.suite_hardware import SuiteHardwareWarning
from regal_env.graph.suites.sources import resolve_graphs
from tests import cases

MODEL, SYNTHETIC = "models-v1/squeezenet-infer", "synthetic-v1/test/0"
pytestmark = pytest.mark.filterwarnings("error")


def links(graphs, choice=0, **options):
    env = gym.make("regal/GraphPlacement-v0", graphs=graphs, observation="local", **options)
    env.reset(options={"graph": choice})
    return env.problem.hardware.bandwidth, env.problem.hardware.latency


@pytest.mark.parametrize(
    ("graphs", "choice", "named", "released"),
    [
        (SYNTHETIC, MODEL, MODEL, (None, 0)),
        (MODEL, SYNTHETIC, SYNTHETIC, (150_000, 5)),
        ([SYNTHETIC, MODEL], 0, SYNTHETIC, (150_000, 5)),
        ([[MODEL], [cases.diamond()]], 1, cases.diamond().name, (150_000, 5)),
        (load_suite("models-v1")[:1], 0, MODEL, (None, 0)),
    ],
)
def test_a_graph_that_gets_other_links_warns_unless_they_are_given(graphs, choice, named, released):
    with pytest.warns(SuiteHardwareWarning, match=f"{named} runs with .*Set bandwidth and latency"):
        assert links(graphs, choice) == released
    with pytest.warns(SuiteHardwareWarning, match="Set latency"):
        links(graphs, choice, bandwidth="none")
    assert links(graphs, choice, bandwidth="none", latency=2) == (None, 2)


def test_a_graph_with_its_suites_links_does_not_warn():
    assert links([MODEL, "models-v1/unet-train"], MODEL) == (150_000, 5)
    assert links([SYNTHETIC, cases.diamond()]) == (None, 0)
    make_env(Evaluator(load_suite("models-v1").problem(0), 1)).reset()


def test_a_problem_from_a_mixed_list_warns_only_for_the_graph_that_is_affected():
    mixed = resolve_graphs([SYNTHETIC, MODEL])
    assert mixed.problem(MODEL).hardware.latency == 5
    with pytest.warns(SuiteHardwareWarning, match="bandwidth and latency and memory_limit"):
        assert mixed.problem(0).hardware.latency == 5
