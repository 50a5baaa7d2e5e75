"""Normalizations in plainer ops. They accumulate in float32."""

import functools
import operator
from collections.abc import Sequence

from converters.packs.standard import expansion
from converters.packs.steps import END, widen
from onnx_plugin import Builder, Value


def _axes_from(x: Value, axis: int) -> list[int]:
    x.dim(axis)
    return list(range(axis if axis < 0 else axis - x.rank, 0))


def _moments(op: Builder, x: Value, axes: Sequence[int]) -> tuple[Value, Value, Value]:
    """The mean, `x` less the mean, and the variance. That comes from the centred values, so nothing cancels."""
    mean = op.ReduceMean(x, axes=axes)
    centred = x - mean
    return mean, centred, op.ReduceMean(centred * centred, axes=axes)


def _per_channel(op: Builder, values: Value, like: Value) -> Value:
    wide = values.to(like.dtype)
    return op.Unsqueeze(wide, list(range(1, like.rank - 1))) if like.rank > 2 else wide


@expansion("LayerNormalization")
def layer_normalization(
    op: Builder, x: Value, scale: Value, bias: Value | None = None, *, axis: int, epsilon: float, stash_type: int
) -> tuple[Value, ...]:
    mean, centred, variance = _moments(op, widen(x), _axes_from(x, axis))
    deviation = op.Sqrt(variance + epsilon)
    y = centred / deviation * widen(scale)
    y = y if bias is None else y + widen(bias)
    return y.to(x.dtype), mean.to(stash_type), op.Reciprocal(deviation).to(stash_type)


@expansion("RMSNormalization")
def rms_normalization(op: Builder, x: Value, scale: Value, *, axis: int, epsilon: float, stash_type: int) -> Value:
    wide, gain = widen(x), widen(scale)
    axes = _axes_from(x, axis)
    # Runtimes fuse the spelling with Pow, into kernels that are made for one gain to each element of the last axis.
    is_usual = axes == [-1] and x.shape is not None and scale.shape == x.shape[-1:]
    normalized = wide / op.Sqrt(op.ReduceMean(wide**2 if is_usual else wide * wide, axes=axes) + epsilon)
    return (normalized.to(gain.dtype) * gain).to(scale.dtype)


@expansion("GroupNormalization")
def group_normalization(
    op: Builder, x: Value, scale: Value, bias: Value, *, epsilon: float, num_groups: int, stash_type: int
) -> Value:
    _, centred, variance = _moments(op, op.Reshape(widen(x), [0, num_groups, -1]), [-1])
    normalized = centred / op.Sqrt(variance + epsilon)
    channels = op.Reshape(normalized, [0, x.dim(1), -1])
    y = channels * op.Unsqueeze(widen(scale), [1]) + op.Unsqueeze(widen(bias), [1])
    return op.Reshape(y, op.dims(x)).to(x.dtype)


@expansion("InstanceNormalization")
def instance_normalization(op: Builder, x: Value, scale: Value, bias: Value, *, epsilon: float) -> Value:
    if x.rank < 3:
        raise ValueError("InstanceNormalization needs an input of rank 3 or more")
    _, centred, variance = _moments(op, widen(x), list(range(2, x.rank)))
    gain = _per_channel(op, scale, centred) / op.Sqrt(variance + epsilon)
    return (centred * gain + _per_channel(op, bias, centred)).to(x.dtype)


@expansion("BatchNormalization")
def batch_normalization(
    op: Builder,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float,
    momentum: float,
    training_mode: int,
) -> tuple[Value, ...]:
    wide, running = widen(x), []
    if training_mode:
        centre, centred, spread = _moments(op, wide, [0, *range(2, x.rank)])
        for old, new in ((mean, centre), (variance, spread)):
            running.append((old.to(wide.dtype) * momentum + op.Reshape(new, [-1]) * (1 - momentum)).to(old.dtype))
    else:
        centred, spread = wide - _per_channel(op, mean, wide), _per_channel(op, variance, wide)
    gain = _per_channel(op, scale, wide) / op.Sqrt(spread + epsilon)
    return (centred * gain + _per_channel(op, bias, wide)).to(x.dtype), *running


@expansion("MeanVarianceNormalization")
def mean_variance_normalization(op: Builder, x: Value, *, axes: Sequence[int], epsilon: float = 1e-9) -> Value:
    _, centred, variance = _moments(op, widen(x), list(axes or range(x.rank)))
    return (centred / (op.Sqrt(variance) + epsilon)).to(x.dtype)


@expansion("LpNormalization")
def lp_normalization(op: Builder, x: Value, *, axis: int, p: int) -> Value:
    if p not in (1, 2):
        raise ValueError(f"attribute 'p' of LpNormalization is 1 or 2, not {p}")
    wide = widen(x)
    norm = op.ReduceSum(abs(wide), [axis]) if p == 1 else op.Sqrt(op.ReduceSum(wide * wide, [axis]))
    return op.Where(op.Equal(norm, 0), 0, wide / norm).to(x.dtype)


@expansion("LRN")
def lrn(op: Builder, x: Value, *, alpha: float, beta: float, bias: float, size: int) -> Value:
    if size < 1:
        raise ValueError(f"attribute 'size' of LRN must be positive, not {size}")
    wide, rest = widen(x), [0] * (x.rank - 2)
    squares = op.Pad(wide * wide, [0, (size - 1) // 2, *rest, 0, size // 2, *rest])
    neighbours = (op.Slice(squares, [start], [start + 1 - size or END], [1]) for start in range(size))
    return (wide / (functools.reduce(operator.add, neighbours) * (alpha / size) + bias) ** beta).to(x.dtype)
