"""Graph Engine's common ops in standard ONNX, with its names for ports and attributes.

Only what is listed here is served: many of its ops share a name with an ONNX op that means something else.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from custom_op.dtypes import DataType
from onnx_plugin.builder.core import Builder
from onnx_plugin.builder.values import Value
from onnx_plugin.declining import Decline
from onnx_plugin.semantics.facts import is_integer


def _unary(onnx_name: str) -> Callable[..., Value]:
    return lambda op, x: getattr(op, onnx_name)(x)


def _binary(onnx_name: str) -> Callable[..., Value]:
    return lambda op, x1, x2: getattr(op, onnx_name)(x1, x2)


def _static(value: Any, port: str) -> Any:
    """The numbers of an input that ONNX wants as an attribute."""
    array = value.constant if isinstance(value, Value) else np.asarray(value)
    if array is None:
        raise Decline(f"the input '{port}' must be a constant")
    return array.reshape(-1).tolist()


def _axis(value: Any, port: str) -> int:
    if len(axes := _static(value, port)) != 1:
        raise Decline(f"'{port}' must hold one axis, not {axes}")
    return int(axes[0])


def _tensor(op: Builder, given: Any, like: Any) -> Value:
    return given if isinstance(given, Value) else op.constant(given, like.dtype)


def _affine(x: Value, scale: float, shift: float = 0.0) -> Value:
    scaled = x if scale == 1 else x * scale
    return scaled if shift == 0 else scaled + shift


def _exp(op: Builder, x: Value, *, base: float = -1.0, scale: float = 1.0, shift: float = 0.0) -> Value:
    return op.Exp(_affine(_affine(x, scale, shift), 1 if base == -1 else math.log(base)))


def _log(op: Builder, x: Value, *, base: float = -1.0, scale: float = 1.0, shift: float = 0.0) -> Value:
    return _affine(op.Log(_affine(x, scale, shift)), 1 if base == -1 else 1 / math.log(base))


def _elu(op: Builder, x: Value, *, alpha: float = 1.0, scale: float = 1.0, input_scale: float = 1.0) -> Value:
    negative = op.Elu(x, alpha=alpha) if input_scale == 1 else alpha * (op.Exp(x * input_scale) - 1)
    return _affine(negative if input_scale == 1 else op.Where(x > 0, x, negative), scale)


def _prelu(op: Builder, x: Value, weight: Any) -> Value:
    """A vector of slopes runs along the channels, where ONNX would broadcast it along the last axis."""
    slope = _tensor(op, weight, x)
    return op.PRelu(x, op.Reshape(slope, [-1] + [1] * (x.rank - 2)) if slope.rank == 1 and x.rank > 2 else slope)


def _softplus(op: Builder, x: Value, *, beta: float = 1.0, threshold: float = 20.0) -> Value:
    return op.Where(x * beta > threshold, x, op.Softplus(x * beta) / beta)


def _softmax(op: Builder, x: Value, *, axes: Sequence[int] = (-1,), half_to_float: bool = False) -> Value:
    return op.Softmax(x.to(np.float32) if half_to_float else x, axis=_axis(axes, "axes"))


def _select(op: Builder, condition: Value, x1: Any, x2: Any) -> Value:
    """A vector of conditions picks whole rows."""
    rank = max((x.rank for x in (x1, x2) if isinstance(x, Value)), default=0)
    rows = condition.rank == 1 and rank > 1
    return op.Where(op.Reshape(condition, [-1] + [1] * (rank - 1)) if rows else condition, x1, x2)


def _mod(op: Builder, x1: Any, x2: Any) -> Value:
    """The remainder of a division that truncates."""
    dtype = (x1 if isinstance(x1, Value) else x2).dtype
    # onnxruntime takes an integer fmod through doubles, which loses the low bits of a large int64.
    return op.Sub(x1, op.Div(x1, x2) * x2) if dtype is not None and is_integer(dtype) else op.Mod(x1, x2, fmod=1)


def _product(op: Builder, x1: Any, x2: Any, flip1: bool, flip2: bool, bias: Any = None, offsets: bool = False) -> Value:
    def flipped(x: Value) -> Value:
        return op.Transpose(x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])

    if offsets:
        raise Decline("offset_x and offset_w belong to quantized products, which have no mapping here")
    a, b = _tensor(op, x1, x2), _tensor(op, x2, x1)
    product = (flipped(a) if flip1 else a) @ (flipped(b) if flip2 else b)
    return product if op._own(bias) is None else product + _tensor(op, bias, product).to(product.dtype)


def _matmul(
    op: Builder,
    x1: Any,
    x2: Any,
    bias: Any = None,
    offset_w: Any = None,
    *,
    transpose_x1: bool = False,
    transpose_x2: bool = False,
    offset_x: int = 0,
) -> Value:
    return _product(op, x1, x2, transpose_x1, transpose_x2, bias, op._own(offset_w) is not None or offset_x != 0)


def _batch_matmul(
    op: Builder,
    x1: Any,
    x2: Any,
    bias: Any = None,
    offset_w: Any = None,
    *,
    adj_x1: bool = False,
    adj_x2: bool = False,
    offset_x: int = 0,
) -> Value:
    return _product(op, x1, x2, adj_x1, adj_x2, bias, op._own(offset_w) is not None or offset_x != 0)


def _gemm(
    op: Builder, a: Any, b: Any, c: Any, alpha: Any, beta: Any, *, transpose_a: bool = False, transpose_b: bool = False
) -> Value:
    product = _product(op, a, b, transpose_a, transpose_b)
    operands = _tensor(op, a, b), _tensor(op, b, a), _tensor(op, c, product)
    factors = {"alpha": _factor(alpha, product), "beta": _factor(beta, product)}
    if any(each.shape is not None and len(each.shape) != 2 for each in operands[:2]):
        op.warn("Graph Engine's GEMM takes only matrices, so for other ranks it is written as MatMul, Mul and Add")
    elif None not in factors.values() and _fits_gemm(*operands, product):
        return op.Gemm(*operands, transA=transpose_a, transB=transpose_b, **factors)
    return op.Add(product * alpha, operands[2] * beta)


def _factor(given: Any, product: Value) -> float | None:
    """As an attribute of Gemm, which is a float32."""
    array = given.constant if isinstance(given, Value) else np.asarray(given, product.dtype)
    if array is None or array.size != 1 or array.ndim > 2 or (number := array.item()) != float(np.float32(number)):
        return None
    return float(number)


def _fits_gemm(a: Value, b: Value, c: Value, product: Value) -> bool:
    """Gemm broadcasts `c` to the product, but not the product to `c`."""
    if a.shape is None or b.shape is None or c.shape is None or product.dtype is None or product.dtype.kind != "f":
        return False
    sizes = zip(c.shape[::-1], (product.shape or ())[::-1], strict=False)
    return c.rank <= 2 and all(own in (1, other) or (type(other) is int and other > 1) for own, other in sizes)


def _bias_add(op: Builder, x: Value, bias: Any, *, data_format: str = "NHWC") -> Value:
    if data_format not in ("NHWC", "NDHWC", "NCHW", "NCDHW"):
        raise Decline(f"BiasAdd has no data_format {data_format!r}")
    return x + (bias if data_format.endswith("C") else op.Reshape(_tensor(op, bias, x), [-1] + [1] * (x.rank - 2)))


def _concat(op: Builder, x: Sequence[Value], concat_dim: Any) -> Value:
    if not isinstance(x, list | tuple):
        raise TypeError(f"the input 'x' takes a list of tensors, not {x!r}; Concat has concat_dim first, ConcatV2 last")
    return op.Concat(*x, axis=_axis(concat_dim, "concat_dim"))


def _split(op: Builder, x: Value, split_dim: Any, y_num: int, num_split: int, sizes: Any = None) -> list[Value]:
    if not isinstance(x, Value) or y_num != num_split:
        raise TypeError(f"a split needs a tensor 'x' and y_num equal to num_split, not {x!r}, {y_num} and {num_split}")
    axis = _axis(split_dim, "split_dim")
    length = x.dim(axis)
    if sizes is None:
        if isinstance(length, int) and length % num_split:
            raise Decline(f"a size of {length} does not split into {num_split} equal parts")
        parts = [length // num_split] * num_split
    else:
        listed = _static(sizes, "size_splits")
        parts = [length - (sum(listed) + 1) if size == -1 else size for size in listed]
    return list(op.Split(x, parts, axis=axis, outputs=num_split))


def _reshape(op: Builder, x: Value, shape: Any) -> Value:
    """Graph Engine's versions differ on what a 0 means. A computed one counts as a size, and fits only an empty `x`."""
    if isinstance(shape, Value) and not shape.is_constant:
        return op.Reshape(x, shape.to(np.int64), allowzero=1)
    target = _static(shape, "shape")
    if 0 in target:
        raise Decline(f"the shape {target} holds a 0, which is ambiguous; give the size itself")
    return op.Reshape(x, np.array(target, np.int64))


