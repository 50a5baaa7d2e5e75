"""Bugs planted in the pack's own plugins. With no inputs given, each must fail the command and be placed."""

import inspect
import json

import onnx
import pytest

from converters.cli import main
from converters.packs.microsoft import activations, embedding, fused, normalization, qlinear, quantizing, weight_only
from converters.packs.microsoft.attention import grouped, multihead, projected, rotary
from converters.packs.microsoft.gather_quantized import gather_block_quantized
from converters.packs.microsoft.integer_matmul import dynamic_quantize_matmul
from tests.converters.verification.networks import decoder, encoder, norm, quantized

pytestmark = pytest.mark.slow

PLUGINS = {
    "Attention": projected.attention,
    "BiasGelu": activations.bias_gelu,
    "DequantizeLinear": quantizing.dequantize_linear,
    "DynamicQuantizeMatMul": dynamic_quantize_matmul,
    "EmbedLayerNormalization": embedding.embed_layer_normalization,
    "FastGelu": activations.fast_gelu,
    "FusedMatMul": fused.fused_matmul,
    "GatherBlockQuantized": gather_block_quantized,
    "GroupQueryAttention": grouped.group_query_attention,
    "MatMulNBits": weight_only.matmul_nbits,
    "MultiHeadAttention": multihead.multi_head_attention,
    "QLinearAdd": qlinear.qlinear_add,
    "QLinearMul": qlinear.qlinear_mul,
    "QuickGelu": activations.quick_gelu,
    "RotaryEmbedding": rotary.rotary_embedding,
    "SimplifiedLayerNormalization": normalization.simplified_layer_normalization,
    "SkipLayerNormalization": normalization.skip_layer_normalization,
    "SkipSimplifiedLayerNormalization": normalization.skip_simplified_layer_normalization,
}

# The pack's function is `right`, and its arguments are the attributes of `v`. A bug changes those, or returns early.
MUTANT = """\
from types import SimpleNamespace
import numpy as np
from onnx_plugin import decomposition
from {module} import {function} as right

@decomposition(source="{op_type}", domain=["com.microsoft", "ai.onnx"])
def mutant(op, *inputs, **attrs):
    names = {names}
    v = SimpleNamespace(**dict.fromkeys(names) | dict(zip(names, inputs)), **attrs)
    {bug}
    return right(op, **vars(v))
"""
SITE = "mutant.py:6"

