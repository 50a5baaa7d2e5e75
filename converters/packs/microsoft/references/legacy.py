"""numpy oracles for the ops that onnxruntime runs only below opset 10. Exporters still write them at later opsets."""

from collections.abc import Sequence

import numpy as np

from converters.packs.numerics import Array, precise
from onnx_plugin import reference

_ORACLE = "onnxruntime at opset 9"


@reference(source="Affine", domain="ai.onnx", checked_against=_ORACLE)
def affine(x: Array, *, alpha: float = 1.0, beta: float = 0.0) -> Array:
    return np.asarray(alpha * precise(x) + beta, x.dtype)


@reference(source="Scale", domain="ai.onnx", checked_against=_ORACLE)
def scale_tensor(x: Array, *, scale: float = 1.0) -> Array:
    return np.asarray(scale * precise(x), x.dtype)


@reference(source="ScaledTanh", domain="ai.onnx", checked_against=_ORACLE)
def scaled_tanh(x: Array, *, alpha: float, beta: float) -> Array:
    return np.asarray(alpha * np.tanh(beta * precise(x)), x.dtype)


@reference(source="ParametricSoftplus", domain="ai.onnx", checked_against=_ORACLE)
def parametric_softplus(x: Array, *, alpha: float, beta: float) -> Array:
    return np.asarray(alpha * np.logaddexp(0, beta * precise(x)), x.dtype)


@reference(source="ImageScaler", domain="ai.onnx", checked_against=_ORACLE)
def image_scaler(x: Array, *, scale: float = 1.0, bias: Sequence[float] = ()) -> Array:
    y = scale * precise(x)
    for channel, shift in enumerate(bias):
        y[:, channel] += shift
    return y.astype(x.dtype)


@reference(source="Crop", domain="ai.onnx", checked_against=_ORACLE)
def crop(x: Array, *, border: Sequence[int], scale: Sequence[int] = ()) -> Array:
    left, top, right, bottom = border
    height, width = scale or (x.shape[2] - top - bottom, x.shape[3] - left - right)
    return x[:, :, top : top + height, left : left + width]


@reference(source="DynamicSlice", domain="ai.onnx", checked_against=_ORACLE)
def dynamic_slice(x: Array, starts: Array, ends: Array, axes: Array | None = None) -> Array:
    index = [slice(None)] * x.ndim
    for axis, start, end in zip(range(len(starts)) if axes is None else axes, starts, ends, strict=True):
        index[axis] = slice(start, end)
    return x[tuple(index)]
