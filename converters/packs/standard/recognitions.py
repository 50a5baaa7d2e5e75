"""Standard ops as PyTorch, TensorFlow and the expansions spell them out, recognized again."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from onnx_plugin import Builder, Decline, Value, fusion

Spelling = Callable[..., Value]

RECOGNITIONS: list[tuple[str, Any]] = []
"""Each op with a fusion that writes it, in the order in which they run."""

_ROOT_HALF, _TANH_GAIN, _CUBIC = math.sqrt(0.5), math.sqrt(2 / math.pi), 0.044715


def _recognizes(op_type: str, patterns: Iterable[Spelling], replacement: Spelling) -> None:
    first, *others = patterns
    first.__name__ = op_type
    found = fusion(first)
    for pattern in others:
        found.pattern(pattern)
    found.replacement(replacement)
    RECOGNITIONS.append((op_type, found))


def _floats(x: Value) -> Value:
    """The ops have float32's sums or constants, which would cost a float64 its precision."""
    if x.dtype is None or "float" not in x.dtype.name or x.dtype == np.float64:
        raise Decline(f"the op does not compute the same in {x.dtype}")
    return x


# The steps of a normalization, each in all its spellings.
_SQUARES: list[Spelling] = [lambda x: x**2, lambda x: x * x]
_INVERSE_ROOTS: list[Spelling] = [lambda op, v: op.Reciprocal(op.Sqrt(v)), lambda op, v: 1 / op.Sqrt(v)]
_INVERSE_ROOTS += [lambda op, v: v**-0.5]
_DIVISIONS: list[Spelling] = [lambda op, x, v: x / op.Sqrt(v)]
_DIVISIONS += [functools.partial(lambda root, op, x, v: x * root(op, v), each) for each in _INVERSE_ROOTS]


def _normalized(square: Spelling, divide: Spelling, centres: bool) -> Spelling:
    def pattern(op: Builder, x: Value, *, axes: Any, epsilon: Any) -> Value:
        x = x - op.ReduceMean(x, axes) if centres else x
        return divide(op, x, op.ReduceMean(square(x), axes) + epsilon)

    return pattern


def _scaled(plain: Spelling) -> Spelling:
    return lambda op, x, scale, *, axes, epsilon: plain(op, x, axes=axes, epsilon=epsilon) * scale


def _shifted(plain: Spelling) -> Spelling:
    return lambda op, x, scale, bias, *, axes, epsilon: plain(op, x, axes=axes, epsilon=epsilon) * scale + bias


def _scaled_in_16_bits(plain: Spelling) -> Spelling:
    """As Llama does it: only the normalization itself is in float32."""

    def pattern(op: Builder, x: Value, scale: Value, *, axes: Any, epsilon: Any, to: Any) -> Value:
        return op.Cast(plain(op, x.to(np.float32), axes=axes, epsilon=epsilon), to=to) * scale

    return pattern


def _by_moments(square: Spelling, root: Spelling, pools: bool) -> Spelling:
    """As TensorFlow does it. Its exporter writes a mean over all but two axes as a pooling."""

    def pattern(op: Builder, x: Value, scale: Value, bias: Value, *, epsilon: Any, axes: Any = None) -> Value:
        mean_of: Spelling = op.GlobalAveragePool if pools else lambda values: op.ReduceMean(values, axes)
        mean = mean_of(x)
        gain = root(op, mean_of(square(x - mean)) + epsilon) * scale
        return x * gain + (bias - mean * gain)

    return pattern


def _normalization(op_type: str) -> Spelling:
    def replacement(
        op: Builder, x: Value, *weights: Value, axes: list[int] | None, epsilon: Any, to: int | None = None
    ) -> Value:
        _floats(x)
        axes = list(range(2, x.rank)) if axes is None else axes
        end = 0 if x.shape is None else x.rank
        if not axes or axes != list(range(end - len(axes), end)) or not isinstance(epsilon, float):
            raise Decline("it does not normalize the last axes with one epsilon")
        sizes = (x.shape or (None,) * len(axes))[-len(axes) :]
        if not weights and all(isinstance(size, int) for size in sizes):
            weights = (op.constant(np.ones(np.array(sizes), x.dtype)),)
        if not weights or not all(each.dtype == x.dtype and _covers(each, sizes) for each in weights):
            raise Decline("its weights do not have the shape of the normalized axes")
        result: Value = getattr(op, op_type)(x, *weights, axis=-len(axes), epsilon=epsilon)
        return result

    return replacement


def _covers(weight: Value, sizes: tuple[Any, ...]) -> bool:
    """A size that is not known could only differ from the weight's by being 1, and the op then fails loudly."""
    if weight.shape is None or len(weight.shape) != len(sizes):
        return False
    pairs = zip(weight.shape, sizes, strict=True)
    return all(type(own) is int and (own == size or (own > 1 and type(size) is not int)) for own, size in pairs)


