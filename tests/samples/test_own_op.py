import numpy as np

from tests.samples.story import Story


def test_the_op_runs_on_its_kernel_and_as_standard_onnx(tmp_path):
    story = Story("own_op", tmp_path)
    story.convert("model.onnx", "target.onnx")
    story.convert("target.onnx", "standard.onnx")
    assert (story.custom_ops("target.onnx"), story.custom_ops("standard.onnx")) == (["GatedSwish"], [])
    hidden = np.array([[1, -0.5, 2]])
    scores = np.exp(hidden / (1 + np.exp(-1.5 * hidden)))
    for model in ("target.onnx", "standard.onnx"):
        np.testing.assert_allclose(story.run(model, x=np.float32([[1, 0]]))["y"], scores / scores.sum(), atol=1e-6)
