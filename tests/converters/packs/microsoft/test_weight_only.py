from dataclasses import replace

import numpy as np
import pytest

from converters import convert, verify
from converters.testing import NodeCase, Weight, check_declines, check_plugin
from converters.testing.checks import shared_runtime
from tests.converters.packs.drawing import NEWEST, quantized_strategies
from tests.converters.packs.microsoft.fixed_cases import codes, floats, run_converted
from tests.converters.packs.microsoft.releases import current_row, if_current, opset_row
from tests.models import assert_same, run

nodes = quantized_strategies()


def check_with_fixed_bias(case, opset, dynamic):
    """onnxruntime's inference refuses a bias of unknown size."""
    check_plugin(case, opset=opset, dynamic=dynamic and "x5" not in case.feeds)


@nodes.add(check=check_with_fixed_bias, opsets=(None, 21, NEWEST))
def matmul_nbits(d):
    bits, block, hold = d.one(4, *if_current(2), 8), d.one(16, 32, 128), d.holder()
    k, n = d.one(3 * block, 2 * block, block + 5, 7), d.size(1, 9)
    blocks = -(-k // block)
    kind = d.one("packed", None, *(["float"] if bits < 8 else []))
    zeros = {
        "packed": d.tensor(n, -(-blocks * bits // 8), dtype="uint8"),
        "float": d.tensor(n, blocks, low=0, high=2**bits - 1),
    }.get(kind)
    groups = d.maybe(d.ids(k, below=blocks)) if bits == 4 and kind != "packed" else None
    scales = d.scales(n, blocks, dtype=d.dtype)
    if d.flag():
        scales, zeros = scales.ravel(), zeros if zeros is None else zeros.ravel()
    weights = [d.tensor(n, blocks, block * bits // 8, dtype="uint8"), scales, zeros, groups, d.maybe(d.tensor(n))]
    attrs = {"K": k, "N": n, "bits": bits, "block_size": block, "accuracy_level": d.one(None, 1, 2, 3, 4)}
    return NodeCase("MatMulNBits", [d.tensor(*d.shape(0, 3, max_size=3), k), *map(hold, weights)], attrs)


@nodes.add()
def matmul_bnb4(d):
    k, n, block, hold = d.size(1, 40), d.size(1, 9), d.one(16, 32, 64), d.holder()
    weights = [d.tensor((n * k + 1) // 2, dtype="uint8"), d.scales(-(-n * k // block), dtype=d.dtype)]
    attrs = {"K": k, "N": n, "block_size": block, "quant_type": d.one(0, 1)}
    attrs |= {"transB": d.maybe(1), "training_mode": d.maybe(1)}
    return NodeCase("MatMulBnb4", [d.tensor(*d.shape(0, 2, max_size=5), k), *map(hold, weights)], attrs)


test_matches_the_oracle = nodes.property()


def nbits(zeros=None, groups=None, *, b=None, n=4, k=64, bits=4, hold=Weight, **attrs):
    b = codes(n, k // 32, 4 * bits) if b is None else b
    weights = [b, floats(n, k // 32), zeros, groups, floats(n)]
    inputs = [floats(3, k) - 0.5, *(each if each is None else hold(each) for each in weights)]
    return NodeCase("MatMulNBits", inputs, {"K": k, "N": n, "bits": bits, "block_size": 32, **attrs})


def bnb4(**attrs):
    attrs = {"K": 4, "N": 4, "block_size": 16, "quant_type": 0, **attrs}
    return NodeCase("MatMulBnb4", [floats(2, 4), Weight(codes(8)), Weight(floats(1))], attrs)


@pytest.mark.parametrize("opset", [13, 21, opset_row(25), opset_row(28)])
@pytest.mark.parametrize("bits", [current_row("MatMulNBits with 2 bits", 2), 4, 8])
def test_weights_stay_packed_and_the_default_zero_point_is_the_middle(bits, opset):
    case = nbits(n=256, k=512, bits=bits)
    check_plugin(case, opset=opset)
    model = case.model(opset)
    converted = convert(model).model
    assert converted.ByteSize() < model.ByteSize() + 8192
    is_native = any(node.op_type == "DequantizeLinear" for node in converted.graph.node)
    assert is_native == ((25 if bits == 2 else 21) <= opset < 28)


@pytest.mark.parametrize(("hold", "dynamic"), [(Weight, False), (np.asarray, True)])
def test_empty_weights_leave_the_bias(hold, dynamic):
    case = nbits(b=np.zeros((4, 0, 16), np.uint8), hold=hold)
    [y] = run_converted(case, dynamic=dynamic)
    np.testing.assert_array_equal(y, np.tile(floats(4), (3, 1)))


@pytest.mark.parametrize("opset", [13, 21])
@pytest.mark.parametrize("bits", [4, 8])
def test_accuracy_level_4_is_not_emulated_and_is_held_to_float32(bits, opset):
    model, exact = (nbits(bits=bits, accuracy_level=level).model(opset) for level in (4, 0))
    result, feeds = convert(model), nbits().feeds
    assert_same(run(result.model, feeds), run(exact, feeds), 1e-4)
    found = verify(model, result, _runtime=shared_runtime())
    assert (found.status, found.end_to_end.unjudged, found.end_to_end.tolerance) == ("passed", None, 2e-4)
    assert "1 x com.microsoft::1::MatMulNBits of the original ran with accuracy_level=0" in found.notes[0]


def test_an_error_below_that_of_8_bit_activations_is_caught():
    case = nbits(accuracy_level=4)
    wrong = replace(case, inputs=[*case.inputs[:2], Weight(floats(4, 2) * np.float32(1.0002)), *case.inputs[3:]])
    found = verify(case.model(21), convert(wrong.model(21)).model, _runtime=shared_runtime())
    assert found.status == "failed"


def test_computed_scales_convert_at_accuracy_level_4():
    """onnxruntime's int8 kernel misreads them beside fixed weights, so only the exact one can judge."""
    check_plugin(nbits(codes(4, 1), hold=lambda x: Weight(x) if x.ndim == 3 else x, accuracy_level=4))


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (nbits(codes(4, 1), np.zeros(64, np.int32)), "ignores packed zero points"),
        (nbits(None, np.zeros(64, np.int32), bits=2), "2-bit weights with g_idx"),
        (nbits(weight_prepacked=1), "prepacked"),
        (nbits(bits=3), "bits is 3"),
        (nbits(block_size=24), "power of two"),
        (bnb4(transB=0), "ignores transB=0"),
        (bnb4(quant_type=2), "quant_type is 2"),
    ],
)
def test_declines(case, reason):
    check_declines(case, match=reason)
