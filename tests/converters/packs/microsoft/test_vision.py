import numpy as np
import pytest

from converters.testing import NodeCase, Weight, check_declines, check_plugin
from tests.converters.packs.drawing import NEWEST, Strategies
from tests.converters.packs.microsoft.fixed_cases import normal
from tests.versions import SHORTEST_MIRRORED_SIDE

nodes = Strategies()


@nodes.add(dtypes=("float32",), opsets=(16, NEWEST))
def grid_sample(d):
    attrs = {
        "mode": d.one(None, "bilinear", "nearest", "bicubic"),
        "padding_mode": d.one(None, "zeros", "border", "reflection"),
        "align_corners": d.one(None, 0, 1),
    }
    shortest = SHORTEST_MIRRORED_SIDE if attrs["padding_mode"] == "reflection" and attrs["align_corners"] else 1
    x = d.tensor(*d.shape(2), *d.shape(2, min_size=shortest))
    return NodeCase("GridSample", [x, d.tensor(len(x), *d.shape(2), 2, low=-1.4, high=1.4)], attrs)


@nodes.add(dtypes=("float32",))
def crop_and_resize(d):
    x, count = d.tensor(*d.shape(4, max_size=5)), d.size(0, 4)
    boxes = d.tensor(count, 4, low=-0.2, high=1.2, specials=(0, 0.5, 1))
    inputs = [x, boxes, d.ids(count, below=len(x)), d.weight(2, dtype="int32", low=1, high=5)]
    return NodeCase("CropAndResize", inputs, {"mode": d.one(None, "nearest"), "extrapolation_value": d.maybe(-7.0)})


@nodes.add()
def conv_transpose_with_dynamic_pads(d):
    attrs, x, weight = d.convolution()
    spatial, group = x.ndim - 2, attrs["group"] or 1
    weight = d.tensor(x.shape[1], d.size(1, 2), *weight.shape[2:])
    output_padding = d.maybe([d.size(0, stride - 1) for stride in attrs["strides"] or [1] * spatial])
    pads = d.weight(2 * spatial, dtype="int64", low=0, high=2)
    inputs = [x, d.either(weight), pads, d.maybe(d.weight(weight.shape[1] * group))]
    return NodeCase("ConvTransposeWithDynamicPads", inputs, attrs | {"pads": None, "output_padding": output_padding})


@nodes.add(dtypes=("float32",))
def max_pool_with_mask(d):
    size = d.shape(1, 3, min_size=5, max_size=6)
    inputs = [d.tensor(*d.shape(2, max_size=2), *size), Weight(d.ids(1, 1, *size, below=4))]
    return NodeCase("MaxpoolWithMask", inputs, d.window(len(size)) | {"storage_order": d.maybe(1)})


test_matches_the_oracle = nodes.property()

IMAGE = np.arange(18, dtype=np.float32).reshape(1, 2, 3, 3)
BOX = [np.array([[0, 0, 1, 1]], np.float32), np.zeros(1, np.int32), np.array([5, 5], np.int32)]


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER"])
def test_a_pool_whose_stride_outruns_its_window(auto_pad):
    inputs = [np.arange(8, dtype=np.float32).reshape(1, 1, 8), np.ones((1, 1, 8), np.int32)]
    check_plugin(NodeCase("MaxpoolWithMask", inputs, {"kernel_shape": [1], "strides": [4], "auto_pad": auto_pad}))


@pytest.mark.parametrize(
    ("op_type", "inputs", "attrs"),
    [
        ("ConvTransposeWithDynamicPads", [IMAGE, normal(2, 1, 2, 2), np.array([1, 0, 0, 1])], {}),
        ("MaxpoolWithMask", [IMAGE, np.ones((1, 1, 3, 3), np.int32)], {"kernel_shape": [2, 2], "pads": [1, 0, 0, 1]}),
    ],
)
def test_an_empty_auto_pad_keeps_the_pads(op_type, inputs, attrs):
    check_plugin(NodeCase(op_type, inputs, attrs | {"auto_pad": ""}))


def test_nearest_crop_rounds_halves_up():
    check_plugin(NodeCase("CropAndResize", [IMAGE, *BOX], {"mode": "nearest"}))


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (NodeCase("MaxpoolWithMask", [IMAGE, IMAGE.astype(np.int32)], {"kernel_shape": [2, 2]}), "wrong channel"),
        (NodeCase("CropAndResize", [IMAGE, *BOX], {"mode": "cubic"}), "'cubic'"),
        (NodeCase("GridSample", [IMAGE, np.zeros((1, 2, 2, 2), np.float32)], {"mode": "area"}), "'area'"),
    ],
)
def test_declines(case, reason):
    check_declines(case, match=reason)
