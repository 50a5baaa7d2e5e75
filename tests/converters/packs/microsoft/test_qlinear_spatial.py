import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from converters.testing import NodeCase, Weight, check_declines, check_plugin
from converters.testing.strategies import tensors
from tests.converters.packs.microsoft.quantized_cases import (
    BYTES,
    OPERAND_TYPES,
    at_opsets,
    codes,
    grid,
    holder,
    maybe,
    one_of,
    scales,
)


def window(draw, dilated):
    """The attributes of a sliding window, and an image size that it fits."""
    axes = draw(st.integers(1, 3))
    kernel, strides, dilations = ([draw(st.integers(1, 3)) for _ in range(axes)] for _ in range(3))
    auto_pad = one_of(draw, None, "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    attrs = {"kernel_shape": kernel, "strides": maybe(draw, strides), "auto_pad": auto_pad}
    if auto_pad in (None, "NOTSET"):
        attrs["pads"] = maybe(draw, [draw(st.integers(0, size - 1)) for size in kernel * 2])
    if dilated and auto_pad in (None, "NOTSET", "VALID"):
        attrs["dilations"] = maybe(draw, dilations)
    steps = attrs.get("dilations") or [1] * axes
    return attrs, [(size - 1) * step + draw(st.integers(1, 5)) for size, step in zip(kernel, steps, strict=True)]


def image(draw, sizes, channels, channels_last, dtype):
    return draw(tensors((2, *sizes, channels) if channels_last else (2, channels, *sizes), dtype))


def average_pool(draw, op_type):
    (attrs, sizes), dtype, hold, channels_last = window(draw, False), draw(BYTES), holder(draw), maybe(draw, 1)
    attrs |= {"ceil_mode": maybe(draw, 1), "count_include_pad": maybe(draw, 1)}
    inputs = [image(draw, sizes, 3, channels_last, dtype), *grid(draw, dtype, hold), *grid(draw, dtype, hold)]
    return NodeCase(op_type, inputs, {**({} if "Global" in op_type else attrs), "channels_last": channels_last})


def max_pool(draw, op_type):
    attrs, sizes = window(draw, True)
    return NodeCase(op_type, [image(draw, sizes, 3, True, draw(BYTES))], {**attrs, "ceil_mode": maybe(draw, 1)})


def conv(draw, op_type):
    (attrs, sizes), (x_type, w_type), hold = window(draw, True), draw(OPERAND_TYPES), holder(draw)
    group, depth, channels_last = one_of(draw, 1, 2), one_of(draw, 1, 3), one_of(draw, 1, 0, None)
    w, each = draw(tensors((4, depth, *attrs["kernel_shape"]), w_type)), one_of(draw, (), (4,))
    inputs = [image(draw, sizes, group * depth, channels_last, x_type), *grid(draw, x_type, hold)]
    inputs += map(hold, [w, scales(draw, each), np.full(each, one_of(draw, 0, 100), w_type)])
    inputs += [*grid(draw, x_type, hold, 0.5, 2), hold(maybe(draw, draw(tensors((4,), np.int32, low=-9e3, high=9e3))))]
    attrs |= {"kernel_shape": maybe(draw, attrs["kernel_shape"]), "group": group, "channels_last": channels_last}
    return NodeCase(op_type, inputs, attrs)


CASES = {
    "QLinearAveragePool": average_pool,
    "QLinearGlobalAveragePool": average_pool,
    "NhwcMaxPool": max_pool,
    "QLinearConv": conv,
}


@at_opsets
@pytest.mark.parametrize("op_type", CASES)
@given(data=st.data(), dynamic=st.booleans())
def test_matches_onnxruntime(op_type, opset, data, dynamic):
    check_plugin(CASES[op_type](data.draw, op_type), opset=opset, dynamic=dynamic)


def average(**attrs):
    unit = [Weight(np.float32(1)), Weight(np.uint8(0))]
    return NodeCase(
        "QLinearAveragePool", [codes((2, 3, 5)), *unit, *unit], {"kernel_shape": [2], "strides": [2], **attrs}
    )


def test_the_overhang_of_ceil_mode_counts_as_padding():
    check_plugin(average(ceil_mode=1, count_include_pad=1))


@pytest.mark.parametrize(("attrs", "reason"), [({"auto_pad": "SAME"}, "auto_pad"), ({"dilations": [2]}, "dilations")])
def test_declines(attrs, reason):
    check_declines(average(**attrs), match=reason)
