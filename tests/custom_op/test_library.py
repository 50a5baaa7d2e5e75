import ml_dtypes
import numpy as np
import pytest

from custom_op._scope import Registry
from custom_op.errors import BindingError, PluginError
from custom_op.ir import TensorType
from custom_op.operators import find_op

HALVE = {"ksize": [2], "strides": [2], "pads": [0]}
N = None


def infer(op_type, shapes, dtypes="f4", constant=None, **attrs):
    op = find_op(op_type, Registry())
    dtypes = dtypes if isinstance(dtypes, list) else [dtypes] * len(shapes)
    inputs = [TensorType(np.dtype(dtype), shape) for dtype, shape in zip(dtypes, shapes, strict=True)]
    return op.infer(inputs, attrs, op.ir.layout(len(inputs), 1), constant=lambda _: constant)[0]


def run(op_type, *inputs, **attrs):
    op = find_op(op_type, Registry())
    return op.run(inputs, attrs, op.ir.layout(len(inputs), 1))[0]


@pytest.mark.parametrize(
    ("op_type", "shapes", "expected"),
    [
        ("FusedMulAdd", [(4, 1, 1), (1, 3, 1), (1, 1, 5)], (4, 3, 5)),
        ("FusedMulAdd", [(1,), (1,), (3, 4)], (3, 4)),
        ("FusedMulAdd", [(N, N)] * 3, (N, N)),
        ("FusedMulAdd", [N, (N,), (N,)], N),
        ("FusedMulAdd", [("b", "s", "h", 1), ("b", "t", 8, 0), ()], ("b", N, 8, 0)),
        ("MulNoNan", [(5,), (3, 4, 5)], (3, 4, 5)),
        ("MulNoNan", [N, (N,)], N),
        ("FusedMulAddAdd", [(16, 1), (1, 16), (1,), (16, 16)], (16, 1)),
        ("Threshold", [("b", 2)], ("b", 2)),
    ],
)
def test_elementwise_shapes(op_type, shapes, expected):
    assert infer(op_type, shapes).shape == expected


@pytest.mark.parametrize(
    ("shape", "attrs", "expected"),
    [
        (("b", 4, N, 5, "c"), {}, ("b", 2, N, 2, "c")),
        (N, {}, N),
        ((1, 3, 4, 5, 6), {"data_format": "NCDHW", "ksize": [1, 1, 2, 3, 4]}, (1, 3, 2, 2, 2)),
        ((1, 4, 5, 6, 3), {"ksize": [1, 2, 3, 4, 1], "strides": [1, 2, 1]}, (1, 3, 2, 3, 3)),
        ((1, 4, 4, 4, 1), {"pads": [1, 1, 0, 0, 0, 2]}, (1, 3, 2, 3, 1)),
        ((1, 5, 5, 5, 1), {"ceil_mode": True, "pads": [0, 1, 0]}, (1, 3, 3, 3, 1)),
        ((1, 5, 6, 7, 1), {"padding": "SAME", "ksize": [3]}, (1, 3, 3, 4, 1)),
    ],
)
def test_pooled_shapes(shape, attrs, expected):
    assert infer("AvgPool3D", [shape], **HALVE | attrs).shape == expected


@pytest.mark.parametrize("dtype", [np.float16, np.float32, ml_dtypes.bfloat16])
def test_pooling_keeps_its_dtype(dtype):
    pooled = run("AvgPool3D", np.ones((1, 4, 4, 4, 1), dtype), **HALVE)
    np.testing.assert_array_equal(pooled, np.ones((1, 2, 2, 2, 1), dtype), strict=True)
    spread = run(
        "AvgPool3DGrad", np.int32([1, 1, 4, 4, 4]), np.ones((1, 1, 2, 2, 2), dtype), **HALVE, data_format="NCDHW"
    )
    np.testing.assert_array_equal(spread, np.full((1, 1, 4, 4, 4), 0.125, dtype), strict=True)


@pytest.mark.parametrize(
    ("constant", "grads", "expected"),
    [
        ([1, 4, 4, 4, 1], (1, 2, 2, 2, 1), (1, 4, 4, 4, 1)),
        ([1, 4, 4, 4, 1], (N, 2, 2, 2, 1), (N,) * 5),
        (N, (1, 2, 2, 2, 1), (N,) * 5),
    ],
)
def test_gradient_shapes(constant, grads, expected):
    assert infer("AvgPool3DGrad", [(5,), grads], ["i8", "f2"], constant, **HALVE) == (np.float16, expected)


