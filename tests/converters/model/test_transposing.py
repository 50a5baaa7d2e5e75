"""`Value.transposed`, against numpy."""

import tracemalloc

import ml_dtypes
import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, numpy_helper

from converters import OnnxPluginError, convert
from converters.model import Weights, transposing
from converters.model.spill import Spill
from converters.testing import isolated_registry  # noqa: F401
from custom_op.errors import InputError
from onnx_plugin import decomposition
from tests.models import parse, run

UNSIGNED = {ml_dtypes.uint4: ml_dtypes.int4, np.uint8: np.int8, np.uint16: np.int16}
if hasattr(TensorProto, "UINT2"):
    UNSIGNED[ml_dtypes.uint2] = ml_dtypes.int2


def on_disk(tensor):
    weights, reference = Weights(), TensorProto(data_type=tensor.data_type, dims=tensor.dims)
    weights.refer(reference, Spill().add([tensor.raw_data]))
    return reference, weights


@settings(max_examples=20 * settings().max_examples)
@given(
    st.sampled_from([*UNSIGNED, np.float16, np.float32, np.int64]), st.integers(0, 70), st.integers(0, 40), st.data()
)
def test_any_shape_in_any_number_of_bands(dtype, rows, width, data):
    top = ml_dtypes.iinfo(dtype).max + 1 if dtype in UNSIGNED else 1000
    values = np.random.default_rng([rows, width]).integers(0, top, (rows, width))
    columns, signed = data.draw(st.integers(0, width)), dtype in UNSIGNED and data.draw(st.booleans())
    expected = (values - top // 2).astype(UNSIGNED[dtype]) if signed else values.astype(dtype)
    tensor = numpy_helper.from_array(values.astype(dtype))
    source = on_disk(tensor) if data.draw(st.booleans()) else (tensor, Weights())
    with pytest.MonkeyPatch.context() as patch:
        for name in ("_BAND_BYTES", "_STEP_BYTES"):
            patch.setattr(transposing, name, data.draw(st.sampled_from([1, 300, 1 << 20])))
        found = b"".join(transposing.transposed_chunks(*source, columns, signed))
    assert found == numpy_helper.from_array(np.ascontiguousarray(expected[:, :columns].T)).raw_data


def test_memory_does_not_grow_with_the_matrix(monkeypatch):
    monkeypatch.setattr(transposing, "_BAND_BYTES", 1 << 19)
    monkeypatch.setattr(transposing, "_STEP_BYTES", 1 << 17)
    size = 1 << 24
    raw = np.random.default_rng(0).bytes(size)
    source = on_disk(TensorProto(data_type=TensorProto.UINT4, dims=[size // 1024, 2048], raw_data=raw))
    tracemalloc.start()
    try:
        assert sum(map(len, transposing.transposed_chunks(*source, 2048, True))) == size
        assert tracemalloc.get_traced_memory()[1] < size / 8
    finally:
        tracemalloc.stop()


def test_a_reference_of_the_wrong_length_is_refused():
    source = on_disk(TensorProto(data_type=TensorProto.UINT8, dims=[4, 4], raw_data=bytes(15)))
    with pytest.raises(InputError, match="is damaged"):
        list(transposing.transposed_chunks(*source, 4, False))


def turned(body, weight="w"):
    decomposition(source="Turn", domain="acme")(lambda op, x: body(x))
    model = parse(f"(uint8[2, 3] x) => (float[?, ?] y) {{ y = acme.Turn({weight}) }}")
    model.graph.initializer.append(onnx.helper.make_tensor("w", TensorProto.UINT8, [2, 3], [0, 1, 2, 128, 254, 255]))
    return convert(model).model


@pytest.mark.usefixtures("isolated_registry")
def test_a_plugin_gets_the_first_columns_as_signed_rows():
    [y] = run(turned(lambda w: w.transposed(2, signed=True).to(np.float32)), {"x": np.zeros((2, 3), np.uint8)})
    np.testing.assert_array_equal(y, [[-128, 0], [-127, 126]])


@pytest.mark.usefixtures("isolated_registry")
@pytest.mark.parametrize(
    ("body", "weight", "message"),
    [
        (lambda w: w.transposed(), "x", "'x' must be a constant"),
        (lambda w: w.transposed(4), "w", "is not a matrix of numbers with 4 columns"),
        (lambda w: w.transposed(signed=True).transposed(signed=True), "w", "only unsigned integers"),
    ],
)
def test_what_cannot_be_transposed_is_refused(body, weight, message):
    with pytest.raises(OnnxPluginError, match=message):
        turned(body, weight)
