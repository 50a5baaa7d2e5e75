"""MultiHeadAttention and DecoderMaskedMultiHeadAttention: attention on Q, K and V that are already projected."""

import numpy as np

from converters.packs.microsoft import ANY_DOMAIN
from converters.packs.microsoft.attention.cache import first_rows, has_presents, overwrite_rows, take_rows
from converters.packs.microsoft.attention.heads import (
    Size,
    cast_outputs,
    indices,
    is_split,
    split_any_rank,
    split_heads,
)
from converters.packs.microsoft.attention.masks import DEFAULT_FILTER, attend
from converters.packs.microsoft.ranks import size_of
from converters.packs.steps import scalar, widen
from onnx_plugin import Builder, Decline, Value, decomposition


@decomposition(
    source="MultiHeadAttention",
    domain=ANY_DOMAIN,
    declines="a past without present outputs; `cache_indirection` with a 1-D or 3-D mask; a shared buffer with 4-D K; "
    "`unidirectional` with several queries and another fixed number of new keys",
)
def multi_head_attention(
    op: Builder,
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    key_padding_mask: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    past_sequence_length: Value | None = None,
    cache_indirection: Value | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = DEFAULT_FILTER,
) -> tuple[Value | None, ...]:
    """Multi-head self- or cross-attention, on separate or packed Q, K and V."""
    q, k, v = _heads(op, query, key, value, bias, num_heads)
    present_key, present_value = k, v
    past_length: Size = 0
    if past_key is not None or past_value is not None:
        if past_key is None or past_value is None or not has_presents(op):
            raise Decline(
                "the CPU kernel reads the past only when the node has both past inputs and both present outputs"
            )
        if past_sequence_length is None:
            past_length = past_key.dim(2)
            present_key = k = op.Concat(widen(past_key), k, axis=2)
            present_value = v = op.Concat(widen(past_value), v, axis=2)
        else:
            if _is_cached(key, value):
                raise Decline("the CPU kernel overruns a shared buffer when K and V are 4-D")
            past_length = scalar(op, past_sequence_length.to(np.int64))
            total = past_length + k.dim(2)
            present_key, present_value = overwrite_rows(op, (widen(past_key), widen(past_value)), (k, v), past_length)
            if cache_indirection is None:
                k, v = first_rows(op, (present_key, present_value), total)
            else:
                if key_padding_mask is not None and key_padding_mask.rank != 2:
                    raise Decline("the CPU kernel ignores cache_indirection unless the mask is 2-D")
                entries = _beam_entries(op, cache_indirection, q, past_length, total)
                k, v = take_rows(op, (present_key, present_value), indices(op, total), entries)
                attention_bias = _beam_bias(op, attention_bias, cache_indirection, q, past_length)
    offset = _causal_offset(op, query, key, value, q, k, past_length) if unidirectional == 1 else None
    y, scores = attend(
        op,
        q,
        k,
        v,
        scale=scale,
        mask=key_padding_mask,
        mask_filter_value=mask_filter_value,
        bias=attention_bias,
        causal_offset=offset,
        need_scores=any(op.used_outputs[3:]),
    )
    # The scores have a type of their own, which only the model can state.
    scores_dtype = next((dtype for dtype in op.declared_dtypes[3:] if dtype is not None), query.dtype)
    return *cast_outputs((y, present_key, present_value), query), None if scores is None else scores.to(scores_dtype)


@decomposition(
    source="DecoderMaskedMultiHeadAttention",
    domain=ANY_DOMAIN,
    declines="packed QKV; cross-attention on 3-D K and V; a past that is no shared buffer",
)
def decoder_masked_multi_head_attention(
    op: Builder,
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    mask_index: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    past_sequence_length: Value | None = None,
    beam_width: Value | None = None,
    cache_indirection: Value | None = None,
    bias: Value | None = None,
    *,
    num_heads: int,
    scale: float = 0.0,
    mask_filter_value: float = DEFAULT_FILTER,
    past_present_share_buffer: int = 0,
    output_qk: int = 0,
) -> tuple[Value | None, ...]:
    """One decoding step of multi-head attention, on a shared cache that beams may read across."""
    # beam_width only repeats the second dimension of cache_indirection.
    if key is None or value is None:
        raise Decline("the CPU kernel does not take packed QKV")
    if past_key is None and _is_cached(key, value) is False:
        raise Decline(
            "for cross-attention the CPU kernel reads K and V as (batch, heads, length, size), but they are 3-D"
        )
    if past_key is not None and (not past_present_share_buffer or past_sequence_length is None):
        raise Decline("the CPU kernel takes a past only with past_present_share_buffer and past_sequence_length")
    if any(op.used_outputs[3:]) and not output_qk:
        raise Decline("the kernel does not fill the qk output unless output_qk is set")
    inputs = query, key, value, bias, mask_index, attention_bias, past_key, past_value
    return multi_head_attention(
        op,
        *inputs,
        past_sequence_length,
        cache_indirection,
        num_heads=num_heads,
        scale=scale,
        mask_filter_value=mask_filter_value,
    )


