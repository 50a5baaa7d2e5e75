"""What goes where in the output: a model file and a data file, each as a list of pieces to write."""

from bisect import bisect_left
from functools import cache
from re import finditer
from typing import Any

from google.protobuf.message import EncodeError
from onnx import ModelProto, TensorProto, numpy_helper

from converters.model import limits
from converters.model.external import clear_values
from converters.model.tensors import large_tensors, walk_tensors
from converters.model.weights import (
    Model,
    Span,
    Weights,
    copy_of,
    is_reference,
    make_inline,
    may_hold_references,
    point_at,
    was_inline,
)
from converters.model.wire import Wire, field_header
from custom_op.errors import OnnxPluginError

Piece = bytes | Span
# Each of protobuf's implementations has its own class of descriptors.
_Descriptor = Any

# onnxruntime maps external tensors into memory, and a file system shares blocks only when they are aligned.
_PAGE, _CACHE_LINE, _PAGED_BYTES = 4096, 64, 1 << 20
# What the entry `field` of an inline tensor's reference looks like on the wire.
_INLINE_MARK = b"\x0a\x05field\x12"


def length_of(piece: Piece) -> int:
    """The bytes that a piece takes in its file."""
    return piece.length if isinstance(piece, Span) else len(piece)


class Layout:
    """Inline tensors stay inline and external ones external, unless the model file would pass protobuf's 2 GB."""

    def __init__(self, model: Model) -> None:
        self._weights = model.weights
        self._proto = model.proto
        self._serialized = _serialize(self._proto)
        references = []
        if self._serialized is None or may_hold_references(self._serialized):
            self._proto = copy_of(model.proto)
            references = [(t, model.weights.span(t)) for t in walk_tensors(self._proto) if is_reference(t)]
        self._external = [tensor for tensor, _ in references if not was_inline(tensor)]
        self._inline = [span for tensor, span in references if was_inline(tensor)]
        # Locations and lengths are still to change; each is given more room than it can take.
        room = limits.MAX_MESSAGE_BYTES - sum(span.length for span in self._inline) - 512 * len(self._external)
        if self._serialized is None or len(self._serialized) > room:
            self._external = [tensor for tensor, _ in references]
            self._external += [tensor for tensor in large_tensors(self._proto) if not is_reference(tensor)]
            self._inline, self._serialized = [], None

    @property
    def needs_data_file(self) -> bool:
        return bool(self._external)

    def data_pieces(self, location: str) -> list[Piece]:
        """The data file, which the model will know as `location`. Comes before `model_pieces`."""
        pieces: list[Piece] = []
        placed: dict[Span, int] = {}
        end = 0
        for tensor in self._external:
            piece = self._weights.span(tensor) if is_reference(tensor) else _take_values(tensor, self._weights)
            length = length_of(piece)
            offset = placed.get(piece) if isinstance(piece, Span) else None
            if offset is None:
                padding = -end % (_PAGE if length >= _PAGED_BYTES else _CACHE_LINE)
                pieces += [bytes(padding), piece]
                offset, end = end + padding, end + padding + length
                if isinstance(piece, Span):
                    placed[piece] = offset
            point_at(tensor, location, offset, length)
        self._serialized = None
        return pieces

    def model_pieces(self) -> list[Piece]:
        """The model file: the same bytes that protobuf would write with the inline tensors loaded."""
        data = self._serialized or _serialize(self._proto)
        if data is None:
            raise OnnxPluginError("the graph passes protobuf's limit of 2 GB even without its weights")
        if not self._inline:
            return [data]
        return _Splice(data, self._weights).message(ModelProto.DESCRIPTOR, 0, len(data))


def _serialize(proto: ModelProto) -> bytes | None:
    try:
        data = proto.SerializeToString()
    except (EncodeError, ValueError):
        return None
    return data if len(data) <= limits.MAX_MESSAGE_BYTES else None


def _take_values(tensor: TensorProto, weights: Weights) -> bytes:
    data = tensor.raw_data or numpy_helper.from_array(weights.array(tensor)).raw_data
    clear_values(tensor)
    return data


class _Splice:
    """Puts spans of the input where a serialized model has references to inline tensors."""

    def __init__(self, data: bytes, weights: Weights) -> None:
        self._data = data
        self._wire = Wire(lambda offset, length: data[offset : offset + length])
        self._weights = weights
        self._marks = [*(match.start() for match in finditer(_INLINE_MARK, data)), len(data)]

    def message(self, kind: _Descriptor, start: int, end: int) -> list[Piece]:
        if kind is TensorProto.DESCRIPTOR:
            return self._tensor(self._data[start:end])
        pieces: list[Piece] = []
        children = _children(kind)
        mark = self._next_mark(start)
        for field in self._wire.fields(start, end, len(_INLINE_MARK)):
            if mark < field.end:
                if field.number in children:
                    inner = self.message(children[field.number], field.start, field.end)
                    header = field_header(field.number, sum(map(length_of, inner)))
                    pieces += [self._data[start : field.head] + header, *inner]
                    start = field.end
                mark = self._next_mark(field.end)
            if mark >= end:
                break
        return [*pieces, self._data[start:end]]

    def _next_mark(self, position: int) -> int:
        return self._marks[bisect_left(self._marks, position)]

    def _tensor(self, data: bytes) -> list[Piece]:
        tensor = TensorProto.FromString(data)
        if not is_reference(tensor) or not was_inline(tensor):
            return [data]
        span = self._weights.span(tensor)
        number = TensorProto.DESCRIPTOR.fields_by_name[make_inline(tensor)].number
        rest = tensor.SerializeToString()
        fields = Wire(lambda offset, length: rest[offset : offset + length]).fields(0, len(rest))
        split = next((field.head for field in fields if field.number > number), len(rest))
        return [rest[:split] + field_header(number, span.length), span, rest[split:]]


@cache
def _children(kind: _Descriptor) -> dict[int, _Descriptor]:
    return {field.number: field.message_type for field in kind.fields if field.message_type}
