"""The standard forms of the library's elementwise ops."""

import numpy as np

from converters.packs.steps import widen
from custom_op.library.elementwise import check_within_first
from onnx_plugin import Builder, Decline, Value, decomposition


@decomposition(source="FusedMulAdd", domain="custom_op")
def fused_mul_add(op: Builder, x1: Value, x2: Value, x3: Value) -> Value:
    """x1 * x2 + x3."""
    return (widen(x1) * widen(x2) + widen(x3)).to(x1.dtype)


@decomposition(source="FusedMulAddAdd", domain="custom_op", declines="an input larger than x1; dynamic shapes")
def fused_mul_add_add(op: Builder, x1: Value, x2: Value, x3: Value, x4: Value) -> Value:
    """x1 * x2 + x3 + x4, in the shape of x1."""
    inputs = (x1, x2, x3, x4)
    shapes = [[size for size in x.shape or () if isinstance(size, int)] for x in inputs]
    if any(len(shape) != x.rank for shape, x in zip(shapes, inputs, strict=True)):
        raise Decline(f"FusedMulAddAdd needs static shapes, but its inputs are {[x.shape for x in inputs]}")
    try:
        check_within_first(shapes)
    except ValueError as error:
        raise Decline(str(error)) from error
    return (widen(x1) * widen(x2) + widen(x3) + widen(x4)).to(x1.dtype)


@decomposition(source="MulNoNan", domain="custom_op")
def mul_no_nan(op: Builder, x1: Value, x2: Value) -> Value:
    """x1 * x2, and 0 where x2 is 0 even if x1 is NaN or infinite."""
    factor = widen(x2)
    return op.Where(factor == 0, 0, widen(x1) * factor).to(x1.dtype)


@decomposition(source="Threshold", domain="custom_op")
def threshold(op: Builder, x: Value, *, threshold: float = 0.0) -> Value:
    """1 where x is above the threshold, else 0."""
    exact = x.to(np.float64) if x.dtype == np.int32 else widen(x)
    return (exact > threshold).to(exact.dtype).to(x.dtype)
