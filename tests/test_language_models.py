"""A converted folder in onnxruntime-genai, which binds the cache and feeds the masks in its own way."""

import importlib

import onnx
import pytest

from converters.cli import main

pytestmark = pytest.mark.slow

PROMPT = "The history of the printing press begins"
NEW_TOKENS = 40


def generate(folder, shares_buffer):
    genai = importlib.import_module("onnxruntime_genai")
    model = genai.Model(str(folder))
    prompt, parameters = genai.Tokenizer(model).encode(PROMPT), genai.GeneratorParams(model)
    length = len(prompt) + NEW_TOKENS
    parameters.set_search_options(max_length=length, min_length=length, past_present_share_buffer=shares_buffer)
    generator = genai.Generator(model, parameters)
    generator.append_tokens(prompt)
    while not generator.is_done():
        generator.generate_next_token()
    return generator.get_sequence(0)[len(prompt) :].tolist()


@pytest.mark.parametrize("flags", [[], ["--simplify"], ["--simplify", "--opset", "23"]], ids=" ".join)
def test_genai_generates_the_same_tokens(language_models, tmp_path, flags):
    original, converted = language_models / "fp32", tmp_path / "standard"
    check = "--require-verified" if flags == ["--simplify"] else "--no-verify"
    assert main(["convert", str(original), "-o", str(converted), check, *flags]) == 0
    assert {node.domain for node in onnx.load(converted / "model.onnx", load_external_data=False).graph.node} == {""}
    for shares_buffer in (True, False):
        expected = generate(original, shares_buffer)
        assert len(expected) == NEW_TOKENS and len(set(expected)) > NEW_TOKENS // 2
        assert generate(converted, shares_buffer) == expected
