"""Pooling and convolution of 8-bit images, with the channels first or last."""

from typing import Any

import numpy as np

from converters.packs.microsoft import ANY_DOMAIN, MICROSOFT
from converters.packs.microsoft.quantizing import (
    ROUNDS_ACTIVATIONS,
    dequantize,
    dtype_of,
    hint_quantized,
    number,
    round_and_shift,
    saturate,
    zero_point,
)
from converters.packs.microsoft.ranks import ones_for
from converters.packs.microsoft.windows import read_auto_pad, to_channels_first, to_channels_last
from converters.packs.steps import scalar
from onnx_plugin import Builder, Decline, Feed, Tolerance, Value, decomposition, hints


@decomposition(
    source="QLinearAveragePool",
    domain=ANY_DOMAIN,
    declines="below opset 19, `SAME` padding with a stride above the kernel's size",
)
def qlinear_average_pool(
    op: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    y_scale: Value,
    y_zero: Value | None = None,
    *,
    kernel_shape: list[int],
    strides: list[int] | None = None,
    pads: list[int] | None = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    channels_last: int = 0,
) -> Value:
    """AveragePool of a quantized tensor."""
    axes = len(kernel_shape)
    strides = strides or [1] * axes
    padding = _padding(kernel_shape, strides, pads, auto_pad, ceil_mode)
    image = x.shape and (x.shape[1:-1] if channels_last else x.shape[2:])
    if image == tuple(kernel_shape) and "pads" in padding and not any(pads or ()):
        # The kernel has a shortcut for one window, which rounds in another order.
        return _global_average(op, x, x_scale, x_zero, y_scale, y_zero, channels_last)
    if "auto_pad" in padding and any(stride > size for stride, size in zip(strides, kernel_shape, strict=True)):
        # The padding may come out negative, which onnxruntime's older AveragePool refuses.
        op.require_opset(19)
    values = dequantize(op, to_channels_first(op, x, axes) if channels_last else x, x_scale, x_zero)
    mean = op.AveragePool(
        values, kernel_shape=kernel_shape, strides=strides, count_include_pad=count_include_pad, **padding
    )
    y = saturate(op, mean / scalar(op, y_scale) + number(op, y_zero), x)
    return to_channels_last(op, y, axes) if channels_last else y


@decomposition(source="QLinearGlobalAveragePool", domain=ANY_DOMAIN)
def qlinear_global_average_pool(
    op: Builder, x: Value, x_scale: Value, x_zero: Value, y_scale: Value, y_zero: Value, *, channels_last: int = 0
) -> Value:
    """GlobalAveragePool of a quantized tensor, summed in integers."""
    return _global_average(op, x, x_scale, x_zero, y_scale, y_zero, channels_last)


def _global_average(
    op: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    y_scale: Value,
    y_zero: Value | None,
    channels_last: int,
) -> Value:
    if x.shape is None:
        batch, channels = x.dim(0), x.dim(-1 if channels_last else 1)
        flat = op.Reshape(x, [batch, -1, channels] if channels_last else [batch, channels, -1])
        y = _global_average(op, flat, x_scale, x_zero, y_scale, y_zero, channels_last)
        image = ones_for(op, op.dims(x, 2))
        return op.Reshape(y, [batch, image, channels] if channels_last else [batch, channels, image])
    if x.rank < 3:
        raise Decline(f"its input has {x.rank} axes, and an image needs a batch, channels and at least one more")
    start, end = (1, x.rank - 1) if channels_last else (2, x.rank)
    total = op.ReduceSum(x.to(np.int32) - zero_point(op, x_zero, x).to(np.int32), axes=list(range(start, end)))
    count = op.ReduceProd(op.dims(x, start, end), keepdims=0).to(np.float32)
    ratio = scalar(op, x_scale) / (scalar(op, y_scale) * count)
    return round_and_shift(op, total.to(np.float32) * ratio, zero_point(op, y_zero, x))


@decomposition(source="NhwcMaxPool", domain=ANY_DOMAIN)
def nhwc_max_pool(
    op: Builder,
    x: Value,
    *,
    kernel_shape: list[int],
    strides: list[int] | None = None,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> Value:
    """MaxPool of an 8-bit tensor with its channels last."""
    axes = len(kernel_shape)
    strides, dilations = strides or [1] * axes, dilations or [1] * axes
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(kernel_shape, dilations, strict=True)]
    padding = _padding(spans, strides, pads, auto_pad, ceil_mode)
    x = to_channels_first(op, x, axes)
    if "pads" in padding and spans != kernel_shape:
        # onnxruntime's MaxPool refuses pads as wide as the kernel, even where dilation makes the window wider.
        pads = padding.pop("pads")
        x = op.Pad(x, [0, 0, *pads[:axes], 0, 0, *pads[axes:]], op.constant(np.iinfo(dtype_of(x)).min, x.dtype))
    y = op.MaxPool(x, kernel_shape=kernel_shape, strides=strides, dilations=dilations, **padding)
    return to_channels_last(op, y, axes)


