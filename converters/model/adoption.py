"""Taking over a caller's ModelProto."""

import tempfile
from pathlib import Path

from onnx import ModelProto

from converters.model import limits
from converters.model.calls import check_expansion
from converters.model.source import Source
from converters.model.tensors import byte_size, large_tensors, walk_tensors
from converters.model.weights import Model, Span, Weights, copy_of
from custom_op.errors import InputError, OnnxPluginError


def adopt(original: ModelProto) -> Model:
    """A model of our own with the same content."""
    if not original.HasField("graph"):
        raise InputError("the ModelProto is empty: it has no graph")
    # The walk also refuses nesting so deep that copying could overflow the stack.
    size = sum(byte_size(tensor) or 0 for tensor in walk_tensors(original) if tensor.HasField("raw_data"))
    check_expansion(original)
    model = Model(copy_of(original), Weights())
    if size > limits.MAX_MESSAGE_BYTES // 2:
        try:
            _move_to_disk(model)
        except OSError as error:
            raise OnnxPluginError(f"cannot put the weights in '{tempfile.gettempdir()}': {error.strerror}") from error
        model.proto = copy_of(model.proto)  # protobuf frees cleared fields only with their whole message.
    return model


def _move_to_disk(model: Model) -> None:
    """Past 2 GB a message cannot be serialized, which onnxruntime and onnx's checker need."""
    places = []
    with tempfile.TemporaryFile() as file:
        for tensor in large_tensors(model.proto):
            if tensor.HasField("raw_data") and not tensor.external_data:
                places.append((tensor, file.tell(), file.write(tensor.raw_data)))
        file.flush()
        source = Source(Path(tempfile.gettempdir()), file.fileno(), hold=True)
    for tensor, offset, length in places:
        tensor.ClearField("raw_data")
        model.weights.refer(tensor, Span(source, offset, length), "raw_data")