def _reduction(onnx_name: str) -> Callable[..., Value]:
    def reduce(op: Builder, x: Value, axes: Any, *, keep_dims: bool = False) -> Value:
        if not (listed := _static(axes, "axes")):
            raise Decline("Graph Engine's versions differ on what empty axes mean; list the axes")
        result: Value = getattr(op, onnx_name)(x, axes=listed, keepdims=keep_dims)
        return result

    return reduce


_SAME_UNARY = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Floor Gelu HardSwish Identity IsInf Mish Neg
    Reciprocal Relu Round Selu Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Tan Tanh"""
_RENAMED_UNARY = {"IsNan": "IsNaN", "LogicalNot": "Not", "Rint": "Round", "TensorMove": "Identity"}
_RENAMED_BINARY = {
    "AddV2": "Add",
    "GreaterEqual": "GreaterOrEqual",
    "LessEqual": "LessOrEqual",
    "LogicalAnd": "And",
    "LogicalOr": "Or",
    "Maximum": "Max",
    "Minimum": "Min",
}

OPS: dict[str, Callable[..., Any]] = {
    **{name: _unary(name) for name in _SAME_UNARY.split()},
    **{name: _unary(onnx_name) for name, onnx_name in _RENAMED_UNARY.items()},
    **{name: _binary(name) for name in ("Add", "Equal", "Greater", "Less", "Mul", "Pow", "Sub")},
    **{name: _binary(onnx_name) for name, onnx_name in _RENAMED_BINARY.items()},
    **{name: _reduction(name) for name in ("ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum")},
    "AddN": lambda op, x, *, N=None: functools.reduce(op.Add, x),
    "Adds": lambda op, x, *, value: x + value,
    "Axpy": lambda op, x1, x2, *, alpha: op.Add(x1, op.Mul(x2, alpha)),
    "Cast": lambda op, x, *, dst_type: x.to(DataType(dst_type)),
    "ClipByValue": lambda op, x, clip_value_min, clip_value_max: op.Max(op.Min(x, clip_value_max), clip_value_min),
    "Div": lambda op, x1, x2: x1 / x2,
    "DivNoNan": lambda op, x1, x2: op.Where(_tensor(op, x2, x1) == 0, 0, x1 / x2),
    "Exp": _exp,
    "FloorDiv": lambda op, x1, x2: x1 // x2,
    "FloorMod": lambda op, x1, x2: x1 % x2,
    "Log": _log,
    "Mod": _mod,
    "Muls": lambda op, x, *, value: x * value,
    "NotEqual": lambda op, x1, x2: ~op.Equal(x1, x2),
    "Power": lambda op, x, *, power=1.0, scale=1.0, shift=0.0: _affine(x, scale, shift) ** power,
    "RealDiv": lambda op, x1, x2: x1 / x2,
    "Rsqrt": lambda op, x: op.Reciprocal(op.Sqrt(x)),
    "Select": _select,
    "SelectV2": lambda op, condition, then, else_: op.Where(condition, then, else_),
    "Square": lambda op, x: x * x,
    "SquaredDifference": lambda op, x1, x2: (difference := op.Sub(x1, x2)) * difference,
    "Elu": _elu,
    "FastGelu": lambda op, x: x * op.Sigmoid(x * 1.702),
    "GeluV2": lambda op, x, *, approximate="none": op.Gelu(x, approximate=approximate),
    "HardSigmoid": lambda op, input_x, *, alpha=1 / 6, beta=0.5: op.HardSigmoid(input_x, alpha=alpha, beta=beta),
    "LeakyRelu": lambda op, x, *, negative_slope=0.0: op.LeakyRelu(x, alpha=negative_slope),
    "LogSoftmaxV2": lambda op, logits, *, axes=(-1,): op.LogSoftmax(logits, axis=_axis(axes, "axes")),
    "PRelu": _prelu,
    "Relu6": lambda op, x: op.Clip(x, 0, 6),
    "SoftmaxV2": _softmax,
    "SoftplusV2": _softplus,
    "Swish": lambda op, x, *, scale=1.0: x * op.Sigmoid(_affine(x, scale)),
    "BatchMatMul": lambda op, x1, x2, *, adj_x1=False, adj_x2=False: _product(op, x1, x2, adj_x1, adj_x2),
    "BatchMatMulV2": _batch_matmul,
    "BiasAdd": _bias_add,
    "GEMM": _gemm,
    "MatMul": _matmul,
    "MatMulV2": _matmul,
    "Concat": lambda op, concat_dim, x, *, N=1: _concat(op, x, concat_dim),
    "ConcatD": lambda op, x, *, concat_dim, N=1: _concat(op, x, concat_dim),
    "ConcatV2": lambda op, x, concat_dim, *, N=1: _concat(op, x, concat_dim),
    "ExpandDims": lambda op, x, axis: op.Unsqueeze(x, [_axis(axis, "axis")]),
    "Reshape": _reshape,
    "Split": lambda op, split_dim, x, y_num, *, num_split: _split(op, x, split_dim, y_num, num_split),
    "SplitD": lambda op, x, y_num, *, split_dim, num_split: _split(op, x, split_dim, y_num, num_split),
    "SplitV": lambda op, x, size_splits, split_dim, y_num, *, num_split: _split(
        op, x, split_dim, y_num, num_split, size_splits
    ),
    "Transpose": lambda op, x, perm: op.Transpose(x, perm=_static(perm, "perm")),
}
