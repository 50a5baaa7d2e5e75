import numpy as np
import pytest

from tests.samples.story import Story


@pytest.mark.parametrize(("flags", "custom_ops"), [([], ["FusedMulAdd"]), (["--portable"], [])])
def test_the_vendor_op_converts_and_runs(tmp_path, flags, custom_ops):
    story = Story("fused_mul_add", tmp_path)
    assert story.convert("model.onnx", "out.onnx", *flags)["verification"]["oracle"] == "reference"
    assert story.custom_ops("out.onnx") == custom_ops
    outputs = story.run("out.onnx", x=np.float32([[1, 1, 1, 1]]))
    np.testing.assert_allclose(outputs["y"], np.tanh([[0.5, 1.25, 1.5, 0]]), atol=1e-6)
