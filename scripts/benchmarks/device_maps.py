"""Compare our device maps with accelerate's, in the simulator, under the same memory limits.

Six models from transformers are built on the meta device, with roofline costs, so nothing is
downloaded and the results don't depend on the machine. Each map must pass `check_device_map`, and
is then simulated in the same way: one call, with the ops in the model's own order.

accelerate counts only weights, so its map can exceed a limit because of activations. It is then
also run with its `max_memory` lowered, in steps of 1%, until the map fits. The target is that our
map fits, and is no slower than any of accelerate's that fits.

    python scripts/benchmarks/device_maps.py [--models gpt2-large t5-base]
"""

import argparse
import logging
import sys
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from accelerate.utils import check_device_map, get_balanced_memory, infer_auto_device_map

from regal_env import EstimateWarning, GraphProblem, ModuleGroups, from_torch, solve, to_device_map

DEVICES = 4
LINKS = {"bandwidth": "16GB/s", "latency": "10us"}
WEIGHT_SHARES = (0.35, 0.6)
"""A device's limit is this share of the weights, plus the activations' peak on a single device."""
BUDGET = 5000

DeviceMap = Mapping[str, Any]
_tokens = partial(torch.zeros, dtype=torch.int64, device="meta")
_floats = partial(torch.zeros, device="meta")
_LARGE = {"hidden_size": 1024, "intermediate_size": 4096}
_LARGE |= {"num_hidden_layers": 24, "num_attention_heads": 16}
_WHISPER = {"layers": 12, "attention_heads": 12, "ffn_dim": 3072}
MODELS: dict[str, tuple[str, dict[str, Any], dict[str, Any]]] = {
    "gpt2-large": (
        "GPT2LMHeadModel",
        {"n_embd": 1280, "n_layer": 36, "n_head": 20},
        {"input_ids": _tokens(1, 1024), "use_cache": False},
    ),
    "tinyllama": (
        "LlamaForCausalLM",
        {"hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 22}
        | {"num_attention_heads": 32, "num_key_value_heads": 4},
        {"input_ids": _tokens(1, 1024), "use_cache": False},
    ),
    "bert-large": ("BertForSequenceClassification", _LARGE, {"input_ids": _tokens(4, 512)}),
    "vit-large": ("ViTForImageClassification", _LARGE, {"pixel_values": _floats(8, 3, 224, 224)}),
    "t5-base": (
        "T5ForConditionalGeneration",
        {"d_model": 768, "d_ff": 3072, "num_layers": 12, "num_heads": 12},
        {"input_ids": _tokens(2, 512), "decoder_input_ids": _tokens(2, 128), "use_cache": False},
    ),
    "whisper-small": (
        "WhisperForConditionalGeneration",
        {f"{half}_{key}": size for half in ("encoder", "decoder") for key, size in _WHISPER.items()}
        | {"d_model": 768},
        {"input_features": _floats(1, 80, 3000), "decoder_input_ids": _tokens(1, 128)}
        | {"use_cache": False},
    ),
}


class Simulated(NamedTuple):
    """A map's runtime in microseconds, and its highest peak as a fraction of the limit."""

    runtime: float
    usage: float

    @property
    def fits(self) -> bool:
        return self.usage <= 1

    def __str__(self) -> str:
        return f"{self.runtime / 1000:.2f} ms, {self.usage:.0%}{'' if self.fits else ' (over)'}"


def simulate(problem: GraphProblem, model: Any, device_map: DeviceMap) -> Simulated | None:
    """Place each group with its weights and simulate that, or return None if the map offloads."""
    check_device_map(model, device_map)
    if {"cpu", "disk"} & set(device_map.values()):
        return None
    leader, chosen = problem.tables.leader, dict[int, int]()
    for index, op in enumerate(problem.graph.ops):
        for key, device in device_map.items() if op.persistent_memory else ():
            if not key or f"{op.name}.".startswith(f"{key}."):
                assert chosen.setdefault(leader[index], device) == device, op.name
    placement = np.array([chosen.get(group, 0) for group in leader])
    outcome = problem.evaluate(problem.plan_from_placement(placement))
    return Simulated(outcome.cost, outcome.details["peak_memory"] / problem.limits[0])


def accelerate_map(model: Any, limit: int, *, balanced: bool) -> DeviceMap:
    memory, whole = dict.fromkeys(range(DEVICES), limit), list(model._no_split_modules)
    if balanced:
        memory = get_balanced_memory(model, memory, whole)
    found: DeviceMap = infer_auto_device_map(model, memory, whole)
    return found


def lowered_until_it_fits(run: Callable[[int], Simulated | None], limit: int) -> Simulated | None:
    for percent in range(100, 0, -1):
        if (found := run(limit * percent // 100)) is None or found.fits:
            return found
    return None


def compare(name: str) -> bool:
    """Print a model's rows, and return whether they meet the target."""
    architecture, settings, inputs = MODELS[name]
    network = getattr(transformers, architecture)
    with torch.device("meta"):
        model = network(network.config_class(**settings)).eval()
    with warnings.catch_warnings(action="ignore", category=EstimateWarning):
        graph = from_torch(model, kwargs=inputs)
    weights = sum(op.persistent_memory for op in graph.ops)
    activations = GraphProblem(graph).baseline_peak - weights
    is_met = True
    for share in WEIGHT_SHARES:
        limit = int(share * weights) + activations
        problem = GraphProblem(
            graph, devices=DEVICES, memory_limit=limit, hardware=LINKS, groups=ModuleGroups(model)
        )
        plan = solve(problem, "placement-search", budget=BUDGET).solution
        ours = simulate(problem, model, to_device_map(problem, plan, model))

        def run(
            memory: int, balanced: bool = False, on: GraphProblem = problem
        ) -> Simulated | None:
            return simulate(on, model, accelerate_map(model, memory, balanced=balanced))

        theirs = [run(limit), lowered_until_it_fits(run, limit), run(limit, balanced=True)]
        best = min((each.runtime for each in theirs if each and each.fits), default=np.inf)
        is_met &= bool(ours and ours.fits and ours.runtime <= best * (1 + 1e-9))
        cells = " | ".join(str(each or "offloads") for each in (ours, *theirs))
        print(f"| {name} | {limit / 2**20:,.0f} MiB | {cells} |", flush=True)
    return is_met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    names = parser.parse_args().models
    logging.getLogger("accelerate").setLevel(logging.ERROR)  # It notes that the GPUs are absent.
    print("| Model | Limit | Ours | `infer_auto_device_map` | With headroom | Balanced |")
    print("|---|--:|--:|--:|--:|--:|")
    missed = [name for name in names if not compare(name)]
    print(f"\nThe target is missed on {', '.join(missed)}." if missed else "\nThe target is met.")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
