"""Weights that stay on disk, and the references that stand for them in a graph.

A reference is an external tensor whose location is `#` and the identity of a file. It says all in its own
`external_data`, so it may be copied, renamed, or given another type and shape of the same size.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, TensorProto, helper, numpy_helper

from converters.model.source import Source
from converters.model.tensors import byte_size, element_bits, walk_tensors
from converters.model.wire import field_header
from custom_op.errors import InputError
from onnx_plugin.declining import UnknownType

# Typed fields whose packed form is the same bytes as raw data, with the types that use them.
_PACKED_TYPES = {
    "float_data": (TensorProto.FLOAT, TensorProto.COMPLEX64),
    "double_data": (TensorProto.DOUBLE, TensorProto.COMPLEX128),
}
_CHUNK = 1 << 20
_EXTERNAL_ON_THE_WIRE = TensorProto(data_location=TensorProto.EXTERNAL).SerializeToString()


class WeightsNotRead(UnknownType):
    """Raised in place of reading a weight, where a job must read none."""


class Span(NamedTuple):
    """A run of bytes in a file."""

    source: Source
    offset: int
    length: int

    def chunks(self) -> Iterator[NDArray[np.uint8]]:
        end = self.offset + self.length
        return (self.source.read(start, min(_CHUNK, end - start)) for start in range(self.offset, end, _CHUNK))


def is_reference(tensor: TensorProto) -> bool:
    """Whether a tensor's values lie outside it."""
    return tensor.data_location == TensorProto.EXTERNAL


def may_hold_references(serialized: bytes, is_read: bool = True) -> bool:
    """False if a serialized model has no external tensor. Much faster than a walk over a large graph.

    Once a model `is_read`, each has a location. Before, one may have nothing but the two bytes that mark it.
    """
    return b"location" in serialized or (not is_read and _EXTERNAL_ON_THE_WIRE in serialized)


def external_entries(tensor: TensorProto) -> dict[str, str]:
    """A tensor's `external_data` as a dict."""
    return {entry.key: entry.value for entry in tensor.external_data[:]}


def point_at(tensor: TensorProto, location: str, offset: int, length: int) -> None:
    """Makes a tensor external, with its values at the given place."""
    del tensor.external_data[:]
    for key, value in (("location", location), ("offset", offset), ("length", length)):
        tensor.external_data.add(key=key, value=str(value))
    tensor.data_location = TensorProto.EXTERNAL


def was_inline(tensor: TensorProto) -> bool:
    """Whether a reference stands for values that lay in the model file itself."""
    return "field" in external_entries(tensor)


def make_inline(tensor: TensorProto) -> str:
    """Takes the reference off a tensor, and names the field that its bytes belong in."""
    entries = external_entries(tensor)
    del tensor.external_data[:]
    tensor.data_location = TensorProto.DEFAULT
    # Equality tells an absent data_location from DEFAULT, which is what onnx.load leaves on an external tensor.
    if "field" in entries and "data_location" not in entries:
        tensor.ClearField("data_location")
    field = entries.get("field", "raw_data")
    return field if holds_packed(tensor, field) else "raw_data"


def holds_packed(tensor: TensorProto, field: str) -> bool:
    """Whether the tensor's type may lie in `field` as plain little-endian bytes."""
    return field == "raw_data" or tensor.data_type in _PACKED_TYPES.get(field, ())


