"""The models of the `runtime*.py` benchmarks, and the code that those scripts share.

Each architecture is built from a `transformers` configuration with random weights and its default
dropout. It is narrower than the published model, so that a training step takes a fraction of a
second on two CPU cores and its activations take far more memory than its parameters. Each function
returns a model and its keyword inputs, so `regal-env measure` can run it too.
"""

import argparse
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
import transformers as hf
from interleaved_timing import Workload

from regal_env import compile_torch
from regal_env.runtime.devices import synchronize
from regal_env.runtime.memory import PeakMeter

Inputs = dict[str, torch.Tensor]
Example = tuple[Any, Inputs]
WORDS = 2048


def bert(batch: int = 8) -> Example:
    config = hf.BertConfig(
        vocab_size=WORDS,
        hidden_size=192,
        num_hidden_layers=6,
        num_attention_heads=3,
        intermediate_size=768,
    )
    tokens, mask = torch.randint(1, WORDS, (batch, 128)), torch.ones(batch, 128, dtype=torch.long)
    mask[0, 100:] = 0
    inputs = {"input_ids": tokens, "attention_mask": mask, "labels": torch.randint(2, (batch,))}
    return hf.BertForSequenceClassification(config), inputs


def gpt2(batch: int = 6) -> Example:
    config = hf.GPT2Config(
        vocab_size=WORDS, n_positions=128, n_embd=192, n_layer=6, n_head=3, use_cache=False
    )
    config.bos_token_id = config.eos_token_id = 0
    tokens = torch.randint(WORDS, (batch, 128))
    return hf.GPT2LMHeadModel(config), {"input_ids": tokens, "labels": tokens}


def t5(batch: int = 8) -> Example:
    config = hf.T5Config(
        vocab_size=WORDS, d_model=128, d_kv=32, d_ff=512, num_layers=4, num_heads=4, use_cache=False
    )
    config.decoder_start_token_id = 0
    source, target = torch.randint(1, WORDS, (batch, 128)), torch.randint(1, WORDS, (batch, 64))
    return hf.T5ForConditionalGeneration(config), {"input_ids": source, "labels": target}


def vit(batch: int = 8) -> Example:
    config = hf.ViTConfig(
        hidden_size=192, num_hidden_layers=6, num_attention_heads=3, intermediate_size=768
    )
    inputs = {"pixel_values": torch.randn(batch, 3, 224, 224), "labels": torch.randint(2, (batch,))}
    return hf.ViTForImageClassification(config), inputs


def resnet(batch: int = 16) -> Example:
    config = hf.ResNetConfig(embedding_size=16, hidden_sizes=[64, 128, 256, 512])
    inputs = {"pixel_values": torch.randn(batch, 3, 160, 160), "labels": torch.randint(2, (batch,))}
    return hf.ResNetForImageClassification(config), inputs


def whisper(batch: int = 6) -> Example:
    config = hf.WhisperConfig(
        vocab_size=WORDS,
        d_model=128,
        encoder_layers=4,
        decoder_layers=4,
        encoder_attention_heads=2,
        decoder_attention_heads=2,
        encoder_ffn_dim=512,
        decoder_ffn_dim=512,
        max_source_positions=300,
        max_target_positions=64,
        pad_token_id=0,
        bos_token_id=1,
        eos_token_id=1,
        decoder_start_token_id=1,
        begin_suppress_tokens=None,
        use_cache=False,
    )
    audio, text = torch.randn(batch, 80, 600), torch.randint(2, WORDS, (batch, 64))
    return hf.WhisperForConditionalGeneration(config), {"input_features": audio, "labels": text}


MODELS: dict[str, Callable[..., Example]] = {
    build.__name__: build for build in (bert, gpt2, t5, vit, resnet, whisper)
}


def argument_parser(description: str | None, *, models: bool = True) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", type=torch.device, default="cpu", help="cpu or cuda")
    parser.add_argument("--agent", default="auto", help="the agent that plans")
    parser.add_argument("--rounds", type=int, default=7, help="timed steps of each variant")
    if models:
        parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
        parser.add_argument("--batch", type=int, help="the batch size; a GPU needs about 256")
    return parser


def warm_up(options: argparse.Namespace) -> None:
    """Load the simulator, the agent and PyTorch's tracing, which a process does only once."""
    layers = [m for _ in range(8) for m in (torch.nn.Linear(8, 8), torch.nn.GELU())]
    model = torch.nn.Sequential(*layers).to(options.device)
    batch = torch.ones(1024, 8, device=options.device)
    compile_torch(
        model, batch, backward=True, memory_limit="70%", agent=options.agent, max_seconds=0.2
    )


def examples(options: argparse.Namespace) -> Iterator[tuple[str, Any, Inputs]]:
    """Yield the name, the model and the inputs of each chosen architecture, on the device."""
    hf.logging.set_verbosity_error()
    for name in options.models:
        torch.manual_seed(0)
        model, inputs = MODELS[name](*[options.batch] if options.batch else [])
        moved = {id(tensor): tensor.to(options.device) for tensor in inputs.values()}
        yield name, model.to(options.device).train(), {k: moved[id(v)] for k, v in inputs.items()}


def training_step(model: Any, inputs: Inputs) -> Workload:
    """Return a function that runs a forward and a backward pass, and frees the gradients."""
    parameters = list(model.parameters())

    def step() -> float:
        model(**inputs).loss.backward()
        for parameter in parameters:
            parameter.grad = None
        synchronize(parameters[0].device)
        return 1

    return step


def peak_memory(model: Any, inputs: Inputs, step: Workload) -> int:
    """Return a step's real peak in bytes, including the parameters, buffers and inputs."""
    tensors = {id(t): t for t in (*model.parameters(), *model.buffers(), *inputs.values())}
    meter = PeakMeter(next(model.parameters()).device)
    step()
    meter.start()
    step()
    return meter.stop() + sum(tensor.nbytes for tensor in tensors.values())


def median_ratio(numerators: list[float], denominators: list[float]) -> float:
    """Return the median over the rounds of the ratio of two interleaved timings."""
    return float(np.median(np.divide(numerators, denominators)))


def mib(size: float) -> str:
    return f"{size / 2**20:.1f} MiB"