@decomposition(source="QLinearConv", domain=MICROSOFT)
def qlinear_conv(
    op: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value,
    y_scale: Value,
    y_zero: Value,
    bias: Value | None = None,
    *,
    channels_last: int = 0,
    auto_pad: str = "NOTSET",
    group: int = 1,
    kernel_shape: list[int] | None = None,
    strides: list[int] | None = None,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
) -> Value:
    """The standard QLinearConv, also with the channels last."""
    if channels_last:
        x = to_channels_first(op, x, w.rank - 2)
    auto_pad = read_auto_pad(auto_pad)
    window = {"kernel_shape": kernel_shape, "strides": strides, "dilations": dilations, "pads": pads}
    given = {name: value for name, value in window.items() if value}
    y = op.QLinearConv(
        x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, bias, auto_pad=auto_pad, group=group, **given
    )
    return to_channels_last(op, y, w.rank - 2) if channels_last else y


def _padding(
    spans: list[int], strides: list[int], pads: list[int] | None, auto_pad: str, ceil_mode: int
) -> dict[str, Any]:
    """The padding attributes for the same windows without `ceil_mode`.

    The kernel counts the overhang of a last window as padding, which the standard op does not; and below opset 22
    ONNX infers other sizes for `ceil_mode` than onnxruntime computes.
    """
    auto_pad = read_auto_pad(auto_pad)
    if auto_pad.startswith("SAME"):
        return {"auto_pad": auto_pad}
    pads = pads if pads and auto_pad != "VALID" else [0] * 2 * len(spans)
    begins, ends = pads[: len(spans)], pads[len(spans) :]
    if ceil_mode == 1:  # To the kernel, any other number is 0.
        # Room for one more window, but not for one that starts past the image.
        ends = [min(end + stride - 1, span - 1) for end, stride, span in zip(ends, strides, spans, strict=True)]
    return {"pads": [*begins, *ends]}


def _pool_inputs(
    rng: np.random.Generator,
    x: Feed,
    x_scale: Feed,
    x_zero: Feed | None,
    y_scale: Feed,
    y_zero: Feed | None,
    *,
    kernel_shape: list[int] | None = None,
    channels_last: int = 0,
) -> None:
    hint_quantized(x, x_scale, x_zero)
    hint_quantized(None, y_scale, y_zero)
    _fit_window(rng, x, kernel_shape, None, channels_last)


def _fit_window(
    rng: np.random.Generator, x: Feed, kernel: list[int] | None, dilations: list[int] | None, channels_last: int
) -> None:
    if kernel:
        steps = dilations or [1] * len(kernel)
        image = [size * step + int(rng.integers(1, 5)) for size, step in zip(kernel, steps, strict=True)]
        x.resize(None, *([*image, None] if channels_last else [None, *image]))


_average = hints(source="QLinearAveragePool", domain=ANY_DOMAIN)
_average.inputs(_pool_inputs)
# With equal scales, half of the means of two values are ties.
_average.tolerance(lambda outputs: Tolerance("the order of a float sum tips ties by one step", atol=1, share=0.5))

_global = hints(source="QLinearGlobalAveragePool", domain=ANY_DOMAIN)
_global.inputs(_pool_inputs)
_global.tolerance(lambda outputs: ROUNDS_ACTIVATIONS)

_conv = hints(source="QLinearConv", domain=MICROSOFT)
_conv.tolerance(lambda outputs: ROUNDS_ACTIVATIONS)


@_conv.inputs
def _conv_inputs(
    rng: np.random.Generator,
    x: Feed,
    x_scale: Feed,
    x_zero: Feed,
    w: Feed,
    w_scale: Feed,
    w_zero: Feed,
    y_scale: Feed,
    y_zero: Feed,
    *,
    dilations: list[int] | None = None,
    channels_last: int = 0,
) -> None:
    hint_quantized(x, x_scale, x_zero)
    hint_quantized(w, w_scale, None)
    # The kernel wants one zero point for all filters.
    w_zero.fill(128 if w_zero.dtype == np.uint8 else 0)
    y_scale.between(0.5, 1)
    hint_quantized(None, None, y_zero)
    _fit_window(rng, x, list(w.shape[2:]) if w.shape else None, dilations, channels_last)


@hints(source="NhwcMaxPool", domain=ANY_DOMAIN).inputs
def _max_pool_inputs(
    rng: np.random.Generator, x: Feed, *, kernel_shape: list[int], dilations: list[int] | None = None
) -> None:
    hint_quantized(x, None, None)
    _fit_window(rng, x, kernel_shape, dilations, channels_last=1)
