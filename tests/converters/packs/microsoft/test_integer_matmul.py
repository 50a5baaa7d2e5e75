import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from converters import Session, convert
from converters.testing import NodeCase, Weight, check_declines, check_plugin
from converters.testing.strategies import tensors
from tests.converters.packs.microsoft.quantized_cases import (
    BYTES,
    OPERAND_TYPES,
    at_opsets,
    codes,
    floats,
    grid,
    holder,
    maybe,
    one_of,
    scales,
)


def operands(draw, a_type, b_type):
    """A, B, and a shape for B's scale and zero point."""
    m, k, n = (draw(st.integers(1, top)) for top in (4, 40, 20))
    a_shape, b_shape = one_of(draw, ((m, k), (k, n)), ((2, m, k), (k, n)), ((k,), (k, n)), ((3, 1, m, k), (2, k, n)))
    each = one_of(draw, (), (1,), (n,) if len(b_shape) == 2 else (2, 1, n))
    return draw(tensors(a_shape, a_type)), draw(tensors(b_shape, b_type)), each


def dynamic_matmul(draw):
    (a, b, each), hold = operands(draw, np.float32, draw(BYTES)), holder(draw)
    rest = [b, scales(draw, each), maybe(draw, draw(tensors(each, b.dtype))), maybe(draw, draw(tensors(b.shape[-1:])))]
    return NodeCase("DynamicQuantizeMatMul", [a, *map(hold, rest)])


def to_float(draw):
    (a, b, each), hold = operands(draw, *draw(OPERAND_TYPES)), holder(draw)
    steps, bias = [scales(draw, one_of(draw, (), (1,))), scales(draw, each)], maybe(draw, draw(tensors(b.shape[-1:])))
    if bias is None and a.ndim > 1 and draw(st.booleans()):
        steps[0] = scales(draw, (a.shape[-2], 1))
    zeros = [maybe(draw, draw(tensors(shape, x.dtype))) for shape, x in (((), a), (each, b))]
    steps = steps[::-1] if draw(st.booleans()) else steps
    return NodeCase("MatMulIntegerToFloat", [a, *map(hold, [b, *steps, *zeros, bias])])


def gemm(draw):
    (a_type, b_type), hold = draw(OPERAND_TYPES), holder(draw)
    m, k, n = (draw(st.integers(1, top)) for top in (4, 40, 20))
    attrs = {"transA": maybe(draw, 1), "transB": maybe(draw, 1), "alpha": maybe(draw, 0.3)}
    a = draw(tensors((k, m) if attrs["transA"] else (m, k), a_type))
    b, each = draw(tensors((n, k) if attrs["transB"] else (k, n), b_type)), one_of(draw, (), (n,))
    c = draw(tensors(one_of(draw, (n,), (), (m, 1), (m, n)), np.int32, low=-9e3, high=9e3))
    rest = [b, scales(draw, each), draw(tensors(each, b_type)), maybe(draw, c)]
    output = grid(draw, a_type, hold, 1, 4)[: one_of(draw, 2, 0, 1)]
    return NodeCase("QGemm", [a, *grid(draw, a_type, hold), *map(hold, rest), *output], attrs)


def integer16(draw):
    pair = operands(draw, np.int16, np.int16)[:2]
    return NodeCase("MatMulInteger16", [x * draw(tensors(x.shape, np.int16, low=0, high=4000)) for x in pair])


@at_opsets
@pytest.mark.parametrize("cases", [dynamic_matmul, to_float, gemm, integer16])
@given(data=st.data(), dynamic=st.booleans())
def test_matches_onnxruntime(cases, opset, data, dynamic):
    check_plugin(cases(data.draw), opset=opset, dynamic=dynamic)


A, B, SCALE = codes((4, 3)), Weight(codes((3, 2), np.int8)), np.float32(0.1)


def test_scales_for_each_column_of_a_follow_the_schema():
    """onnxruntime refuses this form."""
    a_zero, b_zero = codes((3,)), codes((2,), np.int8)
    case = NodeCase("MatMulIntegerToFloat", [A, B, floats(3), floats(2), a_zero, b_zero, floats(2) * 100])
    [y] = Session(convert(case.model()).model).run(None, case.feeds)
    left, right = (A.astype(int) - a_zero) * floats(3), (B.array.astype(int) - b_zero) * floats(2)
    np.testing.assert_allclose(y, left @ right + floats(2) * 100, rtol=1e-5)


@pytest.mark.parametrize(
    ("op_type", "inputs", "reason"),
    [
        ("MatMulIntegerToFloat", [A, B, floats(4, 1), SCALE, None, None, floats(2)], "to the bias too"),
        ("MatMulIntegerToFloat", [A, B, floats(2), floats(2), None, None, floats(2)], "to the bias too"),
        ("DynamicQuantizeMatMul", [floats(4, 3), B, floats(4, 1), None, floats(2)], "to the bias too"),
        ("QGemm", [A, SCALE, np.uint8(0), B, SCALE, np.int8(0), None, None, np.uint8(1)], "no y_scale"),
        ("DynamicQuantizeMatMul", [floats(4, 3), B, floats(1, 1, 2)], "more axes"),
    ],
)
def test_declines(op_type, inputs, reason):
    check_declines(NodeCase(op_type, inputs), match=reason)
