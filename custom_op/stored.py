"""The stored format: the nodes of custom ops, and their canonical IR in the model's metadata."""

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from onnx import AttributeProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from custom_op._attr_values import coerce, frozen
from custom_op._ir_types import AttrType, InputType, OutputType
from custom_op.errors import BindingError, InputError
from custom_op.ir import DOMAIN, Attribute, CanonicalOp, Layout, Port

DOMAIN_VERSION = 1
METADATA_KEY = "custom_op.ir"
FORMAT_VERSION = 2
"""It adds `domain` to an op. A model that needs none is written as version 1, which older releases read."""

# With the dot they are no identifiers, so no op's own attribute can have these names.
COUNT_ATTRIBUTES = ("ports.inputs", "ports.outputs")
_MAX_SLOTS = 1 << 20
_STORED_AS = {
    AttrType.INT: AttributeProto.INT,
    AttrType.FLOAT: AttributeProto.FLOAT,
    AttrType.BOOL: AttributeProto.INT,
    AttrType.STRING: AttributeProto.STRING,
    AttrType.DATA_TYPE: AttributeProto.INT,
    AttrType.TENSOR: AttributeProto.TENSOR,
    AttrType.LIST_INT: AttributeProto.INTS,
    AttrType.LIST_FLOAT: AttributeProto.FLOATS,
    AttrType.LIST_BOOL: AttributeProto.INTS,
    AttrType.LIST_STRING: AttributeProto.STRINGS,
    AttrType.LIST_DATA_TYPE: AttributeProto.INTS,
    AttrType.LIST_LIST_INT: AttributeProto.STRING,
    "VT_LIST_TENSOR": AttributeProto.TENSORS,
}


def encode_attributes(ir: CanonicalOp, attrs: Mapping[str, Any], layout: Layout) -> list[AttributeProto]:
    """Every attribute, defaults included, and the port counts if the op has a dynamic port."""
    types = {attr.name: attr.type for attr in ir.attrs}
    encoded = [
        helper.make_attribute(name, _encode(value, types[name]), attr_type=_STORED_AS[types[name]])
        for name, value in ir.bind_attrs(attrs).items()
    ]
    if any(port.is_dynamic for port in ir.inputs + ir.outputs):
        for name, counts in zip(COUNT_ATTRIBUTES, layout, strict=True):
            encoded.append(helper.make_attribute(name, list(counts), attr_type=AttributeProto.INTS))
    return encoded


def decode_node(
    ir: CanonicalOp, node: NodeProto, tensor_array: Callable[[TensorProto], np.ndarray] = numpy_helper.to_array
) -> tuple[dict[str, Any], Layout]:
    """A stored node's bound attributes and its layout. One that does not fit `ir` is a BindingError."""
    types = {attr.name: attr.type for attr in ir.attrs}
    values = {attr.name: _decode(attr, types.get(attr.name), tensor_array) for attr in node.attribute}
    stored = [values.pop(name, None) for name in COUNT_ATTRIBUTES]
    if stored == [None, None]:
        return ir.bind_attrs(values), ir.layout(len(node.input), len(node.output))
    inputs = _counts(ir, ir.inputs, stored[0], len(node.input))
    return ir.bind_attrs(values), Layout(inputs, _counts(ir, ir.outputs, stored[1], len(node.output)))


def write_ops(model: ModelProto, ops: Iterable[CanonicalOp]) -> None:
    """Replace the model's stored IR; with no ops, remove it."""
    for index in reversed(range(len(model.metadata_props))):
        if model.metadata_props[index].key == METADATA_KEY:
            del model.metadata_props[index]
    if by_name := {op.name: op for op in ops}:
        version = 1 if all(op.domain == DOMAIN for op in by_name.values()) else FORMAT_VERSION
        document = {"format_version": version, "ops": [_to_json(by_name[name]) for name in sorted(by_name)]}
        model.metadata_props.add(key=METADATA_KEY, value=json.dumps(document))


