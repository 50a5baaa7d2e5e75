"""Key and value caches of shape (B, N, rows, H). Every update gathers whole rows, in the cache's own dtype."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from converters.packs.microsoft.attention.heads import Size, indices
from converters.packs.microsoft.attention.step import Step
from converters.packs.steps import widen
from onnx_plugin import Builder, Decline, Value


def has_presents(op: Builder) -> bool:
    """Whether the node names both present outputs. Without them, the CPU kernels misread a past."""
    return op.named_outputs[1:3] == (True, True)


def take_rows(op: Builder, cache: Value, rows: Value, entries: Value | None = None) -> Value:
    """`cache[entries[b, r], n, rows[b, r]]` at [b, n, r]. Both broadcast to (B, R); entries default to `b` itself."""
    heads, length = cache.dim(1), cache.dim(2)
    if entries is None:
        entries = op.Unsqueeze(indices(op, cache.dim(0)), axes=[1])
    first_head = op.Unsqueeze(entries * (heads * length) + rows, axes=[1])
    flat = first_head + op.Unsqueeze(indices(op, heads) * length, axes=[1])
    return op.Gather(op.Flatten(cache, axis=3), flat)


def first_rows(op: Builder, cache: Value, count: Size) -> Value:
    """A Gather, since tract cannot run a Slice whose end depends on a tensor's values."""
    return op.Gather(cache, indices(op, count), axis=2)


def overwrite_rows(op: Builder, cache: Value, new: Value, start: Value) -> Value:
    """A shared buffer with `new` written from row `start` (a size, or one for each entry as (B, 1)) onwards."""
    row, capacity = indices(op, cache.dim(2)), cache.dim(2)
    written = (row >= start) & (row < start + new.dim(2))
    return take_rows(op, op.Concat(cache, new, axis=2), op.Where(written, row - start + capacity, row))


def appended_rows(
    op: Builder, pasts: Sequence[Value | None], news: Sequence[Value], step: Step, batch: Size, rows: Value
) -> list[Value]:
    """These `rows`, (R) or (B, R), of each cache after a step: what it keeps, what it gains, and then zeros.

    The past is joined on last, so the indices do not depend on its length and are the same in every layer.
    """
    heads, caches = news[0].dim(1), []
    gained = op.Where(rows < step.filled, rows - (step.kept - 1), 0)
    source = op.Where(rows < step.kept, rows + (step.brought + 1), gained)
    source = op.Expand(op.Unsqueeze(source, axes=[1, 3]), [1, heads, 1, 1])
    for past, new in zip(pasts, news, strict=True):
        blank = op.Expand(op.constant(0, new.dtype), [batch, heads, 1, new.dim(3)])
        joined = op.Concat(blank, new, *([] if past is None else [past]), axis=2)
        caches.append(op.GatherND(joined, source, batch_dims=2))
    return caches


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
