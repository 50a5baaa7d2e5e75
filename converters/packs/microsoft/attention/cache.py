"""Key and value caches of shape (B, N, rows, H). Every update gathers whole rows, in the cache's own dtype."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from converters.packs.microsoft.attention.heads import Size, indices
from converters.packs.microsoft.attention.step import Step
from converters.packs.steps import widen
from onnx_plugin import Builder, Decline, Value

_MORE_THAN_ANY_PAST = 2**30


def has_presents(op: Builder) -> bool:
    """Whether the node names both present outputs. Without them, the CPU kernels misread a past."""
    return op.named_outputs[1:3] == (True, True)


def take_rows(op: Builder, caches: Sequence[Value], rows: Value, entries: Value | None = None) -> list[Value]:
    """`cache[entries[b, r], n, rows[b, 0, r]]` at [b, n, r], for caches of one length. Entries default to `b`."""
    like = caches[0]
    if entries is None:
        entries = op.Unsqueeze(indices(op, like.dim(0)), axes=[1])
    return _flat_rows(op, caches, _head_numbers(op, entries, like.dim(1)) * like.dim(2) + rows)


def _head_numbers(op: Builder, entries: Value, heads: Size) -> Value:
    """(B, N, R) from the entries (B, R): each head's place among those of the whole batch."""
    return op.Unsqueeze(entries * heads, axes=[1]) + op.Unsqueeze(indices(op, heads), axes=[1])


def _flat_rows(op: Builder, caches: Sequence[Value], rows: Value) -> list[Value]:
    return [op.Gather(op.Flatten(cache, axis=3), rows) for cache in caches]


def first_rows(op: Builder, caches: Sequence[Value], count: Size) -> list[Value]:
    """The end is the length of a Range, since tract cannot run a Slice whose end is a tensor's value."""
    end = op.dims(indices(op, count))
    return [op.Slice(cache, [0], end, [2]) for cache in caches]


def overwrite_rows(op: Builder, caches: Sequence[Value], news: Sequence[Value], start: Value) -> list[Value]:
    """Shared buffers with the new rows written from row `start` (a size, or one for each entry as (B, 1)) onwards."""
    capacity = caches[0].dim(2)
    row = indices(op, capacity)
    written = (row >= start) & (row < start + news[0].dim(2))
    joined = [op.Concat(cache, new, axis=2) for cache, new in zip(caches, news, strict=True)]
    return take_rows(op, joined, op.Unsqueeze(op.Where(written, row - start + capacity, row), axes=[-2]))


@dataclass(frozen=True)
class Appended:
    """Caches after a step: the rows that they keep, those that they gain, and then zeros.

    Each is `joined` from a blank row, the new rows and the past. In that order, only where a head starts depends on the
    length of the past. That may differ between layers, while all else is computed once for the model.
    """

    joined: Sequence[Value]
    step: Step
    heads: Value
    past_rows: Size

    @classmethod
    def of(
        cls, op: Builder, pasts: Sequence[Value | None], news: Sequence[Value], step: Step, batch: Size
    ) -> "Appended":
        joined = []
        for past, new in zip(pasts, news, strict=True):
            blank = op.Expand(op.constant(0, new.dtype), [batch, new.dim(1), 1, new.dim(3)])
            joined.append(op.Concat(blank, new, *([] if past is None else [past]), axis=2))
        heads = _head_numbers(op, op.Unsqueeze(indices(op, batch), axes=[1]), news[0].dim(1))
        return cls(joined, step, heads, 0 if pasts[0] is None else op.Shape(pasts[0], start=2, end=3))

    def at(self, op: Builder, rows: Value) -> list[Value]:
        """`rows` is (R) or (B, R)."""
        return _flat_rows(op, self.joined, self._places(op, rows))

    def presents(self, op: Builder, rows: Value, total: Value) -> list[Value]:
        """The first `rows`, and then blank ones up to `total` or the length of the past, whichever is greater."""
        batch_and_heads, in_use = op.dims(self.heads, 0, 2), op.dims(rows)
        # A Pad would be shorter, but tract takes only fixed pads. Each layer has these nodes for itself, so one Max
        # makes the whole shape [B, N, spare rows]: the first two numbers of `spare` are negative, and never win.
        spare = self.past_rows - op.constant([_MORE_THAN_ANY_PAST, _MORE_THAN_ANY_PAST, in_use])
        blanks = op.ConstantOfShape(op.Max(spare, op.constant([batch_and_heads, total - in_use])), value=np.int64(0))
        return _flat_rows(op, self.joined, op.Concat(self._places(op, rows), blanks, axis=2))

    def _places(self, op: Builder, rows: Value) -> Value:
        """(B, N, R): where the rows lie among all joined ones. All layers share the sum in parentheses."""
        step, before_past = self.step, self.step.brought + 1
        gained = op.Where(rows < step.filled, rows - (step.kept - 1), 0)
        in_head = op.Unsqueeze(op.Where(rows < step.kept, rows + before_past, gained), axes=[1])
        return self.heads * self.past_rows + (self.heads * before_past + in_head)


