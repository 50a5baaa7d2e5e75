"""Sampling, pooling and transposed convolution on images."""

from collections.abc import Sequence

import numpy as np

from converters.packs.microsoft import ANY_DOMAIN, MICROSOFT
from converters.packs.microsoft.windows import read_auto_pad
from converters.packs.sampling import ask_for_grid
from converters.packs.steps import widen
from onnx_plugin import Builder, Decline, Feed, Value, decomposition, hints

_LOWEST = float(np.finfo(np.float32).min)


@decomposition(source="GridSample", domain=MICROSOFT, min_opset=16)
def grid_sample(
    op: Builder, x: Value, grid: Value, *, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: int = 0
) -> Value:
    """GridSample on 2-D images."""
    if mode not in ("bilinear", "nearest", "bicubic"):
        raise Decline(f"mode {mode!r} is not bilinear, nearest or bicubic")
    return op.GridSample(x, grid, mode=mode.removeprefix("bi"), padding_mode=padding_mode, align_corners=align_corners)


def _crop_coordinates(op: Builder, start: Value, end: Value, count: Value, last_pixel: Value) -> Value:
    """Where each box's `count` samples lie. The order of steps is the kernel's, as it decides what is outside."""
    steps = op.Range(0, count, 1).to(start.dtype)
    last_step = (count - 1).to(start.dtype)
    spread = start * last_pixel + steps * ((end - start) * last_pixel / op.Max(last_step, 1.0))
    spread = op.Where(op.Equal(steps, last_step), end * last_pixel, spread)
    return op.Where(count > 1, spread, (start + end) * 0.5 * last_pixel)


@decomposition(source="CropAndResize", domain=ANY_DOMAIN)
def crop_and_resize(
    op: Builder,
    x: Value,
    boxes: Value,
    batch_indices: Value,
    crop_size: Value,
    *,
    mode: str = "bilinear",
    extrapolation_value: float = 0.0,
) -> Value:
    """TensorFlow's crop_and_resize, with channels first."""
    if mode not in ("bilinear", "nearest"):
        raise Decline(f"mode {mode!r} is not bilinear or nearest")
    corners = op.Split(widen(boxes), [1, 1, 1, 1], axis=1, outputs=4)
    coordinates, inside = [], []
    for axis, new_axes in ((0, [2, 3]), (1, [1, 3])):  # Each becomes boxes x rows x columns x channels.
        last_pixel = (op.Gather(op.Shape(x), 2 + axis) - 1).to(corners[0].dtype)
        count = op.Gather(crop_size, axis).to(np.int64)
        at = op.Unsqueeze(_crop_coordinates(op, corners[axis], corners[axis + 2], count, last_pixel), axes=new_axes)
        inside.append(op.And(at >= 0, at <= last_pixel))
        coordinates.append(op.Where(inside[-1], at, 0.0))
    # One table of pixels, since gathering by batch index first would copy an image per box.
    pixels = op.Flatten(op.Transpose(x, perm=[0, 2, 3, 1]), axis=3)
    first_row = op.Reshape(batch_indices.to(np.int64), [-1, 1, 1, 1]) * x.dim(2)

    def pixel(row: Value, column: Value) -> Value:
        index = (first_row + row.to(np.int64)) * x.dim(3) + column.to(np.int64)
        return widen(op.Gather(pixels, op.Squeeze(index, axes=[3])))

    top, left = (op.Floor(at) for at in coordinates)
    bottom, right = (op.Ceil(at) for at in coordinates)
    down, across = coordinates[0] - top, coordinates[1] - left
    if mode == "nearest":  # Halves round up here, and to even in the standard Round.
        y = pixel(op.Where(down < 0.5, top, bottom), op.Where(across < 0.5, left, right))
    else:
        upper, lower = (_blend(pixel(row, left), pixel(row, right), across) for row in (top, bottom))
        y = _blend(upper, lower, down)
    return op.Transpose(op.Where(op.And(*inside), y, extrapolation_value), perm=[0, 3, 1, 2]).to(x.dtype)


def _blend(first: Value, second: Value, share: Value) -> Value:
    return first + (second - first) * share


