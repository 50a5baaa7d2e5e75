"""Files from end to end: the command's exit status and message, and a `Result` that is saved more than once."""

import itertools
import json
import os
import signal
import subprocess
import sys
from contextlib import suppress

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

from converters import OnnxPluginError, convert
from converters.cli import main
from converters.model import Staged, reading
from tests.converters.model.samples import (
    cache_up,
    full_model,
    model_of,
    names_in,
    relocate,
    save,
    shrunk,
    values,
    weight,
)


@pytest.fixture(autouse=True)
def keep_signal_handlers():
    handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)}
    yield
    for number, handler in handlers.items():
        signal.signal(number, handler)


def _fused(model=None):
    model = model or full_model()
    model.graph.node[-1].output[0] = "sum"
    model.graph.node.append(helper.make_node("BiasGelu", ["sum", "w"], ["y"], domain="com.microsoft"))
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model


def _dense():
    return _fused(model_of([helper.make_node("Mul", ["x", "w"], ["y"])], initializers=[weight("w", 0)]))


def _computes_the_same(path, original):
    actual, expected = (
        onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": values(99)})[0]
        for model in (onnx.load(path), original)
    )
    assert not any(node.domain == "com.microsoft" for node in onnx.load(path).graph.node)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("place", ["inline", "cache", "text"])
def test_converting_and_verifying_in_place(tmp_path, place, capsys):
    original = _fused()
    path = tmp_path / "my modèles" / ("m.json" if place == "text" else "m.onnx")
    save(original, path, external=place != "inline", size_threshold=1024)
    if place == "cache":
        path = cache_up(path, tmp_path / "hub", shared=True)
    assert main(["convert", str(path), "-o", str(path), "--require-verified"]) == 0
    assert ("weights.bin is no longer needed" in capsys.readouterr().err) == (place != "inline")
    _computes_the_same(path, original)


def test_names_outside_ascii_need_no_utf8_locale(tmp_path):
    original = _dense()
    table = onnx.numpy_helper.from_array(np.stack([values(seed) for seed in range(3)]), "table")
    original.graph.initializer.append(table)  # too large for verification to hand it over inline
    original.graph.node.append(helper.make_node("Add", ["y", "table"], ["z"]))
    original.graph.output.append(helper.make_tensor_value_info("z", table.data_type, table.dims))
    path = save(original, tmp_path / "modèles" / "模型.onnx", external=True, location="poids é.bin")
    out = path.with_name("é.onnx")
    command = [sys.executable, "-m", "converters", "convert", path, "-o", out, "--require-verified"]
    done = subprocess.run(command, env=os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0"}, capture_output=True)
    assert done.returncode == 0, done.stderr
    _computes_the_same(out, original)


@pytest.mark.parametrize("external", [False, True])
def test_a_result_is_saved_over_its_input_and_then_again(tmp_path, external):
    path = save(_dense(), tmp_path / "m.onnx", external)
    result = convert(path, opset=21)
    for out in (path, tmp_path / "other" / "m.onnx", path):
        result.save(out)
        _computes_the_same(out, _dense())
    assert result.model == onnx.load(path)


@pytest.mark.parametrize(
    "command",
    [
        "convert in/m.onnx -o new.onnx --report in/weights.bin",
        "convert in/m.onnx -o old/m.onnx --report old/weights.bin",
        "convert in/m.onnx -o new.onnx --report new.onnx.data",
        "verify in/m.onnx old/m.onnx --report in/weights.bin",
        "verify in/m.onnx old/m.onnx --report old/weights.bin",
        "run in/m.onnx --inputs x.npz -o in/weights.bin",
        "run in/m.onnx --inputs x.npz -o x.npz",
        "run in/m.onnx --inputs x.npz --op-headers ops.h -o ops.h",
        "verify in/m.onnx old/m.onnx --op-headers ops.h --report ops.h",
        "convert in/m.onnx --custom-op-library ops.so -o ops.so",
    ],
)
def test_no_other_output_takes_the_place_of_a_file_in_use(tmp_path, monkeypatch, capsys, command):
    monkeypatch.chdir(tmp_path)
    for folder in ("in", "old"):
        save(_dense(), tmp_path / folder / "m.onnx", external=True)
    np.savez("x.npz", x=values(0))
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    assert main(command.split()) == 2
    assert "would overwrite" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_request_to_end_leaves_no_file_behind(tmp_path, monkeypatch, number):
    path = save(_dense(), tmp_path / "m.onnx", external=True)
    signal.signal(number, signal.SIG_DFL)
    monkeypatch.setattr(Staged, "commit", lambda self: signal.raise_signal(number))
    assert main(["convert", str(path), "-o", str(tmp_path / "out.onnx"), "--no-verify"]) == 130
    assert names_in(tmp_path) == ["m.onnx", "weights.bin"]


def _cycle(path):
    model = _dense()
    model.graph.node[0].input[0] = "y"
    save(model, path)


BREAKAGES = {
    "is empty": lambda path: path.write_bytes(b""),
    "is truncated": lambda path: os.truncate(path, 100),
    "is missing": lambda path: path.with_name("weights.bin").unlink(),
    "too short": lambda path: os.truncate(path.with_name("weights.bin"), 100),
    "outside": lambda path: relocate(path, location="../weights.bin"),
    "cycle": _cycle,
}


@pytest.mark.parametrize("command", ["convert", "verify", "run"])
@pytest.mark.parametrize("cause", BREAKAGES)
def test_a_broken_file_gets_exit_2_and_one_message(tmp_path, capsys, command, cause):
    path, good = (save(_dense(), tmp_path / name / "m.onnx", external=True) for name in ("bad", "good"))
    np.savez(tmp_path / "in.npz", x=values(0))
    BREAKAGES[cause](path)
    rest = {
        "convert": ["-o", tmp_path / "out.onnx"],
        "verify": [good],
        "run": ["--inputs", tmp_path / "in.npz", "-o", tmp_path / "out.npz"],
    }
    assert main([command, str(path), *map(str, rest[command])]) == 2
    [message] = capsys.readouterr().err.splitlines()
    assert cause in message
    assert names_in(tmp_path) == ["bad", "good", "in.npz"]


@pytest.mark.parametrize("bits", [[7], pytest.param(range(7), marks=pytest.mark.slow)])
def test_a_damaged_model_converts_or_is_refused_in_words(tmp_path, monkeypatch, bits):
    monkeypatch.setattr(reading, "_SMALL_FILE", 1 << 20)
    whole, converted = shrunk(_fused(), 1).SerializeToString(), 0
    for at, bit in itertools.product(range(len(whole)), bits):
        (tmp_path / "m.onnx").unlink(missing_ok=True)
        (tmp_path / "m.onnx").write_bytes(whole[:at] + bytes([whole[at] ^ 1 << bit]) + whole[at + 1 :])
        with suppress(OnnxPluginError):
            result = convert(tmp_path / "m.onnx")
            json.dumps(result.report.to_dict())
            converted += result.model.HasField("graph")
    assert 0 < converted < len(whole) * len(bits)
