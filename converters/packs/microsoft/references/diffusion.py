"""The ops of diffusion models that have only GPU kernels, from their schemas and CUDA sources."""

from collections.abc import Sequence

import numpy as np

from converters.packs import numerics
from converters.packs.microsoft import ANY_DOMAIN
from converters.packs.numerics import Array, gelu, precise, sigmoid
from onnx_plugin import reference


@reference(source="GroupNorm", domain=ANY_DOMAIN)
def group_norm(
    x: Array, gamma: Array, beta: Array, *, groups: int, activation: int, channels_last: int = 1, epsilon: float = 1e-5
) -> Array:
    channel_axis = -1 if channels_last else 1
    y, _, _ = numerics.group_norm(np.moveaxis(x, channel_axis, 1), gamma, beta, groups, epsilon)
    return np.moveaxis(y * sigmoid(y) if activation else y, 1, channel_axis).astype(x.dtype)


@reference(source="SkipGroupNorm", domain=ANY_DOMAIN)
def skip_group_norm(
    x: Array,
    gamma: Array,
    beta: Array,
    skip: Array,
    bias: Array | None = None,
    *,
    groups: int,
    activation: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> tuple[Array, Array]:
    per_channel = (1, 1, -1) if channels_last else (-1, 1, 1)
    if skip.ndim == 2:
        skip = skip.reshape(len(skip), *per_channel)
    total = precise(x) + precise(skip)
    if bias is not None:
        total += precise(bias).reshape(per_channel)
    y = group_norm(
        total, gamma, beta, groups=groups, activation=activation, channels_last=channels_last, epsilon=epsilon
    )
    return y.astype(x.dtype), total.astype(x.dtype)


@reference(source="BiasSplitGelu", domain=ANY_DOMAIN)
def bias_split_gelu(x: Array, bias: Array) -> Array:
    left, right = np.split(precise(x) + precise(bias), 2, axis=-1)
    return np.asarray(left * gelu(right), x.dtype)


@reference(source="BiasAdd", domain=ANY_DOMAIN)
def bias_add(x: Array, bias: Array, skip: Array) -> Array:
    return np.asarray(precise(x) + precise(bias) + precise(skip), x.dtype)


@reference(source="NhwcConv", domain=ANY_DOMAIN)
def nhwc_conv(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    group: int = 1,
    auto_pad: str = "NOTSET",
    kernel_shape: Sequence[int] = (),  # The weight's shape says the same.
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
) -> Array:
    spatial = x.ndim - 2
    size, kernel = np.array(x.shape[1:-1]), weight.shape[1:-1]
    stride, dilation = np.array(strides or [1] * spatial), np.array(dilations or [1] * spatial)
    span = (np.array(kernel) - 1) * dilation + 1
    before, after = np.reshape(pads if pads and auto_pad in ("", "NOTSET") else [0] * 2 * spatial, (2, spatial))
    if auto_pad in ("SAME_UPPER", "SAME_LOWER"):
        missing = np.maximum((-(-size // stride) - 1) * stride + span - size, 0)
        after = -(-missing // 2) if auto_pad == "SAME_UPPER" else missing // 2
        before = missing - after
    padded = np.pad(precise(x), [(0, 0), *zip(before, after, strict=True), (0, 0)])
    count = (size + before + after - span) // stride + 1
    y = np.zeros((len(x), *count, len(weight)))
    for tap in np.ndindex(*kernel):
        firsts = np.array(tap) * dilation
        seen = padded[:, *map(slice, firsts, firsts + (count - 1) * stride + 1, stride)]
        filters = np.split(precise(weight[:, *tap]), group)
        y += np.concatenate([part @ own.T for part, own in zip(np.split(seen, group, -1), filters, strict=True)], -1)
    return (y if bias is None else y + precise(bias)).astype(x.dtype)
