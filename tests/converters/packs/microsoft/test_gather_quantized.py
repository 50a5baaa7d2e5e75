import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from converters import convert
from converters.testing import NodeCase, Weight, check_declines, check_plugin
from converters.testing.strategies import shapes, tensors
from tests.converters.packs.microsoft.quantized_cases import (
    FLOATS,
    at_opsets,
    codes,
    floats,
    holder,
    maybe,
    one_of,
    scales,
)

FLOAT8 = [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e4m3fnuz, ml_dtypes.float8_e5m2, ml_dtypes.float8_e5m2fnuz]


def indices(draw, size):
    """Some are negative, and some out of range."""
    return draw(tensors(shapes(max_rank=2, max_size=4), one_of(draw, np.int64, np.int32), low=-size - 1, high=size))


@st.composite
def byte_tables(draw):
    bits, block, hold = one_of(draw, 4, 2, 8), one_of(draw, 16, 32), holder(draw)
    lead, width = draw(shapes(min_rank=1, max_rank=2)), one_of(draw, 3 * block, 2 * block, block + 8)
    blocks = -(-width // block)
    data, steps = draw(tensors((*lead, width * bits // 8), np.uint8)), scales(draw, (*lead, blocks), draw(FLOATS))
    zeros = maybe(draw, draw(tensors((*lead, -(-blocks * bits // 8)), np.uint8)))
    attrs = {"bits": bits, "block_size": block, "quantize_axis": one_of(draw, -1, len(lead))}
    return NodeCase("GatherBlockQuantized", [hold(data), indices(draw, lead[0]), hold(steps), hold(zeros)], attrs)


@st.composite
def typed_tables(draw):
    dtype = one_of(draw, ml_dtypes.uint4, ml_dtypes.int4, ml_dtypes.float4_e2m1fn, one_of(draw, *FLOAT8))
    is_float = "float" in np.dtype(dtype).name
    hold = Weight if dtype == ml_dtypes.float4_e2m1fn else holder(draw)
    shape = list(draw(shapes(min_rank=2, max_rank=3, max_size=4)))
    gather_axis, quantize_axis = (draw(st.integers(-len(shape), len(shape) - 1)) for _ in range(2))
    shape[quantize_axis], block = one_of(draw, 32, 48, 21), one_of(draw, 16, 32, *[0] * is_float)
    per_block = [1 if is_float and draw(st.booleans()) else size for size in shape]
    per_block[quantize_axis] = -(-shape[quantize_axis] // block) if block else 1
    zeros = None if is_float else maybe(draw, draw(tensors(per_block, dtype)))
    inputs = [hold(draw(tensors(shape, dtype))), indices(draw, shape[gather_axis])]
    inputs += [hold(scales(draw, per_block, draw(FLOATS))), None if zeros is None else hold(zeros)]
    attrs = {"block_size": block, "gather_axis": gather_axis, "quantize_axis": quantize_axis}
    return NodeCase("GatherBlockQuantized", inputs, attrs)


@at_opsets
@pytest.mark.parametrize("cases", [byte_tables, typed_tables])
@given(data=st.data(), dynamic=st.booleans())
def test_matches_onnxruntime(cases, opset, data, dynamic):
    case = data.draw(cases())
    # onnxruntime's inference refuses zero points of unknown size.
    check_plugin(case, opset=opset, dynamic=dynamic and "x3" not in case.feeds)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.float8_e5m2])
def test_a_table_of_unknown_size(dtype):
    check_plugin(lookup(floats(500, 64).astype(dtype) if dtype in FLOAT8 else codes((500, 64), dtype)), dynamic=True)


def lookup(table, **attrs):
    inputs = [table, np.array([[3, 1]]), Weight(floats(500, 2))]
    return NodeCase("GatherBlockQuantized", inputs, {"block_size": 32, **attrs})


@pytest.mark.parametrize("table", [codes((500, 32)), codes((500, 64), ml_dtypes.uint4)], ids=["uint8", "uint4"])
def test_the_table_stays_packed_and_is_read_only_by_a_gather(table):
    model = lookup(Weight(table)).model(21)
    converted = convert(model).model
    assert converted.ByteSize() < model.ByteSize() + 8192
    large = {each.name for each in converted.graph.initializer if each.dims[:1] == [500]}
    assert [node.op_type for node in converted.graph.node if large & set(node.input)] == ["Gather", "Gather"]


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (lookup(Weight(codes((500, 32))), gather_axis=1), "gather_axis 0"),
        (lookup(Weight(codes((500, 32))), block_size=0), "only float tables"),
        (lookup(Weight(codes((500, 32))), quantize_axis=2), "outside"),
        (lookup(floats(500, 64).astype(ml_dtypes.float4_e2m1fn)), "not a weight"),
    ],
)
def test_declines(case, reason):
    check_declines(case, match=reason)
