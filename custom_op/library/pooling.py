"""AvgPool3D and its gradient. A window's sum is separable, so both work one axis at a time."""

from typing import Any

import numpy as np

from custom_op._numpy_kernel import numpy_kernel
from custom_op.dtypes import DataType
from custom_op.inference import get_infer_ctx
from custom_op.library.elementwise import widen
from custom_op.library.windows import Axis, Pooling
from custom_op.proto import register_op
from custom_op.shapes import UNKNOWN_DIM, UNKNOWN_RANK
from custom_op.tensors import TensorDesc

_FLOATS = [DataType.DT_FLOAT16, DataType.DT_FLOAT, DataType.DT_BF16]


@register_op(op_type="AvgPool3D", output_names=["y"], dtypes={("x", "y"): _FLOATS})
def infer_avg_pool(
    x: TensorDesc,
    *,
    ksize: list[int],
    strides: list[int],
    pads: list[int],
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int = 0,
    data_format: str = "NDHWC",
    padding: str = "",
) -> TensorDesc:
    pooling = Pooling.of(**get_infer_ctx().attrs)
    return TensorDesc(x.dims if x.dims == [UNKNOWN_RANK] else pooling.output_dims(x.dims), x.data_type)


@numpy_kernel(op_type="AvgPool3D")
@np.errstate(all="ignore")
def avg_pool(x: np.ndarray, **attrs: Any) -> np.ndarray:
    pooling = Pooling.of(**attrs)
    axes = pooling.over(x.shape)
    sums = widen(x)
    for axis in axes:
        pooled = _zeros(sums, axis, axis.count)
        for windows, cells in _overlaps(axis):
            pooled[windows] += sums[cells]
        sums = pooled
    return np.asarray(sums / pooling.divisors(axes), x.dtype)


@register_op(
    op_type="AvgPool3DGrad",
    output_names=["output"],
    dtypes={"orig_input_shape": [DataType.DT_INT32, DataType.DT_INT64], ("grads", "output"): _FLOATS},
)
def infer_avg_pool_grad(
    orig_input_shape: TensorDesc,
    grads: TensorDesc,
    *,
    ksize: list[int],
    strides: list[int],
    pads: list[int],
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int = 0,
    data_format: str = "NDHWC",
    padding: str = "",
) -> TensorDesc:
    context = get_infer_ctx()
    Pooling.of(**context.attrs)
    if orig_input_shape.dims not in ([5], [UNKNOWN_DIM], [UNKNOWN_RANK]):
        raise ValueError(f"orig_input_shape must hold 5 values, but has the shape {orig_input_shape.dims}")
    if grads.dims != [UNKNOWN_RANK] and len(grads.dims) != 5:
        raise ValueError(f"the rank of grads must be 5, but its shape is {grads.dims}")
    shape = context.constant("orig_input_shape")
    if shape is not None and (shape.shape != (5,) or shape.min() < 0):
        raise ValueError(f"orig_input_shape must hold 5 sizes, but is {shape.tolist()}")
    return TensorDesc([UNKNOWN_DIM] * 5 if shape is None or min(grads.dims) < 0 else shape.tolist(), grads.data_type)


@numpy_kernel(op_type="AvgPool3DGrad")
@np.errstate(all="ignore")
def avg_pool_grad(orig_input_shape: np.ndarray, grads: np.ndarray, **attrs: Any) -> np.ndarray:
    pooling = Pooling.of(**attrs)
    shape = orig_input_shape.tolist()
    if list(grads.shape) != (pooled := pooling.output_dims(shape)):
        raise ValueError(f"pooling {shape} gives {pooled}, but grads is {list(grads.shape)}")
    axes = pooling.over(shape)
    shares = widen(grads) / pooling.divisors(axes)
    for axis in axes:
        spread = _zeros(shares, axis, axis.size)
        for windows, cells in _overlaps(axis):
            spread[cells] += shares[windows]
        shares = spread
    return np.asarray(shares, grads.dtype)


def _zeros(like: np.ndarray, axis: Axis, size: int) -> np.ndarray:
    return np.zeros((*like.shape[: axis.axis], size, *like.shape[axis.axis + 1 :]), like.dtype)


def _overlaps(axis: Axis) -> list[tuple[tuple[slice, ...], tuple[slice, ...]]]:
    """For each position within a window: the windows that have a real cell there, and those cells."""
    leading = (slice(None),) * axis.axis
    overlaps = []
    for offset in range(-axis.before, min(axis.window - axis.before, axis.size)):
        first = max(0, -(offset // axis.stride))
        end = min(axis.count, (axis.size - 1 - offset) // axis.stride + 1)
        if first < end:
            cells = slice(first * axis.stride + offset, (end - 1) * axis.stride + offset + 1, axis.stride)
            overlaps.append(((*leading, slice(first, end)), (*leading, cells)))
    return overlaps