def read_ops(model: ModelProto) -> dict[str, CanonicalOp]:
    text = next((entry.value for entry in model.metadata_props if entry.key == METADATA_KEY), None)
    if text is None:
        return {}
    try:
        document = json.loads(text)
        version = _exactly(int, document["format_version"])
        if version < 1:
            raise ValueError(f"format version {version}")
        if version <= FORMAT_VERSION:
            return {op.name: op for op in map(_from_json, document["ops"])}
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise InputError(
            f"the model's metadata entry '{METADATA_KEY}' is damaged ({type(error).__name__}: {error}); "
            "convert the original model again"
        ) from error
    raise InputError(
        f"the model stores its custom ops in format version {version}, which is newer than the "
        f"version {FORMAT_VERSION} that this onnx-plugin reads; upgrade onnx-plugin"
    )


def _encode(value: Any, attr_type: str) -> Any:
    if attr_type == AttrType.LIST_LIST_INT:
        return json.dumps(value)
    if isinstance(value, list):
        return [_encode(item, attr_type) for item in value]
    if isinstance(value, np.ndarray):
        return numpy_helper.from_array(value)
    if isinstance(value, str):
        return value.encode(errors="surrogateescape")
    return int(value) if isinstance(value, int) else value


def _decode(attr: AttributeProto, attr_type: str | None, tensor_array: Callable[[TensorProto], np.ndarray]) -> Any:
    if attr.type == AttributeProto.TENSOR:
        return tensor_array(attr.t)
    if attr.type == AttributeProto.TENSORS:
        return [tensor_array(tensor) for tensor in attr.tensors]
    try:
        if attr_type == AttrType.LIST_LIST_INT and attr.type == AttributeProto.STRING:
            return json.loads(attr.s)
        return helper.get_attribute_value(attr)
    except (ValueError, RecursionError) as error:
        raise BindingError(f"attribute '{attr.name}' cannot be read: {error}") from error


def _counts(ir: CanonicalOp, ports: tuple[Port, ...], counts: Any, given: int) -> tuple[int, ...]:
    if not (
        isinstance(counts, list)
        and len(counts) == len(ports)
        and all(type(n) is int and (n >= 0 if port.is_dynamic else n == 1) for port, n in zip(ports, counts))  # noqa: B905
        and given <= sum(counts) <= max(given, _MAX_SLOTS)
    ):
        raise BindingError(f"the stored port counts {counts} do not fit the node and the ports of {ir.op_type}")
    return tuple(counts)


def _to_json(op: CanonicalOp) -> dict[str, Any]:
    def port(port: Port) -> dict[str, Any]:
        dtypes = None if port.dtypes is None else [helper.np_dtype_to_tensor_dtype(dtype) for dtype in port.dtypes]
        return {"name": port.name, "kind": port.kind.name.lower(), "dtypes": dtypes, "symbol": port.symbol}

    return {
        "op_type": op.op_type,
        **({} if op.domain == DOMAIN else {"domain": op.domain}),
        "origin": op.origin,
        "inputs": [port(entry) for entry in op.inputs],
        "outputs": [port(entry) for entry in op.outputs],
        "attrs": [vars(attr) for attr in op.attrs],
    }


def _from_json(entry: dict[str, Any]) -> CanonicalOp:
    def port(port: dict[str, Any], kinds: type[InputType] | type[OutputType]) -> Port:
        numbers, symbol = port["dtypes"], port["symbol"]
        return Port(
            _exactly(str, port["name"]),
            kinds[_exactly(str, port["kind"]).upper()],
            None if numbers is None else tuple(np.dtype(helper.tensor_dtype_to_np_dtype(n)) for n in numbers),
            None if symbol is None else _exactly(str, symbol),
        )

    def attribute(attr: dict[str, Any]) -> Attribute:
        name, attr_type = _exactly(str, attr["name"]), _exactly(str, attr["type"])
        default = None if attr["default"] is None else frozen(coerce(attr["default"], attr_type))
        return Attribute(name, attr_type, _exactly(bool, attr["is_required"]), default)

    if entry["origin"] not in ("user", "library", "header"):
        raise ValueError(f"origin {entry['origin']!r}")
    return CanonicalOp(
        _exactly(str, entry["op_type"]),
        entry["origin"],
        tuple(port(item, InputType) for item in entry["inputs"]),
        tuple(port(item, OutputType) for item in entry["outputs"]),
        tuple(map(attribute, entry["attrs"])),
        _exactly(str, entry.get("domain", DOMAIN)),
    )


def _exactly(kind: type, value: Any) -> Any:
    if type(value) is not kind:
        raise TypeError(f"{value!r} is not {kind.__name__}")
    return value
