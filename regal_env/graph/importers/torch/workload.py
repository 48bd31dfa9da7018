"""The FLOP counts of ATen ops, for the roofline model."""

import math
import re
from typing import Any

import torch
from torch.utils import flop_counter

aten = torch.ops.aten

_ALLOCATING = re.compile(r"(new_)?empty(_like|_strided|_permuted)?")
_SHAPED_LIKE = re.compile(r"(zeros|ones|full|rand|randn|randint)_like|new_(zeros|ones|full)")
_FUSED_ATTENTION = re.compile(r"_scaled_dot_product_(flash|efficient|cudnn|fused)_attention.*")
# The run time of these ops is determined by their memory traffic alone, as is that of the ops that
# PyTorch tags as pointwise or as reductions.
_MEMORY_BOUND = re.compile(
    r"""_?(
        (native_)?(batch|layer|group)_norm.* | fused_rms_norm | weight_norm.* | linalg_vector_norm
        | (log_|safe_)?softmax | .*_loss(2d)? | binary_cross_entropy.* | .*pool[123]d.*
        | (native_)?dropout | bernoulli | normal | uniform | rand(n|int|perm)?
        | arange | linspace | eye | zeros? | ones | full | fill | scalar_tensor
        | (to_)?copy | .*_copy | cat | stack | repeat.* | flip | roll | tri[lu] | .*_pad.*
        | slice | select | diagonal | unfold | as_strided | im2col | col2im | pixel_(un)?shuffle
        | embedding.* | (unsafe_)?index.* | .*scatter.* | gather | take | put | masked_.*
        | nonzero
        | upsample.* | grid_sampler.* | sort | topk | cum(sum|prod|max|min) | min | max | sum | mean
        | gelu | glu | (leaky_|p)?relu(_kernel)? | elu | hard(swish|sigmoid|tanh) | threshold
        | log_sigmoid | softplus | mish | silu | floor_divide | thnn_fused_(lstm|gru)_cell
    )(_forward|_backward.*)?_?""",
    re.VERBOSE,
)


def only_allocates(func: Any) -> bool:
    """Return whether an op only allocates uninitialized memory, as `torch.empty` does."""
    return bool(_ALLOCATING.fullmatch(aten_name(func)))


def reads_shapes_only(func: Any) -> bool:
    """Return whether an op uses only the shape and type of its input, as `zeros_like` does."""
    return bool(_SHAPED_LIKE.fullmatch(aten_name(func)))


def flops(func: Any, args: Any, kwargs: Any, result: Any) -> int | None:
    """Return a call's FLOP count, which is 0 for a memory-bound op and None for an unknown op."""
    packet = func.overloadpacket
    if packet is aten.convolution_backward:
        # Each gradient takes as many FLOPs as the forward convolution. PyTorch's formula ignores
        # groups.
        output, image, weight = (list(tensor.shape) for tensor in args[:3])
        gradients: int = sum(args[-1][:2])
        return gradients * flop_counter.conv_flop_count(image, weight, output, args[7])
    if _FUSED_ATTENTION.fullmatch(aten_name(func)):
        return _attention_flops(args, backward="backward" in aten_name(func))
    if packet in flop_counter.flop_registry:
        return int(flop_counter.flop_registry[packet](*args, **kwargs, out_val=result))
    if packet in (aten.mv, aten.dot, aten.addmv):
        return int(2 * args[packet is aten.addmv].numel())
    is_tagged = any(tag.name in ("pointwise", "reduction") for tag in func.tags)
    is_known = is_tagged or reads_shapes_only(func) or _MEMORY_BOUND.fullmatch(aten_name(func))
    return 0 if is_known else None


def _attention_flops(args: Any, *, backward: bool) -> int:
    """Return the FLOPs of fused attention, in which each query head costs the same.

    This also holds for grouped-query attention, which PyTorch's formulas reject in some of the
    supported versions.
    """
    query, key, value = args[1:4] if backward else args[:3]
    scores = math.prod(query.shape[:-1]) * key.shape[-2]
    with_keys, with_values = 2 * scores * query.shape[-1], 2 * scores * value.shape[-1]
    # The backward op recomputes the scores, and then takes two gradients of each product.
    return int(3 * with_keys + 2 * with_values if backward else with_keys + with_values)


def aten_name(func: Any) -> str:
    """Return an ATen op's name without its overload, or an empty string for any other op."""
    return str(func.overloadpacket.__name__) if func.namespace == "aten" else ""
