"""onnxruntime's own QuantizeLinear and DequantizeLinear, and the steps that all its 8-bit ops share."""

from typing import Any

import ml_dtypes
import numpy as np

from converters.packs.microsoft import MICROSOFT
from converters.packs.steps import scalar, widen
from onnx_plugin import Builder, Decline, Feed, Tolerance, Value, decomposition, hints

_NIBBLES = (np.dtype(ml_dtypes.uint4), np.dtype(ml_dtypes.int4))
_BYTES = (np.dtype(np.uint8), np.dtype(np.int8))
_WORDS = (np.dtype(np.uint16), np.dtype(np.int16))

ROUNDS_ACTIVATIONS = Tolerance("it rounds activations, so the least change before it can become a whole step")
"""No allowance for the node itself, but the model is judged node by node."""


def dtype_of(x: Value) -> np.dtype[Any]:
    if x.dtype is None:
        raise Decline("the dtype of a quantized input cannot be inferred; declare it in the model's value_info")
    return x.dtype


def is_single(x: Value) -> bool:
    """Whether a scale or zero point is known to be one number for the whole tensor."""
    return x.shape in ((), (1,))


def number(op: Builder, x: Value | None) -> Any:
    """A scale or zero point as float32: a numpy scalar if it is fixed, so that arithmetic on it leaves no nodes."""
    if x is None:
        return np.float32(0)
    return scalar(op, x).to(np.float32) if x.constant is None else np.float32(x.constant.item())


def runs_natively(op: Builder, since: int = 13) -> bool:
    """Whether to emit the standard QuantizeLinear and DequantizeLinear, for a form that they have from `since`.

    Both got a new version at opset 28, which onnxruntime has no kernels for. Plain ops stand in there.
    """
    return since <= op.opset < 28


def zero_point(op: Builder, given: Value | None, like: Value) -> Value:
    return op.constant(0, dtype_of(like)) if given is None else scalar(op, given)


def quantize(op: Builder, x: Value, scale: Value, zero: Value) -> Value:
    return quantize_linear(op, x, scalar(op, scale), scalar(op, zero))


def dequantize(op: Builder, x: Value, scale: Value, zero: Value | None) -> Value:
    return dequantize_linear(op, x, scalar(op, scale), zero_point(op, zero, x))


def round_and_shift(op: Builder, steps: Value, zero: Value) -> Value:
    """Round to even, add the zero point, and saturate to its type."""
    return quantize(op, steps, op.constant(1, np.float32), zero)


def saturate(op: Builder, steps: Value, like: Value) -> Value:
    """For the kernels that add the zero point before they round: with an odd one, ties go the other way."""
    return round_and_shift(op, steps, zero_point(op, None, like))


def hint_quantized(x: Feed | None, scale: Feed | None, zero: Feed | None) -> None:
    """Ask for codes over the whole range, positive scales, and zero points that leave room on both sides."""
    if scale is not None:
        scale.between(0.02, 0.06)
    for feed, margin in ((x, 0), (zero, 0.4)):
        if feed is not None and feed.dtype is not None and feed.dtype in _BYTES + _WORDS:
            limits = np.iinfo(feed.dtype)
            inset = int(margin * (limits.max - limits.min))
            feed.between(limits.min + inset, limits.max - inset)


@decomposition(source="QuantizeLinear", domain=MICROSOFT, declines="4-bit types below opset 21")
def quantize_linear(op: Builder, x: Value, scale: Value, zero: Value | None = None, *, axis: int = 1) -> Value:
    """Quantize to 4, 8 or 16 bits, for the whole tensor or along an axis."""
    x = widen(x)
    scale, zero = _parameters(op, widen(scale), zero)
    dtype = np.dtype(np.uint8) if zero is None else dtype_of(zero)
    if _is_native(op, dtype):
        return op.QuantizeLinear(x, scale, zero, axis=axis)
    limits = ml_dtypes.iinfo(dtype)
    steps = op.Round(x / _along(op, scale, x, axis))
    if zero is not None:
        steps = steps + _along(op, zero.to(np.float32), x, axis)
    return op.Clip(steps, int(limits.min), int(limits.max)).to(dtype)


@decomposition(source="DequantizeLinear", domain=MICROSOFT, declines="4-bit types below opset 21")
def dequantize_linear(op: Builder, x: Value, scale: Value, zero: Value | None = None, *, axis: int = 1) -> Value:
    """Dequantize 4-, 8-, 16- or 32-bit integers, for the whole tensor or along an axis."""
    step, zero = _parameters(op, widen(scale), zero)
    # The standard op allows int32 no zero point but 0; this one subtracts whatever it is given.
    is_shifted = x.dtype == np.int32 and zero is not None and (zero.constant is None or zero.constant.any())
    if _is_native(op, dtype_of(x)) and not is_shifted:
        return op.DequantizeLinear(x, step, zero, axis=axis).to(scale.dtype)
    codes = x.to(np.int32) if zero is None else x.to(np.int32) - _along(op, zero.to(np.int32), x, axis)
    return (codes.to(np.float32) * _along(op, step, x, axis)).to(scale.dtype)


def _is_native(op: Builder, dtype: Any) -> bool:
    if dtype in _WORDS:
        return runs_natively(op, 21)
    if dtype in _NIBBLES:
        op.require_opset(21)
    return runs_natively(op)


def _parameters(op: Builder, scale: Value, zero: Value | None) -> tuple[Value, Value | None]:
    if not is_single(scale):
        return scale, zero
    if zero is not None and zero.shape != ():
        # onnxruntime cannot reshape 4-bit types.
        zero = scalar(op, zero.to(np.int8) if zero.dtype in _NIBBLES else zero).to(zero.dtype)
    return scalar(op, scale), zero


def _along(op: Builder, parameter: Value, x: Value, axis: int) -> Value:
    """Shape a scalar or a vector so that it broadcasts along an axis of `x`."""
    if parameter.shape == ():
        return parameter
    return op.Reshape(parameter, [-1, *[1] * (-1 - axis if axis < 0 else x.rank - 1 - axis)])


_quantize = hints(source="QuantizeLinear", domain=MICROSOFT)
_quantize.tolerance(lambda outputs: ROUNDS_ACTIVATIONS)
_quantize.inputs(lambda rng, x, scale, zero: hint_quantized(None, scale, zero))
hints(source="DequantizeLinear", domain=MICROSOFT).inputs(lambda rng, x, scale, zero: hint_quantized(x, scale, zero))
