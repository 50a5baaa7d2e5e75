"""Ascend's indexing, layout and pooling ops."""

from types import EllipsisType

import numpy as np

from converters.packs.ascend import DOMAINS
from converters.packs.mmlab.references.roi_align import roi_align
from converters.packs.numerics import Array
from onnx_plugin import Decline, reference


@reference(source="NPUOneHot", domain=DOMAINS)
def one_hot(indices: Array, *, depth: int, num_classes: int = -1, on_value: int = 1, off_value: int = 0) -> Array:
    if not -1 <= num_classes <= indices.ndim:
        raise Decline(f"num_classes is {num_classes}, but it names the new axis, so it must be -1 to {indices.ndim}")
    hits = indices.astype(np.int64)[..., None] == np.arange(depth)
    return np.moveaxis(np.where(hits, on_value, off_value), -1, num_classes).astype(np.float32)


@reference(source="NPUSlice", domain=DOMAINS)
def slice_(x: Array, *, offsetss: list[int], sizes: list[int]) -> Array:
    if not len(offsetss) == len(sizes) == x.ndim or min(offsetss, default=0) < 0 or min(sizes, default=0) < -1:
        raise Decline(f"offsetss {offsetss} and sizes {sizes} do not describe a block of a rank-{x.ndim} input")
    index = tuple(
        slice(start, None if size == -1 else start + size) for start, size in zip(offsetss, sizes, strict=True)
    )
    return x[index]


@reference(source="NPUIndexing", domain=DOMAINS)
def indexing(
    x: Array,
    *,
    begins: list[int],
    ends: list[int],
    strides: list[int],
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Array:
    """TensorFlow's StridedSlice, whose masks encode a Python subscript."""
    if not len(begins) == len(ends) == len(strides) or 0 in strides or ellipsis_mask.bit_count() > 1:
        raise Decline("begins, ends and strides must be equally long, with no zero stride and at most one ellipsis")
    index: list[EllipsisType | int | slice | None] = []
    for position, (begin, end, stride) in enumerate(zip(begins, ends, strides, strict=True)):
        bit = 1 << position
        if ellipsis_mask & bit:
            index.append(...)
        elif new_axis_mask & bit:
            index.append(None)
        elif shrink_axis_mask & bit:
            index.append(begin)
        else:
            index.append(slice(None if begin_mask & bit else begin, None if end_mask & bit else end, stride))
    return np.asarray(x[tuple(index)])


@reference(source="NPUFormatCast", domain=DOMAINS)
def format_cast(x: Array, *, acl_format: int = 2, customize_dtype: int | None = None) -> Array:
    return x


@reference(source="NPURoiAlign", domain=DOMAINS)
def npu_roi_align(
    features: Array,
    rois: Array,
    *,
    spatial_scale: float,
    pooled_height: int,
    pooled_width: int,
    sample_num: int = 2,
    roi_end_mode: int = 1,
) -> Array:
    if roi_end_mode not in (0, 2, 3):
        # In mode 1, one of CANN's kernels adds a pixel to a box's far corner and another adds it to both corners.
        raise Decline(f"roi_end_mode is {roi_end_mode}; the vendor's kernels agree only on 0, 2 and 3")
    return roi_align(
        features,
        rois,
        output_height=pooled_height,
        output_width=pooled_width,
        spatial_scale=spatial_scale,
        sampling_ratio=sample_num,
        aligned=roi_end_mode != 0,
    )
