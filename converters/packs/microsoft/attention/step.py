"""Where one call's tokens lie in a right-padded cache, and which keys each of them sees."""

from dataclasses import dataclass, replace

import numpy as np

from converters.packs.microsoft.attention.heads import Size, indices
from onnx_plugin import Builder, Value


def column(op: Builder, lengths: Value) -> Value:
    """(B, 1) from one length for each batch entry, with any dimensions of 1 around it."""
    return op.Reshape(lengths.to(np.int64), [-1, 1])


@dataclass(frozen=True)
class Step:
    """`positions` (B, S) are the queries'. The node has `brought` new rows, which follow the `kept` ones of the cache.

    That is then `filled` up to some row, and of those `length` are no padding. All three are (B, 1).
    """

    positions: Value
    brought: Size
    kept: Value
    filled: Value
    length: Value
    is_prompt: Value | None = None

    @classmethod
    def of(cls, op: Builder, length: Value, total: Value, queries: Size) -> "Step":
        """A first prompt starts at row 0 and may be padded. Any later step ends at the entry's length."""
        is_prompt = op.Equal(total, queries)
        filled = op.Where(is_prompt, total, length)
        start = filled - queries
        return cls(start + indices(op, queries), queries, start, filled, length, is_prompt)

    @classmethod
    def padded(cls, op: Builder, length: Value, valid: Value, queries: Size) -> "Step":
        """Only the first `valid` tokens count. The others take the last position, to stay inside the rotary caches."""
        kept = length - valid
        return cls(op.Min(kept + indices(op, queries), length - 1), queries, kept, length, length)

    def with_keys(self, op: Builder, count: Size) -> "Step":
        """For a layer that may bring no keys: it then shares another layer's cache, and keeps all of it."""
        kept = op.Where(op.Equal(0, count), self.length, self.kept)
        return replace(self, brought=count, kept=kept, filled=kept + count)

    def without_first(self, rows: Value) -> "Step":
        moved = {name: getattr(self, name) - rows for name in ("positions", "kept", "filled", "length")}
        return replace(self, **moved)

    def visible_keys(self, op: Builder, rows: Value, causal: int = 1, window: int = -1, tiled: bool = False) -> Value:
        """Bools (B, 1, S, T). Padding sees what the last token sees, but the tiled kernel moves its window on."""
        end = self.length - 1
        last = op.Min(self.positions, end) if causal else op.Expand(end, op.Shape(self.positions))
        visible = rows <= op.Unsqueeze(last, axes=[1, 3])
        if window > 0:
            visible = op.And(visible, rows > op.Unsqueeze((self.positions if tiled else last) - window, axes=[1, 3]))
        return visible
