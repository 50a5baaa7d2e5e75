"""Reading a model from a file or a ModelProto."""

import os
from io import FileIO
from pathlib import Path

from google.protobuf.message import DecodeError
from onnx import ModelProto

from converters.model.calls import check_expansion
from converters.model.diagnosis import recognize
from converters.model.external import attach_external_data
from converters.model.limits import MAX_SUBGRAPH_DEPTH
from converters.model.skim import skim
from converters.model.source import Source, open_regular
from converters.model.tensors import walk_tensors
from converters.model.text import parse_text, text_format_of
from converters.model.weights import Model, Weights
from converters.model.wire import TruncatedError, Wire, WireError
from custom_op.errors import InputError

# A file up to this size is parsed whole: skimming it would save nothing worth an open file.
_SMALL_FILE = 1 << 20


def read_model(source: str | os.PathLike[str] | ModelProto, *, need_weights: bool = True) -> Model:
    """Reads a model's graph, and leaves its large tensors on disk. A ModelProto is copied.

    Without `need_weights`, external data that is missing or short is an error only when its values are asked for.
    """
    if isinstance(source, ModelProto):
        return _adopt(source)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"a model is a path or an onnx.ModelProto, not {type(source).__name__}")
    path = Path(source)
    try:
        if path.is_dir():
            models = sorted(path.glob("*.onnx"))
            raise InputError("it is a directory; name a model file" + (f", such as '{models[0]}'" if models else ""))
        weights = Weights()
        with open_regular(path) as file:
            proto = _parse(path, file, weights)
        attach_external_data(proto, path, weights, need_weights=need_weights)
        check_expansion(proto)
    except OSError as error:
        raise InputError(f"cannot read '{path}': {error.strerror}") from error
    except InputError as error:
        raise InputError(f"cannot read '{path}': {error}") from error
    return Model(proto, weights, path.absolute())


def _adopt(original: ModelProto) -> Model:
    if not original.HasField("graph"):
        raise InputError("the ModelProto is empty: it has no graph")
    for _ in walk_tensors(original):  # The walk refuses nesting so deep that copying could overflow the stack.
        pass
    check_expansion(original)
    proto = ModelProto()
    proto.CopyFrom(original)
    return Model(proto, Weights())


def _parse(path: Path, file: FileIO, weights: Weights) -> ModelProto:
    head = file.read(1024)
    file.seek(0)
    try:
        form = text_format_of(path)
        proto = parse_text(file.readall(), form) if form else _parse_binary(path, file, weights)
        if not proto.HasField("graph"):
            raise InputError("it holds no graph, so it is truncated or not an ONNX model")
    except InputError:
        if verdict := recognize(head):
            raise InputError(f"the file is {verdict}") from None
        raise
    return proto


def _parse_binary(path: Path, file: FileIO, weights: Weights) -> ModelProto:
    source = Source(Path(os.path.realpath(path)), file, hold=True)
    wire = Wire(lambda offset, length: source.read(offset, min(length, source.size - offset)).tobytes())
    try:
        if source.size <= _SMALL_FILE:
            return ModelProto.FromString(file.readall())
        source.settle()
        return ModelProto.FromString(skim(wire, source, weights))
    except (DecodeError, WireError) as error:
        raise InputError(_explain(wire, source.size, error)) from error


def _explain(wire: Wire, size: int, error: Exception) -> str:
    if "depth" in str(error).lower():
        return f"it is nested too deep: the limit is {MAX_SUBGRAPH_DEPTH} levels of subgraphs"
    # Every writer begins a model with its ir_version.
    if wire.slice(0, 1) != b"\x08":
        return "it is not an ONNX model (one in text form needs the suffix .onnxtxt, .textproto or .json)"
    try:
        for _ in wire.fields(0, size):
            pass
    except TruncatedError:
        return f"the file is truncated: it ends after {size:,} bytes, in the middle of the model; download or copy it again"
    except WireError:
        pass
    return "the file is corrupt, or not an ONNX model"
