"""Deformable convolution and deformable attention."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from converters.packs.deformable_attention import ask_for_levels, deformable_attention, level_tolerance
from converters.packs.mmlab import DOMAINS
from converters.packs.sampling import image_tolerance
from converters.packs.steps import places, size_as, widen
from onnx_plugin import Builder, Decline, Feed, Value, decomposition, hints

Pair = int | Sequence[int]

_UNEVEN = "padding that differs between the two ends of an axis"


class Window(NamedTuple):
    """Each is (rows, columns)."""

    stride: list[int]
    padding: list[int]
    dilation: list[int]


def _window(stride: Pair, padding: Pair, dilation: Pair) -> Window:
    if isinstance(padding, Sequence) and len(padding) == 4:
        if list(padding[::2]) != list(padding[1::2]):
            raise Decline(f"a padding of four values must be [h, h, w, w], as mmdeploy writes it, not {padding}")
        padding = padding[::2]
    for name, given in (("stride", stride), ("padding", padding), ("dilation", dilation)):
        if np.size(given) not in (1, 2):
            raise Decline(f"{name} must have one or two values, not {given}")
    return Window(*(np.broadcast_to(each, 2).tolist() for each in (stride, padding, dilation)))


@decomposition(source="MMCVModulatedDeformConv2d", domain=DOMAINS, min_opset=16, declines=_UNEVEN)
def modulated_deform_conv(
    op: Builder,
    x: Value,
    offset: Value,
    mask: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    stride: Pair = 1,
    padding: Pair = 0,
    dilation: Pair = 1,
    groups: int = 1,
    deform_groups: int = 1,
) -> Value:
    """Deformable convolution with a mask: DeformConv from opset 19, GridSample below it."""
    if bias is not None and bias.shape == (0,):
        bias = None
    return _convolve(op, x, weight, offset, bias, mask, _window(stride, padding, dilation), groups, deform_groups)


@decomposition(source="MMCVDeformConv2d", domain=DOMAINS, min_opset=16, declines=f"bias=1; {_UNEVEN}")
def deform_conv(
    op: Builder,
    x: Value,
    offset: Value,
    weight: Value,
    *,
    stride: Pair = 1,
    padding: Pair = 0,
    dilation: Pair = 1,
    groups: int = 1,
    deform_groups: int = 1,
    bias: int = 0,
    im2col_step: int = 32,  # The kernel's batch size, which changes no value.
) -> Value:
    """Deformable convolution: DeformConv from opset 19, GridSample below it."""
    if bias:
        raise Decline("the attribute 'bias' is set, but this op has no bias input, and mmcv refuses it too")
    return _convolve(op, x, weight, offset, None, None, _window(stride, padding, dilation), groups, deform_groups)


def _convolve(
    op: Builder,
    x: Value,
    weight: Value,
    offset: Value,
    bias: Value | None,
    mask: Value | None,
    window: Window,
    groups: int,
    deform_groups: int,
) -> Value:
    image = widen(x)
    weight, offset = weight.to(image.dtype), offset.to(image.dtype)
    bias, mask = (None if each is None else each.to(image.dtype) for each in (bias, mask))
    if op.opset >= 19:
        geometry = {"strides": window.stride, "pads": window.padding * 2, "dilations": window.dilation}
        y: Value = op.DeformConv(
            image, weight, offset, bias, mask, group=groups, offset_group=deform_groups, **geometry
        )
        return y.to(x.dtype)
    batch, taps, pixels = x.dim(0), weight.dim(2) * weight.dim(3), offset.dim(2) * offset.dim(3)
    planes = op.Reshape(image, [-1, x.dim(1) // deform_groups, x.dim(2), x.dim(3)])
    grid = op.Reshape(_grid(op, image, weight, offset, window), [-1, taps, pixels, 2])
    samples = op.GridSample(planes, grid)
    if mask is not None:
        samples = samples * op.Reshape(mask, [-1, 1, taps, pixels])
    depth = weight.dim(1) * taps
    y = op.Reshape(weight, [groups, -1, depth]) @ op.Reshape(samples, [batch, groups, depth, pixels])
    y = op.Reshape(y, [batch, weight.dim(0), offset.dim(2), offset.dim(3)])
    return (y if bias is None else y + op.Reshape(bias, [-1, 1, 1])).to(x.dtype)


def _grid(op: Builder, x: Value, weight: Value, offset: Value, window: Window) -> Value:
    """GridSample's points, as [batch * deform groups, kernel rows, kernel columns, rows, columns, (x, y)]."""
    moves = op.Reshape(offset, [-1, weight.dim(2), weight.dim(3), 2, offset.dim(2), offset.dim(3)])
    coordinates = []
    for axis in (1, 0):
        tap = places(op, weight.dim(2 + axis), 3 - axis) * window.dilation[axis]
        start = places(op, offset.dim(2 + axis), 1 - axis) * window.stride[axis] - window.padding[axis]
        at = (start + tap).to(x.dtype) + op.Gather(moves, axis, axis=3)
        coordinates.append(op.Unsqueeze((2 * at + 1) / size_as(op, x.dim(2 + axis), at) - 1, axes=[5]))
    return op.Concat(*coordinates, axis=5)


@decomposition(source="MMCVMultiScaleDeformableAttention", domain=DOMAINS)
def multiscale_deformable_attention(
    op: Builder, value: Value, shapes: Value, starts: Value, locations: Value, weights: Value, *, im2col_step: int = 64
) -> Value:
    """A weighted sum of bilinear samples from several feature levels, with the heads joined."""
    y = deformable_attention(op, value, shapes, starts, locations, weights)
    return op.Reshape(y, [0, 0, value.dim(2) * value.dim(3)])


_attention = hints(source="MMCVMultiScaleDeformableAttention", domain=DOMAINS)
_attention.tolerance(level_tolerance)
_attention.inputs(ask_for_levels)

_convolution = hints(source=("MMCVModulatedDeformConv2d", "MMCVDeformConv2d"), domain=DOMAINS)
_convolution.tolerance(image_tolerance)


@_convolution.inputs
def _convolution_inputs(
    rng: np.random.Generator,
    x: Feed,
    offset: Feed,
    third: Feed,
    fourth: Feed | None,
    *,
    stride: Pair = 1,
    padding: Pair = 0,
    dilation: Pair = 1,
    groups: int = 1,
    deform_groups: int = 1,
) -> None:
    mask, weight = (None, third) if fourth is None else (third, fourth)
    offset.between(-2, 2)
    if mask is not None:
        mask.between(0, 1)
    if not (x.shape and weight.shape and len(x.shape) == len(weight.shape) == 4):
        return
    x.resize(None, weight.shape[1] * groups, None, None)
    kernel = weight.shape[2:]
    axes = zip(x.shape[2:], kernel, *_window(stride, padding, dilation), strict=True)
    sides = [max(side + 2 * pad - gap * (size - 1) - 1, 0) // step + 1 for side, size, step, pad, gap in axes]
    taps = deform_groups * kernel[0] * kernel[1]
    offset.resize(x.shape[0], 2 * taps, *sides)
    if mask is not None:
        mask.resize(x.shape[0], taps, *sides)
