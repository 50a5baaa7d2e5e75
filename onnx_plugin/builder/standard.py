"""The way of a standard op from `op.Name(...)` to a checked node."""

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from onnx import GraphProto, TensorProto, numpy_helper

from custom_op.dtypes import DataType
from custom_op.errors import BindingError
from custom_op.ir import CanonicalOp, TensorType
from onnx_plugin.builder import control
from onnx_plugin.builder.literals import exact_array, typed_inputs
from onnx_plugin.builder.values import Value
from onnx_plugin.semantics.facts import Facts, facts_of, onnx_dtype
from onnx_plugin.semantics.history import HISTORY, StandardNode
from onnx_plugin.semantics.inference import infer_node
from onnx_plugin.semantics.schemas import Fit, fit, newest_op, versions

if TYPE_CHECKING:
    from onnx_plugin.builder.core import Builder


def call(op: "Builder", op_type: str, /, *args: Any, outputs: int | None = None, **keywords: Any) -> Any:
    results = emit(op, op_type, args, keywords, outputs)
    return results[0] if outputs is None and len(results) == 1 and op_type != "Split" else tuple(results)


def emit(
    op: "Builder", op_type: str, args: Sequence[Any], keywords: Mapping[str, Any], count: int | None
) -> list[Value]:
    """`count` is the number of outputs; without it the op gives its required ones."""
    ir = newest_op(op_type)
    op._require(op.opset, "writing standard ops")
    given, attrs = sort_arguments(ir, args, keywords)
    if op_type == "Constant":
        return [_constant(op, ir, attrs)]
    if len(given) > len(ir.inputs):
        ir.layout(len(given), 0)
    ports = [ir.inputs[min(index, len(ir.inputs) - 1)] for index in range(len(given))]
    inputs = typed_inputs(op, op_type, ports, [op._own(each) for each in given])
    while inputs and inputs[-1] is None:
        inputs.pop()
    if op_type == "Slice":
        inputs = _with_axes(op, inputs)
    if any(callable(value) or isinstance(value, GraphProto) for value in attrs.values()) and op_type in control.OPS:
        return control.emit(op, op_type, inputs, attrs, count)
    if attrs:
        bound = ir.bind_attrs(attrs)
        attrs = {name: bound[name] for name in attrs}
    fewest, most = _output_range(op_type)
    if count is not None and not fewest <= count <= most:
        raise BindingError(f"{op_type} has {fewest} to {most} outputs, not {count}")
    if op_type in op._site.expansions:
        return _expand(op, op_type, inputs, ir.bind_attrs(attrs))[: count or fewest]
    node = StandardNode(op_type, inputs, attrs, count, versions(op_type)[0].since_version)
    if op_type in HISTORY and (down := HISTORY[op_type].down) and (results := down(op, node)) is not None:
        return list(results)
    return _record(op, node, node.outputs or fewest)


def _with_axes(op: "Builder", inputs: list[Value | None]) -> list[Value | None]:
    """ONNX lets a Slice leave out its axes, but tinygrad raises then."""
    x, starts, ends, axes, steps = [*inputs, *[None] * 5][:5]
    if starts is None or ends is None or axes is not None:
        return inputs
    bounds = [each for each in (starts, ends, steps) if each is not None]
    lengths = (each.shape[0] for each in bounds if each.shape)
    count = next((each for each in lengths if isinstance(each, int)), None)
    dtype = next((each.dtype for each in bounds if each.dtype is not None), None)
    axes = op.Range(0, op.Size(starts), 1) if count is None else op.constant(list(range(count)), dtype)
    return [x, starts, ends, op.CastLike(axes, starts) if dtype is None else axes.to(dtype), *inputs[4:]]


def _expand(op: "Builder", op_type: str, inputs: Sequence[Value | None], attrs: Mapping[str, Any]) -> list[Value]:
    expansion = op._site.expansions.pop(op_type)  # it may itself emit a plainer node of the op
    results = expansion(op, *inputs, **attrs)
    op._site.expansions[op_type] = expansion
    return list(results) if isinstance(results, tuple | list) else [results]


