import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from converters import Session, convert
from converters.testing import NodeCase, Weight, check_declines, check_plugin
from converters.testing.strategies import broadcastable_shapes, shapes, tensors
from tests.converters.packs.microsoft.quantized_cases import (
    BYTES,
    at_opsets,
    codes,
    grid,
    holder,
    maybe,
    on_one_thread,
    on_x86,
    one_of,
)


def binary(draw, op_type):
    dtype, hold = draw(BYTES), holder(draw)
    a, b = (draw(tensors(shape, dtype)) for shape in draw(broadcastable_shapes(2)))
    inputs = [a, *grid(draw, dtype, hold), hold(b), *grid(draw, dtype, hold), *grid(draw, dtype, hold, 0.05, 0.2)]
    return NodeCase(op_type, inputs)


def unary(draw, op_type):
    dtype, hold = draw(BYTES), holder(draw)
    output = grid(draw, dtype, hold, *((0.004, 0.01) if op_type == "QLinearSigmoid" else ()))
    attrs = {"alpha": one_of(draw, None, 0.5, 1.1)} if op_type == "QLinearLeakyRelu" else {}
    return NodeCase(op_type, [draw(tensors(shapes(), dtype)), *grid(draw, dtype, hold), *output], attrs)


def softmax(draw, op_type):
    dtype, hold, shape = draw(BYTES), holder(draw), draw(shapes(min_rank=1, min_size=2))
    output = [np.float32(one_of(draw, 1 / 256, 1 / 255, 0.0101)), dtype(np.iinfo(dtype).min + one_of(draw, 0, 3))]
    scale, zero = grid(draw, dtype, hold)
    attrs = {"opset": one_of(draw, 13, 11, 21), "axis": one_of(draw, None, *range(-len(shape), len(shape)))}
    return NodeCase(op_type, [draw(tensors(shape, dtype)), scale, maybe(draw, zero), *map(hold, output)], attrs)


def concat(draw, op_type):
    dtype, hold, shape = draw(BYTES), holder(draw), list(draw(shapes(min_rank=1)))
    axis, inputs = draw(st.integers(-len(shape), len(shape) - 1)), grid(draw, dtype, hold)
    for _ in range(draw(st.integers(2, 4))):
        shape[axis] = draw(st.integers(1, 4))
        inputs += [draw(tensors(shape, dtype)), *one_of(draw, grid(draw, dtype, hold), inputs[:2])]
    return NodeCase(op_type, inputs, {"axis": axis})


def where(draw, op_type):
    dtype, hold, (first, *others) = draw(BYTES), holder(draw), draw(broadcastable_shapes(3))
    sides = [each for shape in others for each in (draw(tensors(shape, dtype)), *grid(draw, dtype, hold))]
    return NodeCase(op_type, [draw(tensors(first, bool)), *sides, *grid(draw, dtype, hold)])


CASES = {
    "QLinearAdd": binary,
    "QLinearMul": binary,
    "QLinearLeakyRelu": unary,
    "QLinearSigmoid": unary,
    "QLinearSoftmax": softmax,
    "QLinearConcat": concat,
    "QLinearWhere": where,
}


@at_opsets
@pytest.mark.parametrize("op_type", CASES)
@given(data=st.data(), dynamic=st.booleans())
def test_matches_onnxruntime(op_type, opset, data, dynamic):
    check_plugin(CASES[op_type](data.draw, op_type), opset=opset, dynamic=dynamic)


def run_converted(case):
    return Session(convert(case.model()).model).run(None, case.feeds)[0]


@on_x86
@pytest.mark.parametrize("op_type", ["QLinearAdd", "QLinearMul"])
@pytest.mark.parametrize("shapes", [((256, 256), (256, 256)), ((256, 1), (256,)), ((256,), (256, 1))])
def test_ties_round_as_in_the_kernel(op_type, shapes):
    a, b = codes((2, *shapes[0]))[0], codes((3, *shapes[1]))[1]
    for multiples, zeros in (((1, 5, 6), (127, 31, 101)), ((7, 3, 10), (90, 133, 77)), ((2, 9, 12), (3, 250, 128))):
        grids = [[Weight(np.float32(m * 0.013)), Weight(np.uint8(z))] for m, z in zip(multiples, zeros, strict=True)]
        case = NodeCase(op_type, [a, *grids[0], b, *grids[1], *grids[2]])
        [expected] = on_one_thread(case.model(), case.feeds)
        np.testing.assert_array_equal(run_converted(case), expected)


X, HALF, ONE = np.array([-7, 0, 9], np.int8), Weight(np.float32(0.5)), Weight(np.float32(1))


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        (NodeCase("QLinearAdd", [X, ONE, None, X, HALF, None, HALF]), [-21, 0, 27]),
        (NodeCase("QLinearMul", [X, ONE, None, X, HALF, None, HALF]), [49, 0, 81]),
        (NodeCase("QLinearLeakyRelu", [X, ONE, None, HALF], {"alpha": 0.5}), [-7, 0, 18]),
        (NodeCase("QLinearSigmoid", [X, ONE, None, Weight(np.float32(0.01))]), [0, 50, 100]),
    ],
)
def test_absent_zero_points_are_zero(case, expected):
    """onnxruntime refuses these nodes, or aborts on them."""
    np.testing.assert_array_equal(run_converted(case), np.array(expected, np.int8), strict=True)


def test_concat_needs_whole_triples():
    check_declines(NodeCase("QLinearConcat", [ONE, Weight(np.int8(0)), X, ONE], {"axis": 0}), match="each tensor")