def resident_rows(op: Builder, tokens: Value, capacity: Size, window: int) -> Value:
    """How many of `tokens` a window-sized cache holds. When full, it drops all that the window no longer needs."""
    dropped_at_once = capacity - window + 1
    overflow = op.Max(tokens - capacity, 0)
    return tokens - (overflow + dropped_at_once - 1) // dropped_at_once * dropped_at_once


@dataclass(frozen=True)
class CacheFormat:
    """How a cache stores numbers: as floats, as int8, or as two nibbles a byte, low half first and offset by 8."""

    bits: int = 0
    scale: Value | None = None

    @classmethod
    def of(
        cls, op: Builder, quant_type: str, bits: int, scale: Value | None, past: Value | None, heads: int
    ) -> "CacheFormat":
        if quant_type == "NONE":
            if past is not None and past.dtype is not None and past.dtype.itemsize == 1:
                raise Decline(f"the cache is {past.dtype}, but its quantization type is NONE")
            return cls()
        if quant_type not in ("PER_TENSOR", "PER_CHANNEL") or bits not in (4, 8) or scale is None:
            raise Decline("a quantized cache needs PER_TENSOR or PER_CHANNEL, a bit width of 4 or 8, and its scale")
        stored = np.dtype(np.int8 if bits == 8 else np.uint8)
        if past is None or past.dtype != stored:
            raise Decline(f"the CPU kernel takes a {bits}-bit cache only as a past of type {stored}")
        return cls(bits, op.Reshape(scale, [heads if quant_type == "PER_CHANNEL" else 1, 1, -1]))

    def store(self, op: Builder, x: Value) -> Value:
        if self.scale is None:
            return x
        limit = 2 ** (self.bits - 1)
        # The kernel multiplies by the reciprocal, which rounds some ties differently from QuantizeLinear's division.
        step = op.Where(self.scale == 0, 1.0, self.scale)
        codes = op.Clip(op.Round(widen(x) * (1.0 / step)), -limit, limit - 1)
        if self.bits == 8:
            return codes.to(np.int8)
        pairs = op.Reshape(codes + limit, [0, 0, 0, x.dim(3) // 2, 2])
        return op.ReduceSum(pairs * op.constant([1, 16], np.float32), axes=[4], keepdims=0).to(np.uint8)

    def load(self, op: Builder, stored: Value) -> Value:
        if self.scale is None:
            return widen(stored)
        codes = stored.to(np.float32)
        if self.bits == 4:
            byte = op.Unsqueeze(codes, axes=[4])
            high = op.Floor(byte / 16)
            codes = op.Reshape(op.Concat(byte - high * 16, high, axis=4), [0, 0, 0, 2 * stored.dim(3)]) - 8
        return codes * self.scale
