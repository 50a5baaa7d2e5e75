import re
from collections import Counter

import numpy as np
import onnx
import pytest

from converters import convert, verify
from converters.cli import main
from tests.models import assert_same, op_types, run
from tests.samples.story import SAMPLES, Story

CHIP, TARGET = SAMPLES / "own_chip/chip.py", SAMPLES / "own_chip/chip.toml"
MINILM = ["hub/all-MiniLM-L6-v2/onnx/model.onnx", "minilm_transformers_opt.onnx"]
TOKENS = dict.fromkeys(["input_ids", "attention_mask", "token_type_ids"], (2, 16))
PLANTED = {
    "epsilon dropped": ("add_norm", "beta, epsilon=epsilon)\n\n\n@fusion\ndef gelu", "beta)\n\n\n@fusion\ndef gelu"),
    "inputs swapped": ("add_norm", ".AddNorm(x, skip, gamma, beta,", ".AddNorm(x, skip, beta, gamma,"),
    "tanh for erf": ("gelu", "op.domain(NPU).Gelu(x)", 'op.Gelu(x, approximate="tanh")'),
    "a wrong axis": ("softmax", "op.domain(NPU).Softmax(x)", "op.Softmax(x, axis=-2)"),
}


def planted(folder, fault):
    """The sample with one fault, and the place of the fusion that has it."""
    name, right, wrong = PLANTED[fault]
    text = CHIP.read_text()
    assert text.count(right) == 1
    (folder / "wrong.py").write_text(text.replace(right, wrong))
    line = text[: text.index(f"@fusion\ndef {name}(")].count("\n") + 1
    return folder / "wrong.py", f"wrong.py:{line}"


def there_and_back(story, source, feeds):
    shapes = [word for name, each in feeds.items() for word in ("--shape", f"{name}:{list(each.shape)}")]
    story.convert(source, "chip.onnx", "--target", TARGET, "--require-verified", *shapes)
    expected = run(story.folder / source, feeds)
    assert_same(story.run("chip.onnx", **feeds).values(), expected, 2e-5)
    story.convert("chip.onnx", "standard.onnx", "--require-verified")
    assert story.custom_ops("standard.onnx") == []
    assert_same(run(story.folder / "standard.onnx", feeds), expected, 2e-5)
    return Counter(op_types(onnx.load(story.folder / "chip.onnx")))


def test_from_the_dry_run_to_a_verified_model_and_back(tmp_path):
    story = Story("own_chip", tmp_path, plugin="chip.py")
    inspect = ["inspect", str(tmp_path / "model.onnx"), "--target", str(TARGET), "--shape", "x:2x8x16"]
    assert (main(inspect), main([*inspect, "--plugins", str(CHIP)])) == (1, 0)
    feeds = {"x": np.random.default_rng(0).standard_normal((2, 8, 16), np.float32)}
    ops = there_and_back(story, "model.onnx", feeds)
    assert ops == {"Transpose": 1, "Product": 2, "Softmax": 1, "Linear": 2, "Gelu": 1, "AddNorm": 1}


@pytest.mark.slow
@pytest.mark.parametrize("name", MINILM)
def test_minilm_is_mapped_whole(tmp_path, full_models, name):
    rng = np.random.default_rng(0)
    feeds = {each: rng.integers(0, 30522 if each == "input_ids" else 2, shape) for each, shape in TOKENS.items()}
    feeds["attention_mask"] = (np.arange(16) < [[16], [9]]).astype(np.int64)
    story = Story("own_chip", tmp_path, plugin="chip.py")
    ops = there_and_back(story, full_models / name, feeds)
    assert Counter(story.custom_ops("chip.onnx")) == {
        "Linear": 36,
        "AddNorm": 13,
        "Product": 12,
        "Gelu": 6,
        "Softmax": 6,
    }
    assert not set(ops) & {"MatMul", "Gemm", "LayerNormalization", "ReduceMean", "Erf", "Shape", "Concat", "Slice"}


@pytest.mark.slow
@pytest.mark.parametrize("fault", PLANTED)
@pytest.mark.parametrize("name", MINILM)
def test_a_wrong_fusion_fails_on_minilm_and_is_named(tmp_path, full_models, name, fault):
    plugin, site = planted(tmp_path, fault)
    (tmp_path / "wide.toml").write_text(f'extends = "{TARGET}"\nmore_ops = ["Tanh", "Softmax"]')
    result = convert(full_models / name, plugins=plugin, target=tmp_path / "wide.toml", shapes=TOKENS)
    verification = verify(full_models / name, result)
    assert (verification.status, verification.first_mismatch.plugin) == ("failed", site)


@pytest.mark.slow
@pytest.mark.parametrize("fault", PLANTED)
def test_generated_instances_show_a_wrong_fusion(tmp_path, capsys, fault):
    plugin, site = planted(tmp_path, fault)
    assert main(["test", str(plugin), "--examples", "8"]) == 1
    assert re.findall(r"FAILED: (.*)", capsys.readouterr().err) == [f"fusion {PLANTED[fault][0]} ({site})"]
