import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper

from converters import Session, convert
from converters.testing import NodeCase, Weight, check_declines, check_plugin
from converters.testing.strategies import shapes, tensors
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


@st.composite
def nbits_cases(draw):
    bits, block, dtype, hold = one_of(draw, 4, 2, 8), one_of(draw, 16, 32, 128), draw(FLOATS), holder(draw)
    k, n = one_of(draw, 3 * block, 2 * block, block + 5, 7), draw(st.integers(1, 9))
    blocks = -(-k // block)
    kind = one_of(draw, "packed", None, *(["float"] if bits < 8 else []))
    zeros = {
        "packed": draw(tensors((n, -(-blocks * bits // 8)), np.uint8)),
        "float": draw(tensors((n, blocks), dtype, low=0, high=2**bits - 1)),
    }.get(kind)
    groups = maybe(draw, draw(tensors((k,), np.int32, low=0, high=blocks - 1)))
    steps = scales(draw, (n, blocks), dtype)
    if draw(st.booleans()):
        steps, zeros = steps.ravel(), zeros if zeros is None else zeros.ravel()
    weights = [draw(tensors((n, blocks, block * bits // 8), np.uint8)), steps, zeros]
    weights += [groups if bits == 4 and kind != "packed" else None, maybe(draw, draw(tensors((n,), dtype)))]
    attrs = {"K": k, "N": n, "bits": bits, "block_size": block, "accuracy_level": one_of(draw, None, 1, 2, 3, 4)}
    a = draw(tensors((*draw(shapes(max_rank=3, max_size=3)), k), dtype))
    return NodeCase("MatMulNBits", [a, *map(hold, weights)], attrs)


@st.composite
def bnb4_cases(draw):
    k, n, block, hold = draw(st.integers(1, 40)), draw(st.integers(1, 9)), one_of(draw, 16, 32, 64), holder(draw)
    dtype = draw(FLOATS)
    a = draw(tensors((*draw(shapes(max_rank=2)), k), dtype))
    weights = [draw(tensors(((n * k + 1) // 2,), np.uint8)), scales(draw, (-(-n * k // block),), dtype)]
    attrs = {"K": k, "N": n, "block_size": block, "quant_type": one_of(draw, 0, 1)}
    attrs |= {"transB": maybe(draw, 1), "training_mode": maybe(draw, 1)}
    return NodeCase("MatMulBnb4", [a, *map(hold, weights)], attrs)


@at_opsets
@pytest.mark.parametrize("cases", [nbits_cases, bnb4_cases])
@given(data=st.data(), dynamic=st.booleans())
def test_matches_onnxruntime(cases, opset, data, dynamic):
    case = data.draw(cases())
    # onnxruntime's inference refuses a bias of unknown size.
    check_plugin(case, opset=opset, dynamic=dynamic and "x5" not in case.feeds)


def nbits(zeros=None, groups=None, *, b=None, n=4, k=64, bits=4, hold=Weight, **attrs):
    b = codes((n, k // 32, 4 * bits)) if b is None else b
    weights = [b, floats(n, k // 32), zeros, groups, floats(n)]
    inputs = [floats(3, k) - 0.5, *(each if each is None else hold(each) for each in weights)]
    return NodeCase("MatMulNBits", inputs, {"K": k, "N": n, "bits": bits, "block_size": 32, **attrs})


def bnb4(**attrs):
    attrs = {"K": 4, "N": 4, "block_size": 16, "quant_type": 0, **attrs}
    return NodeCase("MatMulBnb4", [floats(2, 4), Weight(codes((8,))), Weight(floats(1))], attrs)


@pytest.mark.parametrize("opset", [13, 21, 25, 28])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_weights_stay_packed_and_the_default_zero_point_is_the_middle(bits, opset):
    case = nbits(n=256, k=512, bits=bits)
    check_plugin(case, opset=opset)
    model = case.model(opset)
    converted = convert(model).model
    assert converted.ByteSize() < model.ByteSize() + 8192
    is_native = any(node.op_type == "DequantizeLinear" for node in converted.graph.node)
    assert is_native == ((25 if bits == 2 else 21) <= opset < 28)


def test_a_weight_tied_to_the_embeddings_is_stored_once():
    model = nbits(n=256, k=512).model(21)
    model.graph.node.append(helper.make_node("Identity", ["x1"], ["table"]))
    model.graph.output.add(name="table")
    assert convert(model).model.ByteSize() < model.ByteSize() + 8192


@pytest.mark.parametrize(("hold", "dynamic"), [(Weight, False), (np.asarray, True)])
def test_empty_weights_leave_the_bias(hold, dynamic):
    case = nbits(b=np.zeros((4, 0, 16), np.uint8), hold=hold)
    [y] = Session(convert(case.model(dynamic=dynamic)).model).run(None, case.feeds)
    np.testing.assert_array_equal(y, np.tile(floats(4), (3, 1)))


@on_x86
@pytest.mark.parametrize(("bits", "hold"), [(2, Weight), (4, Weight), (8, Weight), (4, np.asarray)])
def test_accuracy_level_4_rounds_activations_where_the_kernel_does(bits, hold):
    case = nbits(bits=bits, hold=hold, accuracy_level=4)
    [expected], [actual] = (on_one_thread(model, case.feeds) for model in (case.model(), convert(case.model()).model))
    assert np.abs(actual - expected).max() < 1e-5 * np.abs(expected).max()


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (nbits(codes((4, 1)), np.zeros(64, np.int32)), "ignores packed zero points"),
        (nbits(None, np.zeros(64, np.int32), bits=2), "2-bit weights with g_idx"),
        (nbits(weight_prepacked=1), "prepacked"),
        (nbits(codes((4, 1)), hold=lambda x: Weight(x) if x.ndim == 3 else x, accuracy_level=4), "are not fixed"),
        (nbits(bits=3), "bits is 3"),
        (nbits(block_size=24), "power of two"),
        (bnb4(transB=0), "ignores transB=0"),
        (bnb4(quant_type=2), "quant_type is 2"),
    ],
)
def test_declines(case, reason):
    check_declines(case, match=reason)
