"""Graph Engine's ops inside a pattern, where no rank is known and any input may be a placeholder."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from custom_op.dtypes import DataType
from onnx_plugin.builder.core import Builder
from onnx_plugin.builder.tracing import Keyword, PatternNode
from onnx_plugin.builder.values import Value
from onnx_plugin.ge_compat.ops import OPS
from onnx_plugin.patterns import Producer

_REDUCTIONS = ("ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum")

ATTRIBUTES: dict[str, dict[str, str]] = {
    **{name: {"keep_dims": "keepdims"} for name in _REDUCTIONS},
    **{name: {"axes": "axis"} for name in ("LogSoftmaxV2", "SoftmaxV2")},
    "Cast": {"dst_type": "to"},
    "ConcatD": {"concat_dim": "axis"},
    "Elu": {"alpha": "alpha"},
    "GEMM": {"transpose_a": "transA", "transpose_b": "transB"},
    "GeluV2": {"approximate": "approximate"},
    "HardSigmoid": {"alpha": "alpha", "beta": "beta"},
    "LeakyRelu": {"negative_slope": "alpha"},
}
"""By op, the attributes that are one of the ONNX node's."""


def _product(op: Builder, x1: Value, x2: Value, bias: Any = None, offset_w: Any = None, **flags: Any) -> Value:
    a, b = (
        op.Transpose(x, perm=Keyword("perm")) if flags.get(f"transpose_{port}") or flags.get(f"adj_{port}") else x
        for port, x in (("x1", x1), ("x2", x2))
    )
    return a @ b if bias is None else a @ b + bias


def _gemm(
    op: Builder, a: Any, b: Any, c: Any, alpha: Any, beta: Any, *, transpose_a: bool = False, transpose_b: bool = False
) -> Value:
    return op.Gemm(a, b, c, alpha=alpha, beta=beta, transA=transpose_a, transB=transpose_b)


def _reduction(name: str, op: Builder, x: Value, axes: Any, *, keep_dims: bool = False) -> Any:
    return getattr(op, name)(x, axes, keepdims=keep_dims)


_FORMS: dict[str, Callable[..., Any]] = {
    **OPS,
    **dict.fromkeys(("BatchMatMul", "BatchMatMulV2", "MatMul", "MatMulV2"), _product),
    **{name: functools.partial(_reduction, name) for name in _REDUCTIONS},
    "Cast": lambda op, x, *, dst_type=DataType.DT_FLOAT: op.Cast(x, to=DataType(dst_type)),
    "ExpandDims": lambda op, x, axis: op.Unsqueeze(x, axis),
    "GEMM": _gemm,
    "PRelu": lambda op, x, weight: op.PRelu(x, weight),
    "Reshape": lambda op, x, shape: op.Reshape(x, shape),
    "Select": lambda op, condition, x1, x2: op.Where(condition, x1, x2),
    "Transpose": lambda op, x, perm: op.Transpose(x, perm=perm),
}


def trace_op(op: Builder, op_type: str, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Of the nodes that an op is spelt in, the last goes by its name and the others by none."""
    trace = op._site.trace
    assert trace is not None
    inputs = [each if _is_no_number(each) or op_type.startswith("Split") else op.constant(each) for each in args]
    first, trace.is_inside_op = len(trace.nodes), True
    try:
        result = _FORMS[op_type](op, *inputs, **keywords)
    finally:
        trace.is_inside_op = False
    for node in trace.nodes[first:]:
        node.alias = op_type if node is trace.nodes[-1] else ""
    trace.nodes[-1].free, trace.nodes[-1].keywords = list(ATTRIBUTES.get(op_type, {}).values()), keywords
    return result


def means_the_same(node: PatternNode, found: Producer) -> bool:
    """Whether the ONNX node that was found computes what Graph Engine's op would. That may depend on ranks."""
    ranks = [None if each is None or each.shape is None else len(each.shape) for each in found.inputs]
    if node.alias == "PRelu":  # a vector of slopes runs along another axis
        return ranks[1] not in (None, 1) or ranks[0] in (0, 1, 2)
    if node.alias == "Select":  # a vector of conditions picks rows
        return ranks[0] not in (None, 1) or set(ranks[1:]) <= {0, 1}
    if node.alias == "" and node.op_type == "Transpose":  # of a product's operand
        perm = found.attrs["perm"] or []
        return bool(perm == [*range(len(perm) - 2), len(perm) - 1, len(perm) - 2])
    return True


def required_inputs(op_type: str) -> int:
    parameters = list(inspect.signature(OPS[op_type]).parameters.values())[1:]
    return sum(each.kind is each.POSITIONAL_OR_KEYWORD and each.default is each.empty for each in parameters)


def _is_no_number(given: Any) -> bool:
    items = given if isinstance(given, list | tuple) else [given]
    return any(each is None or isinstance(each, Value) for each in items)
