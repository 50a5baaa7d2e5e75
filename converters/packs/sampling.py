"""Reading an image between its pixels: steps that grid sampling, RoI pooling and the deformable ops share."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from converters.packs.steps import widen
from onnx_plugin import Builder, Decline, Feed, Tolerance, Value

_INTERPOLATIONS = {0: "linear", 1: "nearest", 2: "cubic"}
_PADDINGS = {0: "zeros", 1: "border", 2: "reflection"}
_SMALL_SIDE = 8


def torch_grid_sample(op: Builder, x: Value, grid: Value, mode: int, padding: int, align_corners: int) -> Value:
    """GridSample, with the modes numbered as in PyTorch."""
    if mode not in _INTERPOLATIONS:
        raise Decline(f"interpolation mode {mode} is not 0 (linear), 1 (nearest) or 2 (cubic)")
    if padding not in _PADDINGS:
        raise Decline(f"padding mode {padding} is not 0 (zeros), 1 (border) or 2 (reflection)")
    shape = x.shape or grid.shape
    rank = len(shape) if shape else 4
    if rank != 4 and (rank != 5 or mode == 2):
        raise Decline(f"{_INTERPOLATIONS[mode]} sampling is not defined for an input of rank {rank}")
    image = widen(x)
    modes = {"mode": _INTERPOLATIONS[mode], "padding_mode": _PADDINGS[padding]}
    y: Value = op.GridSample(image, grid.to(image.dtype), align_corners=int(bool(align_corners)), **modes)
    return y.to(x.dtype)


def ask_for_grid(rng: np.random.Generator, x: Feed, grid: Feed) -> None:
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


def image_tolerance(outputs: object, image: NDArray[Any]) -> Tolerance | None:
    """The tolerance hint of an op that samples its first input, of shape [N, C, ...]."""
    return coordinate_tolerance(image.shape[2:])