_layer = [_normalized(*steps, centres=True) for steps in itertools.product(_SQUARES, _DIVISIONS)]
_moments = [_by_moments(*steps) for steps in itertools.product(_SQUARES, _INVERSE_ROOTS, (False, True))]
_rms = [_normalized(*steps, centres=False) for steps in itertools.product(_SQUARES, _DIVISIONS)]
# The larger patterns go first, since each holds a smaller one.
_recognizes(
    "LayerNormalization",
    [*_moments, *map(_shifted, _layer), *map(_scaled, _layer), *_layer],
    _normalization("LayerNormalization"),
)
_recognizes(
    "RMSNormalization", [*map(_scaled_in_16_bits, _rms), *map(_scaled, _rms), *_rms], _normalization("RMSNormalization")
)

_ERF_CURVES: list[Spelling] = [
    lambda op, x: op.Erf(x / math.sqrt(2)) + 1,
    lambda op, x: op.Erf(x * _ROOT_HALF) + 1,
    lambda op, x: 1 - op.Erf(-x * _ROOT_HALF),
]
_CUBIC_TERMS: list[Spelling] = [
    lambda x: x**3 * _CUBIC,
    lambda x: x * x * x * _CUBIC,
    lambda x: x * _CUBIC * x * x,
]
_TANH_CURVES: list[Spelling] = [
    *(functools.partial(lambda term, op, x: op.Tanh((x + term(x)) * _TANH_GAIN) + 1, each) for each in _CUBIC_TERMS),
    lambda op, x: op.Tanh(x * _TANH_GAIN * (x * _CUBIC * x + 1)) + 1,
]


def _gelus(curves: Iterable[Spelling]) -> Iterable[Spelling]:
    def products(curve: Spelling) -> list[Spelling]:
        return [
            lambda op, x: x * curve(op, x) * 0.5,
            lambda op, x: x * 0.5 * curve(op, x),
            lambda op, x: x * (curve(op, x) * 0.5),
        ]

    return itertools.chain.from_iterable(map(products, curves))


def _swish(op: Builder, x: Value, *, alpha: Any = 1.0) -> Value:
    if not isinstance(alpha, float):
        raise Decline("alpha is not one number")
    return op.Swish(_floats(x), alpha=alpha)


_recognizes("Gelu", _gelus(_ERF_CURVES), lambda op, x: op.Gelu(_floats(x)))
_recognizes("Gelu", _gelus(_TANH_CURVES), lambda op, x: op.Gelu(_floats(x), approximate="tanh"))
_recognizes("Swish", [lambda op, x: x * op.Sigmoid(x), lambda op, x, *, alpha: x * op.Sigmoid(x * alpha)], _swish)


def _between_casts(op_type: str, patterns: Iterable[Spelling]) -> None:
    """The expansions compute 16-bit floats in float32, as the ops themselves do."""

    def replacement(op: Builder, x: Value, *weights: Value | None, to: int, **attrs: Any) -> Value:
        if x.dtype is None or x.dtype.itemsize != 2 or _floats(x).to(to) is not x:
            raise Decline("it is no 16-bit float")
        narrow = [None if each is None else _narrowed(op, each, x.dtype) for each in weights]
        result: Value = getattr(op, op_type)(x, *narrow, **attrs)
        return result

    _recognizes(op_type, patterns, replacement)


def _narrowed(op: Builder, weight: Value, dtype: np.dtype[Any]) -> Value:
    if weight.dtype == dtype:
        return weight
    with np.errstate(over="ignore"):
        if (array := weight.constant) is None or not np.array_equal(array.astype(dtype).astype(array.dtype), array):
            raise Decline("a weight would lose precision")
    return op.constant(array.astype(dtype))


def _wide(x: Value) -> Value:
    return x.to(np.float32)


def _wide_layer(weight: Spelling, has_bias: bool) -> Spelling:
    def pattern(op: Builder, x: Value, scale: Value, bias: Any = None, *, axis: Any, epsilon: Any, to: Any) -> Value:
        weights = weight(scale), weight(bias) if has_bias else None
        return op.Cast(op.LayerNormalization(_wide(x), *weights, axis=axis, epsilon=epsilon), to=to)

    return pattern


def _wide_rms(weight: Spelling) -> Spelling:
    def pattern(op: Builder, x: Value, scale: Value, *, axis: Any, epsilon: Any, to: Any) -> Value:
        return op.Cast(op.RMSNormalization(_wide(x), weight(scale), axis=axis, epsilon=epsilon), to=to)

    return pattern


_WEIGHTS: list[Spelling] = [_wide, lambda folded: folded]
_between_casts("LayerNormalization", itertools.starmap(_wide_layer, itertools.product(_WEIGHTS, (True, False))))
_between_casts("RMSNormalization", map(_wide_rms, _WEIGHTS))
_between_casts("Gelu", [lambda op, x, *, approximate, to: op.Cast(op.Gelu(_wide(x), approximate=approximate), to=to)])
_between_casts("Swish", [lambda op, x, *, alpha, to: op.Cast(op.Swish(_wide(x), alpha=alpha), to=to)])
