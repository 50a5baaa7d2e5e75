"""The `source` of `parse_operator`: a node's fields as attributes, with its own attributes as one JSON string."""

import json
from typing import Any

import numpy as np
from google.protobuf.message import Message
from onnx import AttributeProto, TensorProto, numpy_helper

from onnx_plugin.node import NodeHandle, TensorReader
from onnx_plugin.operator import OperatorHandle

_VALUE_FIELDS = {
    AttributeProto.FLOAT: "f",
    AttributeProto.INT: "i",
    AttributeProto.STRING: "s",
    AttributeProto.FLOATS: "floats",
    AttributeProto.INTS: "ints",
    AttributeProto.STRINGS: "strings",
}
_ESCAPES = {ord(char): f"\\{letter}" for char, letter in zip("\n\r\t\"'\\", "nrt\"'\\", strict=True)}
_C_ESCAPED = [_ESCAPES.get(byte, chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}") for byte in range(256)]
_LONGEST_FLOAT_TEXT = 9


def source_operator(node: NodeHandle, tensor_array: TensorReader) -> OperatorHandle:
    proto = node.proto
    entries = [_message(attribute, tensor_array) for attribute in proto.attribute]
    fields = {
        "input": list(proto.input),
        "output": list(proto.output),
        "name": node.name,
        "op_type": node.origin_type,
        "domain": proto.domain,
        "doc_string": proto.doc_string,
        "attribute": json.dumps({"attribute": entries}, indent=2, sort_keys=True),
    }
    return OperatorHandle(node.name, node.origin_type, {name: value for name, value in fields.items() if value})


def _message(message: Message, tensor_array: TensorReader) -> dict[str, Any]:
    if isinstance(message, TensorProto) and message.data_location == TensorProto.EXTERNAL:
        message = numpy_helper.from_array(tensor_array(message), message.name)
    fields = {described.name for described, _ in message.ListFields()}
    if isinstance(message, AttributeProto) and message.type in _VALUE_FIELDS:
        fields.add(_VALUE_FIELDS[message.type])  # a zero keeps its key
    return {name: _field(getattr(message, name), tensor_array) for name in fields}


def _field(value: Any, tensor_array: TensorReader) -> Any:
    if isinstance(value, Message):
        return _message(value, tensor_array)
    if isinstance(value, bytes):
        return "".join(_C_ESCAPED[byte] for byte in value)
    if isinstance(value, float):
        # Graph Engine's plugins expect the short text; where it would lose digits they get the number.
        text = f"{value:g}"
        exact = np.array_equal(np.float32(text), np.float32(value), equal_nan=True)
        return text if exact and len(text) <= _LONGEST_FLOAT_TEXT else value
    if isinstance(value, str | int):
        return value
    return [_item(item, tensor_array) for item in value]


def _item(item: Any, tensor_array: TensorReader) -> Any:
    if isinstance(item, Message):
        return _message(item, tensor_array)
    return item.decode("utf-8", "surrogateescape") if isinstance(item, bytes) else item
