"""The architecture families of `models-v2`: their splits, their settings and their networks.

Architectures that differ only in details, such as BERT and RoBERTa, or Llama, Mistral and Qwen,
are one family. The families of `models-v1`, and those that are assembled from their blocks, are in
the train split.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import diffusers
import suite_networks as classic
import suite_networks_recommender as recommender
import suite_networks_sequence as sequence
import suite_networks_vision as vision
import torch
from make_models_suite import from_transformers, images, tokens
from suite_networks_vision import stage_depths
from suite_tracing import as_if_exporting
from torch import Tensor, nn
from torch.nn import functional

Network = tuple[nn.Module, dict[str, Any]]
"""A model on the meta device, and its keyword inputs."""
Builder = Callable[..., Network]


@dataclass(frozen=True)
class Family:
    """An architecture, and the settings from which its graphs are drawn."""

    name: str
    split: str
    kind: str
    about: str
    build: Builder
    """Takes `training`, the scale and one value of each of the `choices`, as keywords."""
    scale: str
    """The setting that is chosen to give a graph its number of ops, such as `depth`."""
    scales: range
    choices: Mapping[str, Sequence[int]]


FAMILIES: list[Family] = []


def family(
    split: str, kind: str, about: str, **settings: Sequence[int]
) -> Callable[[Builder], Builder]:
    """Register a function as a family. The first setting is the scale, and must be a range."""

    def register(build: Builder) -> Builder:
        (scale, scales), *choices = settings.items()
        assert isinstance(scales, range)
        name = build.__name__.replace("_", "-")
        FAMILIES.append(Family(name, split, kind, about, build, scale, scales, dict(choices)))
        return build

    return register


def floats(*shape: int) -> Tensor:
    return torch.zeros(shape, device="meta")


class WithLoss(nn.Module):
    """A model followed by a loss function of its first output."""

    def __init__(self, model: nn.Module, loss: Callable[[Tensor, Tensor], Tensor] | None) -> None:
        super().__init__()
        self.model, self.loss = model, loss

    def forward(
        self, inputs: Sequence[Any] | Mapping[str, Any], labels: Tensor | None = None
    ) -> Tensor:
        output = self.model(**inputs) if isinstance(inputs, Mapping) else self.model(*inputs)
        output = output if isinstance(output, Tensor) else output[0]
        return output if self.loss is None or labels is None else self.loss(output, labels)


def supervised(
    training: bool,
    model: nn.Module,
    inputs: Sequence[Any] | Mapping[str, Any],
    labels: Tensor,
    loss: Callable[[Tensor, Tensor], Tensor] | None = None,
) -> Network:
    """Add a loss for training: cross-entropy for integer labels, and otherwise squared error."""
    loss = loss or (functional.mse_loss if labels.is_floating_point() else functional.cross_entropy)
    return WithLoss(model, loss), {"inputs": inputs} | ({"labels": labels} if training else {})


def classifier(training: bool, model: nn.Module, batch: int, side: int) -> Network:
    return supervised(training, model, [images(batch, side)], tokens(batch))


def library(architecture: str, **settings: Any) -> Any:
    return from_transformers(architecture, **settings)()


def labelled(training: bool, model: nn.Module, labels: Tensor, **inputs: Any) -> Network:
    """Return a `transformers` model, which computes its own loss if it is given labels."""
    return model, inputs | ({"labels": labels} if training else {})


def image_model(training: bool, batch: int, side: int, name: str, **settings: Any) -> Network:
    model = library(f"{name}ForImageClassification", num_labels=1000, **settings)
    return labelled(training, model, tokens(batch), pixel_values=images(batch, side))


def sizes(depth: int, width: int) -> dict[str, int]:
    """Return a transformer's usual proportions, under the names that most configurations use."""
    return {
        "num_hidden_layers": depth,
        "hidden_size": width,
        "num_attention_heads": width // 64,
        "intermediate_size": 4 * width,
    }


