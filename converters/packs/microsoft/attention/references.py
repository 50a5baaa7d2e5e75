"""numpy oracles for what onnxruntime's CPU build does not run, written from the schemas and apart from the pack."""

import numpy as np

from converters.packs.microsoft import ANY_DOMAIN
from converters.packs.numerics import Array, precise, softmax
from onnx_plugin import Decline, reference


@reference(source="MultiHeadAttention", domain=ANY_DOMAIN)
def multi_head_attention(
    query: Array,
    key: Array | None = None,
    value: Array | None = None,
    bias: Array | None = None,
    key_padding_mask: Array | None = None,
    attention_bias: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    past_sequence_length: Array | None = None,
    cache_indirection: Array | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
) -> tuple[Array, ...]:
    if past_key is not None and past_sequence_length is not None:
        raise Decline("the reference does not cover a shared cache buffer")
    q, k, v = _by_token(query, key, value, bias, num_heads)
    if past_key is not None and past_value is not None:
        k = np.concatenate([precise(past_key.swapaxes(1, 2)), k], axis=1)
        v = np.concatenate([precise(past_value.swapaxes(1, 2)), v], axis=1)
    batch, queries, keys = len(q), q.shape[1], k.shape[1]
    past = 0 if past_key is None else past_key.shape[2]
    if unidirectional == 1 and past + queries != keys:
        raise Decline("the schema does not say how a causal mask lines up with keys of another length")
    # Masks are added in float32, where a large one swallows the score.
    scores = (np.einsum("bsnh,btnh->bnst", q, k) * (scale or q.shape[-1] ** -0.5)).astype(np.float32)
    with np.errstate(over="ignore"):
        if attention_bias is not None:
            scores = scores + attention_bias.astype(np.float32)
        scores = scores + mask_penalty(key_padding_mask, (batch, queries, keys), mask_filter_value, unidirectional == 1)
    y = np.einsum("bnst,btnh->bsnh", softmax(precise(scores)), v).reshape(batch, queries, -1)
    with np.errstate(over="ignore"):
        return tuple(x.astype(query.dtype) for x in (y, k.swapaxes(1, 2), v.swapaxes(1, 2), scores))


@reference(source="SparseAttention", domain=ANY_DOMAIN)
def sparse_attention(
    query: Array,
    key: Array | None,
    value: Array | None,
    past_key: Array,
    past_value: Array,
    block_row_indices: Array,
    block_col_indices: Array,
    total_sequence_length: Array,
    key_total_sequence_lengths: Array,
    cos_cache: Array | None = None,
    sin_cache: Array | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    sparse_block_size: int,
    scale: float = 0.0,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
) -> tuple[Array, Array, Array]:
    """The kernel runs only when the caller binds past and present to the same memory, which a plain run does not."""
    batch, tokens, size = len(query), query.shape[1], past_key.shape[3]
    packed = query if key is None or value is None else np.concatenate([query, key, value], axis=2)
    q, k, v = np.split(packed.reshape(batch, tokens, -1, size), [num_heads, num_heads + kv_num_heads], axis=2)
    y, keys, values = np.zeros(q.shape), past_key.copy(), past_value.copy()
    for b, s in np.ndindex(batch, tokens):
        at = s if total_sequence_length.item() == tokens else int(key_total_sequence_lengths.flat[b]) - tokens + s
        queries, keys[b, :, at], values[b, :, at] = q[b, s], k[b, s], v[b, s]
        if do_rotary == 1 and cos_cache is not None and sin_cache is not None:
            turn = precise(cos_cache[at]) + 1j * precise(sin_cache[at])
            queries, keys[b, :, at] = (_turned(x, turn, rotary_interleaved == 1) for x in (q[b, s], k[b, s]))
        for head in range(num_heads):
            layout, shared = head % len(block_row_indices), head * kv_num_heads // num_heads
            first, last = block_row_indices[layout, at // sparse_block_size :][:2]
            chosen = np.isin(np.arange(at + 1) // sparse_block_size, block_col_indices[layout, first:last])
            scores = precise(keys[b, shared, : at + 1]) @ precise(queries[head])
            scores = np.where(chosen, scores * (scale or size**-0.5), np.finfo(np.float32).min)
            y[b, s, head] = softmax(scores) @ precise(values[b, shared, : at + 1])
    return y.reshape(batch, tokens, -1).astype(query.dtype), keys, values


def mask_penalty(mask: Array | None, shape: tuple[int, int, int], filter_value: float, causal: bool) -> Array:
    """What a padding mask and causality add to the scores of `shape` (B, S, T), as (B, 1, S, T)."""
    batch, queries, keys = shape
    penalty = np.zeros(shape, np.float32)
    if mask is not None and mask.ndim == 1:
        for b in range(batch):
            penalty[b, :, max(mask[b], 0) :] = filter_value
            if len(mask) == 2 * batch:
                penalty[b, :, : max(mask[batch + b], 0)] = filter_value
    elif mask is not None:
        penalty[np.broadcast_to(mask.reshape(len(mask), -1, mask.shape[-1]) <= 0, shape)] = filter_value
    if causal:
        penalty[:, ~np.tri(queries, keys, max(keys - queries, 0), dtype=bool)] = np.finfo(np.float32).min
    return penalty[:, None]


def _by_token(query: Array, key: Array | None, value: Array | None, bias: Array | None, heads: int) -> list[Array]:
    """Q, K and V as (B, length, N, H) in float64, each with its part of the bias."""
    q = query if key is None else query.reshape(*query.shape[:2], heads, -1)
    biased = 3
    if key is None:
        q, k, v = np.moveaxis(query, 3, 0)
    elif value is None:
        k, v = np.moveaxis(key, 3, 0)
    elif key.ndim == 4:
        k, v, biased = key.swapaxes(1, 2), value.swapaxes(1, 2), 1
    else:
        k, v = (x.reshape(*x.shape[:2], heads, -1) for x in (key, value))
    parts = [precise(x) for x in (q, k, v)]
    if bias is not None:
        hidden = heads * q.shape[-1]
        for part, addend in zip(parts[:biased], np.split(precise(bias), [hidden, 2 * hidden]), strict=False):
            part += addend.reshape(heads, -1)
    return parts


def _turned(x: Array, turn: Array, interleaved: bool) -> Array:
    """Pairs of channels, taken as complex numbers and multiplied by `turn`."""
    half = len(turn)
    real = 2 * np.arange(half) if interleaved else np.arange(half)
    imaginary = real + (1 if interleaved else half)
    product = (precise(x[:, real]) + 1j * precise(x[:, imaginary])) * turn
    out = x.copy()
    out[:, real], out[:, imaginary] = product.real, product.imag
    return out
