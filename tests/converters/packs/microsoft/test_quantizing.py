import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from converters.testing import NodeCase, Weight, check_plugin
from converters.testing.strategies import shapes, tensors
from tests.converters.packs.microsoft.quantized_cases import FLOATS, at_opsets, floats, holder, maybe, one_of, scales

CODES = [np.uint8, np.int8, np.uint16, np.int16, ml_dtypes.uint4, ml_dtypes.int4]


def parameters(draw, shape, dtype, real):
    axis = one_of(draw, None, *range(-len(shape), len(shape)))
    each = one_of(draw, (), (1,), (shape[1 if axis is None else axis],))
    hold = holder(draw)
    scale = np.full(each, 0.25, real) if draw(st.booleans()) else scales(draw, each, real)
    return [hold(scale), hold(maybe(draw, draw(tensors(each, dtype))))], {"axis": axis}


@st.composite
def quantize_cases(draw):
    shape, real = draw(shapes(min_rank=2)), draw(FLOATS)
    x = np.round(draw(tensors(shape, real)) * 16) / 8 * one_of(draw, 1, 3000)
    inputs, attrs = parameters(draw, shape, one_of(draw, *CODES), real)
    return NodeCase("QuantizeLinear", [np.asarray(x, real), *inputs], attrs)


@st.composite
def dequantize_cases(draw):
    shape, dtype = draw(shapes(min_rank=2)), one_of(draw, np.int32, *CODES)
    limits = ml_dtypes.iinfo(np.int16 if dtype == np.int32 else dtype)
    inputs, attrs = parameters(draw, shape, dtype, draw(FLOATS))
    return NodeCase(
        "DequantizeLinear", [draw(tensors(shape, dtype, low=int(limits.min), high=int(limits.max))), *inputs], attrs
    )


@at_opsets
@pytest.mark.parametrize("cases", [quantize_cases, dequantize_cases])
@given(data=st.data(), dynamic=st.booleans())
def test_matches_onnxruntime(cases, opset, data, dynamic):
    check_plugin(data.draw(cases()), opset=opset, dynamic=dynamic)


@pytest.mark.parametrize(("dtype", "opset"), [(np.uint8, 13), (np.int16, 21), (ml_dtypes.int4, 21)])
def test_the_standard_op_is_used_where_it_has_the_type(dtype, opset):
    case = NodeCase("QuantizeLinear", [floats(2, 3), Weight(np.float32(0.1)), Weight(np.ones((), dtype))])
    nodes = check_plugin(case, opset=opset).model.graph.node
    assert [(node.domain, node.op_type) for node in nodes] == [("", "QuantizeLinear")]