def translator_sizes(depth: int, width: int) -> dict[str, Any]:
    each = {"layers": depth, "attention_heads": width // 64, "ffn_dim": 4 * width}
    both = {f"{side}_{key}": each[key] for side in ("encoder", "decoder") for key in each}
    return both | {"d_model": width, "use_cache": False}


def language_model(training: bool, model: Any, batch: int, length: int, cache: int) -> Network:
    """Return a pass over whole sequences or, with a cache, the decoding of one more token."""
    if not cache:
        ids = tokens(batch, length)
        return labelled(training, model, tokens(batch, length), input_ids=ids, use_cache=False)
    batch *= 8  # Decoding is bound by reading the weights, so servers use larger batches for it.
    with torch.no_grad(), as_if_exporting():
        past = model.eval()(input_ids=tokens(batch, length), use_cache=True).past_key_values
    for layer in past.layers:
        layer.keys, layer.values = floats(*layer.keys.shape), floats(*layer.values.shape)
    return model, {"input_ids": tokens(batch, 1), "past_key_values": past, "use_cache": True}


def clicks(
    training: bool, model: nn.Module, batch: int, tables: int, *ids: int, tasks: int = 1
) -> Network:
    categorical = [tokens(batch, *ids) for _ in range(tables)]
    inputs = [floats(batch, recommender.DENSE_FEATURES), categorical]
    loss = functional.binary_cross_entropy_with_logits
    return supervised(training, model, inputs, floats(batch, tasks), loss)


IMAGES: dict[str, Any] = {"batch": (8, 16, 32, 64), "side": (192, 224, 256, 384)}
TEXT: dict[str, Any] = {
    "width": (512, 768, 1024, 1536),
    "batch": (4, 8, 16, 32),
    "length": (128, 256, 384, 512),
}
DECODER: dict[str, Any] = {
    "width": (768, 1024, 2048, 2560),
    "batch": (1, 2, 4),
    "length": (256, 512, 1024, 2048),
    "cache": (1, 0),
}
CLICKS: dict[str, Any] = {"batch": (2048, 4096, 8192, 16384)}

# The train split.


@family(
    "train",
    "convolutional",
    "ResNet from transformers",
    depth=range(4, 101),
    width=(32, 64, 96, 128),
    **IMAGES,
)
def resnet(training: bool, depth: int, width: int, batch: int, side: int) -> Network:
    widths = [width * 4 << stage for stage in range(4)]
    settings = {"depths": stage_depths(depth, 4), "embedding_size": width, "hidden_sizes": widths}
    return image_model(training, batch, side, "ResNet", **settings)


@family(
    "train",
    "convolutional",
    "ConvNeXt from transformers",
    depth=range(4, 73),
    width=(64, 96, 128, 192),
    **IMAGES,
)
def convnext(training: bool, depth: int, width: int, batch: int, side: int) -> Network:
    widths = [width << stage for stage in range(4)]
    depths = stage_depths(depth, 4)
    return image_model(training, batch, side, "ConvNext", depths=depths, hidden_sizes=widths)


@family(
    "train",
    "convolutional",
    "EfficientNet from transformers",
    depth=range(7, 71),
    width=(1280, 1920, 2560),
    **IMAGES,
)
def efficientnet(training: bool, depth: int, width: int, batch: int, side: int) -> Network:
    settings = {
        "num_block_repeats": stage_depths(depth, 7),
        "depth_coefficient": 1.0,
        "width_coefficient": width / 1280,
        "hidden_dim": width,
    }
    return image_model(training, batch, side, "EfficientNet", **settings)


@family(
    "train", "convolutional", "SqueezeNet", depth=range(3, 25), width=(48, 64, 96, 128), **IMAGES
)
def squeezenet(training: bool, depth: int, width: int, batch: int, side: int) -> Network:
    return classifier(training, vision.squeezenet(depth, width), batch, side)


@family(
    "train", "multi-branch", "Inception v3", depth=range(1, 41), width=(32, 48, 64, 96), **IMAGES
)
def inception(training: bool, depth: int, width: int, batch: int, side: int) -> Network:
    return classifier(training, vision.inception(depth, width), batch, side)


@family("train", "multi-branch", "DenseNet-BC", depth=range(4, 131), width=(24, 32, 48), **IMAGES)
def densenet(training: bool, depth: int, width: int, batch: int, side: int) -> Network:
    return classifier(training, vision.densenet(depth, width), batch, side)


@family(
    "train",
    "multi-branch",
    "RetinaNet",
    depth=range(3, 49),
    width=(128, 256),
    batch=(2, 4, 8, 16),
    side=(384, 512, 640, 768),
)
def retinanet(training: bool, depth: int, width: int, batch: int, side: int) -> Network:
    locations = sum((-(-side // 2**level)) ** 2 for level in range(3, 8))
    labels, loss = floats(batch, 9 * 84, locations), functional.binary_cross_entropy_with_logits
    return supervised(training, vision.RetinaNet(depth, width), [images(batch, side)], labels, loss)


@family(
    "train",
    "vision-transformer",
    "ViT from transformers",
    depth=range(2, 49),
    width=(384, 768, 1024, 1280),
    **IMAGES,
)
def vit(training: bool, depth: int, width: int, batch: int, side: int) -> Network:
    return image_model(training, batch, side, "ViT", image_size=side, **sizes(depth, width))


@family(
    "train", "vision-transformer", "MLP-Mixer", depth=range(2, 49), width=(512, 768, 1024), **IMAGES
)
def mlp_mixer(training: bool, depth: int, width: int, batch: int, side: int) -> Network:
    return classifier(training, vision.mlp_mixer(depth, width, side), batch, side)


@family(
    "train",
    "vision-transformer",
    "CLIP from transformers",
    depth=range(1, 41),
    width=(512, 768, 1024),
    batch=(32, 64, 128, 256),
)
def clip(training: bool, depth: int, width: int, batch: int) -> Network:
    towers = {"text_config": sizes(depth, width - 256), "vision_config": sizes(depth, width)}
    inputs = {"input_ids": tokens(batch, 77), "pixel_values": images(batch, 224)}
    return library("CLIPModel", **towers), inputs | {"return_loss": training}


@family("train", "encoder", "BERT from transformers", depth=range(2, 49), **TEXT)
def bert(training: bool, depth: int, width: int, batch: int, length: int) -> Network:
    model = library("BertForSequenceClassification", **sizes(depth, width))
    return labelled(training, model, tokens(batch), input_ids=tokens(batch, length))


@family("train", "decoder", "GPT-2 from transformers", depth=range(2, 97), **DECODER)
def gpt2(training: bool, depth: int, width: int, batch: int, length: int, cache: int) -> Network:
    settings = {"n_layer": depth, "n_embd": width, "n_head": width // 64, "n_positions": 4096}
    return language_model(training, library("GPT2LMHeadModel", **settings), batch, length, cache)


def _llama(depth: int, width: int) -> Any:
    settings = sizes(depth, width) | {"intermediate_size": 11 * width // 4}
    return library("LlamaForCausalLM", num_key_value_heads=4, **settings)


@family("train", "decoder", "Llama from transformers", depth=range(1, 81), **DECODER)
def llama(training: bool, depth: int, width: int, batch: int, length: int, cache: int) -> Network:
    return language_model(training, _llama(depth, width), batch, length, cache)


@family(
    "train",
    "mixture-of-experts",
    "Mixtral: Llama from transformers, with top-2 experts of a fixed capacity",
    depth=range(1, 33),
    experts=(4, 8),
    **DECODER,
)
def mixtral(
    training: bool, depth: int, experts: int, width: int, batch: int, length: int, cache: int
) -> Network:
    model = _llama(depth, width)
    for layer in model.model.layers:
        layer.mlp = sequence.StaticMixture(width, 7 * width // 2, experts, 2, gated=True)
    return language_model(training, model, batch, length, cache)


def _t5(depth: int, width: int) -> Any:
    settings = {"num_layers": depth, "d_model": width, "d_ff": 4 * width, "num_heads": width // 64}
    return library(
        "T5ForConditionalGeneration", use_cache=False, decoder_start_token_id=0, **settings
    )


def _translation(training: bool, model: nn.Module, batch: int, length: int) -> Network:
    inputs = {"input_ids": tokens(batch, length), "decoder_input_ids": tokens(batch, length // 2)}
    return labelled(training, model, tokens(batch, length // 2), **inputs)


@family("train", "encoder-decoder", "T5 from transformers", depth=range(1, 37), **TEXT)
def t5(training: bool, depth: int, width: int, batch: int, length: int) -> Network:
    return _translation(training, _t5(depth, width), batch, length)


@family(
    "train",
    "mixture-of-experts",
    "Switch Transformer: T5 from transformers, with top-1 experts of a fixed capacity",
    depth=range(2, 25, 2),
    experts=(8, 16, 32),
    **TEXT,
)
def switch(
    training: bool, depth: int, experts: int, width: int, batch: int, length: int
) -> Network:
    model = _t5(depth, width)
    for block in (*model.encoder.block[1::2], *model.decoder.block[1::2]):
        mixture = sequence.StaticMixture(width, 4 * width, experts, 1, gated=False)
        block.layer[-1].DenseReluDense = mixture
    return _translation(training, model, batch, length)


@family(
    "train",
    "speech",
    "Whisper from transformers",
    depth=range(1, 33),
    width=(384, 512, 768, 1280),
    batch=(1, 2, 4, 8),
    length=(64, 128, 448),
)
def whisper(training: bool, depth: int, width: int, batch: int, length: int) -> Network:
    model = library("WhisperForConditionalGeneration", **translator_sizes(depth, width))
    inputs = {"input_features": floats(batch, 80, 3000), "decoder_input_ids": tokens(batch, length)}
    return labelled(training, model, tokens(batch, length), **inputs)


@family(
    "train",
    "speech",
    "wav2vec 2.0 from transformers",
    depth=range(1, 49),
    width=(512, 768, 1024),
    batch=(2, 4, 8, 16),
    length=(48_000, 80_000, 160_000, 240_000),
)
def wav2vec2(training: bool, depth: int, width: int, batch: int, length: int) -> Network:
    settings = {"layerdrop": 0.0, "apply_spec_augment": False, "mask_time_prob": 0.0}
    model = library("Wav2Vec2ForSequenceClassification", **settings, **sizes(depth, width))
    return labelled(training, model, tokens(batch), input_values=floats(batch, length))


@family(
    "train",
    "speech",
    "WaveNet",
    depth=range(3, 61),
    width=(64, 128, 256),
    batch=(2, 4, 8),
    length=(4000, 8000, 16_000),
)
def wavenet(training: bool, depth: int, width: int, batch: int, length: int) -> Network:
    inputs = [tokens(batch, length), floats(batch, 80, length)]
    return supervised(training, sequence.WaveNet(depth, width), inputs, tokens(batch, length))


@family(
    "train",
    "diffusion",
    "The DDPM U-Net from diffusers",
    depth=range(1, 7),
    levels=(2, 3, 4),
    width=(64, 128, 192),
    batch=(8, 16, 32),
    side=(32, 64),
)
def ddpm_unet(
    training: bool, depth: int, levels: int, width: int, batch: int, side: int
) -> Network:
    model = diffusers.UNet2DModel(
        layers_per_block=depth,
        block_out_channels=[width * factor for factor in (1, 2, 2, 4)[:levels]],
        down_block_types=["DownBlock2D"] * (levels - 1) + ["AttnDownBlock2D"],
        up_block_types=["AttnUpBlock2D"] + ["UpBlock2D"] * (levels - 1),
        attention_head_dim=64,
    )
    return supervised(training, model, [images(batch, side), tokens(batch)], images(batch, side))


@family(
    "train",
    "diffusion",
    "The Stable Diffusion U-Net from diffusers",
    depth=range(1, 5),
    levels=(2, 3, 4),
    width=(192, 256, 320),
    batch=(2, 4, 8),
    side=(32, 48, 64),
)
def latent_unet(
    training: bool, depth: int, levels: int, width: int, batch: int, side: int
) -> Network:
    model = diffusers.UNet2DConditionModel(
        layers_per_block=depth,
        block_out_channels=[width * factor for factor in (1, 2, 4, 4)[:levels]],
        down_block_types=["CrossAttnDownBlock2D"] * (levels - 1) + ["DownBlock2D"],
        up_block_types=["UpBlock2D"] + ["CrossAttnUpBlock2D"] * (levels - 1),
        cross_attention_dim=768,
    )
    inputs = [floats(batch, 4, side, side), tokens(batch), floats(batch, 77, 768)]
    return supervised(training, model, inputs, floats(batch, 4, side, side))


RECURRENT: dict[str, Any] = {"width": (512, 1024, 1536, 2048), "batch": (64, 128, 256, 512)}


@family(
    "train",
    "recurrent",
    "An LSTM language model",
    steps=range(3, 129),
    layers=(2, 3, 4),
    **RECURRENT,
)
def lstm_lm(training: bool, steps: int, layers: int, width: int, batch: int) -> Network:
    model = classic.LanguageModel(width=width, layers=layers, dropout=0.0)
    return labelled(training, model, tokens(steps, batch), tokens=tokens(steps, batch))


@family(
    "train",
    "recurrent",
    "An LSTM translator with attention",
    steps=range(2, 65),
    layers=(2, 3, 4),
    **RECURRENT,
)
def lstm_seq2seq(training: bool, steps: int, layers: int, width: int, batch: int) -> Network:
    model = classic.Seq2Seq(words=32_000, width=width, layers=layers, dropout=0.0)
    source, target, labels = (tokens(steps, batch) for _ in range(3))
    return labelled(training, model, labels, source=source, target=target)


@family(
    "train",
    "recurrent",
    "Mamba from transformers, with an unrolled scan",
    depth=range(1, 25),
    steps=(8, 16),
    width=(768, 1024, 2048),
    batch=(32, 64, 128),
)
def mamba(training: bool, depth: int, steps: int, width: int, batch: int) -> Network:
    model = library("MambaForCausalLM", num_hidden_layers=depth, hidden_size=width)
    return language_model(training, model, batch, steps, cache=0)


@family(
    "train",
    "recommender",
    "DLRM",
    tables=range(8, 201),
    width=(32, 64, 128),
    length=(4, 16, 32),
    **CLICKS,
)
def dlrm(training: bool, tables: int, width: int, length: int, batch: int) -> Network:
    return clicks(training, recommender.Dlrm(tables, width), batch, tables, length)


# The validation split.


@family("validation", "multi-branch", "NASNet-A", depth=range(1, 25), width=(44, 88, 168), **IMAGES)
def nasnet(training: bool, depth: int, width: int, batch: int, side: int) -> Network:
    return classifier(training, vision.NasNet(depth, width), batch, side)


@family(
    "validation",
    "convolutional",
    "ShuffleNet V2",
    depth=range(3, 51),
    width=(116, 176, 244),
    batch=(32, 64, 128, 256),
    side=(192, 224, 256),
)
def shufflenet(training: bool, depth: int, width: int, batch: int, side: int) -> Network:
    return classifier(training, vision.shufflenet(depth, width), batch, side)


@family(
    "validation",
    "recurrent",
    "Deep Speech 2, with bidirectional GRUs and a loss for each frame",
    steps=range(3, 101),
    layers=(2, 3),
    width=(800, 1280, 1760),
    batch=(64, 128, 256),
)
def deepspeech2(training: bool, steps: int, layers: int, width: int, batch: int) -> Network:
    inputs = [floats(batch, 1, 161, 2 * steps)]
    return supervised(training, sequence.DeepSpeech(layers, width), inputs, tokens(steps * batch))


@family(
    "validation",
    "vision-transformer",
    "Swin Transformer from transformers",
    depth=range(4, 49, 2),
    width=(96, 128, 192),
    batch=(8, 16, 32, 64),
    side=(224, 448),
)
def swin(training: bool, depth: int, width: int, batch: int, side: int) -> Network:
    settings = {
        "depths": stage_depths(depth, 4),
        "embed_dim": width,
        "num_heads": [width // 32 << stage for stage in range(4)],
    }
    return image_model(training, batch, side, "Swin", image_size=side, **settings)


@family("validation", "encoder", "XLNet from transformers", depth=range(2, 49), **TEXT)
def xlnet(training: bool, depth: int, width: int, batch: int, length: int) -> Network:
    settings = {"n_layer": depth, "d_model": width, "n_head": width // 64, "d_inner": 4 * width}
    model = library("XLNetForSequenceClassification", use_mems_eval=False, **settings)
    model.to("meta")  # XLNet creates its parameters in a way that ignores the default device.
    return labelled(training, model, tokens(batch), input_ids=tokens(batch, length))


@family(
    "validation",
    "decoder",
    "GPT-NeoX from transformers, with parallel attention and feed-forward layers",
    depth=range(1, 65),
    **DECODER,
)
def gpt_neox(
    training: bool, depth: int, width: int, batch: int, length: int, cache: int
) -> Network:
    model = library("GPTNeoXForCausalLM", **sizes(depth, width))
    return language_model(training, model, batch, length, cache)


@family(
    "validation",
    "encoder-decoder",
    "ProphetNet from transformers",
    depth=range(1, 25),
    width=(512, 768, 1024),
    batch=(4, 8, 16),
    length=(128, 256, 384),
)
def prophetnet(training: bool, depth: int, width: int, batch: int, length: int) -> Network:
    settings: dict[str, Any] = {"hidden_size": width, "use_cache": False}
    for side in ("encoder", "decoder"):
        settings[f"num_{side}_layers"] = depth
        settings[f"num_{side}_attention_heads"] = width // 64
        settings[f"{side}_ffn_dim"] = 4 * width
    model = library("ProphetNetForConditionalGeneration", **settings)
    return _translation(training, model, batch, length)


@family(
    "validation",
    "recommender",
    "DCN V2",
    depth=range(1, 9),
    tables=(26, 39),
    experts=(2, 4),
    width=(32, 64, 128),
    **CLICKS,
)
def dcn(training: bool, depth: int, tables: int, experts: int, width: int, batch: int) -> Network:
    return clicks(training, recommender.DeepCross(depth, tables, width, experts), batch, tables)


@family(
    "validation",
    "mixture-of-experts",
    "Progressive layered extraction, a multi-task recommender",
    depth=range(1, 7),
    tasks=(2, 4),
    experts=(2, 4),
    width=(256, 512, 1024),
    **CLICKS,
)
def ple(training: bool, depth: int, tasks: int, experts: int, width: int, batch: int) -> Network:
    model = recommender.LayeredExtraction(depth, 16, width, tasks, experts)
    return clicks(training, model, batch, 16, tasks=tasks)


# The test split.


@family(
    "test",
    "multi-branch",
    "HRNetV2",
    depth=range(1, 13),
    blocks=(2, 4),
    width=(18, 32, 48),
    batch=(4, 8, 16),
    side=(256, 384, 512),
)
def hrnet(training: bool, depth: int, blocks: int, width: int, batch: int, side: int) -> Network:
    labels = tokens(batch, side // 4, side // 4)
    return supervised(training, vision.HrNet(depth, width, blocks), [images(batch, side)], labels)


@family(
    "test",
    "recurrent",
    "A binary Tree-LSTM",
    leaves=range(3, 129),
    width=(512, 1024, 2048),
    batch=(128, 256, 512),
)
def tree_lstm(training: bool, leaves: int, width: int, batch: int) -> Network:
    return supervised(training, sequence.TreeLstm(width), [tokens(leaves, batch)], tokens(batch))


@family(
    "test",
    "speech",
    "The Conformer of w2v-BERT, from transformers",
    depth=range(1, 33),
    width=(256, 512, 1024),
    batch=(4, 8, 16),
    length=(250, 500, 750),
)
def conformer(training: bool, depth: int, width: int, batch: int, length: int) -> Network:
    settings = {"layerdrop": 0.0, "apply_spec_augment": False, "mask_time_prob": 0.0}
    model = library("Wav2Vec2BertForSequenceClassification", **settings, **sizes(depth, width))
    return labelled(training, model, tokens(batch), input_features=floats(batch, length, 160))


@family(
    "test",
    "diffusion",
    "The two-stream transformer of Stable Diffusion 3, from diffusers",
    depth=range(1, 39),
    width=(768, 1152, 1536),
    batch=(2, 4, 8),
    side=(32, 48, 64),
)
def mmdit(training: bool, depth: int, width: int, batch: int, side: int) -> Network:
    model = diffusers.SD3Transformer2DModel(
        num_layers=depth, num_attention_heads=width // 64, caption_projection_dim=width
    )
    inputs = [floats(batch, 16, side, side), floats(batch, 154, 4096), floats(batch, 2048)]
    return supervised(training, model, [*inputs, floats(batch)], floats(batch, 16, side, side))


@family(
    "test",
    "mixture-of-experts",
    "DeepSeek-V3 from transformers: latent attention, and shared and routed experts of a fixed "
    "capacity",
    depth=range(2, 33),
    experts=(8, 16),
    **DECODER,
)
def deepseek(
    training: bool, depth: int, experts: int, width: int, batch: int, length: int, cache: int
) -> Network:
    heads = width // 128
    settings = sizes(depth, width) | {"num_attention_heads": heads, "num_key_value_heads": heads}
    ranks = {"q_lora_rank": width // 2, "kv_lora_rank": width // 4}
    model = library("DeepseekV3ForCausalLM", first_k_dense_replace=depth, **settings, **ranks)
    for layer in model.model.layers[1:]:
        layer.mlp = sequence.StaticMixture(width, width // 2, experts, 4, gated=True, shared=True)
    return language_model(training, model, batch, length, cache)


@family(
    "test",
    "vision-transformer",
    "CvT from transformers",
    depth=range(6, 37),
    width=(64, 128, 192),
    **IMAGES,
)
def cvt(training: bool, depth: int, width: int, batch: int, side: int) -> Network:
    widths = [width, 3 * width, 6 * width]
    settings = {
        "depth": [blocks + stage for stage, blocks in enumerate(stage_depths(depth - 3, 3))],
        "embed_dim": widths,
        "num_heads": [each // 64 for each in widths],
        "drop_path_rate": [0.0] * 3,
    }
    return image_model(training, batch, side, "Cvt", **settings)


@family("test", "encoder", "Funnel Transformer from transformers", depth=range(3, 37), **TEXT)
def funnel(training: bool, depth: int, width: int, batch: int, length: int) -> Network:
    settings = {"d_model": width, "n_head": width // 64, "d_inner": 4 * width}
    blocks = stage_depths(depth, 3)
    model = library("FunnelForSequenceClassification", block_sizes=blocks, **settings)
    return labelled(training, model, tokens(batch), input_ids=tokens(batch, length))


@family(
    "test",
    "encoder-decoder",
    "The convolutional translator ConvS2S",
    depth=range(2, 21),
    width=(512, 768, 1024),
    batch=(32, 64, 128),
    length=(32, 64, 128),
)
def convs2s(training: bool, depth: int, width: int, batch: int, length: int) -> Network:
    inputs = [tokens(batch, length), tokens(batch, length)]
    return supervised(training, sequence.ConvSeq2Seq(depth, width), inputs, tokens(batch * length))


@family(
    "test",
    "recommender",
    "xDeepFM",
    tables=range(10, 61),
    layers=(2, 3, 4),
    width=(10, 16, 32),
    batch=(1024, 2048, 4096),
)
def xdeepfm(training: bool, tables: int, layers: int, width: int, batch: int) -> Network:
    return clicks(training, recommender.XDeepFm(tables, width, layers), batch, tables)
