"""The masks of Attention, MultiHeadAttention and their kin, and the attention that they share."""

import numpy as np

from converters.packs.microsoft.attention.heads import (
    LOWEST,
    NATIVE_OPSET,
    Size,
    head_scores,
    indices,
    merge_heads_like,
)
from converters.packs.microsoft.ranks import may_be_zero
from converters.packs.steps import widen
from onnx_plugin import Builder, Decline, Value

DEFAULT_FILTER = -10000.0

_NEARLY_LOWEST = float(np.nextafter(np.float32(LOWEST), np.float32(0)))


def attend(
    op: Builder,
    query: Value,
    key: Value,
    value: Value,
    *,
    scale: float,
    mask: Value | None,
    mask_filter_value: float,
    bias: Value | None,
    causal_offset: Size | None,
    need_scores: bool = False,
) -> tuple[Value, Value | None]:
    """The output (B, S, N * H) and the masked scores. `causal_offset` is the first query's position, if causal.

    Masks are added, not selected, so a row with every key masked attends to all of them. The standard Attention
    gives zeros for a row of the lowest float. It is therefore given the next float, and never a bias, which may hold
    such a row.
    """
    native = (
        op.opset >= NATIVE_OPSET and bias is None and not need_scores and scale >= 0 and mask_filter_value >= LOWEST
    )
    floor = _NEARLY_LOWEST if native else LOWEST
    penalty = None
    if mask is not None:
        padding = max(mask_filter_value, floor) if native else mask_filter_value
        penalty = op.Where(_unmasked(op, mask, query, key), 0.0, padding)
    if causal_offset is not None:
        future = _future(op, query.dim(2), key.dim(2), causal_offset)
        penalty = op.Where(future, floor, 0.0 if penalty is None else penalty)
    if native:
        # onnxruntime does not broadcast the mask over queries.
        full = None if penalty is None else op.Expand(penalty, [query.dim(2), key.dim(2)])
        return merge_heads_like(op, _native(op, query, key, value, full, scale), query, value), None
    scores = head_scores(op, query, key, scale)
    if bias is not None:
        scores = scores + widen(bias)
    if penalty is not None:
        scores = scores + penalty
    return merge_heads_like(op, op.Softmax(scores, axis=-1) @ value, query, value), scores


def _native(op: Builder, query: Value, key: Value, value: Value, mask: Value | None, scale: float) -> Value:
    """The standard Attention. onnxruntime refuses it an empty input, which therefore gets one row of zeros."""
    if not any(map(may_be_zero, (query.dim(0), query.dim(2), key.dim(2)))):
        return op.Attention(query, key, value, mask, scale=scale or None)

    def filled(x: Value) -> Value:
        return op.Pad(x, [*[0] * x.rank, op.Max(1 - op.Shape(x), 0)])

    q, k, v = (op.Reshape(filled(x), [0, x.dim(1), 0, x.dim(3)]) for x in (query, key, value))
    y = op.Attention(q, k, v, None if mask is None else filled(mask), scale=scale or None)
    return op.Slice(y, [0, 0], [query.dim(0), query.dim(2)], [0, 2])


def _unmasked(op: Builder, mask: Value, query: Value, key: Value) -> Value:
    """Where a query may see a key, as bools that broadcast to (B, N, S, T)."""
    if mask.shape is None:
        return _unmasked_any_rank(op, mask, query, key)
    if mask.rank == 1:
        return op.Unsqueeze(_between_bounds(op, mask, query.dim(0), key.dim(2)), axes=[1, 2])
    if mask.rank not in (2, 3):
        raise Decline(f"the mask has {mask.rank} dimensions, and the CPU kernel takes 1, 2 or 3")
    return op.Unsqueeze(mask > 0, axes=[1, 2] if mask.rank == 2 else [1])


def _unmasked_any_rank(op: Builder, mask: Value, query: Value, key: Value) -> Value:
    """For a mask whose rank shows only at run time. It is read both as bounds and as a grid, padded with ones."""
    rank, flat = op.Size(op.Shape(mask)), op.Reshape(mask, [-1])
    batch, keys = query.dim(0), key.dim(2)
    rows = op.Where(rank == 3, query.dim(2), 1)
    cells = rows * batch * keys
    grid = op.Reshape(op.Slice(op.Pad(flat, [0, cells], 1), [0], [cells]), [batch, 1, rows, keys]) > 0
    bounded = op.Unsqueeze(_between_bounds(op, flat, batch, keys), axes=[1, 2])
    return ((rank == 1) & bounded) | ((rank != 1) & grid)


def _between_bounds(op: Builder, mask: Value, batch: Size, keys: Size) -> Value:
    """A 1-D mask opens with each row's end. In one of length 2 * B the starts follow; any other tail is not read."""
    bounds, length = op.Unsqueeze(mask.to(np.int64), axes=[1]), mask.dim(0)
    position = indices(op, keys)
    inside = position < op.Slice(bounds, [0], [batch])
    if isinstance(length, int) and isinstance(batch, int) and length != 2 * batch:
        return inside
    has_starts = op.Size(mask) == 2 * batch
    starts = op.Slice(bounds, [length - batch], [length]) * has_starts.to(np.int64)
    return inside & (position >= starts)


def _future(op: Builder, queries: Size, keys: Size, offset: Size) -> Value:
    """The keys after each query, (S, T). The kernel never masks the last query, even when more keys follow it."""
    row = op.Unsqueeze(indices(op, queries), axes=[1])
    return (indices(op, keys) > row + offset) & (row < queries - 1)
