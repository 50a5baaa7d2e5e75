"""Steps of scaled dot-product attention, on float32 tensors of shape (B, N, S, H)."""

from collections.abc import Iterable

import numpy as np

from onnx_plugin import Builder, Value

Size = int | Value

LOWEST = float(np.finfo(np.float32).min)

NATIVE_OPSET = 23
"""The opset that has the standard Attention."""


def split_heads(op: Builder, x: Value, heads: Size) -> Value:
    """(B, S, N * H) to (B, N, S, H). The head size is spelt out because -1 has no meaning in an empty tensor."""
    return op.Transpose(op.Reshape(x, [0, 0, heads, x.dim(2) // heads]), perm=[0, 2, 1, 3])


def is_split(op: Builder, x: Value) -> Value:
    """For a value whose rank shows only at run time: whether it is (B, N, S, H) and not (B, S, N * H)."""
    return op.Size(op.Shape(x)) == 4


def split_any_rank(op: Builder, x: Value, size: Size) -> Value:
    """(B, N, S, H) from either of those layouts. One of the two head axes in between has length 1."""
    outer, inner = op.Where(is_split(op, x), x.dim(1), 1), x.dim(-1) // size
    both = op.Transpose(op.Reshape(x, [0, outer, x.dim(-2), inner, size]), perm=[0, 1, 3, 2, 4])
    return op.Reshape(both, [0, outer * inner, x.dim(-2), size])


def merge_heads(op: Builder, x: Value) -> Value:
    """(B, N, S, H) to (B, S, N * H)."""
    return op.Reshape(op.Transpose(x, perm=[0, 2, 1, 3]), [0, 0, x.dim(1) * x.dim(3)])


def indices(op: Builder, count: Size) -> Value:
    """0, 1, ..., count - 1. It is never folded into a table, which would grow the file with the sequence length."""
    return op.Range(0, count, 1)


def scaled(op: Builder, query: Value, scale: float) -> Value:
    """The query times `scale`, where 0 stands for one over the root of the head size."""
    if scale:
        return query * scale
    size = query.dim(-1)
    return query * size**-0.5 if isinstance(size, int) else query / op.Sqrt(size.to(np.float32))


def head_scores(op: Builder, query: Value, key: Value, scale: float, group: int = 1) -> Value:
    """Scaled dot products (B, N, S, T), with `group` query heads to each key head."""
    return head_matmul(op, scaled(op, query, scale), op.Transpose(key, perm=[0, 1, 3, 2]), group)


def head_matmul(op: Builder, x: Value, shared: Value, group: int = 1) -> Value:
    """`x @ shared` for each head. The heads of a group are stacked as rows, so that the cache is not copied."""
    if group == 1:
        return x @ shared
    heads, rows = x.dim(1), x.dim(2)
    product = op.Reshape(x, [0, heads // group, group * rows, 0]) @ shared
    return op.Reshape(product, [0, heads, rows, 0])


def cast_outputs(outputs: Iterable[Value | None], like: Value) -> tuple[Value | None, ...]:
    return tuple(None if y is None else y.to(like.dtype) for y in outputs)
