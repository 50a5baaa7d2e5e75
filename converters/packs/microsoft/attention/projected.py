"""Attention and QAttention: self-attention with the Q, K and V projection inside the op."""

from collections.abc import Sequence

import numpy as np

from converters.packs.microsoft import ANY_DOMAIN, MICROSOFT
from converters.packs.microsoft.attention.heads import cast_outputs, split_heads
from converters.packs.microsoft.attention.masks import DEFAULT_FILTER, attend
from converters.packs.steps import widen
from onnx_plugin import Builder, Decline, Value, decomposition


@decomposition(source="Attention", domain=MICROSOFT, declines="`do_rotary`, `past_present_share_buffer` and 4-D masks")
def attention(
    op: Builder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask_index: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    past_sequence_length: Value | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = DEFAULT_FILTER,
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
) -> tuple[Value | None, ...]:
    """Multi-head self-attention with its input projection."""
    # rotary_embedding_dim and past_sequence_length have a meaning only in the forms declined here.
    _decline_gpu_forms(do_rotary, past_present_share_buffer)
    if len(set(qkv_hidden_sizes)) > 1 and (past is not None or any(op.used_outputs[1:])):
        raise Decline("past and present stack K and V in one tensor, but qkv_hidden_sizes gives them different sizes")
    # The weights are split, not their product: a runtime does that once, when it loads the model.
    projected = [widen(x) @ part for part in _thirds(op, widen(weights), qkv_hidden_sizes)]
    if bias is not None:
        projected = [y + part for y, part in zip(projected, _thirds(op, widen(bias), qkv_hidden_sizes), strict=True)]
    outputs = _self_attention(
        op,
        projected,
        num_heads,
        past,
        mask_index,
        attention_bias,
        unidirectional,
        scale,
        mask_filter_value,
    )
    return cast_outputs(outputs, x)


@decomposition(
    source="QAttention", domain=ANY_DOMAIN, declines="`do_rotary`, `past_present_share_buffer` and 4-D masks"
)
def quantized_attention(
    op: Builder,
    x: Value,
    weights: Value,
    bias: Value,
    x_scale: Value,
    weight_scale: Value,
    mask_index: Value | None = None,
    x_zero_point: Value | None = None,
    weight_zero_point: Value | None = None,
    past: Value | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = DEFAULT_FILTER,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
) -> tuple[Value | None, ...]:
    """Attention whose input projection is an 8-bit product."""
    _decline_gpu_forms(do_rotary, past_present_share_buffer)
    product = op.MatMulInteger(x, weights, x_zero_point, weight_zero_point).to(np.float32)
    projected = product * (widen(x_scale) * widen(weight_scale)) + widen(bias)
    outputs = _self_attention(
        op, _thirds(op, projected, ()), num_heads, past, mask_index, None, unidirectional, scale, mask_filter_value
    )
    return cast_outputs(outputs, bias)


def _decline_gpu_forms(do_rotary: int, past_present_share_buffer: int) -> None:
    if do_rotary:
        raise Decline("the CPU kernel does not apply do_rotary; export with RotaryEmbedding and MultiHeadAttention")
    if past_present_share_buffer:
        raise Decline("the CPU kernel does not apply past_present_share_buffer; export without buffer sharing")


def _thirds(op: Builder, x: Value, sizes: Sequence[int]) -> Sequence[Value]:
    """The parts of the last axis that belong to Q, K and V."""
    return op.Split(x, sizes or (x.dim(-1) // 3,) * 3, axis=-1, outputs=3)


def _self_attention(
    op: Builder,
    parts: Sequence[Value],
    heads: int,
    past: Value | None,
    mask: Value | None,
    bias: Value | None,
    unidirectional: int,
    scale: float,
    mask_filter_value: float,
) -> tuple[Value, Value | None]:
    """Attention on the projected Q, K and V. The past and the present stack K and V as (2, B, N, length, H)."""
    q, k, v = (split_heads(op, part, heads) for part in parts)
    if past is not None:
        k, v = (op.Concat(widen(op.Gather(past, i)), new, axis=2) for i, new in enumerate((k, v)))
    offset = (0 if past is None else past.dim(3)) if unidirectional == 1 else None
    mask = None if mask is None else _without_broadcast(op, mask)
    y, _ = attend(
        op, q, k, v, scale=scale, mask=mask, mask_filter_value=mask_filter_value, bias=bias, causal_offset=offset
    )
    if not any(op.used_outputs[1:]):
        return y, None
    return y, op.Concat(op.Unsqueeze(k, axes=[0]), op.Unsqueeze(v, axes=[0]), axis=0)


def _without_broadcast(op: Builder, mask: Value) -> Value | None:
    """The kernel drops a mask of one column, as moving all of a row's scores alike would not change its softmax."""
    if mask.shape is None:
        is_dropped = (op.Size(op.Shape(mask)) == 2) & (op.Gather(op.Shape(mask), -1) == 1)
        return op.Max(mask, is_dropped.to(mask.dtype))
    if mask.rank != 2:
        return mask
    if isinstance(columns := mask.dim(1), int):
        return None if columns == 1 else mask
    return op.Max(mask, (columns == 1).to(mask.dtype))
