"""Deformable convolution and attention."""

import numpy as np

from converters.packs.aten.references.sampling import interpolate, linear_taps
from converters.packs.mmlab import DOMAINS
from converters.packs.numerics import Array, along, precise
from converters.packs.tensorrt.references.attention import deformable_attention
from onnx_plugin import Decline, reference

Pair = int | list[int]


def _pair(name: str, value: Pair) -> tuple[int, int]:
    values = [value] if isinstance(value, int) else list(value)
    # mmdeploy writes the padding as [h, h, w, w].
    if name == "padding" and len(values) == 4 and values[::2] == values[1::2]:
        values = values[::2]
    if len(values) not in (1, 2):
        raise Decline(f"{name} is {value}; it must give one value for the height and one for the width")
    return values[0], values[-1]


@reference(source="MMCVModulatedDeformConv2d", domain=DOMAINS, checked_against="mmdeploy 1.3.1")
def modulated_deform_conv(
    x: Array,
    offset: Array,
    mask: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    stride: Pair = 1,
    padding: Pair = 0,
    dilation: Pair = 1,
    groups: int = 1,
    deform_groups: int = 1,
) -> Array:
    strides, pads, dilations = _pair("stride", stride), _pair("padding", padding), _pair("dilation", dilation)
    batch, channels = x.shape[:2]
    filters, kernel, size = len(weight), weight.shape[2:], offset.shape[2:]
    offset = precise(offset).reshape(batch, deform_groups, *kernel, 2, *size)
    mask = precise(mask).reshape(batch, deform_groups, *kernel, *size, 1)
    weight = precise(weight).reshape(groups, filters // groups, channels // groups, *kernel)
    origins = [index * strides[axis] - pads[axis] for axis, index in enumerate(np.indices(size))]

    y = np.zeros((batch, filters, *size))
    for n in range(batch):
        images = np.split(np.moveaxis(precise(x[n]), 0, -1).copy(), deform_groups, axis=-1)
        for i, j in np.ndindex(*kernel):
            samples = []
            for group, image in enumerate(images):
                down, right = offset[n, group, i, j]
                rows, columns = origins[0] + i * dilations[0] + down, origins[1] + j * dilations[1] + right
                samples.append(interpolate(image, [linear_taps(rows), linear_taps(columns)]) * mask[n, group, i, j])
            patches = np.concatenate(samples, -1).reshape(-1, groups, channels // groups).transpose(1, 2, 0)
            y[n] += (np.ascontiguousarray(weight[..., i, j]) @ np.ascontiguousarray(patches)).reshape(filters, *size)
    if bias is not None and bias.size:
        y += along(precise(bias), 1, 4)
    return y.astype(x.dtype)


@reference(source="MMCVDeformConv2d", domain=DOMAINS, checked_against="mmdeploy 1.3.1")
def deform_conv(
    x: Array,
    offset: Array,
    weight: Array,
    *,
    stride: Pair = 1,
    padding: Pair = 0,
    dilation: Pair = 1,
    groups: int = 1,
    deform_groups: int = 1,
    bias: int = 0,
    im2col_step: int = 32,
) -> Array:
    if bias:
        raise Decline("bias is set, but this op has no bias input")
    mask = np.ones_like(offset[:, ::2])
    return modulated_deform_conv(
        x,
        offset,
        mask,
        weight,
        stride=stride,
        padding=padding,
        dilation=dilation,
        groups=groups,
        deform_groups=deform_groups,
    )


@reference(source="MMCVMultiScaleDeformableAttention", domain=DOMAINS, checked_against="mmcv 2.2.0")
def multi_scale_deformable_attention(
    value: Array, level_shapes: Array, level_starts: Array, locations: Array, weights: Array, *, im2col_step: int = 64
) -> Array:
    y = deformable_attention(value, level_shapes, level_starts, locations, weights)
    return y.reshape(*y.shape[:2], y.shape[2] * y.shape[3])
