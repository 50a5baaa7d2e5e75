import ml_dtypes
import numpy as np
import pytest

from converters import convert
from converters.testing import NodeCase, Weight, check_declines, check_plugin
from tests.converters.packs.drawing import quantized_strategies
from tests.converters.packs.microsoft.fixed_cases import codes, floats
from tests.converters.packs.microsoft.releases import IS_CURRENT, current_row, if_current

nodes = quantized_strategies()

FLOAT8 = [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e4m3fnuz, ml_dtypes.float8_e5m2, ml_dtypes.float8_e5m2fnuz]


def indices(d, size):
    """Some are negative, and some out of range, which older kernels refuse."""
    beyond = int(IS_CURRENT)
    return d.tensor(*d.shape(0, 2), dtype=d.one("int64", "int32"), low=-size - beyond, high=size - 1 + beyond)


def check_with_fixed_zero_points(case, opset, dynamic):
    """onnxruntime's inference refuses zero points of unknown size."""
    check_plugin(case, opset=opset, dynamic=dynamic and "x3" not in case.feeds)


@nodes.add(check=check_with_fixed_zero_points)
def byte_tables(d):
    bits, block, hold = d.one(4, *if_current(2), 8), d.one(16, 32), d.holder()
    lead, width = d.shape(1, 2, max_size=5), d.one(3 * block, 2 * block, block + 8)
    blocks = -(-width // block)
    data, scales = d.tensor(*lead, width * bits // 8, dtype="uint8"), d.scales(*lead, blocks, dtype=d.dtype)
    zeros = d.maybe(d.tensor(*lead, -(-blocks * bits // 8), dtype="uint8"))
    attrs = {"bits": bits, "block_size": block, "quantize_axis": d.one(-1, len(lead))}
    return NodeCase("GatherBlockQuantized", [hold(data), indices(d, lead[0]), hold(scales), hold(zeros)], attrs)


@nodes.add(check=check_with_fixed_zero_points)
def typed_tables(d):
    dtype = d.one(ml_dtypes.uint4, ml_dtypes.int4, *if_current(ml_dtypes.float4_e2m1fn, d.one(*FLOAT8)))
    is_float = "float" in np.dtype(dtype).name
    hold = Weight if dtype == ml_dtypes.float4_e2m1fn else d.holder()
    shape = list(d.shape(2, 3))
    gather_axis, quantize_axis = (d.size(-len(shape), len(shape) - 1) for _ in range(2))
    shape[quantize_axis], block = d.one(32, 48, 21), d.one(16, 32, *[0] * is_float)
    per_block = [1 if is_float and d.flag() else size for size in shape]
    per_block[quantize_axis] = -(-shape[quantize_axis] // block) if block else 1
    zeros = None if is_float else hold(d.maybe(d.tensor(*per_block, dtype=dtype)))
    inputs = [hold(d.tensor(*shape, dtype=dtype)), indices(d, shape[gather_axis])]
    attrs = {"block_size": block, "gather_axis": gather_axis, "quantize_axis": quantize_axis}
    return NodeCase("GatherBlockQuantized", [*inputs, hold(d.scales(*per_block, dtype=d.dtype)), zeros], attrs)


test_matches_the_oracle = nodes.property()


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, current_row("a float8 table", ml_dtypes.float8_e5m2)])
def test_a_table_of_unknown_size(dtype):
    check_plugin(
        lookup(floats(500, 64).astype(dtype) if dtype in FLOAT8 else codes(500, 64, dtype=dtype)), dynamic=True
    )


def lookup(table, **attrs):
    inputs = [table, np.array([[3, 1]]), Weight(floats(500, 2))]
    return NodeCase("GatherBlockQuantized", inputs, {"block_size": 32, **attrs})


@pytest.mark.parametrize("table", [codes(500, 32), codes(500, 64, dtype=ml_dtypes.uint4)], ids=["uint8", "uint4"])
def test_the_table_stays_packed_and_is_read_only_by_a_gather(table):
    model = lookup(Weight(table)).model(21)
    converted = convert(model).model
    assert converted.ByteSize() < model.ByteSize() + 8192
    large = {each.name for each in converted.graph.initializer if each.dims[:1] == [500]}
    assert [node.op_type for node in converted.graph.node if large & set(node.input)] == ["Gather", "Gather"]


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (lookup(Weight(codes(500, 32)), gather_axis=1), "gather_axis 0"),
        (lookup(Weight(codes(500, 32)), block_size=0), "only float tables"),
        (lookup(Weight(codes(500, 32)), quantize_axis=2), "outside"),
        (lookup(floats(500, 64).astype(ml_dtypes.float4_e2m1fn)), "not a weight"),
        (lookup(floats(500, 64)), "lacks a quantized table"),
        (NodeCase("GatherBlockQuantized", [Weight(codes(500, 32)), np.array([1])]), "or its scales"),
    ],
)
def test_declines(case, reason):
    check_declines(case, match=reason)
