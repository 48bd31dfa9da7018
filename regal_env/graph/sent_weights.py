"""The weights that a plan sends on every call, and the groups that prevent that."""

import warnings
from dataclasses import dataclass, replace

import numpy as np

from regal_env.graph.constraints import GroupRule
from regal_env.graph.graph import Graph
from regal_env.graph.plan import Plan, Send

# Smaller amounts take a few milliseconds on any link, and are often all that a plan sends.
_LEAST_BYTES_TO_WARN_OF = 100 * 2**20


class WeightTransferWarning(UserWarning):
    """A warning that weights are most of the bytes that a plan sends, and at least 100 MiB.

    Such a plan stores weights on one device and copies them to another on every call, usually to
    meet a memory limit. `WeightGroups` and `ModuleGroups` rule that out.
    """


@dataclass(frozen=True)
class WeightGroups(GroupRule):
    """Groups that keep each weight with all the ops that read it. Pass them as `groups=`.

    No valid plan then sends a weight. Unlike `ModuleGroups`, they work for a graph from any source.

    Examples:
        >>> from regal_env import Graph, GraphProblem, Op, Tensor, WeightGroups
        >>> weight = Op(0, output_sizes=(0,), persistent_memory=4096)
        >>> graph = Graph([weight, Op(1, cost=5, inputs=(Tensor(0),)), Op(2, cost=5)])
        >>> GraphProblem(graph, groups=WeightGroups()).graph.groups
        ((0, 1),)
    """

    def apply(self, graph: Graph, *, contiguous: bool) -> Graph:
        """Add the groups to a graph. `GraphProblem` calls this, and the result is its `graph`.

        Args:
            graph: Any graph.
            contiguous: Whether the devices are pipeline stages, which doesn't affect these groups.

        Returns:
            A graph with the same ops.
        """
        is_weight = graph.arrays.sent_size > graph.arrays.size
        groups = {
            graph.tensors[at]: [graph.tensors[at].producer] for at in np.flatnonzero(is_weight)
        }
        for op in graph.ops:
            for tensor in groups.keys() & op.inputs:
                groups[tensor].append(op.id)
        return replace(graph, groups=(*graph.groups, *map(tuple, groups.values())))


def report_sent_weights(graph: Graph, plan: Plan) -> dict[str, int]:
    """Count the bytes that a valid plan sends, and warn if weights dominate."""
    sent = [graph.tensor_index_of[step.tensor] for step in plan.steps if isinstance(step, Send)]
    sizes = graph.arrays.sent_size[sent]
    # Only a weight has a larger copy than original, by rule 8 of the cost model.
    total, weights = sum(sizes.tolist()), sum(sizes[sizes > graph.arrays.size[sent]].tolist())
    if weights >= _LEAST_BYTES_TO_WARN_OF and 2 * weights > total:
        warnings.warn(
            f"the plan sends {weights / 2**20:,.0f} MiB of weights on every call, which is "
            f"{weights / total:.1%} of the bytes that it sends. To keep each weight on the device "
            "that reads it, pass groups=WeightGroups() or --group-weights. For a PyTorch model, "
            "groups=ModuleGroups(model) or --group-by-module does that too",
            WeightTransferWarning,
            stacklevel=4,
        )
    return {"bytes_sent": total, "weight_bytes_sent": weights}
