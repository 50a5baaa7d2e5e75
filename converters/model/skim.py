"""Reading a model file without its large tensors."""

from google.protobuf.message import DecodeError
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto

from converters.model.limits import MAX_MESSAGE_BYTES, check_nesting
from converters.model.source import Source
from converters.model.tensors import LARGE_BYTES, byte_size
from converters.model.weights import Span, Weights, holds_packed
from converters.model.wire import Field, UnusualError, Wire, WireError, field_header

# The ways from a model to its initializers and Constant nodes. Other tensors are rare, and their readers expect values.
_ROUTES: dict[type, dict[int, type]] = {
    ModelProto: {ModelProto.GRAPH_FIELD_NUMBER: GraphProto, ModelProto.FUNCTIONS_FIELD_NUMBER: FunctionProto},
    GraphProto: {GraphProto.NODE_FIELD_NUMBER: NodeProto, GraphProto.INITIALIZER_FIELD_NUMBER: TensorProto},
    FunctionProto: {FunctionProto.NODE_FIELD_NUMBER: NodeProto},
    NodeProto: {NodeProto.ATTRIBUTE_FIELD_NUMBER: AttributeProto},
    AttributeProto: {AttributeProto.G_FIELD_NUMBER: GraphProto, AttributeProto.GRAPHS_FIELD_NUMBER: GraphProto},
}
_PACKED_FIELDS = {
    TensorProto.RAW_DATA_FIELD_NUMBER: "raw_data",
    TensorProto.FLOAT_DATA_FIELD_NUMBER: "float_data",
    TensorProto.DOUBLE_DATA_FIELD_NUMBER: "double_data",
}
# Each item of an attribute's list is a field, and a tree ensemble has millions: too many to step over in Python.
_MOST_FIELDS: dict[type, int] = {TensorProto: 64, AttributeProto: 64, NodeProto: 4096}
_DESCRIPTION = {"dims", "data_type", "name", "doc_string", "metadata_props", "data_location"}
_VALUE = AttributeProto.T_FIELD_NUMBER


def skim(wire: Wire, source: Source, weights: Weights) -> bytes:
    """The file's bytes with each large tensor cut down to a reference.

    Only large messages are entered. All else, and whatever is unusual, is passed on as it is for protobuf to judge.
    """
    return b"".join(_Skim(wire, source, weights).message(ModelProto, 0, source.size, -1, False))


class _Skim:
    def __init__(self, wire: Wire, source: Source, weights: Weights) -> None:
        self._wire = wire
        self._source = source
        self._weights = weights

    def message(self, kind: type, start: int, end: int, depth: int, in_constant: bool) -> list[bytes]:
        if kind in (GraphProto, FunctionProto):
            depth += 1
            check_nesting(depth)
        try:
            large = list(self._wire.fields(start, end, LARGE_BYTES, _MOST_FIELDS.get(kind, 5_000_000)))
        except UnusualError:
            return [self._keep(start, end)]
        if kind is TensorProto:
            return [self._reference(start, end, large) or self._keep(start, end)]
        routes = _ROUTES[kind]
        if kind is NodeProto:
            op_types = self._occurrences(start, end, NodeProto.OP_TYPE_FIELD_NUMBER)
            in_constant = [self._keep(field.start, field.end) for field in op_types] == [b"Constant"]
        # A repeated `t` would be merged with the first, and so with our reference.
        elif kind is AttributeProto and in_constant and len(self._occurrences(start, end, _VALUE)) == 1:
            routes = routes | {_VALUE: TensorProto}
        pieces = []
        for field in large:
            if field.number in routes and self._wire.is_plain(field):
                pieces.append(self._keep(start, field.head))
                inner = self.message(routes[field.number], field.start, field.end, depth, in_constant)
                pieces += [field_header(field.number, sum(map(len, inner))), *inner]
                start = field.end
        return [*pieces, self._keep(start, end)]

    def _reference(self, start: int, end: int, large: list[Field]) -> bytes | None:
        """The tensor as a reference, if all its values lie in one field of plain bytes that fits its shape."""
        data = next((field for field in large if field.number in _PACKED_FIELDS), None)
        if data is None or not self._wire.is_plain(data):
            return None
        try:
            tensor = TensorProto.FromString(self._keep(start, data.head) + self._keep(data.end, end))
        except DecodeError as error:
            raise WireError("a damaged tensor") from error
        name = _PACKED_FIELDS[data.number]
        described = all(field.name in _DESCRIPTION for field, _ in tensor.ListFields())
        if not described or tensor.data_location or not holds_packed(tensor, name) or byte_size(tensor) != data.size:
            return None
        self._weights.refer(tensor, Span(self._source, data.start, data.size), name)
        return tensor.SerializeToString()

    def _occurrences(self, start: int, end: int, number: int) -> list[Field]:
        return [field for field in self._wire.fields(start, end) if field.number == number]

    def _keep(self, start: int, end: int) -> bytes:
        if end - start > MAX_MESSAGE_BYTES:
            raise WireError("more than the 2 GB that protobuf can hold")
        return self._wire.slice(start, end)
