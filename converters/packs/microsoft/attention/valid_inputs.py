"""What valid inputs of the attention ops look like: sizes that agree, masks with padding, positions in range."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from converters.packs.microsoft import ANY_DOMAIN, MICROSOFT
from onnx_plugin import Feed, hints

attention = hints(source="Attention", domain=MICROSOFT)
quantized_attention = hints(source="QAttention", domain=ANY_DOMAIN)
multi_head = hints(source="MultiHeadAttention", domain=ANY_DOMAIN)
decoder_masked = hints(source="DecoderMaskedMultiHeadAttention", domain=ANY_DOMAIN)
rotary = hints(source="RotaryEmbedding", domain=MICROSOFT)
multimodal_rotary = hints(source="MRotaryEmbedding", domain=ANY_DOMAIN)


def size(feed: Feed | None, axis: int) -> int | None:
    shape = None if feed is None else feed.shape
    return shape[axis] if shape is not None and -len(shape) <= axis < len(shape) else None


def rank(feed: Feed | None) -> int | None:
    return None if feed is None or feed.shape is None else len(feed.shape)


def fit(feed: Feed | None, *sizes: int | None) -> None:
    """Ask only for sizes that differ. Asking for one that is right already would bar later nodes from changing it."""
    if feed is not None and feed.shape is not None and len(feed.shape) == len(sizes):
        feed.resize(*(None if wanted == found else wanted for wanted, found in zip(sizes, feed.shape, strict=True)))


def fit_bias(bias: Feed | None, batch: int | None, heads: int, queries: int | None, keys: int | None) -> None:
    fit(bias, None if size(bias, 0) == 1 else batch, None if size(bias, 1) == 1 else heads, queries, keys)


def head_size(x: Feed, heads: int, multiple: int = 2) -> int | None:
    """The head size of (B, S, N * H), once a free hidden size has been made to divide."""
    if (hidden := size(x, 2)) is not None and hidden % heads:
        x.resize(None, None, heads * multiple)
    return None if (hidden := size(x, 2)) is None else hidden // heads


def fit_mask(rng: Generator, mask: Feed | None, batch: int | None, queries: int | None, keys: int | None) -> None:
    if mask is None or mask.shape is None:
        return
    if len(mask.shape) > 1:
        fit(mask, batch, *[queries] * (len(mask.shape) - 2), keys)
        mask.mask()
    elif batch and keys:
        fit(mask, batch)
        ends = rng.integers(1, keys, batch, endpoint=True)
        if size(mask, 0) == 2 * batch:
            mask.fill(np.concatenate([ends, rng.integers(0, ends)]))
        else:
            mask.between(1, keys)


@attention.inputs
def _attention(
    rng: Generator,
    x: Feed,
    weights: Feed,
    bias: Feed | None,
    mask: Feed | None,
    past: Feed | None,
    attention_bias: Feed | None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
) -> None:
    if qkv_hidden_sizes or (size(weights, 1) or 0) % (3 * num_heads):
        weights.resize(None, sum(qkv_hidden_sizes) or 6 * num_heads)
    fit(x, None, None, size(weights, 0))
    fit(weights, size(x, 2), None)
    fit(bias, width := size(weights, 1))
    batch, queries = size(x, 0), size(x, 1)
    fit(past, 2, batch, num_heads, None, width and width // (3 * num_heads))
    keys = queries and queries + (size(past, 3) or 0)
    fit_mask(rng, mask, batch, queries, keys)
    fit_bias(attention_bias, batch, num_heads, queries, keys)


@quantized_attention.inputs
def _quantized_attention(
    rng: Generator,
    x: Feed,
    weights: Feed,
    bias: Feed,
    x_scale: Feed,
    weight_scale: Feed,
    mask: Feed | None,
    x_zero_point: Feed | None,
    weight_zero_point: Feed | None,
    past: Feed | None,
    *,
    num_heads: int,
) -> None:
    _attention(rng, x, weights, bias, mask, past, None, num_heads=num_heads)
    x_scale.between(0.002, 0.01)
    weight_scale.between(0.002, 0.01)


@multi_head.inputs
def _multi_head(
    rng: Generator,
    query: Feed,
    key: Feed | None,
    value: Feed | None,
    bias: Feed | None,
    mask: Feed | None,
    attention_bias: Feed | None,
    past_key: Feed | None,
    past_value: Feed | None,
    past_length: Feed | None,
    cache_indirection: Feed | None,
    *,
    num_heads: int,
) -> None:
    if cache_indirection is not None and rng.random() < 0.7:
        query.resize(None, 1, None)  # only a step of one token reads across beams
    batch, queries = size(query, 0), size(query, 1)
    if key is None:
        fit(query, None, None, num_heads, 3, None)
    head = size(query, 4) if key is None else head_size(query, num_heads)
    hidden = head and head * num_heads
    if rank(key) == 4:
        fit(key, batch, num_heads, None, head)
        fit(value, batch, num_heads, added := size(key, 2), None)
    else:
        fit(key, *((batch, None, hidden) if value is not None else (batch, None, num_heads, 2, head)))
        added = size(key or query, 1)
        fit(value, batch, added, hidden if past_key is not None or (size(value, 2) or 0) % num_heads else None)
    values = (size(value, 2) if rank(value) == 3 else (size(value, 3) or 0) * num_heads) or hidden
    fit(bias, hidden and values and 2 * hidden + values)

    rows = size(past_key, 2) or 0
    shared = past_key is not None and past_length is not None
    fit(past_key, batch, num_heads, added + 3 if shared and added and rows <= added else None, head)
    fit(past_value, batch, num_heads, rows := size(past_key, 2) or 0, head)
    past = rows
    if past_length is not None:
        room = max(rows - (added or 1), 0)
        past = int(rng.integers(min(room, 1), room, endpoint=True))
        past = past if past_length.constant is None else int(past_length.constant.item())
    keys = added and added + (past if past_key is not None else 0)
    fit_mask(rng, mask, batch, queries, keys)
    fit_bias(attention_bias, batch, num_heads, queries, keys)
    if past_length is not None:
        # A mask or bias of fixed size says how full the buffer is.
        columns = size(attention_bias, 3) or (size(mask, -1) if rank(mask) != 1 else None)
        _fit_one(past_length, columns - added if shared and columns and added else past)
    if cache_indirection is not None and batch:
        groups = size(cache_indirection, 0) or 1
        fit(cache_indirection, groups if batch % groups == 0 else 1, None, rows or None)
        fit(cache_indirection, None, max(batch // (size(cache_indirection, 0) or 1), 1), None)
        cache_indirection.between(0, (size(cache_indirection, 1) or 1) - 1)


@decoder_masked.inputs
def _decoder_masked(
    rng: Generator,
    query: Feed,
    key: Feed | None,
    value: Feed | None,
    mask: Feed | None,
    attention_bias: Feed | None,
    past_key: Feed | None,
    past_value: Feed | None,
    past_length: Feed | None,
    beam_width: Feed | None,
    cache_indirection: Feed | None,
    bias: Feed | None,
    *,
    num_heads: int,
) -> None:
    query.resize(None, 1, None)
    fit(key, None, 1, None)
    cache = past_key, past_value, past_length, cache_indirection
    _multi_head(rng, query, key, value, bias, mask, attention_bias, *cache, num_heads=num_heads)
    if beam_width is not None:
        _fit_one(beam_width, size(cache_indirection, 1) or 1)


def _fit_one(feed: Feed, number: int) -> None:
    fit(feed, 1)
    feed.fill(number)


@rotary.inputs
@multimodal_rotary.inputs
def _rotary(
    rng: Generator,
    x: Feed,
    position_ids: Feed,
    cos_cache: Feed,
    sin_cache: Feed,
    *,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> None:
    head = size(x, 3) if rank(x) == 4 else head_size(x, num_heads) if num_heads else None
    batch, length = size(x, 0), size(x, -2) or 1
    rows = fit_angles(cos_cache, sin_cache, length, (rotary_embedding_dim or head or 0) // 2 or None)
    if rows is None:
        return
    if length > rows:
        x.resize(*[None] * ((rank(x) or 3) - 2), rows, None)
    if (rank(position_ids) or 0) < 2:
        fit(position_ids, 1)
        position_ids.between(0, max(rows - length, 0))
    else:
        fit(position_ids, *[3] * (rank(position_ids) == 3), batch, size(x, -2))
        position_ids.between(0, rows - 1)


def fit_angles(cos_cache: Feed | None, sin_cache: Feed | None, positions: int, width: int | None) -> int | None:
    """Makes free caches long enough, and gives the rows that they then have."""
    fit(cos_cache, positions + 4 if (size(cos_cache, 0) or 0) < positions else None, width)
    fit(sin_cache, size(cos_cache, 0), size(cos_cache, 1))
    for cache in (cos_cache, sin_cache):
        if cache is not None:
            cache.between(-1, 1)
    return size(cos_cache, 0)