CUBE = (1, 4, 4, 4, 1)
BAD_POOLS = [
    {"ksize": [2, 2]},
    {"ksize": [0]},
    {"ksize": [5]},
    {"strides": [-1]},
    {"pads": [0] * 5},
    {"pads": [-1]},
    {"data_format": "ND"},
    {"padding": "same"},
]


@pytest.mark.parametrize(
    ("op_type", "shapes", "dtypes", "attrs"),
    [
        ("FusedMulAdd", [(2,), (3,), (1,)], "f4", {}),
        ("FusedMulAdd", [()] * 3, ["f4", "f2", "f4"], {}),
        ("FusedMulAdd", [()] * 3, ml_dtypes.bfloat16, {}),
        ("FusedMulAddAdd", [(2,), (2,), (2,), (N,)], "f4", {}),
        ("FusedMulAddAdd", [(2,), N, (2,), (2,)], "f4", {}),
        ("AvgPool3D", [CUBE], "i4", HALVE),
        ("AvgPool3D", [CUBE[1:]], "f4", HALVE),
        *[("AvgPool3D", [CUBE], "f4", HALVE | attrs) for attrs in BAD_POOLS],
        ("AvgPool3DGrad", [(5,), CUBE], ["i4", "i8"], HALVE),
        ("AvgPool3DGrad", [(4,), CUBE], ["i4", "f4"], HALVE),
    ],
)
def test_inference_refuses(op_type, shapes, dtypes, attrs):
    with pytest.raises(BindingError, match=op_type):
        infer(op_type, shapes, dtypes, **attrs)


@pytest.mark.parametrize(
    ("op_type", "dtype", "inputs", "expected"),
    [
        ("FusedMulAdd", "f2", [300, 300, -60000], 30000),
        ("FusedMulAdd", "i4", [2**24 + 1, 3, 1], 3 * 2**24 + 4),
        ("FusedMulAddAdd", "f2", [[2048, 1], 1, 1, 1], [2050, 3]),
        ("MulNoNan", "f4", [[np.nan, np.inf, 0, 2], [0, -0.0, np.inf, 3]], [0, 0, np.nan, 6]),
        ("MulNoNan", "i4", [[2, 3], 0], [0, 0]),
        ("Threshold", "f2", [[-1, 0, 0.5, np.nan]], [0, 0, 1, 0]),
    ],
)
def test_elementwise_kernels(op_type, dtype, inputs, expected):
    output = run(op_type, *(np.array(values, dtype) for values in inputs))
    np.testing.assert_array_equal(output, np.array(expected, dtype), strict=True)


def test_kernels_refuse_what_inference_lets_pass():
    with pytest.raises(PluginError, match=r"x2 \[1, 16\] is larger than x1 \[16, 1\]"):
        run("FusedMulAddAdd", *(np.ones(shape, "f4") for shape in [(16, 1), (1, 16), (1,), (1,)]))
    with pytest.raises(PluginError, match="but grads is"):
        run("AvgPool3DGrad", np.int32(CUBE), np.ones(CUBE, "f4"), **HALVE)


@pytest.mark.parametrize(
    ("attrs", "expected"),
    [
        ({}, [1, 3]),
        ({"ceil_mode": True}, [1, 3, 4.5]),
        ({"ceil_mode": True, "pads": [0, 0, 0, 0, 1, 1]}, [1, 3, 3]),
        ({"count_include_pad": False}, [1.5, 3]),
        ({"divisor_override": -2}, [-1.5, -4.5]),
        ({"padding": "SAME", "count_include_pad": False}, [1.5, 3, 4.5]),
        ({"pads": [0, 0, 0, 0, 3, 0], "count_include_pad": False}, [0, 1.5, 3]),
    ],
)
def test_divisors(attrs, expected):
    attrs = {"ksize": [1, 1, 3], "strides": [1, 1, 2], "pads": [0, 0, 0, 0, 1, 0]} | attrs
    assert run("AvgPool3D", np.float32([1, 2, 3, 4, 5]).reshape(1, 1, 1, 5, 1), **attrs).ravel().tolist() == expected
