"""Rotary position embeddings."""

from collections.abc import Sequence

import numpy as np

from converters.packs.microsoft import ANY_DOMAIN, MICROSOFT
from converters.packs.microsoft.attention.heads import (
    Size,
    indices,
    is_split,
    merge_heads_like,
    split_any_rank,
    split_heads,
)
from converters.packs.microsoft.ranks import size_of
from converters.packs.steps import END, widen
from onnx_plugin import Builder, Decline, Value, decomposition


# In the default domain the name stands for the standard op, whose inputs come in another order.
@decomposition(
    source="RotaryEmbedding",
    domain=MICROSOFT,
    declines="a `scale` other than 1; caches wider than half of `rotary_embedding_dim`",
)
def rotary_embedding(
    op: Builder,
    x: Value,
    position_ids: Value,
    cos_cache: Value,
    sin_cache: Value,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1.0,
) -> Value:
    """Rotates each head by its token's position, or by one offset and the token's index."""
    # is_packed_batching only lifts the kernel's check that the sequence is no longer than the caches.
    if scale not in (0, 1):
        raise Decline(f"the kernel ignores scale={scale:g}; remove it, or multiply the caches by it")
    width = cos_cache.dim(1)
    misfit = rotary_embedding_dim and isinstance(width, int) and 2 * width != rotary_embedding_dim
    if misfit or rotary_embedding_dim % 2:
        raise Decline(
            f"the kernel misreads caches whose width is not half of rotary_embedding_dim={rotary_embedding_dim}"
        )
    positions = _positions(op, position_ids, x.dim(0), x.dim(-2))
    cos, sin = angles_at(op, cos_cache, sin_cache, positions)
    return _rotate_input(op, x, cos, sin, interleaved, num_heads, rotary_embedding_dim)


@decomposition(source="MRotaryEmbedding", domain=ANY_DOMAIN)
def multimodal_rotary_embedding(
    op: Builder,
    x: Value,
    position_ids: Value,
    cos_cache: Value,
    sin_cache: Value,
    *,
    mrope_section: Sequence[int],
    mrope_layout: int = 0,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1.0,
) -> Value:
    """Rotary embedding in which each frequency follows a token's time, height or width."""
    if len(mrope_section) != 3 or min(mrope_section) < 0 or mrope_layout not in (0, 1):
        raise Decline("mrope_section takes three sizes, and mrope_layout is 0 or 1")
    width = sum(mrope_section)
    column = np.arange(width)
    if mrope_layout == 0:
        stream = np.repeat(np.arange(3), mrope_section)
    else:
        stream = np.where(column < 3 * np.asarray(mrope_section)[column % 3], column % 3, 0)
    positions = op.Gather(op.Transpose(position_ids, perm=[1, 2, 0]), op.constant(stream, np.int64), axis=2)
    cells = positions * width + indices(op, width)
    cos, sin = angles_at(op, op.Reshape(cos_cache, [-1]), op.Reshape(sin_cache, [-1]), cells)
    if scale != 1:
        cos, sin = (widen((part * scale).to(x.dtype)) for part in (cos, sin))
    return _rotate_input(op, x, cos, sin, interleaved, num_heads, rotary_embedding_dim)


def angles_at(op: Builder, cos_cache: Value, sin_cache: Value, positions: Value) -> tuple[Value, Value]:
    """The caches' rows, in float32. Gathering first spares a cast of the whole table."""
    return widen(op.Gather(cos_cache, positions)), widen(op.Gather(sin_cache, positions))


def rotate(op: Builder, x: Value, cos: Value, sin: Value, interleaved: int, size: Size) -> Value:
    """Rotates the first `size` channels of (B, N, S, H), or all of them for 0, by the angles (B, S, size / 2)."""
    # The standard op takes the size only as an attribute, and onnxruntime 1.23 wants the number of heads beside it.
    heads = size_of(x, 1)
    if isinstance(size, int) and (not size or isinstance(heads, int)):
        attrs = {
            "interleaved": int(interleaved == 1),
            "rotary_embedding_dim": size,
            "num_heads": heads if size else None,
        }
        return op.RotaryEmbedding(widen(x), cos, sin, **attrs).to(x.dtype)
    front, rest = op.Slice(x, [0], [size], [3]), op.Slice(x, [size], [END], [3])
    return op.Concat(rotate(op, front, cos, sin, interleaved, 0), rest, axis=3)


def rotate_step(
    op: Builder,
    q: Value,
    k: Value,
    cos_cache: Value | None,
    sin_cache: Value | None,
    positions: Value,
    interleaved: int,
    keys: Size | None = None,
) -> tuple[Value, Value]:
    """There are as many keys as queries, or none. `keys` is their number, unless it is known to be the former."""
    if cos_cache is None or sin_cache is None:
        raise Decline("do_rotary needs cos_cache and sin_cache")
    cos, sin = angles_at(op, cos_cache, sin_cache, positions)
    key_cos, key_sin = (part if keys is None else op.Slice(part, [0], [keys], [1]) for part in (cos, sin))
    size = 2 * cos.dim(2)
    return rotate(op, q, cos, sin, interleaved, size), rotate(op, k, key_cos, key_sin, interleaved, size)


def _rotate_input(op: Builder, x: Value, cos: Value, sin: Value, interleaved: int, heads: int, rotated: int) -> Value:
    if x.shape is not None and len(x.shape) == 4:
        return rotate(op, x, cos, sin, interleaved, rotated)
    if x.shape is not None:
        count = heads or x.dim(2) // (2 * cos.dim(2))
        split = split_heads(op, x, count)
        return merge_heads_like(op, rotate(op, split, cos, sin, interleaved, rotated), split, split)
    size = op.Where(is_split(op, x), x.dim(-1), x.dim(-1) // heads if heads else 2 * cos.dim(2))
    y = rotate(op, split_any_rank(op, x, size), cos, sin, interleaved, rotated)
    both = op.Reshape(y, [0, -1, x.dim(-1) // size, x.dim(-2), size])
    return op.Reshape(op.Transpose(both, perm=[0, 1, 3, 2, 4]), op.dims(x))


def _positions(op: Builder, position_ids: Value, batch: Size, length: Size) -> Value:
    """(B, S). Below two dimensions, position_ids is the position of every entry's first token."""
    if position_ids.shape is not None and len(position_ids.shape) == 2:
        return position_ids
    offsets = op.Where(op.Size(position_ids) == 1, indices(op, length), 0)
    return op.Reshape(op.Expand(position_ids + offsets, [batch, length]), [batch, length])