def _record(op: "Builder", node: StandardNode, count: int) -> list[Value]:
    """An op that the opset lacks is written in a later one. The conversion then expands it, or raises the opset."""
    op_type, opset = node.op_type, max(op.opset, node.opset)
    facts = [each if each is None else each._facts for each in node.inputs]
    if not all(each is None or each.is_typed for each in facts):
        facts = _borrow_dtypes(newest_op(op_type), facts)
    if node.attrs or _input_became_attribute(op_type):
        fitted = fit(op_type, opset, facts, node.attrs)
    else:
        fitted = _plain_fit(op_type, opset, tuple([each and facts_of(each.type) for each in facts]))
    if opset == op.opset:
        op._require(fitted.schema.since_version, f"this use of {op_type}")
    opset = max(opset, fitted.schema.since_version)
    results = infer_node(fitted.schema, op_type, fitted.attributes, facts[: fitted.input_count], count)
    return op._record(op_type, opset, node.inputs[: fitted.input_count], results, fitted.attributes)


@functools.lru_cache(maxsize=4096)
def _plain_fit(op_type: str, opset: int, inputs: tuple[Facts | None, ...]) -> Fit:
    return fit(op_type, opset, inputs, {})


@functools.cache
def _input_became_attribute(op_type: str) -> bool:
    return len(versions(op_type)[0].inputs) < len(newest_op(op_type).inputs)


@functools.cache
def _output_range(op_type: str) -> tuple[int, int]:
    schema = versions(op_type)[-1]
    return max(schema.min_output, 1), schema.max_output


def _borrow_dtypes(ir: CanonicalOp, inputs: Sequence[Facts | None]) -> list[Facts | None]:
    """An input of unknown dtype must have that of a port with the same type constraint."""
    symbols = [ir.inputs[min(index, len(ir.inputs) - 1)].symbol for index in range(len(inputs))]
    known = {
        symbol: each.dtype for symbol, each in zip(symbols, inputs, strict=True) if symbol and each and each.is_typed
    }
    return [
        facts_of(TensorType(known[symbol], each.shape)) if each and not each.is_typed and symbol in known else each
        for symbol, each in zip(symbols, inputs, strict=True)
    ]


def sort_arguments(
    ir: CanonicalOp, args: Sequence[Any], keywords: Mapping[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """A keyword is an attribute, or names its own input slot."""
    inputs, attrs = list(args), {}
    if len(inputs) == 1 and ir.inputs and ir.inputs[0].is_dynamic and isinstance(inputs[0], list | tuple):
        inputs = list(inputs[0])
    for name, value in keywords.items():
        if value is None and any(each.name == name for each in ir.attrs):
            continue
        slot = next((index for index, port in enumerate(ir.inputs) if port.name.lower() == name.lower()), None)
        if slot is None or any(each.name == name for each in ir.attrs):
            attrs[name] = _attribute_value(ir, name, value)
            continue
        inputs += [None] * (slot + 1 - len(inputs))
        if inputs[slot] is not None:
            raise BindingError(f"{ir.op_type} got its input {name!r} both by position and by name")
        inputs[slot : slot + 1] = value if ir.inputs[slot].is_dynamic and _is_list_of_values(value) else [value]
    return inputs, attrs


def _is_list_of_values(given: Any) -> bool:
    return isinstance(given, list | tuple) and any(isinstance(item, Value) for item in given)


def _attribute_value(ir: CanonicalOp, name: str, value: Any) -> Any:
    if isinstance(value, Value) or _is_list_of_values(value):
        ir.bind_attrs({name: 0} if all(each.name != name for each in ir.attrs) else {})
        raise BindingError(
            f"attribute {name!r} of {ir.op_type} must be known now, but a Value is known only at run time"
        )
    if isinstance(value, np.dtype | DataType | type):
        return onnx_dtype(value)
    if isinstance(value, TensorProto):
        value = numpy_helper.to_array(value)
    if name == "value" and ir.op_type == "ConstantOfShape":
        return exact_array(value, None).reshape(-1)
    return value


def _constant(op: "Builder", ir: CanonicalOp, attrs: Mapping[str, Any]) -> Value:
    bound = ir.bind_attrs(attrs)
    if len(bound) != 1:
        raise BindingError(f"Constant takes exactly one value, not {sorted(bound)}")
    [(name, value)] = bound.items()
    return op.constant(value, np.float32 if name.startswith("value_float") else None)
