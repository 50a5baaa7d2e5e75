import runpy
import sys

from tests.samples.story import SAMPLES, Story


def test_the_converted_detector_finds_each_square_once(tmp_path, monkeypatch, capsys):
    story = Story("detector", tmp_path, plugin=None)
    report = story.convert("model.onnx", "standard.onnx")
    assert (report["converted"], report["verification"]["oracle"]) == ({"TRT::1::EfficientNMS_TRT": 1}, "reference")
    assert story.custom_ops("standard.onnx") == []
    capsys.readouterr()
    monkeypatch.setattr(sys, "argv", ["detect.py", str(tmp_path / "standard.onnx")])
    runpy.run_path(str(SAMPLES / "detector/detect.py"))
    # A square of brightness b has the logit 6 * b - 2.
    assert capsys.readouterr().out.splitlines() == [
        "image 0: 2 found",
        "  red at [4, 8, 20, 24], score 0.98",
        "  blue at [36, 40, 52, 56], score 0.94",
        "image 1: 1 found",
        "  green at [28, 20, 44, 36], score 0.97",
        "image 2: 0 found",
    ]
