"""The skim against onnx's own parser: the same model, or a refusal."""

import os
import random

import onnx
import pytest
from google.protobuf.message import DecodeError
from onnx import TensorProto

from converters.model import materialize, read_model, skim, walk_tensors, wire
from converters.model.wire import field_header
from custom_op.errors import InputError
from tests.converters.model import samples


def _field(number, payload):
    return field_header(number, len(payload)) + payload


def _agrees(data, path):
    """Checks one file, and says whether it was read."""
    path.unlink(missing_ok=True)  # ext4 waits for the disk when a file is overwritten.
    path.write_bytes(data)
    os.utime(path, (1, 1))
    try:
        expected = onnx.ModelProto.FromString(data)
    except DecodeError:
        expected = None
    try:
        model = read_model(path)
    except InputError as error:
        if expected is not None and expected.HasField("graph") and "function '" not in str(error):
            assert any(tensor.data_location for tensor in walk_tensors(expected)), error
        return False
    assert expected is not None
    # As bytes, since NaN differs from itself.
    assert materialize(model).SerializeToString() == expected.SerializeToString()
    return True


RAW = samples.weight("w", 0).SerializeToString()
BYTES = samples.values(1).tobytes()
HEAD = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[samples.SIZE]).SerializeToString()
ODD_TENSORS = {
    "data first": _field(9, BYTES) + HEAD,
    "raw data twice": RAW + _field(9, BYTES),
    "then emptied": RAW + _field(9, b""),
    "float data in two runs": HEAD + _field(4, BYTES) + _field(4, BYTES),
    "float data, then one unpacked": HEAD + _field(4, BYTES) + b"\x25\0\0\x80\x3f",
    "signalling NaN": HEAD + _field(4, b"\x01\0\x80\x7f" * samples.SIZE),
    "both fields": RAW + _field(4, BYTES),
    "float data of an integer tensor": HEAD + b"\x10\x06" + _field(4, BYTES),
    "too much data": HEAD + _field(9, BYTES + b"1234"),
    "a padded length": HEAD + b"\x4a\x80\xa0\x80\x00" + BYTES,
    "a group": RAW + b"\xfb\x07\x08\x01\xfc\x07",
    "an unknown field": RAW + _field(99, BYTES),
    "an unknown data_location": RAW + b"\x70\x05",
    "stale external data": RAW + _field(13, _field(1, b"location") + _field(2, b"gone.bin")),
    "a name that is not UTF-8": RAW + _field(8, b"\xff"),
}


@pytest.mark.parametrize("name", ODD_TENSORS)
def test_legal_but_unusual_encodings(tmp_path, name):
    tensor = ODD_TENSORS[name]
    constant = _field(4, b"Constant") + _field(5, _field(5, tensor))
    merged = _field(4, b"Constant") + _field(5, _field(5, tensor) + _field(5, b"\x08\x01" + _field(9, b"1234")))
    graphs = _field(7, _field(5, tensor) + _field(1, constant)) + _field(7, _field(1, merged))
    assert _agrees(b"\x08\x08" + graphs, tmp_path / "m.onnx")
    written = samples.copy_model(tmp_path / "m.onnx", tmp_path / "out.onnx").path
    assert onnx.load(written).SerializeToString() == onnx.load(tmp_path / "m.onnx").SerializeToString()


def test_long_attribute_lists_are_left_to_protobuf(tmp_path, monkeypatch):
    steps, step = [], wire._payload
    monkeypatch.setattr(wire, "_payload", lambda *args: steps.append(1) or step(*args))
    model = samples.simple_model()
    model.graph.node[0].attribute.add(name="nodes_values", floats=samples.values(0, 50_000))
    assert _agrees(model.SerializeToString(), tmp_path / "m.onnx")
    assert 0 < len(steps) < 200


def _damage(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at, size = rng.randrange(len(data)), rng.randrange(1, 12)
        match rng.randrange(8):
            case 0:
                del data[at + 1 :]
            case 1:
                del data[at + 1 : at + size]
            case 2:
                data[at:at] = rng.randbytes(size)
            case 3:
                data[at : at + size] = b"\xff" * size
            case 4 | 5:
                data[at] ^= 1 << rng.randrange(8)
            case _:
                data[at] = rng.randrange(256)
    return bytes(data)


def _shuffle(data, descriptor, rng):
    """Repeats, drops and moves whole fields at any depth, so that lengths stay right."""
    parts = []
    for field in wire.Wire(lambda offset, length: data[offset : offset + length]).fields(0, len(data)):
        inner = descriptor.fields_by_number[field.number].message_type
        part = data[field.head : field.end]
        if inner:
            part = _field(field.number, _shuffle(data[field.start : field.end], inner, rng))
        parts += [part] * rng.choices([0, 1, 2], [1, 40, 2])[0]
    if rng.random() < 0.2:
        rng.shuffle(parts)
    return b"".join(parts)


@pytest.mark.parametrize("rounds", [800, pytest.param(10_000, marks=pytest.mark.slow)])
def test_fuzz(tmp_path, monkeypatch, rounds):
    # With tiny "large" tensors most damage hits structure, not values; with a tiny window, its edges are crossed.
    monkeypatch.setattr(skim, "LARGE_BYTES", 16)
    monkeypatch.setattr(wire, "_WINDOW", 256)
    model = samples.shrunk(samples.full_model(), 4)
    whole, rng = model.SerializeToString(), random.Random(rounds)
    read = 0
    for index in range(rounds):
        data = _damage(whole, rng) if index % 4 else _shuffle(whole, model.DESCRIPTOR, rng)
        read += _agrees(data, tmp_path / "m.onnx")
    assert 0.2 * rounds < read < 0.8 * rounds
