"""Multi-scale deformable attention, which TensorRT and OpenMMLab export under different names."""

import itertools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from converters.packs.sampling import coordinate_tolerance
from converters.packs.steps import places, widen
from onnx_plugin import Builder, Decline, Feed, Tolerance, Value


def deformable_attention(
    op: Builder, value: Value, shapes: Value, starts: Value, locations: Value, weights: Value
) -> Value:
    """The result is [batch, queries, heads, channels].

    All levels are read from one table of rows. GridSample would need a node per level, and so their number.
    """
    for name, given, rank in (("value", value, 4), ("level starts", starts, 1), ("locations", locations, 6)):
        if given.shape is not None and given.rank != rank:
            raise Decline(f"the {name} input must have rank {rank}, not {given.rank}")
    table = op.Flatten(widen(value), axis=3)
    heads = value.dim(2)
    height, width = op.Split(shapes.to(np.int64), [1, 1], axis=1, outputs=2)
    first = places(op, value.dim(0), 4) * value.dim(1) + op.Unsqueeze(starts.to(np.int64), axes=[1])
    first = first * heads + places(op, heads, 2)
    points = locations.to(table.dtype)
    rows = _taps(op, op.Gather(points, 1, axis=5), height, width * heads)
    columns = _taps(op, op.Gather(points, 0, axis=5), width, heads)
    per_query = locations.dim(3) * locations.dim(4)
    parts = []
    for (row, row_share), (column, column_share) in itertools.product(rows, columns):
        samples = op.Gather(table, op.Reshape(first + row + column, [0, 0, 0, per_query]))
        shares = weights.to(table.dtype) * row_share * column_share
        parts.append(op.Reshape(shares, [0, 0, 0, 1, per_query]) @ samples)
    return op.Squeeze(op.Sum(*parts), axes=[3]).to(value.dtype)


def _taps(op: Builder, location: Value, size: Value, stride: int | Value) -> list[tuple[Value, Value]]:
    """The two nearest pixels along one axis, as offsets into the table, with their shares: 0 outside the level."""
    extent = size.to(location.dtype)
    at = location * extent - 0.5
    low = op.Floor(at)
    fraction = at - low
    taps = []
    for pixel, share in ((low, 1 - fraction), (low + 1, fraction)):
        inside = (pixel >= 0) & (pixel < extent)
        taps.append((op.Where(inside, pixel, 0.0).to(np.int64) * stride, op.Where(inside, share, 0.0)))
    return taps


def level_tolerance(outputs: object, value: NDArray[Any], shapes: NDArray[Any]) -> Tolerance | None:
    return coordinate_tolerance(shapes.ravel())


def ask_for_levels(
    rng: np.random.Generator, value: Feed, shapes: Feed, starts: Feed, locations: Feed, weights: Feed
) -> None:
    locations.between(-0.1, 1.1)
    weights.between(0, 1)
    shapes.resize(None, 2)
    if not (value.shape and shapes.shape and locations.shape) or (len(value.shape), len(locations.shape)) != (4, 6):
        return
    sides = shapes.constant
    levels = locations.shape[3] if sides is None else len(sides)
    value.resize(None, 15 * levels if sides is None else int(sides.prod(axis=1).sum()), None, None)
    batch, pixels, heads, _ = value.shape
    locations.resize(batch, None, heads, levels, None, 2)
    weights.resize(*locations.shape[:5])
    shapes.resize(levels, 2)
    starts.resize(levels)
    if sides is None:
        sides = _levels(pixels, levels, starts.constant)
        shapes.fill(sides)
    areas = sides.prod(axis=1)
    starts.fill(np.cumsum(areas) - areas)


def _levels(pixels: int, levels: int, starts: NDArray[Any] | None) -> NDArray[Any]:
    """Heights and widths, as square as can be, whose areas add up to `pixels`."""
    if starts is None:
        starts = np.arange(levels) * (pixels // levels)
    areas = np.diff([*starts, pixels]).clip(min=1).tolist()
    heights = [max(side for side in range(1, math.isqrt(area) + 1) if area % side == 0) for area in areas]
    return np.array([(height, area // height) for height, area in zip(heights, areas, strict=True)])
