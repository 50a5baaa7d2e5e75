"""Matrix products that are summed in integers.

On x86 CPUs without VNNI, onnxruntime's uint8 by int8 kernel saturates pairs of products at 16 bits. Its standard
MatMulInteger runs the same code, so operands keep their types and sides, and the results agree on any CPU.
"""

import numpy as np

from converters.packs.microsoft import ANY_DOMAIN
from converters.packs.microsoft.quantizing import (
    ROUNDS_ACTIVATIONS,
    dtype_of,
    hint_quantized,
    is_single,
    round_and_shift,
)
from converters.packs.steps import scalar, widen
from onnx_plugin import Builder, Decline, Feed, Value, decomposition, hints

_SCALED_BIAS = "a bias together with scales that are not per tensor or per output column"


def dynamic_product(
    op: Builder, a: Value, b: Value, b_scale: Value, b_zero: Value | None, bias: Value | None = None
) -> Value:
    """a @ b + bias, with `a` quantized to uint8 over its own range first."""
    codes, a_scale, a_zero = op.DynamicQuantizeLinear(a, outputs=3)
    return _rescale(op, op.MatMulInteger(codes, b, a_zero, b_zero), a_scale * b_scale, bias)


@decomposition(source="DynamicQuantizeMatMul", domain=ANY_DOMAIN, declines=_SCALED_BIAS)
def dynamic_quantize_matmul(
    op: Builder, a: Value, b: Value, b_scale: Value, b_zero: Value | None = None, bias: Value | None = None
) -> Value:
    """MatMul with 8-bit weights, which quantizes its float input as it runs."""
    _check_scales(a, b, None, b_scale, bias)
    return dynamic_product(op, a, b, _per_tensor(op, b_scale), b_zero, bias)