@decomposition(source="ConvTransposeWithDynamicPads", domain=ANY_DOMAIN)
def conv_transpose_with_dynamic_pads(
    op: Builder,
    x: Value,
    weight: Value,
    pads: Value | None = None,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    **geometry: object,
) -> Value:
    """ConvTranspose with its pads as an input."""
    auto_pad = read_auto_pad(auto_pad)
    # The kernel lets the SAME modes override the pads, and the pads override VALID.
    if pads is None or auto_pad.startswith("SAME"):
        return op.ConvTranspose(x, weight, bias, auto_pad=auto_pad, **geometry)
    if pads.constant is not None:
        return op.ConvTranspose(x, weight, bias, pads=pads.constant.tolist(), **geometry)
    whole = op.ConvTranspose(x, weight, bias, **geometry)
    rank = weight.rank
    before, after = op.Split(pads, [rank - 2, rank - 2], outputs=2)
    return op.Slice(whole, before, op.dims(whole, 2, rank) - after, list(range(2, rank)))


@decomposition(
    source="MaxpoolWithMask", domain=ANY_DOMAIN, declines="a mask that is not shared by all images and channels"
)
def max_pool_with_mask(
    op: Builder,
    x: Value,
    mask: Value,
    *,
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    storage_order: int = 0,  # It orders the indices output, which this op lacks.
) -> Value:
    """MaxPool in which each row of a window ends at the first 0 of the mask."""
    if mask.shape is None or tuple(mask.shape[:2]) != (1, 1):
        raise Decline(
            "the mask's first two sizes must be a fixed 1 x 1: for other masks onnxruntime's kernel reads "
            "the wrong channel's mask"
        )
    spatial, auto_pad = len(kernel_shape), read_auto_pad(auto_pad)
    masked = op.Equal(mask, 0)
    if spatial > 1:  # In 2-D and 3-D the kernel never masks an image's first element.
        place = op.Reshape(op.Range(0, op.Size(mask), 1), op.Shape(mask))
        masked = op.And(masked, place > 0)
    masked = masked.to(np.int64)
    before: int | Value
    after: int | Value
    for axis in reversed(range(spatial)):
        size, kernel, stride = x.dim(2 + axis), kernel_shape[axis], strides[axis] if strides else 1
        before, after = (pads[axis], pads[spatial + axis]) if pads and auto_pad == "NOTSET" else (0, 0)
        if auto_pad.startswith("SAME"):
            needed = ((size + stride - 1) // stride - 1) * stride + kernel - size
            before = op.Div(needed + int(auto_pad == "SAME_LOWER"), 2)  # The kernel lets it be negative, and truncates.
            after = needed - before
        starts = op.Range(-before, size + after - kernel + 1, stride)
        # Clipped indices repeat a border element, which changes no maximum.
        index = op.Min(op.Max(op.Unsqueeze(starts, axes=[1]) + op.Range(0, kernel, 1), 0), size - 1)
        x = op.Gather(x, index, axis=2 + axis)
        if axis == spatial - 1:
            zeros_so_far = op.CumSum(op.Gather(masked, index, axis=2 + axis), 3 + axis)
            x = op.Where(zeros_so_far > 0, _LOWEST, x)
        x = op.ReduceMax(x, axes=[3 + axis], keepdims=0)
    return x


hints(source="GridSample", domain=MICROSOFT).inputs(ask_for_grid)


@hints(source="CropAndResize", domain=ANY_DOMAIN).inputs
def _crop_inputs(rng: np.random.Generator, x: Feed, boxes: Feed, batch_indices: Feed, crop_size: Feed) -> None:
    boxes.resize(None, 4)
    boxes.between(-0.1, 1.1)
    crop_size.resize(2)
    crop_size.between(2, 5)
    if x.shape and boxes.shape:
        batch_indices.resize(boxes.shape[0])
        batch_indices.between(0, x.shape[0] - 1)


@hints(source="ConvTransposeWithDynamicPads", domain=ANY_DOMAIN).inputs
def _pad_inputs(rng: np.random.Generator, x: Feed, weight: Feed, pads: Feed | None) -> None:
    if pads is not None and weight.shape:
        pads.resize(2 * len(weight.shape) - 4)
        pads.between(0, 1)


@hints(source="MaxpoolWithMask", domain=ANY_DOMAIN).inputs
def _pool_inputs(rng: np.random.Generator, x: Feed, mask: Feed) -> None:
    if x.shape:
        mask.resize(1, 1, *x.shape[2:])
    mask.mask("right")
