import dataclasses

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from converters import convert
from converters.testing import NodeCase, Weight, check_declines, check_plugin
from converters.testing.strategies import tensors
from tests.converters.packs.microsoft.quantized_cases import (
    FLOATS,
    at_opsets,
    codes,
    floats,
    holder,
    maybe,
    on_one_thread,
    on_x86,
    one_of,
    scales,
)

EXPERTS = 4
ACTIVATIONS = ["swiglu", None, "gelu", "silu", "identity"]


def layer(draw, hidden, inner, dtype, activation):
    """The input and the router's logits, the attributes, and the sizes of the two projections."""
    x = draw(tensors((*one_of(draw, (5,), (2, 3), (1,)), hidden), dtype))
    logits = draw(tensors((x.size // hidden, EXPERTS), dtype, specials=[0.5]))  # Some are tied.
    attrs = {"k": draw(st.integers(1, 3)), "activation_type": activation, "normalize_routing_weights": maybe(draw, 1)}
    if activation == "swiglu":
        attrs |= {"swiglu_fusion": 1, "swiglu_limit": maybe(draw, 0.7)}
        attrs |= {"activation_alpha": maybe(draw, 1.702), "activation_beta": maybe(draw, 1.0)}
    return [x, logits], attrs, [(inner * (2 if activation == "swiglu" else 1), hidden), (hidden, inner)]


def bias(draw, rows, dtype):
    return maybe(draw, draw(tensors((EXPERTS, rows), dtype, low=-0.5, high=0.5)))


def float_experts(draw):
    dtype, hold, is_transposed = draw(FLOATS), holder(draw), draw(st.booleans())
    inputs, attrs, sizes = layer(draw, 6, one_of(draw, 10, 6), dtype, one_of(draw, *ACTIVATIONS))
    for rows, width in sizes:
        weights = draw(tensors((EXPERTS, width, rows) if is_transposed else (EXPERTS, rows, width), dtype))
        inputs += [hold(weights), hold(bias(draw, rows, dtype))]
    return NodeCase("MoE", inputs, attrs)


def packed_experts(draw):
    dtype, hold, bits, block = draw(FLOATS), holder(draw), one_of(draw, 4, 8, 2), one_of(draw, None, 16, 32)
    inputs, attrs, sizes = layer(draw, one_of(draw, 64, 48), 96, dtype, one_of(draw, *ACTIVATIONS))
    zeros = []
    for rows, width in sizes:
        grid = (EXPERTS, rows, -(-width // block)) if block else (EXPERTS, rows)
        steps = scales(draw, grid, dtype, 0.2 / 2**bits, 0.6 / 2**bits)
        inputs += map(
            hold, [draw(tensors((EXPERTS, rows, width * bits // 8), np.uint8)), steps, bias(draw, rows, dtype)]
        )
        zeros += [hold(maybe(draw, draw(tensors((*grid[:-1], -(-grid[-1] * bits // 8)), np.uint8))))]
    inputs += [None] * 3 + zeros + [None, maybe(draw, scales(draw, inputs[1].shape, dtype, 0.1, 1))]
    attrs |= {"expert_weight_bits": bits, "fc2_expert_weight_bits": maybe(draw, bits), "block_size": block}
    return NodeCase("QMoE", inputs, attrs | {"accuracy_level": maybe(draw, 4), "weights_prepacked": maybe(draw, 0)})


def shared_layouts(draw):
    kind, bits = one_of(draw, ("int", 4), ("int", 2), ("int", 3), ("fp4", 4), ("nvfp4", 4))
    dtype = one_of(draw, np.float16, ml_dtypes.bfloat16, *[np.float32] * (bits != 3))
    block = {"fp4": 32, "nvfp4": 16}.get(kind) or one_of(draw, 32, 64)
    scale_type = {"fp4": ml_dtypes.float8_e8m0fnu, "nvfp4": ml_dtypes.float8_e4m3fn}.get(kind, dtype)
    (inputs, attrs, sizes), hold = layer(draw, 64, 128, dtype, "swiglu"), holder(draw)
    for rows, width in sizes:
        steps = scales(draw, (EXPERTS, rows, width // block), scale_type, 0.3 / 2**bits, 1 / 2**bits)
        inputs += map(
            hold, [draw(tensors((EXPERTS, rows, width * bits // 8), np.uint8)), steps, bias(draw, rows, dtype)]
        )
    inputs += [None] * 6 + [maybe(draw, scales(draw, inputs[1].shape, dtype, 0.1, 1))]
    if kind == "nvfp4" or (kind == "fp4" and draw(st.booleans())):
        inputs += [hold(scales(draw, (EXPERTS,), low=0.5, high=1.5)) for _ in range(2)]
    attrs |= {"quant_type": kind, "expert_weight_bits": bits, "block_size": block, "weights_prepacked": int(bits != 3)}
    return NodeCase("QMoE", inputs, attrs)


@at_opsets
@pytest.mark.parametrize("cases", [float_experts, packed_experts, shared_layouts])
@given(data=st.data(), dynamic=st.booleans())
def test_matches_onnxruntime(cases, opset, data, dynamic):
    case = cases(data.draw)
    check_plugin(case, opset=opset, dynamic=dynamic and (case.op_type == "MoE" or isinstance(case.inputs[2], Weight)))


def qmoe(*extra, fc1=(4, 256, 32), **attrs):
    weights = [codes(fc1), floats(4, 256), None, codes((4, 64, 128)), floats(4, 64), None, *extra]
    inputs = [floats(3, 64), floats(3, 4), *(each if each is None else Weight(each) for each in weights)]
    return NodeCase("QMoE", inputs, {"k": 2, **attrs})


@on_x86
@pytest.mark.parametrize(("bits", "level"), [(8, 0), (4, 4), (4, 0)])
def test_activations_are_rounded_where_the_kernel_rounds_them(bits, level):
    projection = [Weight(codes((4, 64, 8 * bits))), Weight(floats(4, 64, 2)), None]
    attrs = {"k": 2, "expert_weight_bits": bits, "block_size": 32, "accuracy_level": level}
    case = NodeCase("QMoE", [floats(3, 64), floats(3, 4), *projection, *projection], attrs)
    [expected], [actual] = (on_one_thread(model, case.feeds) for model in (case.model(), convert(case.model()).model))
    assert np.abs(actual - expected).max() < 1e-5 * np.abs(expected).max()


@pytest.mark.parametrize("opset", [13, 21])
def test_weights_stay_packed_and_nothing_loops(opset):
    model = qmoe().model(opset)
    converted = convert(model).model
    assert converted.ByteSize() < model.ByteSize() + 10_000
    assert not {"If", "Loop", "Scan", "NonZero"} & {node.op_type for node in converted.graph.node}


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (qmoe(use_sparse_mixer=1), "ignores use_sparse_mixer"),
        (qmoe(codes((4, 256, 32)), floats(4, 256)), "a separate FC3"),
        (qmoe(activation_type="geglu", swiglu_fusion=1), "activation 'geglu'"),
        (qmoe(activation_type="swiglu", swiglu_fusion=2), "swiglu_fusion=2"),
        (qmoe(swiglu_fusion=1), "swiglu_fusion=1 with activation 'relu'"),
        (qmoe(swiglu_limit_after_activation=1), "swiglu_limit_after_activation"),
        (qmoe(fc2_expert_weight_bits=8), "mixed widths"),
        (qmoe(*[None] * 9, floats(1)), "activation scales"),
        (qmoe(*[None] * 7, floats(4)), "global scales"),
        (qmoe(quant_type="fp8"), "'fp8' weights"),
        (qmoe(expert_weight_bits=8, weights_prepacked=1), "weights_prepacked=1"),
        (qmoe(fc1=(4, 64, 128)), "misreads"),
        (qmoe(temperature=2.0), "'temperature'"),
        (dataclasses.replace(qmoe(), inputs=[*qmoe().inputs[:6]]), "no scales"),
    ],
)
def test_declines(case, reason):
    check_declines(case, match=reason)
