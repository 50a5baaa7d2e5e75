"""Files that onnxruntime runs, although few writers produce them."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.external_data_helper import set_external_data

from converters import convert
from tests.models import assert_same, parse, run

X = np.float32([[1, -2], [3, 0.5]])
NODES = "{ y = com.microsoft.BiasGelu(x, b) }"


@pytest.mark.parametrize("word", [b"rows", b"remark"])
def test_a_size_name_or_a_remark_need_not_be_utf8(word):
    model = parse(f"(float[rows, 2] x) => (float[N, 2] y) <float[2] b = {{1, 2}}> {NODES}")
    model.graph.node[0].doc_string = "remark"
    latin = onnx.ModelProto.FromString(model.SerializeToString().replace(word, b"\xe9" + word[1:]))
    assert_same(run(convert(latin).model, {"x": X}), run(model, {"x": X}))


def test_a_sparse_initializer_with_external_values_passes_the_checker(tmp_path):
    model = parse(f"(float[N, 2] x) => (float[N, 2] y) {NODES}")
    values, indices = numpy_helper.from_array(np.float32([3]), "b"), numpy_helper.from_array(np.array([1]))
    (tmp_path / "values.bin").write_bytes(values.raw_data)
    set_external_data(values, "values.bin")
    values.ClearField("raw_data")
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2]))
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    result = convert(tmp_path / "m.onnx")
    assert result.report.warnings == []
    assert_same(run(result.model, {"x": X}), run(tmp_path / "m.onnx", {"x": X}))
