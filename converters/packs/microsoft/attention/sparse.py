"""SparseAttention: grouped-query attention in which each block of queries sees chosen blocks of keys."""

import numpy as np

from converters.packs.microsoft import ANY_DOMAIN
from converters.packs.microsoft.attention.cache import first_rows, overwrite_rows
from converters.packs.microsoft.attention.grouped import grouped_heads
from converters.packs.microsoft.attention.heads import LOWEST, Groups, indices, merge_heads
from converters.packs.microsoft.attention.rotary import rotate_step
from converters.packs.microsoft.attention.step import Step, column
from converters.packs.steps import scalar, widen
from onnx_plugin import Builder, Value, decomposition


@decomposition(source="SparseAttention", domain=ANY_DOMAIN)
def sparse_attention(
    op: Builder,
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value,
    past_value: Value,
    block_row_indices: Value,
    block_col_indices: Value,
    total_sequence_length: Value,
    key_total_sequence_lengths: Value,
    cos_cache: Value | None = None,
    sin_cache: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    sparse_block_size: int,
    scale: float = 0.0,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
) -> tuple[Value, ...]:
    """Block-sparse causal attention on a shared cache, computed densely under a mask."""
    q, k, v = grouped_heads(op, query, key, value, num_heads, kv_num_heads)
    total = scalar(op, total_sequence_length.to(np.int64))
    step = Step.of(op, column(op, key_total_sequence_lengths), total, q.dim(2))
    if do_rotary == 1:
        q, k = rotate_step(op, q, k, cos_cache, sin_cache, step.positions, rotary_interleaved)
    presents = overwrite_rows(op, (past_key, past_value), (k, v), step.kept)
    k, v = map(widen, first_rows(op, presents, total))

    block_count = (total + sparse_block_size - 1) // sparse_block_size
    blocks = _block_table(op, block_row_indices, block_col_indices, block_count)
    blocks = op.Gather(blocks, indices(op, num_heads) % blocks.dim(0))
    rows = op.Transpose(op.Gather(blocks, step.positions // sparse_block_size, axis=1), perm=[1, 0, 2, 3])
    chosen = op.Gather(rows, indices(op, total) // sparse_block_size, axis=3)

    groups = Groups.of(op, num_heads, kv_num_heads, step.brought)
    scores = groups.scores(op, widen(q), k, scale)
    scores = op.Where(step.visible_keys(op, indices(op, total)), op.Where(chosen, scores, LOWEST), -np.inf)
    # Rows beyond an entry's length hold whatever the buffer held, and a weight of 0 would not silence a NaN there.
    filled = op.Unsqueeze(indices(op, total) < step.length, axes=[1, 3])
    values = op.Where(filled, v, 0.0)
    y = groups.product(op, op.Softmax(scores, axis=-1), values)
    return merge_heads(op, y).to(query.dtype), *presents


def _block_table(op: Builder, row_indices: Value, col_indices: Value, count: Value) -> Value:
    """The first `count` rows and columns of each layout, (layouts, count, count) bools, from compressed sparse rows."""
    layouts, slot = row_indices.dim(0), indices(op, row_indices.dim(1) - 1)
    bounds = op.Unsqueeze(row_indices.to(np.int64), axes=[2])
    entry = op.Slice(bounds, [0], [count], [1]) + slot
    listed = entry < op.Slice(bounds, [1], [count + 1], [1])
    flat = op.Reshape(op.Min(entry, col_indices.dim(1) - 1), [0, -1])
    columns = op.Reshape(op.GatherElements(col_indices, flat, axis=1), op.Shape(entry)).to(np.int64)
    # Slots past a row's end each write to a spare column of their own, as ScatterElements allows no repeats.
    targets = op.Where(listed, columns, slot + slot.dim(0))
    empty = op.Expand(op.constant(False), [layouts, count, 2 * slot.dim(0)])
    return op.Slice(op.ScatterElements(empty, targets, listed, axis=2), [0], [count], [2])
