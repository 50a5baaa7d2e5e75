import dataclasses

import ml_dtypes
import numpy as np
import pytest

from converters import convert
from converters.testing import NodeCase, Weight, check_declines, check_plugin
from tests.converters.packs.drawing import quantized_strategies
from tests.converters.packs.microsoft.fixed_cases import (
    check_same_rounding,
    codes,
    floats,
    normal,
    on_x86,
    run_converted,
    warnings_of,
)
from tests.converters.packs.microsoft.releases import IS_CURRENT, current_check, needs_current
from tests.models import run

nodes = quantized_strategies()

EXPERTS = 4
ACTIVATIONS = ["swiglu", None, "gelu", "silu", "identity"]


def layer(d, hidden, inner, activation):
    """The input and the router's logits, the attributes, and the sizes of the two projections."""
    x = d.tensor(*d.one((5,), (2, 3), (1,)), hidden)
    logits = d.tensor(x.size // hidden, EXPERTS, specials=[0.5])  # Some are tied.
    attrs = {"k": d.size(1, 3), "activation_type": activation, "normalize_routing_weights": d.maybe(1)}
    if activation == "swiglu":
        attrs |= {"swiglu_fusion": 1, "swiglu_limit": d.maybe(0.7)}
        attrs |= {"activation_alpha": d.maybe(1.702), "activation_beta": d.maybe(1.0)}
    return [x, logits], attrs, [(inner * (2 if activation == "swiglu" else 1), hidden), (hidden, inner)]


def bias(d, rows):
    return d.maybe(d.tensor(EXPERTS, rows, low=-0.5, high=0.5))


def router_weights(d, logits):
    return d.maybe(d.tensor(*logits.shape, low=0.1, high=1))


def check_with_known_weights(case, opset, dynamic):
    """Packed weights of unknown size are declined."""
    check_plugin(case, opset=opset, dynamic=dynamic and isinstance(case.inputs[2], Weight))


@nodes.add(check=current_check("a CPU kernel for MoE"))
def float_experts(d):
    hold, is_transposed = d.holder(), d.flag()
    inputs, attrs, sizes = layer(d, 6, d.one(10, 6), d.one(*ACTIVATIONS))
    for rows, width in sizes:
        inputs += [hold(d.tensor(EXPERTS, *(width, rows) if is_transposed else (rows, width))), hold(bias(d, rows))]
    return NodeCase("MoE", inputs, attrs)


@nodes.add(check=current_check("QMoE with blocks and zero points", check_with_known_weights))
def packed_experts(d):
    hold, bits, block = d.holder(), d.one(4, 8, 2), d.one(None, 16, 32)
    inputs, attrs, sizes = layer(d, d.one(64, 48), 96, d.one(*ACTIVATIONS))
    zeros = []
    for rows, width in sizes:
        grid = (EXPERTS, rows, -(-width // block)) if block else (EXPERTS, rows)
        scales = d.tensor(*grid, low=0.2 / 2**bits, high=0.6 / 2**bits)
        inputs += map(hold, [d.tensor(EXPERTS, rows, width * bits // 8, dtype="uint8"), scales, bias(d, rows)])
        zeros += [hold(d.maybe(d.tensor(*grid[:-1], -(-grid[-1] * bits // 8), dtype="uint8")))]
    if bits == 4 and any(each is None for each in zeros) and (not block or any(width % block for _, width in sizes)):
        zeros = [None, None]  # Zero points for only one projection are declined there.
    inputs += [None] * 3 + zeros + [None, router_weights(d, inputs[1])]
    attrs |= {"expert_weight_bits": bits, "fc2_expert_weight_bits": d.maybe(bits), "block_size": block}
    if d.dtype == "float16":  # Otherwise the kernels disagree, and the node is declined.
        attrs["normalize_routing_weights"] = 1
    return NodeCase("QMoE", inputs, attrs | {"accuracy_level": d.maybe(4), "weights_prepacked": d.maybe(0)})


@nodes.add(check=check_with_known_weights)
def swiglu_with_a_scale_for_each_row(d):
    """The one form that onnxruntime 1.23 runs too."""
    hold, bits = d.holder(), d.one(4, 8)
    inputs, attrs, sizes = layer(d, 64, 96, "swiglu")
    for rows, width in sizes:
        scales = d.tensor(EXPERTS, rows, low=0.2 / 2**bits, high=0.6 / 2**bits)
        inputs += map(hold, [d.tensor(EXPERTS, rows, width * bits // 8, dtype="uint8"), scales, bias(d, rows)])
    if d.dtype == "float16":
        attrs["normalize_routing_weights"] = 1
    return NodeCase("QMoE", inputs, attrs | {"expert_weight_bits": bits})


@nodes.add(
    dtypes=("float16", "bfloat16", "float32"), check=current_check("weights_prepacked", check_with_known_weights)
)
def cuda_layouts(d):
    three_bits = [] if d.dtype == "float32" else [("int", 3)]
    kind, bits = d.one(("int", 4), ("int", 2), *three_bits, ("fp4", 4), ("nvfp4", 4))
    block = {"fp4": 32, "nvfp4": 16}.get(kind) or d.one(32, 64)
    scale_type = {"fp4": ml_dtypes.float8_e8m0fnu, "nvfp4": ml_dtypes.float8_e4m3fn}.get(kind, d.dtype)
    (inputs, attrs, sizes), hold = layer(d, 64, 128, "swiglu"), d.holder()
    for rows, width in sizes:
        scales = d.tensor(EXPERTS, rows, width // block, dtype=scale_type, low=0.3 / 2**bits, high=1 / 2**bits)
        inputs += map(hold, [d.tensor(EXPERTS, rows, width * bits // 8, dtype="uint8"), scales, bias(d, rows)])
    inputs += [None] * 6 + [router_weights(d, inputs[1])]
    if kind == "nvfp4" or (kind == "fp4" and d.flag()):
        inputs += [hold(d.scales(EXPERTS, low=0.5, high=1.5)) for _ in range(2)]
    attrs |= {"quant_type": kind, "expert_weight_bits": bits, "block_size": block, "weights_prepacked": int(bits != 3)}
    return NodeCase("QMoE", inputs, attrs)


test_matches_the_oracle = nodes.property()


def moe(*lead, **attrs):
    inputs = [normal(*lead, 6), normal(int(np.prod(lead)), 4), Weight(normal(4, 5, 6)), None, Weight(normal(4, 6, 5))]
    return NodeCase("MoE", inputs, {"k": 2, **attrs})


@pytest.mark.parametrize("opset", [13, 14])
@pytest.mark.parametrize("lead", [(0,), (2, 0), (0, 3), (2, 3)])
@needs_current("a CPU kernel for MoE")
def test_any_number_of_tokens(lead, opset):
    check_plugin(moe(*lead), opset=opset, dynamic=True)


@needs_current("a CPU kernel for MoE")
def test_only_a_1_normalizes_the_routing_weights():
    check_plugin(moe(3, normalize_routing_weights=2))


def qmoe(*extra, fc1=(4, 256, 32), **attrs):
    weights = [codes(*fc1), floats(4, 256), None, codes(4, 64, 128), floats(4, 64), None, *extra]
    inputs = [floats(3, 64), floats(3, 4), *(each if each is None else Weight(each) for each in weights)]
    return NodeCase("QMoE", inputs, {"k": 2, **attrs})


def in_blocks(bits, level):
    projection = [Weight(codes(4, 64, 8 * bits)), Weight(floats(4, 64, 2)), None]
    attrs = {"k": 2, "expert_weight_bits": bits, "block_size": 32, "accuracy_level": level}
    return NodeCase("QMoE", [floats(3, 64), floats(3, 4), *projection, *projection], attrs)


@on_x86
@pytest.mark.parametrize(("bits", "level"), [(8, 0), (8, 1), (4, 0)])
@needs_current("QMoE in blocks")
def test_activations_are_rounded_where_the_kernel_has_no_choice(bits, level):
    check_same_rounding(in_blocks(bits, level))


@needs_current("QMoE in blocks")
def test_the_rounding_that_accuracy_level_4_permits_is_left_out():
    case = in_blocks(4, 4)
    [actual], [expected] = run(check_plugin(case).model, case.feeds), run(in_blocks(4, 0).model(), case.feeds)
    assert np.abs(actual - expected).max() < 1e-5 * np.abs(expected).max()


@pytest.mark.parametrize("opset", [13, 21])
def test_weights_stay_packed_and_nothing_loops(opset):
    model = qmoe().model(opset)
    converted = convert(model).model
    assert converted.ByteSize() < model.ByteSize() + 10_000
    assert not {"If", "Loop", "Scan", "NonZero"} & {node.op_type for node in converted.graph.node}


def eight_bits(dtype=np.float32, inner=32, is_cuda_shape=False, **attrs):
    inputs = [normal(3, 16).astype(dtype), normal(3, 4).astype(dtype)]
    for rows, width in [(inner, 16), (16, inner)]:
        weights = codes(4, *(width, rows) if is_cuda_shape else (rows, width))
        inputs += [Weight(weights), Weight((floats(4, rows) / 256).astype(dtype)), None]
    return NodeCase("QMoE", inputs, {"k": 2, "expert_weight_bits": 8, "normalize_routing_weights": 1, **attrs})


@pytest.mark.parametrize(
    ("case", "warning"),
    [
        (eight_bits(inner=16), None),
        (eight_bits(np.float16, inner=16, weights_prepacked=0), None),
        (eight_bits(np.float16, weights_prepacked=0, normalize_routing_weights=0, k=4), None),
        (eight_bits(np.float16), "wrong for a CUDA model"),
        (eight_bits(normalize_routing_weights=0), "only the CPU runs QMoE in float32"),
    ],
)
def test_forms_that_follow_the_cpu(case, warning):
    if IS_CURRENT:  # Older kernels have only SwiGLU.
        check_plugin(case)
    found = warnings_of(case.model())
    assert warning in found if warning else not found


@needs_current("a CPU kernel for MoE")
def test_bfloat16_is_for_cuda_which_does_not_normalize_unasked():
    """The oracle is MoE, whose CPU kernel honours the attribute."""
    case = eight_bits(ml_dtypes.bfloat16, weights_prepacked=0, normalize_routing_weights=0)
    x, router, fc1, scales1, _, fc2, scales2, _ = (None if x is None else np.float32(x) for x in case.arrays)
    plain = NodeCase(
        "MoE", [x, router, (fc1 - 128) * scales1[..., None], None, (fc2 - 128) * scales2[..., None]], {"k": 2}
    )
    [expected], [actual] = run(plain.model(), plain.feeds), run_converted(case)
    np.testing.assert_allclose(np.float32(actual), expected, rtol=2**-8, atol=1e-6)


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (eight_bits(is_cuda_shape=True), "CUDA's shape"),
        (eight_bits(np.float16, is_cuda_shape=True), "CUDA's shape"),
        (eight_bits(np.float16, inner=16), "square weights"),
        (eight_bits(ml_dtypes.bfloat16), "only CUDA runs"),
        (eight_bits(np.float16, weights_prepacked=0, normalize_routing_weights=0), "CUDA kernel does not"),
        (qmoe(use_sparse_mixer=1), "ignores use_sparse_mixer"),
        (qmoe(codes(4, 256, 32), floats(4, 256)), "a separate FC3"),
        (qmoe(activation_type="geglu", swiglu_fusion=1), "activation 'geglu'"),
        (qmoe(activation_type="swiglu", swiglu_fusion=2), "swiglu_fusion=2"),
        (qmoe(swiglu_fusion=1), "swiglu_fusion=1 with activation 'relu'"),
        (qmoe(swiglu_limit_after_activation=1), "swiglu_limit_after_activation"),
        (qmoe(fc2_expert_weight_bits=8), "mixed widths"),
        (qmoe(*[None] * 9, floats(1)), "activation scales"),
        (qmoe(*[None] * 7, floats(4)), "global scales"),
        (qmoe(*[None] * 4, codes(4, 64)), "zero points for only one projection"),
        (qmoe(quant_type="fp8"), "'fp8' weights"),
        (qmoe(expert_weight_bits=8, weights_prepacked=1), "weights_prepacked=1"),
        (qmoe(fc1=(4, 64, 128)), "misreads"),
        (qmoe(temperature=2.0), "'temperature'"),
        (dataclasses.replace(qmoe(), inputs=[*qmoe().inputs[:6]]), "no scales"),
    ],
)
def test_declines(case, reason):
    check_declines(case, match=reason)
