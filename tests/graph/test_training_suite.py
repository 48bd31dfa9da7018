import hashlib

import pytest

from regal_env import load_suite
from regal_env.graph.suites.suite import Size
from regal_env.toolkit.envs import resolve_graphs


def test_a_graph_can_be_selected_by_name():
    (graph,) = resolve_graphs("training-v1/test/3")
    assert graph == load_suite("training-v1", "test")[3] != load_suite("training-v1")[3]
    assert graph.name == "training-v1/test/3"


@pytest.mark.slow
def test_the_suite_is_unchanged_and_its_splits_are_disjoint():
    published = {
        "train": "7b75fe70baed248f",
        "validation": "76757a61450cc807",
        "test": "46dd93ce348974a8",
    }
    graphs = []
    for split, digest in published.items():
        part = load_suite("training-v1", split)[:]
        digests = "".join(graph.digest for graph in part[:200])
        assert hashlib.sha256(digests.encode()).hexdigest().startswith(digest)
        graphs += part
    assert len({graph.digest for graph in graphs}) == 2400
    assert Size.of(graphs) == load_suite("training-v1").largest
