import numpy as np
import onnx
import pytest

from converters import convert
from converters.testing import NodeCase, Weight, check_declines
from custom_op.errors import OnnxPluginError
from tests.converters.packs.drawing import Strategies
from tests.converters.packs.vendor_nodes import (
    check_exactly,
    check_generated_inputs,
    check_unknown_attribute,
    eighths,
    ones,
    run,
)

nodes = Strategies()
EMPTY = Weight(np.zeros(0, np.float32))


def node(op_type, *inputs, outputs=1, **attrs):
    return NodeCase(op_type, inputs, attrs, outputs, domain="" if op_type.startswith("Ascend") else "npu")


def scales(d, *shape):
    return d.tensor(*shape, low=0.01, high=1, specials=(0.25, 0.5))


def packed(floats, high_word=0):
    return Weight(np.asarray(floats, np.float32).view(np.uint32).astype(np.uint64) | np.uint64(high_word << 32))


@nodes.add(check=check_exactly)
def dynamic_quant(d):
    x = eighths(d, *d.shape(1, 2), 12, low=-16, high=15) * d.tensor(1, dtype="int8", low=0, high=4)
    x[..., 0] = d.one(127 / 4, 0)  # A scale of 1/4 makes ties.
    rows = x.size // 12
    ends = np.array([*sorted(d.size(0, rows) for _ in range(2)), rows], d.one("int32", "int64"))
    grouped = [d.either(scales(d, 3, 12)), d.either(ends)]
    rest = d.one([], [EMPTY, EMPTY], [d.either(scales(d, 12))], grouped)
    return node("NPUDynamicQuant", x, *rest, outputs=2, dst_type=d.maybe(2))


@nodes.add(check=check_exactly)
def quantize(d):
    x = eighths(d, *d.shape(1, 3), low=-90, high=90)
    axis = d.size(-x.ndim, x.ndim - 1)
    shape = d.one((x.shape[axis],), (1,), x.shape)
    zero_points = d.one(d.weight(*shape, dtype=d.one("int8", "int32", "float32")), None, EMPTY)
    attrs = {"dtype": d.one(None, 2, 3, 4), "axis": axis, "div_mode": d.one(None, 0, 1)}
    return node("NPUQuantize", x, d.either(scales(d, *shape)), zero_points, **attrs)


@nodes.add(dtypes=("float32",))
def anti_quant(d):
    x = d.tensor(*d.shape(1, 3), dtype="int8")
    size = d.one(x.shape[-1], 1)
    offset = d.one(d.weight(size), None, EMPTY)
    return node("NPUAntiQuant", x, d.weight(size), offset, dst_dtype=d.one(None, 0, 1, 27), src_dtype=d.maybe(2))


@nodes.add()
def weight_quant_matmul(d):
    depth, width, group = d.size(1, 7), d.size(), d.one(0, 2, 3)
    shape = (-(-depth // group), width) if group and d.flag() else d.one((1,), (width,), (1, width))
    return node(
        d.one("NPUWeightQuantBatchMatmulV2", "WeightQuantBatchMatmulV2"),
        d.tensor(d.size(), depth),
        d.weight(depth, width, dtype="int8"),
        d.either(scales(d, *shape)),
        d.one(d.weight(*shape), None, EMPTY),
        *[d.maybe(EMPTY)] * 2,
        d.one(d.weight(width), None, EMPTY),
        antiquant_group_size=group or None,
        dtype=d.one(None, -1, 1),
    )


@nodes.add(check=check_exactly)
def ascend_quant(d):
    kind, bits = d.one((None, 8), ("INT8    ", 8), ("INT4", 4), ("INT16", 16))
    return node(
        "AscendQuant",
        eighths(d, d.size(0, 3), 30, low=-40, high=40),
        scale=d.one(4.0, 0.37, 2000.0),
        offset=d.one(None, -3.0, 0.5),
        sqrt_mode=d.one(None, 0, 1),
        round_mode=d.one(None, "Round", "Floor", "Ceil", "Trunc"),
        dst_type=kind,
        quant_bit=d.maybe(bits),
        fakequant_precision_mode=d.maybe("DEFAULT  "),
    )


@nodes.add(dtypes=("int8",))
def ascend_anti_quant(d):
    attrs = {"offset": d.maybe(-3.0), "dtype": d.one(None, 0, 1), "sqrt_mode": d.one(None, 0, 1)}
    return node("AscendAntiQuant", d.tensor(*d.shape(1, 3)), scale=0.37, **attrs)


@nodes.add()
def ascend_dequant(d):
    x = d.tensor(*d.one((2, 3), (2, 3, 4, 3), (2, 4, 2, 3), (3,)), dtype="int32", low=-999, high=999)
    scale = scales(d, *d.one((3,), (1,), (*[1] * (x.ndim - 1), 3)))
    attrs = {"dtype": d.one(None, 0, 1), "sqrt_mode": d.one(None, 0, 1), "relu_flag": d.one(None, 0, 1)}
    return node("AscendDequant", x, d.one(d.either(scale), packed(scale), packed(scale, 1 << 14)), **attrs)


test_matches_the_reference = nodes.property()


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        (node("NPUQuantize", np.float32([-300, 0.5, 1.5, 300]), ones(1), ones(1)), [-128, 2, 2, 127]),
        (node("AscendQuant", np.float32([-300, 0.25, 0.75, 300]), scale=2.0, offset=1.0), [-128, 2, 2, 127]),
        (node("NPUDynamicQuant", np.float32([[-127, 0.5, 1.5], [0, 0, 0]])), [[-127, 0, 2], [0, 0, 0]]),
    ],
)
def test_ties_go_to_even_after_the_offset(case, expected):
    assert run(case)[0].tolist() == expected


