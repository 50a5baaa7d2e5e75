from tests.samples.story import Story


def test_only_the_3d_pool_goes_to_the_library_and_back(tmp_path):
    story = Story("average_pool_3d", tmp_path)
    report = story.convert("model.onnx", "target.onnx")
    assert (report["converted"], report["verification"]["oracle"]) == ({"ai.onnx::17::AveragePool": 1}, "onnxruntime")
    assert story.custom_ops("target.onnx") == ["AvgPool3D"]
    story.plugins = []
    assert story.convert("target.onnx", "standard.onnx")["verification"]["oracle"] == "kernel"
    assert story.custom_ops("standard.onnx") == []