@decomposition(source="MatMulIntegerToFloat", domain=ANY_DOMAIN, declines=_SCALED_BIAS)
def matmul_integer_to_float(
    op: Builder,
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    """MatMul of two 8-bit tensors, scaled to floats."""
    # The optimizer cannot always tell the two scales apart, so the kernel takes a vector in either place as B's.
    is_vector = a_scale.shape is not None and len(a_scale.shape) == 1 and _is_many(a_scale)
    if _is_many(a_zero) or (is_vector and b.shape and _differ(a_scale.dim(0), b.dim(-1))):
        # The schema allows a scale and zero point for each column of A, which no integer sum can take, nor the kernel.
        return _add_bias(op, _floats(a, a_scale, a_zero) @ _floats(b, b_scale, b_zero), bias).to(a_scale.dtype)
    if is_single(b_scale) and _is_many(a_scale):
        a_scale, b_scale = b_scale, a_scale
    _check_scales(a, b, a_scale, b_scale, bias)
    product = op.MatMulInteger(a, b, None if a_zero is None else scalar(op, a_zero), b_zero)
    scale = _per_tensor(op, widen(a_scale)) * _per_tensor(op, widen(b_scale))
    return _rescale(op, product, scale, bias).to(a_scale.dtype)


@decomposition(source="QGemm", domain=ANY_DOMAIN, declines="an output zero point without a scale")
def qgemm(
    op: Builder,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value | None,
    c: Value | None = None,
    y_scale: Value | None = None,
    y_zero: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    """Gemm of two 8-bit matrices with an int32 bias, to floats or to 8 bits."""
    if y_zero is not None and y_scale is None:
        raise Decline("it has y_zero_point but no y_scale, on which onnxruntime overruns its output; give both")
    a, b = (op.Transpose(x, perm=[1, 0]) if flag else x for x, flag in ((a, transA), (b, transB)))
    total = op.MatMulInteger(a, b, a_zero, b_zero)
    if c is not None:
        total = total + c  # Before the scales, so alpha applies to it too.
    scale = (a_scale if alpha == 1 else alpha * a_scale) * b_scale
    y = total.to(np.float32) * (scale if y_scale is None else scale / y_scale)
    return y if y_zero is None else round_and_shift(op, y, y_zero)


@decomposition(source="MatMulInteger16", domain=ANY_DOMAIN)
def matmul_integer16(op: Builder, a: Value, b: Value) -> Value:
    """MatMul of 16-bit integers, summed in 32 bits."""
    dtype = np.uint32 if dtype_of(a) == dtype_of(b) == np.uint16 else np.int32
    return a.to(dtype) @ b.to(dtype)


def _floats(x: Value, scale: Value, zero: Value | None) -> Value:
    return (x.to(np.float32) if zero is None else x.to(np.float32) - zero.to(np.float32)) * widen(scale)


def _per_tensor(op: Builder, scale: Value) -> Value:
    return scalar(op, scale) if is_single(scale) else scale


def _rescale(op: Builder, product: Value, scale: Value, bias: Value | None) -> Value:
    """An integer product as floats. It keeps its shape, though a vector operand leaves it fewer axes than the scale."""
    y = _add_bias(op, product.to(np.float32) * scale, bias)
    has_same_rank = y.shape is not None and product.shape is not None and y.rank == product.rank
    return y if has_same_rank else op.Reshape(y, op.Shape(product))


def _add_bias(op: Builder, y: Value, bias: Value | None) -> Value:
    if bias is None:
        return y
    # The kernel reads one value for each column, whatever shape the bias has.
    return y + widen(bias if bias.shape is not None and bias.rank == 1 else op.Reshape(bias, [-1]))


def _is_many(x: Value | None) -> bool:
    """Whether a scale or zero point is known to be more than one number for the whole tensor."""
    return x is not None and x.shape is not None and (x.rank > 1 or (x.rank == 1 and _differ(x.shape[0], 1)))


def _differ(one: object, other: object) -> bool:
    return isinstance(one, int) and isinstance(other, int) and one != other


def _check_scales(a: Value, b: Value, a_scale: Value | None, b_scale: Value, bias: Value | None) -> None:
    if b_scale.shape is None or b.shape is None:
        is_per_column = True
    elif b_scale.rank < 2:
        is_per_column = b.rank == 2 or not _is_many(b_scale)
    else:
        sizes = (*b.shape[:-2], 1, b.shape[-1])
        is_per_column = b_scale.rank == len(sizes) and not any(map(_differ, b_scale.shape, sizes))
    if bias is not None and (_is_many(a_scale) or not is_per_column):
        raise Decline("onnxruntime's CPU kernel applies scales of this shape to the bias too; add the bias separately")
    # Scales for several matrices would be spread wrongly over a vector A, so they need its rank to be known.
    is_batched = b_scale.shape is not None and b_scale.rank > 2
    if b.shape is not None and (a.shape is not None or is_batched):
        rank = max(a.rank, b.rank, 2) - (a.rank == 1) - (b.rank == 1)
        if any(each is not None and _is_many(each) and each.rank > rank for each in (a_scale, b_scale)):
            raise Decline("a scale has more axes than the product; give both operands at least two axes")


_dynamic = hints(source="DynamicQuantizeMatMul", domain=ANY_DOMAIN)
_dynamic.tolerance(lambda outputs: ROUNDS_ACTIVATIONS)
_dynamic.inputs(lambda rng, a, b, b_scale, b_zero: hint_quantized(b, b_scale, b_zero))

_gemm = hints(source="QGemm", domain=ANY_DOMAIN)
_gemm.tolerance(lambda outputs: ROUNDS_ACTIVATIONS if outputs[0].dtype != np.float32 else None)


@_gemm.inputs
def _gemm_inputs(
    rng: np.random.Generator,
    a: Feed,
    a_scale: Feed,
    a_zero: Feed,
    b: Feed,
    b_scale: Feed,
    b_zero: Feed | None,
    c: Feed | None,
    y_scale: Feed | None,
    y_zero: Feed | None,
) -> None:
    hint_quantized(a, a_scale, a_zero)
    hint_quantized(b, b_scale, b_zero)
    hint_quantized(None, None, y_zero)
    if c is not None:
        c.between(-5000, 5000)
    if y_scale is not None:
        y_scale.between(0.5, 1)


@hints(source="MatMulIntegerToFloat", domain=ANY_DOMAIN).inputs
def _to_float_inputs(
    rng: np.random.Generator, a: Feed, b: Feed, a_scale: Feed, b_scale: Feed, a_zero: Feed | None, b_zero: Feed | None
) -> None:
    hint_quantized(a, a_scale, a_zero)
    hint_quantized(b, b_scale, b_zero)
