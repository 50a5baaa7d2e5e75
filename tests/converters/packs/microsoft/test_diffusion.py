import numpy as np
import pytest

from converters.testing import NodeCase, check_declines, check_plugin
from tests.converters.packs.drawing import Strategies
from tests.converters.packs.microsoft.fixed_cases import normal

nodes = Strategies()


def grouped(d, spatial):
    """Attributes, the shape of the input as a function of its spatial sizes, and gamma and beta."""
    batch, groups, last = d.size(1, 2), d.size(1, 3), d.one(None, 0, 1)
    channels, dtype = groups * d.size(1, 3), d.one("float32", "float16")
    attrs = {"groups": groups, "activation": d.one(0, 1), "channels_last": last, "epsilon": d.maybe(0.1)}

    def shape(sizes):
        return (batch, channels, *sizes) if last == 0 else (batch, *sizes, channels)

    return attrs, shape, d.shape(spatial, min_size=2), [d.weight(channels, dtype=dtype) for _ in range(2)]


@nodes.add()
def group_norm(d):
    attrs, shape, sizes, affine = grouped(d, d.one(2, 1, 3))
    return NodeCase("GroupNorm", [d.tensor(*shape(sizes)), *affine], attrs)


@nodes.add()
def skip_group_norm(d):
    attrs, shape, sizes, affine = grouped(d, 2)
    skip, bias = d.tensor(*shape(d.one(sizes, (1, 1), ()))), d.maybe(d.weight(shape(())[1]))
    return NodeCase("SkipGroupNorm", [d.tensor(*shape(sizes)), *affine, skip, bias], attrs, d.one(1, 2))


@nodes.add()
def bias_split_gelu(d):
    width = 2 * d.size()
    return NodeCase("BiasSplitGelu", [d.tensor(*d.shape(2), width), d.weight(width)])


@nodes.add()
def bias_add(d):
    shape = d.shape(3)
    return NodeCase("BiasAdd", [d.tensor(*shape), d.weight(shape[-1]), d.tensor(*shape)])


@nodes.add()
def nhwc_conv(d):
    attrs, x, weight = d.convolution()
    x, weight = (np.ascontiguousarray(np.moveaxis(array, 1, -1)) for array in (x, weight))
    return NodeCase("NhwcConv", [x, d.either(weight), d.maybe(d.weight(len(weight)))], attrs)


test_matches_the_oracle = nodes.property()

IMAGE, CHANNELS = np.ones((1, 4, 4, 4), np.float32), np.ones(4, np.float32)


@pytest.mark.parametrize("channels_last", [0, 1])
def test_group_norm_keeps_its_digits_over_a_large_image(channels_last):
    x = np.random.default_rng(0).normal(1, 1, (1, 256, 256, 4) if channels_last else (1, 4, 256, 256))
    attrs = {"groups": 2, "activation": 0, "channels_last": channels_last}
    check_plugin(NodeCase("GroupNorm", [x.astype(np.float32), CHANNELS, CHANNELS], attrs))


@pytest.mark.parametrize("channels_last", [0, 1])
def test_group_norm_of_an_empty_batch(channels_last):
    attrs = {"groups": 2, "activation": 1, "channels_last": channels_last}
    check_plugin(NodeCase("GroupNorm", [IMAGE[:0], CHANNELS, CHANNELS], attrs), dynamic=True)


def test_group_norm_declines_a_matrix():
    case = NodeCase("GroupNorm", [IMAGE[0, 0], CHANNELS, CHANNELS], {"groups": 2, "activation": 0})
    check_declines(case, match="has 2 axes")


def test_an_empty_auto_pad_keeps_the_pads():
    check_plugin(NodeCase("NhwcConv", [normal(1, 5, 2), normal(3, 2, 2)], {"auto_pad": "", "pads": [1, 1]}))


@pytest.mark.parametrize(
    ("op_type", "skip", "attrs", "reason"),
    [
        ("GroupNorm", None, {"groups": 3, "activation": 0}, "3 equal groups"),
        ("GroupNorm", None, {"groups": 2, "activation": 2}, "activation 2"),
        ("SkipGroupNorm", IMAGE[:, :1, :1], {"groups": 2, "activation": 0, "channels_last": 0}, "has them last"),
    ],
)
def test_declines(op_type, skip, attrs, reason):
    check_declines(NodeCase(op_type, [IMAGE, CHANNELS, CHANNELS, skip], attrs), match=reason)
