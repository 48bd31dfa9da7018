"""The arithmetic of ATen ops."""

import math
import re
from typing import Any

import torch
from torch.utils import flop_counter

aten = torch.ops.aten

_ALLOCATING = re.compile(r"(new_)?empty(_like|_strided|_permuted)?")
_SHAPED_LIKE = re.compile(r"(zeros|ones|full|rand|randn|randint)_like|new_(zeros|ones|full)")
_FUSED_ATTENTION = re.compile(r"_scaled_dot_product_(flash|efficient|cudnn|fused)_attention.*")
# Besides those that PyTorch tags as pointwise or as reductions. Their time is their traffic.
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
    return bool(_ALLOCATING.fullmatch(aten_name(func)))


def reads_shapes_only(func: Any) -> bool:
    return bool(_SHAPED_LIKE.fullmatch(aten_name(func)))


def flops(func: Any, args: Any, kwargs: Any, result: Any) -> int | None:
    """Those of products, convolutions and attention. 0 for memory-bound ops, None for unknown."""
    packet = func.overloadpacket
    if packet is aten.convolution_backward:
        # Each gradient costs what the convolution did. PyTorch's formula overlooks groups.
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
    """Every query head does the same work, however many of them share a key-value head.

    PyTorch's own formulas refuse grouped-query attention in some of the versions that we support.
    """
    query, key, value = args[1:4] if backward else args[:3]
    scores = math.prod(query.shape[:-1]) * key.shape[-2]
    with_keys, with_values = 2 * scores * query.shape[-1], 2 * scores * value.shape[-1]
    # The backward op recomputes the scores, and then takes two gradients of each product.
    return int(3 * with_keys + 2 * with_values if backward else with_keys + with_values)


def aten_name(func: Any) -> str:
    """The op's name without its overload. It is empty for an op from outside ATen."""
    return str(func.overloadpacket.__name__) if func.namespace == "aten" else ""
