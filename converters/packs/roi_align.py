"""RoI Align as mmcv and Ascend have it: a box's row starts with its image, and `max` is the largest sample."""

import itertools
from typing import NamedTuple

import numpy as np

from converters.packs.steps import places, size_as, widen
from converters.packs.suppression import crowded_boxes
from onnx_plugin import Builder, Decline, Feed, Value

_LOWEST = float(np.finfo(np.float32).min)
_WITHOUT_KERNEL = 22  # onnxruntime cannot load the RoiAlign of this opset and later ones.


class Pooling(NamedTuple):
    height: int
    width: int
    ratio: int
    """The samples per bin along each side. At 0 or less, there is about one per pixel."""
    aligned: bool
    largest: bool = False


def split_rois(op: Builder, rois: Value) -> tuple[Value, Value, Value]:
    """Each box's image [K], and its near and far corners [K, 2] as (x, y)."""
    image, near, far = op.Split(widen(rois), [1, 2, 2], axis=1, outputs=3)
    return op.Squeeze(image, axes=[1]).to(np.int64), near, far


def roi_align(op: Builder, x: Value, image: Value, near: Value, far: Value, scale: float, pooling: Pooling) -> Value:
    if min(pooling.height, pooling.width) < 1:
        raise Decline(f"the output size must be positive, not {pooling.height} x {pooling.width}")
    features = widen(x)
    near, far = near.to(features.dtype), far.to(features.dtype)
    if pooling.ratio <= 0:  # A flipped box has no samples, like an empty one, and runtimes expect no negative count.
        far = op.Max(near, far)
    if pooling.largest or op.opset >= _WITHOUT_KERNEL:
        return _from_samples(op, features, image, near * scale, far * scale, pooling).to(x.dtype)
    return op.RoiAlign(
        features,
        op.Concat(near, far, axis=1),
        image,
        output_height=pooling.height,
        output_width=pooling.width,
        sampling_ratio=max(pooling.ratio, 0),
        spatial_scale=scale,
        coordinate_transformation_mode="half_pixel" if pooling.aligned else "output_half_pixel",
    ).to(x.dtype)


def _from_samples(op: Builder, x: Value, image: Value, near: Value, far: Value, pooling: Pooling) -> Value:
    if pooling.aligned:
        near, far = near - 0.5, far - 0.5
    sides = far - near if pooling.aligned else op.Max(far - near, 1.0)
    bins = sides / [pooling.width, pooling.height]
    if pooling.ratio > 0:
        within = (np.indices((pooling.ratio, pooling.ratio)).reshape(2, -1).T + 0.5) / pooling.ratio
        samples = _sample(op, x, image, near, bins, op.constant(within[None], x.dtype), pooling)
        pooled = (op.ReduceMax if pooling.largest else op.ReduceMean)(samples, axes=[1], keepdims=0)
    else:
        pooled = _pool_adaptively(op, x, image, near, bins, pooling)
    return op.Transpose(pooled, perm=[0, 3, 1, 2])


def _pool_adaptively(op: Builder, x: Value, image: Value, near: Value, bins: Value, pooling: Pooling) -> Value:
    """Each box has its own number of samples. They go in one list, as padding all to the most would not fit memory."""
    op.require_opset(18 if pooling.largest else 16)
    counts = op.Ceil(bins)
    most = op.ReduceMax(op.Pad(counts, [0, 0, 1, 0], 1.0), keepdims=0).to(np.int64)
    across, down = op.Split(op.Unsqueeze(counts.to(np.int64), axes=[2]), [1, 1], axis=1, outputs=2)
    exists = (places(op, most, 1) < across) & (places(op, most) < down)
    owner, place = op.Split(op.Transpose(op.NonZero(exists)), [1, 2], axis=1, outputs=2)
    its_image, its_near, its_bins, its_counts = (op.GatherND(each, owner) for each in (image, near, bins, counts))
    within = op.Unsqueeze((place.to(x.dtype) + 0.5) / its_counts, axes=[1])
    samples = op.Squeeze(_sample(op, x, its_image, its_near, its_bins, within, pooling), axes=[1])
    shape = [image.dim(0), pooling.height, pooling.width, x.dim(1)]
    start = op.Expand(op.constant(_LOWEST if pooling.largest else 0.0, x.dtype), shape)
    # onnxruntime's ScatterND would need no Expand, but its threads race on a repeated index.
    owners = op.Expand(op.Unsqueeze(owner, axes=[2, 3]), op.dims(samples))
    pooled = op.ScatterElements(start, owners, samples, reduction="max" if pooling.largest else "add")
    return pooled if pooling.largest else pooled / op.Unsqueeze(op.Max(across * down, 1).to(x.dtype), axes=[3])


def _sample(op: Builder, x: Value, image: Value, near: Value, bins: Value, within: Value, pooling: Pooling) -> Value:
    """[K, samples, height, width, channels], for samples at `within` [K or 1, samples, 2] of each bin's size."""
    taps = []
    for axis, count, trailing in ((1, pooling.height, 1), (0, pooling.width, 0)):
        start, size = (op.Unsqueeze(op.Gather(each, axis, axis=1), axes=[1, 2, 3]) for each in (near, bins))
        part = op.Unsqueeze(op.Gather(within, axis, axis=2), axes=[2, 3])
        taps.append(_taps(op, start + (places(op, count, trailing).to(x.dtype) + part) * size, x.dim(3 - axis)))
    # One table of pixels, since gathering by image first would copy an image per box.
    pixels = op.Flatten(op.Transpose(x, perm=[0, 2, 3, 1]), axis=3)
    first_row = op.Unsqueeze(image * x.dim(2), axes=[1, 2, 3])
    parts = [
        op.Gather(pixels, (first_row + row) * x.dim(3) + column) * op.Unsqueeze(row_share * column_share, axes=[4])
        for (row, row_share), (column, column_share) in itertools.product(*taps)
    ]
    return op.Sum(*parts)


def _taps(op: Builder, at: Value, size: int | Value) -> list[tuple[Value, Value]]:
    """The two nearest pixels with their shares. Up to one pixel beyond the image the edge repeats; then it is 0."""
    extent = size_as(op, size, at)
    inside, last = (at >= -1) & (at <= extent), extent - 1
    at = op.Where(inside, op.Clip(at, 0.0, last), 0.0)
    low = op.Floor(at)
    high = op.Min(low + 1, last)
    return [(low.to(np.int64), op.Where(inside, 1 - (at - low), 0.0)), (high.to(np.int64), at - low)]


def ask_for_rois(rng: np.random.Generator, x: Feed, rois: Feed, scale: float, sizes: tuple[float, ...] = (1,)) -> None:
    """Boxes on the images of `x`, some of which reach past an edge. Each is magnified by one of `sizes`."""
    rois.resize(12, 5)
    if x.shape and rois.shape and len(x.shape) == 4 and scale > 0:
        count = rois.shape[0]
        near, far = np.split(crowded_boxes(rng, (count, 4), 1.1) * np.tile(x.shape[:1:-1], 2) / scale, 2, axis=1)
        far = near + (far - near) * rng.choice(sizes, (count, 1))
        rois.fill(np.column_stack([rng.integers(0, max(x.shape[0], 1), count), near, far]))
        rois.between(0, 0.99)  # For boxes sliced from a larger input, which `fill` does not reach: image 0 exists.
