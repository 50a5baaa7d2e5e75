"""FusedMulAdd, FusedMulAddAdd, MulNoNan and Threshold."""

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from custom_op._numpy_kernel import numpy_kernel
from custom_op.dtypes import DataType
from custom_op.proto import register_op
from custom_op.shapes import UNKNOWN_DIM, UNKNOWN_RANK
from custom_op.tensors import TensorDesc

_FUSED = [DataType.DT_FLOAT16, DataType.DT_FLOAT, DataType.DT_INT32]


def widen(x: np.ndarray) -> np.ndarray:
    """16-bit floats are computed in float32, and rounded once."""
    return x.astype(np.float32) if x.itemsize == 2 else x


@register_op(op_type="FusedMulAdd", output_names=["y"], dtypes={("x1", "x2", "x3", "y"): _FUSED})
def infer_fused_mul_add(x1: TensorDesc, x2: TensorDesc, x3: TensorDesc) -> TensorDesc:
    return _broadcast(x1, x2, x3)


@numpy_kernel(op_type="FusedMulAdd")
@np.errstate(all="ignore")
def fused_mul_add(x1: np.ndarray, x2: np.ndarray, x3: np.ndarray) -> np.ndarray:
    return np.asarray(widen(x1) * widen(x2) + widen(x3), x1.dtype)


@register_op(op_type="FusedMulAddAdd", output_names=["y"], dtypes={("x1", "x2", "x3", "x4", "y"): _FUSED})
def infer_fused_mul_add_add(x1: TensorDesc, x2: TensorDesc, x3: TensorDesc, x4: TensorDesc) -> TensorDesc:
    shapes = [x.dims for x in (x1, x2, x3, x4)]
    if any(size < 0 for dims in shapes for size in dims):
        raise ValueError(f"it needs static shapes, but its inputs are {shapes}, where -1 and -2 are unknown")
    return x1


@numpy_kernel(op_type="FusedMulAddAdd")
@np.errstate(all="ignore")
def fused_mul_add_add(x1: np.ndarray, x2: np.ndarray, x3: np.ndarray, x4: np.ndarray) -> np.ndarray:
    check_within_first([x.shape for x in (x1, x2, x3, x4)])
    return np.asarray(widen(x1) * widen(x2) + widen(x3) + widen(x4), x1.dtype)


def check_within_first(shapes: Sequence[Sequence[int]]) -> None:
    """FusedMulAddAdd's output has `x1`'s shape, so the other inputs must broadcast up to it."""
    first = list(shapes[0])
    for number, shape in enumerate(shapes, 1):
        pairs = zip(reversed(shape), reversed(first), strict=False)
        if len(shape) > len(first) or any(size not in (1, limit) for size, limit in pairs):
            raise ValueError(f"x{number} {list(shape)} is larger than x1 {first}, or does not broadcast up to it")


@register_op(op_type="MulNoNan", output_names=["y"], dtypes={("x1", "x2", "y"): [*_FUSED, DataType.DT_BF16]})
def infer_mul_no_nan(x1: TensorDesc, x2: TensorDesc) -> TensorDesc:
    return _broadcast(x1, x2)


@numpy_kernel(op_type="MulNoNan")
@np.errstate(all="ignore")
def mul_no_nan(x1: np.ndarray, x2: np.ndarray) -> np.ndarray:
    factor = widen(x2)
    return np.where(factor == 0, 0, widen(x1) * factor).astype(x1.dtype)


@register_op(
    op_type="Threshold", output_names=["y"], dtypes={("x", "y"): [*_FUSED, DataType.DT_BF16, DataType.DT_DOUBLE]}
)
def infer_threshold(x: TensorDesc, *, threshold: float = 0.0) -> TensorDesc:
    return x


@numpy_kernel(op_type="Threshold")
def threshold(x: np.ndarray, *, threshold: float) -> np.ndarray:
    return np.asarray(widen(x) > threshold, x.dtype)


def _broadcast(*inputs: TensorDesc) -> TensorDesc:
    shapes = [x.dims for x in inputs]
    data_type = next((x.data_type for x in inputs if x.data_type != DataType.DT_UNDEFINED), DataType.DT_UNDEFINED)
    if [UNKNOWN_RANK] in shapes:
        return TensorDesc([UNKNOWN_RANK], data_type)
    dims = []
    for sizes in zip_longest(*map(reversed, shapes), fillvalue=1):
        known = {size for size in sizes if size >= 0} - {1}
        unknown = [size for size in sizes if size < 0]
        if len(known) > 1:
            raise ValueError(f"the shapes {shapes} do not broadcast")
        if known or not unknown:
            dims.append(max(known, default=1))
        else:  # either of two differently named sizes may turn out to be 1
            dims.append(unknown[0] if len({getattr(size, "name", None) for size in unknown}) == 1 else UNKNOWN_DIM)
    return TensorDesc(dims[::-1], data_type)
