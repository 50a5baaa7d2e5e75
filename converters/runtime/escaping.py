"""Strings that are not UTF-8, such as class labels in Latin-1, which onnxruntime's Python binding cannot hand over.

Inside onnxruntime, a character of a private plane stands in for each stray byte. Outside it is a lone surrogate, as in
the strings of a weight.
"""

from collections.abc import MutableSequence
from typing import Any

import numpy as np
from onnx import FunctionProto, GraphProto, ModelProto

from converters.model import walk_nodes, walk_tensors

_STAND_INS = {0xDC00 + byte: 0x10FE00 + byte for byte in range(0x80, 0x100)}
_SURROGATES = {stand_in: surrogate for surrogate, stand_in in _STAND_INS.items()}


def escape_model(data: bytes) -> bytes:
    """A serialized model with stand-ins in all its string attributes and tensors."""
    model = ModelProto.FromString(data)
    for tensor in walk_tensors(model):
        _escape_each(tensor.string_data)
    scopes: list[GraphProto | FunctionProto] = [model.graph, *model.functions]
    attributes = [attribute for scope in scopes for node in walk_nodes(scope) for attribute in node.attribute]
    attributes += [default for function in model.functions for default in function.attribute_proto]
    for attribute in attributes:
        _escape_each(attribute.strings)
        if attribute.s:
            attribute.s = _escaped(attribute.s)
    return model.SerializeToString()


def restore(value: Any) -> Any:
    """An output of an escaped model, without the stand-ins."""
    if isinstance(value, str):
        return value.translate(_SURROGATES)
    if isinstance(value, list):
        return [restore(item) for item in value]
    if isinstance(value, dict):
        return {restore(key): restore(item) for key, item in value.items()}
    if isinstance(value, np.ndarray) and value.dtype == object:
        return np.array(restore(value.ravel().tolist()), dtype=object).reshape(value.shape)
    return value


def _escape_each(strings: MutableSequence[bytes]) -> None:
    strings[:] = [_escaped(string) for string in strings]


def _escaped(string: bytes) -> bytes:
    return string.decode(errors="surrogateescape").translate(_STAND_INS).encode()
