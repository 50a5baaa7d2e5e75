import numpy as np

from tests.samples.story import SAMPLES, Story


def test_the_environment_alone_names_the_plugins(tmp_path, monkeypatch):
    monkeypatch.setenv("ASCEND_CUSTOM_OPP_PATH", str(SAMPLES / "graph_engine" / "plugins"))
    story = Story("graph_engine", tmp_path, plugin=None)
    assert sum(story.convert("model.onnx", "target.onnx")["converted"].values()) == 3
    assert story.custom_ops("target.onnx") == ["Threshold", "DecayedSum"]
    outputs = story.run("target.onnx", x=np.float32([[4, 9, -50, 1, 0, 0]]), score=np.float32([[1, 0, 1, 1, 1, 1]]))
    np.testing.assert_allclose(outputs["y"], [[4, 3, 1.75, 2.3125, 1.734375, 1.30078125]], rtol=1e-6)