class Weights:
    """The one way to a tensor's values, wherever they are."""

    def __init__(self) -> None:
        self._sources: dict[str, Source] = {}
        self._faults: dict[str, str] = {}
        self.are_readable = True
        self.data_files: dict[Path, Source | None] = {}
        """The external data files as the model names them; None for one that is missing."""

    def array(self, tensor: TensorProto) -> NDArray[Any]:
        """The tensor's values, read-only. Those on disk are read anew each time."""
        if not self.are_readable and is_reference(tensor):
            raise WeightsNotRead(tensor.name)
        try:
            array = self._read(tensor) if is_reference(tensor) else _decode(tensor)
        except InputError:
            raise
        except (ValueError, TypeError, KeyError, OverflowError) as error:
            raise _damaged(tensor) from error
        array.flags.writeable = False
        return array

    def raw_part(self, tensor: TensorProto, start: int, length: int) -> NDArray[np.uint8]:
        """Some bytes of a reference, or of a tensor that holds `raw_data`."""
        if not is_reference(tensor):
            return np.frombuffer(tensor.raw_data, np.uint8, length, start)
        source, offset, stored = self.span(tensor)
        if stored != byte_size(tensor):
            raise _damaged(tensor)
        return source.read(offset + start, length)

    def locate(self, tensor: TensorProto) -> tuple[Path, int, int] | None:
        """The file (no link), offset and length of a tensor's raw bytes, for a reader of its own such as onnxruntime.

        None if no path leads to them: the tensor holds them itself, or its file was replaced. `array` still serves.
        """
        if not is_reference(tensor):
            return None
        source, offset, length = self.span(tensor)
        return (source.path, offset, length) if source.is_at(source.path) else None

    def span(self, tensor: TensorProto) -> Span:
        """The bytes that a reference stands for."""
        entries = external_entries(tensor)
        location = entries.get("location", "")
        if location in self._faults:
            raise InputError(self._faults[location])
        if location not in self._sources:
            raise InputError(
                f"tensor '{tensor.name}' has its data in the external file '{location}', and a ModelProto does not say "
                "in which folder; pass the model's path, or load it with its external data"
            )
        return Span(self._sources[location], int(entries["offset"]), int(entries["length"]))

    def refer(self, tensor: TensorProto, span: Span, field: str | None = None) -> None:
        """Makes `tensor` a reference to `span`. `field` is where those bytes lay in the tensor, if it was inline."""
        location = f"#{span.source.identity}"
        self._sources.setdefault(location, span.source)
        stated = tensor.HasField("data_location")
        point_at(tensor, location, span.offset, span.length)
        if field:
            tensor.external_data.add(key="field", value=field)
            if stated:
                tensor.external_data.add(key="data_location", value="DEFAULT")

    def refer_to_fault(self, tensor: TensorProto, message: str) -> None:
        """Makes `tensor` a reference whose use fails with `message`."""
        location = f"#unreadable-{len(self._faults)}"
        self._faults[location] = message
        point_at(tensor, location, 0, 0)

    def knows(self, tensor: TensorProto) -> bool:
        """Whether an external tensor is one of our references, and not as some file or caller wrote it."""
        location = external_entries(tensor).get("location")
        return location in self._sources or location in self._faults

    def _read(self, tensor: TensorProto) -> NDArray[Any]:
        source, offset, length = self.span(tensor)
        if length != byte_size(tensor):
            raise ValueError(f"{length} bytes")
        data = source.read(offset, length)
        dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
        if element_bits(tensor.data_type) == 8 * dtype.itemsize:
            data.flags.writeable = False
            return data.view(dtype).reshape(tensor.dims[:])
        return _decode(TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=data.tobytes()))


def _damaged(tensor: TensorProto) -> InputError:
    return InputError(f"tensor '{tensor.name}' is damaged: its data does not fit its type and shape")


def _decode(tensor: TensorProto) -> NDArray[Any]:
    if min(tensor.dims, default=0) < 0:
        raise ValueError("a negative dimension")
    if tensor.data_type != TensorProto.STRING:
        return numpy_helper.to_array(tensor)
    # onnx's own reader fails on bytes that are not UTF-8, and drops trailing NULs.
    strings = [item.decode("utf-8", "surrogateescape") for item in tensor.string_data]
    return np.array(strings, dtype=object).reshape(tensor.dims[:])


@dataclass
class Model:
    """A graph, the way to its weights, and the file it came from, if any."""

    proto: ModelProto
    weights: Weights
    path: Path | None = None


def copy_of(proto: ModelProto) -> ModelProto:
    """A deep copy."""
    copy = ModelProto()
    copy.CopyFrom(proto)
    return copy


def load_tensor(tensor: TensorProto, weights: Weights) -> None:
    """Replaces a reference with its values, in place."""
    source, offset, length = weights.span(tensor)
    data = source.read(offset, length)
    field = make_inline(tensor)
    if field == "raw_data":
        tensor.raw_data = data.tobytes()
    else:
        # Through the parser, since Python floats would be slow and would change the bits of a signalling NaN.
        tensor.MergeFromString(field_header(TensorProto.DESCRIPTOR.fields_by_name[field].number, length) + data.data)


def materialize(model: Model) -> ModelProto:
    """A copy of the model with its weights inline, equal to what `onnx.load` gives.

    The external tensors of a model that came as a ModelProto stay as its caller wrote them.
    """
    proto = copy_of(model.proto)
    for tensor in walk_tensors(proto):
        if is_reference(tensor) and model.weights.knows(tensor):
            load_tensor(tensor, model.weights)
    return proto
