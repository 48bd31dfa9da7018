"""The reader for the JSON of msr-fiddle/dnn-partitioning, which holds a graph and its hardware.

docs/pipeline-search.md states how the file's keys are mapped.
"""

import json
import math
import sys
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Any

from regal_env.core.errors import InputError, did_you_mean, prefix_errors
from regal_env.graph.graph import Graph, Op, Tensor
from regal_env.graph.hardware import MAX_DEVICES, Hardware

_HARDWARE_KEYS = ("maxFPGAs", "maxCPUs", "maxSizePerFPGA")
_NODE_KEYS = (
    *("id", "name", "fpgaLatency", "cpuLatency", "size", "supportedOnFpga", "isBackwardNode"),
    *("colorClass", "layerId"),
)


class _Record:
    """One object of the file, whose values are checked as they are read."""

    def __init__(self, values: Mapping[str, Any], label: str) -> None:
        self.values, self.label = values, label

    def get(self, key: str) -> Any:
        if key not in self.values:
            raise InputError(f'{self.label} has no "{key}"; its keys are {list(self.values)}')
        return self.values[key]

    def error(self, key: str, rule: str) -> InputError:
        return InputError(f'{self.label}: "{key}" is {json.dumps(self.values[key])[:80]}; {rule}')

    def number(self, key: str) -> float:
        value: float = self.get(key)
        if type(value) not in (int, float) or not 0 <= value <= sys.float_info.max:
            raise self.error(key, "it must be a finite number, not negative")
        return value

    def integer(self, key: str) -> int:
        value = self.get(key)
        if type(value) not in (int, float) or value % 1 != 0:
            raise self.error(key, "it must be a whole number")
        return int(value)

    def flag(self, key: str) -> bool:
        if self.get(key) not in (False, True):
            raise self.error(key, "it must be true, false, 1 or 0")
        return bool(self.values[key])

    def records(self, key: str) -> list["_Record"]:
        rows = self.get(key)
        if not (isinstance(rows, list) and all(isinstance(row, dict) for row in rows)):
            raise InputError(f'"{key}" must be a list of objects')
        return [_Record(row, f"{key}[{index}]") for index, row in enumerate(rows)]


def is_partitioning(document: object) -> bool:
    """Return whether parsed JSON is meant to be an input or an output of dnn-partitioning."""
    return isinstance(document, dict) and any(key in document for key in (*_HARDWARE_KEYS, "fpgas"))


def from_partitioning(document: dict[str, Any], name: str, size_scale: float | None) -> Graph:
    """Convert a parsed input file. A size is multiplied by `size_scale`, if that is given."""
    if "fpgas" in document and "nodes" not in document:
        raise InputError("this is a split that dnn-partitioning wrote, not one of its input graphs")
    file = _Record(document, "the dnn-partitioning file")
    hardware = _hardware(file, size_scale)
    nodes, accelerators = _nodes(file), hardware.devices - hardware.cpus
    inputs, transfer_costs = _edges(file, nodes)
    cpu_total = sum(node.number("cpuLatency") for node in nodes.values())
    ops, pins, classes = [], {}, defaultdict(list)
    for op_id, node in nodes.items():
        is_supported = node.flag("supportedOnFpga")
        accelerator_cost = node.number("fpgaLatency") if is_supported else 2 * cpu_total
        op = Op(
            op_id,
            name="" if node.values.get("name") is None else str(node.values["name"]),
            cost=(accelerator_cost,) * accelerators + (node.number("cpuLatency"),) * hardware.cpus,
            inputs=tuple(map(Tensor, inputs[op_id])),
            output_sizes=(0,),
            persistent_memory=_size(node, size_scale),
            backward=node.flag("isBackwardNode"),
            transfer_cost=transfer_costs.get(op_id, 0.0),
        )
        if accelerators and not is_supported:
            if not hardware.cpus:
                raise node.error("supportedOnFpga", 'it needs a CPU, but "maxCPUs" is 0')
            if hardware.cpus == 1:
                op, pins[op_id] = replace(op, cost=op.costs[-1]), accelerators
            else:  # A pin can't say "any CPU", but only CPUs have room for this much memory.
                op = replace(op, temporary_memory=(hardware.limits[0] or 0) + 1)
        ops.append(op)
        if (color := node.values.get("colorClass")) is not None:
            classes[color if isinstance(color, str) else node.integer("colorClass")].append(op_id)
    groups = tuple(tuple(members) for members in classes.values() if len(members) > 1)
    return Graph(tuple(ops), name, hardware=hardware, groups=groups, pins=tuple(pins.items()))


def _hardware(file: _Record, size_scale: float | None) -> Hardware:
    for key in ("maxFPGAs", "maxCPUs"):
        if not 0 <= file.integer(key) <= MAX_DEVICES:
            raise file.error(key, f"it must be from 0 to {MAX_DEVICES}")
    accelerators, cpus = file.integer("maxFPGAs"), file.integer("maxCPUs")
    if not accelerators + cpus:
        raise InputError('"maxFPGAs" and "maxCPUs" are both 0, so there is no device')
    # Sizes are whole bytes, so rounding the limit down doesn't change which of them fit.
    limit = math.floor(_scaled(file.number("maxSizePerFPGA"), size_scale))
    if accelerators and not limit:
        raise file.error("maxSizePerFPGA", "an accelerator needs at least 1 byte of memory")
    limits = [limit] * accelerators + [None] * cpus
    with prefix_errors("the file's hardware"):
        return Hardware(len(limits), limits, transfers="staged", cpus=cpus)


def _nodes(file: _Record) -> dict[int, _Record]:
    nodes: dict[int, _Record] = {}
    seen = set(_NODE_KEYS)
    for node in file.records("nodes"):
        if (op_id := node.integer("id")) in nodes:
            raise InputError(f"two nodes have the id {op_id}")
        nodes[op_id], node.label = node, f"node {op_id}"
        for key in node.values.keys() - seen:  # A misspelt class would silently be ignored.
            seen.add(key)
            if suggestion := did_you_mean(key, ["colorClass"]):
                raise InputError(f'{node.label} has the key "{key}".{suggestion}')
    return nodes


def _edges(
    file: _Record, nodes: Mapping[int, _Record]
) -> tuple[dict[int, dict[int, None]], dict[int, float]]:
    """Return each node's distinct predecessors, and the cost of the edges that leave it."""
    inputs: dict[int, dict[int, None]] = defaultdict(dict)
    costs: dict[int, float] = {}
    for edge in file.records("edges"):
        source, target = edge.integer("sourceId"), edge.integer("destId")
        edge.label = f"edge {source} -> {target}"
        for end in (source, target):
            if end not in nodes:
                raise InputError(f"{edge.label}: there is no node {end}")
        if costs.setdefault(source, edge.number("cost")) != edge.number("cost"):
            raise edge.error(
                "cost",
                f"another edge out of node {source} costs {costs[source]}. A node has one output, "
                "so all of its edges must have the same cost",
            )
        inputs[target][source] = None
    return inputs, costs


def _size(node: _Record, size_scale: float | None) -> int:
    size = node.number("size")
    if size_scale is None and size % 1:
        raise node.error(
            "size",
            "a size is a whole number of bytes. To read fractional sizes, say how many bytes one "
            "unit is, as in size_scale=1e6 or `regal-env import --size-scale 1e6`",
        )
    return max(round(_scaled(size, size_scale)), int(size > 0))


def _scaled(size: float, size_scale: float | None) -> Fraction:
    """Multiply the numbers as they are written, so that 0.3 units of 10 bytes are 3 bytes."""
    return Fraction(str(size)) * Fraction(str(size_scale or 1))
