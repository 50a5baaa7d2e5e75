import runpy
import sys

from tests.samples.story import SAMPLES, Story


def test_the_converted_folder_repeats_the_prompt(tmp_path, monkeypatch, capsys):
    story = Story("language_model", tmp_path / "fused", plugin=None)
    report = story.convert(".", tmp_path / "standard", "--simplify")
    assert sum(report["converted"].values()) == 6
    assert story.custom_ops(tmp_path / "standard/model.onnx") == []
    capsys.readouterr()
    monkeypatch.setattr(sys, "argv", ["generate.py", str(tmp_path / "standard"), "polly "])
    runpy.run_path(str(SAMPLES / "language_model/generate.py"))
    assert capsys.readouterr().out == "polly polly polly polly\n"
