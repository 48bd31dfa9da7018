"""Import the networks of the suite `models-v1` into a new folder, with an index.json.

The bundled suite is frozen. This script made it at commit 2460276, with the library versions that
its index.json records. Later importers order in-place and random ops with control edges and count
fewer bytes for indexed accesses, so they give other graphs, which would need a new suite name.

This needs the extras `onnx` and `torch`, and `pip install transformers`. It downloads nothing: the
networks are built from their configurations on the meta device, or come with the onnx package.

    python scripts/data/make_models_suite.py my-models
"""

import argparse
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import onnx
import torch
import transformers
from suite_networks import LanguageModel, Seq2Seq, UNet
from torch import Tensor, nn

from regal_env import Graph, Roofline, from_onnx, from_torch, save_graph

ROOFLINE = Roofline(flops_per_second=15e12, bytes_per_second=900e9, launch_overhead=5.0)
ONNX_MODELS = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"


def onnx_network(name: str, batch: int, *, training: bool, roofline: Roofline) -> Graph:
    """Import a model that ships with the onnx package, at the given batch size.

    The files have a batch size of 1, both in the input shape and in the Reshape before the
    classifier, so both are rewritten.
    """
    assert not training
    model = onnx.load(ONNX_MODELS / f"light_{name}.onnx")
    initializers = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type == "Reshape":
            _, features = onnx.numpy_helper.to_array(initializers[node.input[1]])
            shape = torch.tensor([batch, features]).numpy()
            initializers[node.input[1]].CopyFrom(onnx.numpy_helper.from_array(shape, node.input[1]))
    [images] = [info.name for info in model.graph.input if info.name not in initializers]
    return from_onnx(model, shapes={images: (batch, 3, 224, 224)}, costs=roofline)


def torch_network(
    make: Callable[[], nn.Module], inputs: dict[str, Any], *, training: bool, roofline: Roofline
) -> Graph:
    with torch.device("meta"):
        model = make().train(training)
    return from_torch(model, kwargs=inputs, backward=training, costs=roofline)


def from_transformers(architecture: str, **settings: Any) -> Callable[[], nn.Module]:
    """Return a factory for a `transformers` model, with unfused (eager) attention."""
    network = getattr(transformers, architecture)
    return lambda: network(network.config_class(attn_implementation="eager", **settings))


def tokens(*shape: int) -> Tensor:
    return torch.zeros(shape, dtype=torch.int64, device="meta")


def images(batch: int, side: int) -> Tensor:
    return torch.zeros(batch, 3, side, side, device="meta")


@dataclass(frozen=True)
class NetworkSpec:
    """One network of the suite: its index entry, and a function that imports its graph."""

    name: str
    kind: str
    description: str
    millions_of_weights: float
    """The network's known parameter count. The graph's persistent memory must match it."""
    make: Callable[..., Graph]

    @property
    def training(self) -> bool:
        return self.name.endswith("-train")


def _torch(make: Callable[[], nn.Module], **inputs: Tensor) -> Callable[..., Graph]:
    return partial(torch_network, make, inputs)


