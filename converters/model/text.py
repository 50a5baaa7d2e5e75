"""Models as text: protobuf's text format, JSON, and ONNX's own syntax."""

import codecs
import re
from itertools import accumulate
from pathlib import Path

import onnx
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError
from onnx import ModelProto

from converters.model.limits import MAX_SUBGRAPH_DEPTH
from custom_op.errors import InputError

_FORMATS = {
    **dict.fromkeys([".onnxtxt", ".onnxtext"], "onnxtxt"),
    **dict.fromkeys([".textproto", ".txtpb", ".prototxt", ".pbtxt"], "textproto"),
    **dict.fromkeys([".json", ".onnxjson"], "json"),
}
_BRACKETS = re.compile(r"""[(){}\[\]]|"(?:[^"\\]++|\\.)*+"?|#[^\n]*""", re.DOTALL)
_STEPS = {"(": 1, "{": 1, "[": 1, ")": -1, "}": -1, "]": -1}


def text_format_of(path: Path) -> str | None:
    """The text format that a file's name stands for, as in `onnx.load`. None for a binary model."""
    return _FORMATS.get(path.suffix.lower())


def parse_text(data: bytes, form: str) -> ModelProto:
    """The model in a text file's bytes."""
    try:
        text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
        # The parsers recurse, and onnx's would overflow the stack. A level of subgraphs takes up to five brackets.
        depths = accumulate(_STEPS.get(match[0], 0) for match in _BRACKETS.finditer(text))
        if max(depths, default=0) > 5 * (MAX_SUBGRAPH_DEPTH + 3):
            raise RecursionError
        if form == "onnxtxt":
            return onnx.parser.parse_model(text)
        if form == "json":
            return json_format.Parse(text, ModelProto())
        return text_format.Parse(text, ModelProto())
    except RecursionError as error:
        raise InputError(f"it is nested too deep: the limit is {MAX_SUBGRAPH_DEPTH} levels of subgraphs") from error
    except _PARSE_ERRORS as error:
        detail = error.args[0].decode(errors="replace") if error.args and type(error.args[0]) is bytes else str(error)
        raise InputError(f"it is not a valid ONNX model in {form} format: {' '.join(detail.split())[:300]}") from error


def print_text(proto: ModelProto, form: str) -> bytes:
    """The model as a text file."""
    return onnx.serialization.registry.get(form).serialize_proto(proto)


# onnx's native parser lets the C++ library's own exceptions through, on a number out of range for one.
_PARSE_ERRORS = (
    onnx.parser.ParseError,
    json_format.Error,
    text_format.Error,
    DecodeError,
    ValueError,
    TypeError,
    IndexError,
    RuntimeError,
)
