"""The insertion of split points into the FX graph that `torch.distributed.pipelining` traces."""

from collections.abc import Mapping

import torch
import torch.distributed.pipelining  # This defines the operator `pippy::_pipe_split`.
from torch.fx import GraphModule, Node

from regal_env.core.errors import InputError
from regal_env.graph.splitting.split_points import Side


def insert_split_points(traced: GraphModule, points: Mapping[str, Side]) -> GraphModule:
    """Mark each boundary between stages, and make every tensor cross them one at a time."""
    graph = traced.graph
    boundaries = [_first_node_after(traced, path, side) for path, side in points.items()]
    for boundary in sorted(boundaries):
        # Only the modules that enclose both sides of the boundary enclose the new nodes.
        before, after = _module_stack(boundary.prev), _module_stack(boundary)
        stack = {key: value for key, value in before.items() if key in after}
        with graph.inserting_before(boundary):
            for node in [node for node in graph.nodes if node < boundary]:
                later = {user for user in node.users if not user < boundary}
                if later and node.op != "get_attr" and torch.is_tensor(node.meta.get("val")):
                    _relay(node, later, stack)
            marker = graph.call_function(torch.ops.pippy._pipe_split.default)
            marker.meta["nn_module_stack"] = stack
    traced.recompile()
    return traced


def _module_stack(node: Node) -> dict[str, tuple[str, str]]:
    return dict(node.meta.get("nn_module_stack", {}))


def _first_node_after(traced: GraphModule, path: str, side: Side) -> Node:
    inside = [
        node
        for node in traced.graph.nodes
        if node.op == "call_function" and path in dict(_module_stack(node).values())
    ]
    if not inside:
        raise InputError(
            f"the traced model doesn't call the module {path!r}. Pass pipeline the model and the "
            "inputs that the graph was imported from"
        )
    found: Node = inside[0] if side == "BEGINNING" else inside[-1].next
    return found


def _relay(node: Node, users: set[Node], stack: dict[str, tuple[str, str]]) -> None:
    """Make `users` read a tensor through a new node, which also lays it out for sending."""
    copy = node.graph.call_function(torch.ops.aten.contiguous.default, (node,))
    copy.meta.update(val=node.meta["val"].contiguous(), nn_module_stack=stack)
    for user in users:
        user.replace_input_with(node, copy)
