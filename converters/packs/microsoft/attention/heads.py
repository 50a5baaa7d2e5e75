"""Steps of scaled dot-product attention, on float32 tensors of shape (B, N, S, H)."""

from collections.abc import Iterable
from dataclasses import dataclass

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


def merge_heads_like(op: Builder, y: Value, query: Value, value: Value) -> Value:
    """(B, S, N * H) in the query's own sizes, which a mask or a cache would hide from the nodes that follow."""
    sizes = [query.dim(0), query.dim(2), query.dim(1) * value.dim(3)]
    return op.Reshape(op.Transpose(y, perm=[0, 2, 1, 3]), sizes, allowzero=1 if op.opset >= 14 else None)


def indices(op: Builder, count: Size) -> Value:
    """0, 1, ..., count - 1. It is never folded into a table, which would grow the file with the sequence length."""
    return op.Range(0, count, 1)


def scaled(op: Builder, query: Value, scale: float) -> Value:
    """The query times `scale`, where 0 stands for one over the root of the head size."""
    if scale:
        return query * scale
    size = query.dim(-1)
    return query * size**-0.5 if isinstance(size, int) else query / op.Sqrt(size.to(np.float32))


def head_scores(op: Builder, query: Value, key: Value, scale: float) -> Value:
    """Scaled dot products (B, N, S, T)."""
    return scaled(op, query, scale) @ op.Transpose(key, perm=[0, 1, 3, 2])


@dataclass(frozen=True)
class Groups:
    """Query heads that share a key head are stacked as rows, so that the cache is not copied for each.

    `stacked` and `apart` are the shapes for that and for the way back, unless each head has its own keys.
    """

    stacked: Value | None = None
    apart: Value | None = None

    @classmethod
    def of(cls, op: Builder, heads: int, kv_heads: int, queries: Size) -> "Groups":
        if heads == kv_heads:
            return cls()
        return cls(op.constant([0, kv_heads, heads // kv_heads * queries, 0]), op.constant([0, heads, queries, 0]))

    def scores(self, op: Builder, query: Value, key: Value, scale: float) -> Value:
        return _reshaped(op, head_scores(op, _reshaped(op, query, self.stacked), key, scale), self.apart)

    def product(self, op: Builder, weights: Value, value: Value) -> Value:
        return _reshaped(op, _reshaped(op, weights, self.stacked) @ value, self.apart)


def _reshaped(op: Builder, x: Value, shape: Value | None) -> Value:
    return x if shape is None else op.Reshape(x, shape)


def cast_outputs(outputs: Iterable[Value | None], like: Value) -> tuple[Value | None, ...]:
    return tuple(None if y is None else y.to(like.dtype) for y in outputs)