def _causal_offset(
    op: Builder, query: Value, key: Value | None, value: Value | None, q: Value, k: Value, past: Size
) -> Size:
    """The position of the first query among the keys.

    The CPU kernel lines the first query up with the first new key, and the CUDA kernel the last with the last. That
    is the same for as many new keys as queries, and for one query, which both let see every key.
    """
    if key is None:
        return past
    queries, keys = size_of(query, 1), size_of(key, 2 if _is_cached(key, value) else 1)
    if queries == 1 or (queries is not None and queries == keys):
        return past
    if value is None:  # Only CUDA runs packed K and V.
        return k.dim(2) - q.dim(2)
    doubt = "onnxruntime's CPU kernel aligns the causal mask at the top left, and its CUDA kernel at the bottom right"
    if isinstance(queries, int) and isinstance(keys, int):
        raise Decline(
            f"with {queries} queries and {keys} new keys, {doubt}. Pass the mask that you mean as attention_bias, "
            "with unidirectional=0"
        )
    op.warn(
        f"the model does not show that Q and K are equally long. Where they are not, {doubt}. The conversion follows "
        "the CPU"
    )
    return past


def _heads(
    op: Builder, query: Value, key: Value | None, value: Value | None, bias: Value | None, heads: int
) -> list[Value]:
    """Q, K and V as (B, N, length, H) in float32, with their bias, from any of the input layouts."""
    if key is None:
        parts = _unpack(op, query, 3)
    elif value is None:
        parts = [query, *_unpack(op, key, 2)]
    else:
        parts = [query, key, value]
    biases: list[Value | None] = [None] * 3
    if bias is not None:
        hidden = parts[0].dim(2)
        biases = list(op.Split(widen(bias), [hidden, hidden, bias.dim(0) - 2 * hidden], outputs=3))
    cached = _is_cached(key, value)
    return [_biased_heads(op, widen(x), biases[i], i > 0 and cached, heads) for i, x in enumerate(parts)]


def _is_cached(key: Value | None, value: Value | None) -> bool | None:
    """Whether K and V are 4-D, as a cache holds them, or None if their rank is unknown."""
    if key is None or value is None:
        return False
    return next((len(x.shape) == 4 for x in (key, value) if x.shape is not None), None)


def _biased_heads(op: Builder, x: Value, bias: Value | None, cached: bool | None, heads: int) -> Value:
    """What comes from a cache is split into heads, and has had its bias already."""
    if cached is not None:
        return x if cached else split_heads(op, x if bias is None else x + bias, heads)
    split = is_split(op, x)
    y = split_any_rank(op, x, op.Where(split, x.dim(-1), x.dim(-1) // heads))
    return y if bias is None else y + op.Where(split, 0.0, op.Reshape(bias, [heads, 1, -1]))


def _unpack(op: Builder, packed: Value, count: int) -> list[Value]:
    """(B, S, N, count, H) to `count` tensors of (B, S, N * H)."""
    if packed.rank != 5:
        raise Decline(f"a packed input has 5 dimensions (batch, length, heads, {count}, size), not {packed.rank}")
    return [op.Reshape(op.Gather(packed, i, axis=3), [0, 0, packed.dim(2) * packed.dim(4)]) for i in range(count)]


def _follows_beams(op: Builder, query: Value) -> Value:
    """Whether this is a step of one token. The kernel runs a longer one, the prompt, with each beam on its own."""
    return op.Equal(1, query.dim(2))


def _beam_entries(op: Builder, cache_indirection: Value, query: Value, past_length: Value, total: Value) -> Value:
    """For each beam and key, (B, T), the batch entry whose cache holds that key."""
    own = op.Unsqueeze(indices(op, query.dim(0)), axes=[1])
    width = cache_indirection.dim(1)
    beams = op.Slice(op.Flatten(cache_indirection, axis=2), [0], [total], [1]).to(np.int64)
    inherited = op.And(indices(op, total) < past_length, _follows_beams(op, query))
    return op.Where(inherited, own // width * width + beams, own)


def _beam_bias(
    op: Builder, bias: Value | None, cache_indirection: Value, query: Value, past_length: Value
) -> Value | None:
    """In a beam step the kernel indexes the bias by batch entry, and not by beam."""
    if bias is None:
        return None
    own = indices(op, query.dim(0))
    stepping = op.And(_follows_beams(op, query), past_length > 0)
    return op.Gather(bias, op.Where(stepping, own // cache_indirection.dim(1), own) % bias.dim(0))
