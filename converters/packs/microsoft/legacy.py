"""Default-domain ops that ONNX dropped or later redefined, and that onnxruntime still runs in old models."""

from collections.abc import Sequence

import numpy as np

from converters.packs.steps import END, widen
from onnx_plugin import Builder, Decline, OnnxNode, Operator, Tolerance, Value, decomposition, hints, onnx_plugin

thresholded_relu = onnx_plugin(
    source="ThresholdedRelu", domain="ai.onnx", opsets=range(1, 10), target="ai.onnx::ThresholdedRelu"
)


@thresholded_relu.parse_node
def parse_thresholded_relu(node: OnnxNode, target: Operator) -> None:
    """ThresholdedRelu before opset 10."""
    target.set_attr("alpha", node.attrs.get("alpha", 1.0))


@decomposition(source=("MemcpyFromHost", "MemcpyToHost"), domain="ai.onnx")
def memcpy(op: Builder, x: Value) -> Value:
    """A copy between devices, which the next runtime places for itself."""
    return op.Identity(x)


@decomposition(source="DynamicSlice", domain="ai.onnx")
def dynamic_slice(op: Builder, x: Value, starts: Value, ends: Value, axes: Value | None = None) -> Value:
    """Slice with its bounds as inputs."""
    return op.Slice(x, starts, ends, axes)


@decomposition(source="Affine", domain="ai.onnx")
def affine(op: Builder, x: Value, *, alpha: float = 1.0, beta: float = 0.0) -> Value:
    """alpha * x + beta."""
    return (widen(x) * alpha + beta).to(x.dtype)


@decomposition(source="Scale", domain="ai.onnx")
def scale_tensor(op: Builder, x: Value, *, scale: float = 1.0) -> Value:
    """The input times a number."""
    return (widen(x) * scale).to(x.dtype)


@decomposition(source="ScaledTanh", domain="ai.onnx")
def scaled_tanh(op: Builder, x: Value, *, alpha: float, beta: float) -> Value:
    """alpha * tanh(beta * x)."""
    return (op.Tanh(widen(x) * beta) * alpha).to(x.dtype)


@decomposition(source="ParametricSoftplus", domain="ai.onnx")
def parametric_softplus(op: Builder, x: Value, *, alpha: float, beta: float) -> Value:
    """alpha * softplus(beta * x)."""
    return (op.Softplus(widen(x) * beta) * alpha).to(x.dtype)


@hints(source="ParametricSoftplus", domain="ai.onnx").tolerance
def _vanishing_softplus(outputs: list[np.ndarray], *, alpha: float) -> Tolerance | None:
    if np.any(np.abs(outputs[0]) > abs(alpha) / 10):
        return None
    return Tolerance("onnxruntime rounds 1 + exp(x) before its logarithm", atol=abs(alpha) * 2e-7)


@decomposition(source="ImageScaler", domain="ai.onnx", declines="an input that is not 4-D")
def image_scaler(op: Builder, x: Value, *, scale: float = 1.0, bias: Sequence[float] = ()) -> Value:
    """An image times a number, plus a bias per channel."""
    if x.shape is not None and x.rank != 4:
        raise Decline(f"its input has {x.rank} axes, and onnxruntime's kernel reads only [N, C, H, W]")
    y = widen(x) * scale
    if bias:
        y = y + op.constant(np.reshape(bias, (-1, 1, 1)), y.dtype)
    return y.to(x.dtype)


@decomposition(source="Crop", domain="ai.onnx")
def crop(op: Builder, x: Value, *, border: Sequence[int], scale: Sequence[int] = ()) -> Value:
    """An image without its borders, or a window of a given size."""
    if len(border) != 4 or len(scale) not in (0, 2) or min([*border, *scale]) < 0:
        raise Decline(f"it needs four borders and no or two sizes, none negative; border is {border}, scale {scale}")
    left, top, right, bottom = border
    ends = [top + scale[0], left + scale[1]] if scale else [-bottom or END, -right or END]
    return op.Slice(x, [top, left], ends, [2, 3])


@decomposition(source="MeanVarianceNormalization", domain="ai.onnx", opsets=range(1, 9))
def mean_variance_normalization(
    op: Builder, x: Value, *, across_channels: int = 0, normalize_variance: int = 1
) -> Value:
    """MeanVarianceNormalization before opset 9."""
    # The kernel pools the statistics over the batch, and unlike the standard op it adds no epsilon.
    # It takes a flag as set only if it is 1.
    axes = [0, 1, 2, 3] if across_channels == 1 else [0, 2, 3]
    values = widen(x)
    if x.shape is None:  # Two more axes of size 1 make sure that those exist.
        values = op.Unsqueeze(values, axes=[-2, -1])
    else:
        axes = [axis for axis in axes if axis < x.rank]
    y = values - op.ReduceMean(values, axes=axes)
    if normalize_variance == 1:
        y = y / op.Sqrt(op.ReduceMean(y * y, axes=axes))
    return (op.Squeeze(y, axes=[-2, -1]) if x.shape is None else y).to(x.dtype)