_BERT = from_transformers("BertForSequenceClassification")
_TINY_LLAMA = from_transformers(
    "LlamaForCausalLM",
    hidden_size=2048,
    intermediate_size=5632,
    num_hidden_layers=22,
    num_attention_heads=32,
    num_key_value_heads=4,
)
NETWORKS = [
    NetworkSpec(
        "squeezenet-infer",
        "convolutional",
        "SqueezeNet 1.1 from the onnx package; batch 64, 224×224",
        1.24,
        partial(onnx_network, "squeezenet", 64),
    ),
    NetworkSpec(
        "inception-v2-infer",
        "convolutional",
        "Inception v2 from the onnx package; batch 32, 224×224",
        11.2,
        partial(onnx_network, "inception_v2", 32),
    ),
    NetworkSpec(
        "resnet50-infer",
        "convolutional",
        "ResNet-50 from the onnx package; batch 32, 224×224",
        25.6,
        partial(onnx_network, "resnet50", 32),
    ),
    NetworkSpec(
        "resnet50-train",
        "convolutional",
        "ResNet-50 from transformers; batch 32, 224×224",
        25.6,
        _torch(
            from_transformers("ResNetForImageClassification", num_labels=1000),
            pixel_values=images(32, 224),
            labels=tokens(32),
        ),
    ),
    NetworkSpec(
        "unet-train",
        "convolutional",
        "U-Net in PyTorch, padded; batch 8, 256×256",
        31.0,
        _torch(UNet, images=images(8, 256), labels=tokens(8, 256, 256)),
    ),
    NetworkSpec(
        "bert-base-infer",
        "transformer",
        "BERT-base classifier from transformers; batch 32, 128 tokens",
        110,
        _torch(_BERT, input_ids=tokens(32, 128)),
    ),
    NetworkSpec(
        "bert-base-train",
        "transformer",
        "BERT-base classifier from transformers; batch 32, 128 tokens",
        110,
        _torch(_BERT, input_ids=tokens(32, 128), labels=tokens(32)),
    ),
    NetworkSpec(
        "vit-base-infer",
        "transformer",
        "ViT-B/16 from transformers; batch 32, 224×224",
        86.6,
        _torch(
            from_transformers("ViTForImageClassification", num_labels=1000),
            pixel_values=images(32, 224),
        ),
    ),
    NetworkSpec(
        "gpt2-train",
        "transformer",
        "GPT-2 small from transformers; batch 4, 1,024 tokens",
        124,
        _torch(
            from_transformers("GPT2LMHeadModel", use_cache=False),
            input_ids=tokens(4, 1024),
            labels=tokens(4, 1024),
        ),
    ),
    NetworkSpec(
        "t5-small-train",
        "transformer",
        "T5-small from transformers; batch 16, 512 tokens in and 128 out",
        60.5,
        _torch(
            from_transformers(
                "T5ForConditionalGeneration", use_cache=False, decoder_start_token_id=0
            ),
            input_ids=tokens(16, 512),
            labels=tokens(16, 128),
        ),
    ),
    NetworkSpec(
        "tinyllama-infer",
        "transformer",
        "Llama from transformers at TinyLlama's size, no key-value cache; batch 1, 1,024 tokens",
        1100,
        partial(torch_network, _TINY_LLAMA, {"input_ids": tokens(1, 1024), "use_cache": False}),
    ),
    NetworkSpec(
        "lstm-lm-train",
        "recurrent",
        "Two-layer LSTM language model of width 1,500 in PyTorch; batch 64, 35 steps",
        66,
        _torch(LanguageModel, tokens=tokens(35, 64), labels=tokens(35, 64)),
    ),
    NetworkSpec(
        "seq2seq-infer",
        "recurrent",
        "Four-layer LSTM translator with attention in PyTorch; batch 128, 16 steps each side",
        220,
        _torch(Seq2Seq, source=tokens(16, 128), target=tokens(16, 128)),
    ),
    NetworkSpec(
        "seq2seq-train",
        "recurrent",
        "Four-layer LSTM translator with attention in PyTorch; batch 128, 16 steps each side",
        220,
        _torch(Seq2Seq, source=tokens(16, 128), target=tokens(16, 128), labels=tokens(16, 128)),
    ),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    if (folder / "index.json").exists():
        parser.error(f"{folder} already contains a suite, and a published suite never changes")
    folder.mkdir(parents=True, exist_ok=True)

    entries = []
    for network in NETWORKS:
        graph = network.make(training=network.training, roofline=ROOFLINE)
        millions = sum(op.persistent_memory for op in graph.ops) / 4e6
        milliseconds = sum(op.costs[0] for op in graph.ops) / 1e3
        print(f"{network.name}: {len(graph.ops)} ops, {millions:.2f}M weights, {milliseconds} ms")
        if abs(millions / network.millions_of_weights - 1) > 0.01:
            raise SystemExit(f"{network.name} should have {network.millions_of_weights}M weights")
        save_graph(graph, folder / f"{network.name}.pb.gz")
        entries.append(
            {
                "name": network.name,
                "kind": network.kind,
                "mode": "training" if network.training else "inference",
                "about": network.description,
                "ops": len(graph.ops),
                "tensors": len(graph.tensors),
                "edges": graph.num_edges,
                "digest": graph.digest,
            }
        )
    made_with = {library.__name__: library.__version__ for library in (onnx, torch, transformers)}
    index = {"roofline": asdict(ROOFLINE), "made_with": made_with, "graphs": entries}
    text = json.dumps(index, indent=2, ensure_ascii=False)
    (folder / "index.json").write_text(text + "\n", "utf-8")


if __name__ == "__main__":
    main()