def test_when_multiplying_the_zero_points_lie_along_the_last_axis_too():
    [y] = run(node("NPUQuantize", ones(2, 2), ones(1), np.int32([1, 5]), div_mode=0, axis=0))
    assert y.tolist() == [[2, 6], [2, 6]]


def test_int32_saturates_at_its_exact_limits():
    [y] = run(node("NPUQuantize", np.array([-3e9, 3e9, 2.5], np.float32), ones(1), dtype=3))
    assert y.tolist() == [-(2**31), 2**31 - 1, 2]


@pytest.mark.parametrize("shape", [(2, 3, 4), (2, 4, 3)])
def test_dequant_at_rank_3_finds_the_channels(shape):
    check_exactly(node("AscendDequant", ones(*shape, dtype=np.int32), packed([1, 2, 3])))


def test_a_standard_layer_on_int8_is_refused():
    """AMCT's deploy models feed Conv integers, which ONNX does not allow."""
    model = onnx.parser.parse_model("""
    <ir_version: 7, opset_import: ["": 13]>
    deploy (float[1, 1, 2, 2] x) => (float[1, 1, 2, 2] y) <int8[1, 1, 1, 1] w = {3}, float[1] s = {0.5}> {
        q = AscendQuant<scale = 2.0>(x)
        [conv] sums = Conv(q, w)
        y = AscendDequant(sums, s)
    }""")
    with pytest.raises(OnnxPluginError, match="'conv'"):
        convert(model)


X, BYTES, SUMS = ones(3, 4), ones(4, 4, dtype=np.int8), ones(3, 4, dtype=np.int32)
MATMUL = "NPUWeightQuantBatchMatmulV2"
VALID = [
    node("NPUDynamicQuant", X, ones(2, 4), ones(2, dtype=np.int32), outputs=2),
    node("NPUQuantize", X, ones(4), ones(4), axis=1),
    node("NPUAntiQuant", BYTES, ones(4), ones(4)),
    node(MATMUL, X, BYTES, ones(2, 4), antiquant_group_size=2),
    node("AscendQuant", X, scale=40.0),
    node("AscendAntiQuant", BYTES, scale=0.1),
    node("AscendDequant", SUMS, packed([1, 2, 3, 4])),
]


@pytest.mark.parametrize("case", VALID, ids=lambda case: case.op_type)
def test_generated_inputs_and_unknown_attribute(case):
    check_generated_inputs(case)
    check_unknown_attribute(case)


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (node("NPUDynamicQuant", X, dst_type=3), "dst_type=3"),
        (node("NPUQuantize", X, ones(3), dtype=29), "dtype=29"),
        (node("NPUQuantize", X, ones(3), axis=2), "axis 2"),
        (node("NPUAntiQuant", BYTES, ones(4), src_dtype=29), "src_dtype=29"),
        (node("NPUAntiQuant", SUMS, ones(4)), "must be int8"),
        (node(MATMUL, X, BYTES, ones(4), None, ones(4)), "int8 output"),
        (node(MATMUL, X, BYTES.astype(np.int32), ones(4)), "must be int8"),
        (node(MATMUL, X, BYTES, ones(4, dtype=np.int64)), "packed word"),
        (node("AscendQuant", X, scale=1.0, dst_type="HIFLOAT8"), "'HIFLOAT8'"),
        (node("AscendQuant", X, scale=1.0, round_mode="Hybrid"), "'Hybrid'"),
        (node("AscendQuant", X, scale=1.0, quant_bit=4), "quant_bit=4"),
        (node("AscendQuant", X, scale=1.0, fakequant_precision_mode="FORCE_FP16_QUANT"), "FORCE_FP16_QUANT"),
        (node("AscendAntiQuant", BYTES, scale=1.0, dtype=2), "dtype=2"),
        (node("AscendDequant", SUMS, packed([1], high_word=3)), "shift"),
        (node("AscendDequant", SUMS, packed([1]).array), "constant"),
        (node("AscendDequant", ones(2, 3, 3, dtype=np.int32), ones(3)), "rank 3"),
    ],
)
def test_declines(case, reason):
    check_declines(case, match=reason)
