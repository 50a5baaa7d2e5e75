"""Reading an image between its pixels: steps that grid sampling, RoI pooling and the deformable ops share."""

from collections.abc import Iterable

import numpy as np

from converters.packs.steps import widen
from onnx_plugin import Builder, Decline, Feed, Tolerance, Value

_INTERPOLATIONS = {0: "linear", 1: "nearest", 2: "cubic"}
_PADDINGS = {0: "zeros", 1: "border", 2: "reflection"}
_SMALL_SIDE = 8


def places(op: Builder, count: int | Value, trailing: int = 0) -> Value:
    """0 to `count - 1` as int64, along an axis that has `trailing` axes of size 1 after it."""
    if isinstance(count, int):
        return op.constant(np.arange(count, dtype=np.int64).reshape(count, *[1] * trailing))
    steps = op.Range(0, count, 1)
    return op.Unsqueeze(steps, axes=list(range(1, trailing + 1))) if trailing else steps


def size_as(op: Builder, size: int | Value, like: Value) -> Value:
    return op.constant(size, like.dtype) if isinstance(size, int) else size.to(like.dtype)


def torch_grid_sample(op: Builder, x: Value, grid: Value, mode: int, padding: int, align_corners: int) -> Value:
    """GridSample, with the modes numbered as in PyTorch."""
    if mode not in _INTERPOLATIONS:
        raise Decline(f"interpolation mode {mode} is not 0 (linear), 1 (nearest) or 2 (cubic)")
    if padding not in _PADDINGS:
        raise Decline(f"padding mode {padding} is not 0 (zeros), 1 (border) or 2 (reflection)")
    rank = len(x.shape or grid.shape or range(4))
    if rank != 4 and (rank != 5 or mode == 2):
        raise Decline(f"{_INTERPOLATIONS[mode]} sampling is not defined for an input of rank {rank}")
    image = widen(x)
    modes = {"mode": _INTERPOLATIONS[mode], "padding_mode": _PADDINGS[padding]}
    y: Value = op.GridSample(image, grid.to(image.dtype), align_corners=int(bool(align_corners)), **modes)
    return y.to(x.dtype)


def ask_for_grid(x: Feed, grid: Feed) -> None:
    """Generated points fall inside the image and a little beyond it."""
    if x.shape:
        spatial = len(x.shape) - 2
        grid.resize(x.shape[0], *[None] * spatial, spatial)
    grid.between(-1.2, 1.2)


def coordinate_tolerance(sides: Iterable[int]) -> Tolerance | None:
    """A coordinate is off by a few units in its last place, and a sample by that much of the step between pixels."""
    side = int(max(sides, default=0))
    if side <= _SMALL_SIDE:
        return None
    return Tolerance("a sample's coordinates are rounded to float32", rtol=3 * side * float(np.finfo(np.float32).eps))