TANH_FOR_ERF = "return op.Gelu(v.x + v.bias, approximate='tanh')"
SMALL = [
    (encoder, "EmbedLayerNormalization", "v.segment_ids = v.segment_ids * 0"),
    (encoder, "EmbedLayerNormalization", "v.gamma, v.beta = v.beta, v.gamma"),
    (encoder, "EmbedLayerNormalization", "v.epsilon = 1e-5"),
    (encoder, "Attention", "v.bias = v.bias * 0"),
    (encoder, "Attention", "v.mask_index = None"),
    (encoder, "Attention", "v.mask_index = op.ReduceSum(v.mask_index, axes=[1], keepdims=0)"),  # right padding only
    (encoder, "Attention", "v.scale = 16 ** -0.5"),
    (encoder, "Attention", "v.unidirectional = 1"),
    (encoder, "Attention", "v.num_heads = 2"),
    (encoder, "Attention", "v.x = op.Reshape(v.x, [1, -1, 16])"),
    (encoder, "MultiHeadAttention", "v.key, v.value = v.value, v.key"),
    (encoder, "MultiHeadAttention", "v.key_padding_mask = None"),
    (encoder, "MultiHeadAttention", "v.bias = None"),
    (encoder, "SkipLayerNormalization", "v.bias = None"),
    (encoder, "SkipLayerNormalization", "v.beta, v.bias = v.bias, v.beta"),
    (encoder, "SkipLayerNormalization", "return op.LayerNormalization(v.x + v.skip + v.bias, v.gamma, v.beta, axis=1)"),
    (encoder, "FusedMatMul", "v.alpha = 1.0"),
    (encoder, "FusedMatMul", "v.transB = 0"),
    (encoder, "BiasGelu", TANH_FOR_ERF),
    (encoder, "BiasGelu", "return op.Gelu(v.x)"),
    (encoder, "BiasGelu", "return op.Reshape(right(op, v.x, v.bias), [2, -1, 16])"),
    (encoder, "FastGelu", "return op.Gelu(v.x + v.bias)"),
    (encoder, "QuickGelu", "v.alpha = 1.702"),
    (norm, "SkipLayerNormalization", "v.epsilon = 1e-12"),
    (norm, "SkipLayerNormalization", "v.epsilon = 2e-6"),
    (decoder, "GatherBlockQuantized", "v.zero_points = op.constant(np.zeros((50, 1), np.uint8))"),
    (decoder, "SimplifiedLayerNormalization", "return op.LayerNormalization(v.x, v.scale, epsilon=v.epsilon)"),
    (decoder, "SkipSimplifiedLayerNormalization", "v.bias = None"),
    (decoder, "MatMulNBits", "v.zero_points = op.constant(np.zeros(32, np.uint8))"),
    (decoder, "RotaryEmbedding", "v.cos_cache, v.sin_cache = v.sin_cache, v.cos_cache"),
    (decoder, "RotaryEmbedding", "v.interleaved = 1"),
    (decoder, "RotaryEmbedding", "v.position_ids = v.position_ids * 0"),
    (decoder, "GroupQueryAttention", "v.past_key, v.past_value = v.past_value, v.past_key"),
    (decoder, "GroupQueryAttention", "v.scale = 1.0"),
    (decoder, "GroupQueryAttention", "v.local_window_size = 4"),
    (decoder, "GroupQueryAttention", "v.seqlens_k = v.seqlens_k * 0 + v.total_sequence_length - 1"),
    (
        quantized,
        "DynamicQuantizeMatMul",
        "v.b_zero = v.b_zero.constant + np.uint8(1); v.b_zero = op.constant(v.b_zero)",
    ),
    (quantized, "DynamicQuantizeMatMul", "v.bias = None"),
    (quantized, "QLinearAdd", "v.y_zero = op.constant(v.y_zero.constant + np.uint8(1))"),
    (quantized, "QLinearAdd", "v.a_scale, v.b_scale = v.b_scale, v.a_scale"),
    (quantized, "QLinearMul", "v.b_zero = v.a_zero"),
    (quantized, "DequantizeLinear", "v.zero = None"),
]
MINILM = [
    ("Attention", "v.mask_index = None"),
    ("BiasGelu", TANH_FOR_ERF),
    ("EmbedLayerNormalization", "v.epsilon = 1e-5"),
    ("SkipLayerNormalization", "v.epsilon = 1e-5"),
]


@pytest.fixture
def convert_with(tmp_path, capsys):
    def convert(source, op_type, bug):
        right = PLUGINS[op_type]
        names = inspect.getfullargspec(right).args[1:]
        text = MUTANT.format(module=right.__module__, function=right.__name__, op_type=op_type, names=names, bug=bug)
        (tmp_path / "mutant.py").write_text(text)
        output, plugin = tmp_path / "out.onnx", tmp_path / "mutant.py"
        status = main(["convert", str(source), "-o", str(output), "--plugins", str(plugin), "--json"])
        report = json.loads(capsys.readouterr().out)
        assert output.exists() == (status == 0)
        return status, report["verification"], report.get("error")

    return convert


def assert_placed(outcome, source, op_type):
    status, verification, error = outcome
    first = next(node for node in onnx.load(source).graph.node if node.op_type == op_type)
    assert (status, verification["status"]) == (1, "failed"), error
    assert (verification["first_mismatch"]["node"], verification["first_mismatch"]["plugin"]) == (first.name, SITE)


@pytest.mark.parametrize(("network", "op_type", "bug"), SMALL)
def test_a_planted_bug_is_placed(convert_with, tmp_path, network, op_type, bug):
    onnx.save(network(), source := tmp_path / "in.onnx")
    assert_placed(convert_with(source, op_type, bug), source, op_type)


@pytest.mark.parametrize(("network", "op_type"), list(dict.fromkeys(case[:2] for case in SMALL)))
def test_the_same_plugin_passes_without_a_bug(convert_with, tmp_path, network, op_type):
    onnx.save(network(), source := tmp_path / "in.onnx")
    status, verification, error = convert_with(source, op_type, "pass")
    assert (status, verification["status"]) == (0, "passed"), error


@pytest.mark.parametrize(("op_type", "bug"), MINILM)
def test_a_bug_in_minilm_is_placed(convert_with, full_models, op_type, bug):
    source = full_models / "minilm_transformers_opt.onnx"
    assert_placed(convert_with(source, op_type, bug), source, op_type)
