import numpy as np
import pytest

from converters.packs.references.sampling import grid_sample
from converters.testing import NodeCase, Weight, check_declines
from tests.converters.packs.drawing import NEWEST, Strategies
from tests.converters.packs.vendor_nodes import (
    check_generated_inputs,
    check_unknown_attribute,
    ones,
    rois,
    run,
)
from tests.versions import SHORTEST_MIRRORED_SIDE

nodes = Strategies()


def node(op_type, *inputs, **attrs):
    return NodeCase(op_type, inputs, attrs, domain="mmdeploy")


def sampler(d, spatial, modes):
    attrs = {"padding_mode": d.one(None, 0, 1, 2), "align_corners": d.one(None, 0, 1)}
    shortest = SHORTEST_MIRRORED_SIDE if attrs["padding_mode"] == 2 and attrs["align_corners"] else 1
    x = d.tensor(*d.shape(2, max_size=2), *d.shape(spatial, min_size=shortest, max_size=5))
    grid = d.tensor(len(x), *d.shape(spatial), spatial, low=-2.5, high=2.5, specials=(0, 1, -1, 0.5))
    return node("grid_sampler", x, grid, interpolation_mode=d.one(*modes), **attrs)


@nodes.add(opsets=(16, NEWEST))
def grid_sampler(d):
    return sampler(d, 2, (0, 1, 2, None))


@nodes.add(opsets=(20, NEWEST))
def grid_sampler_in_3d(d):
    return sampler(d, 3, (0, 1))


def roi_align(d, ratios, modes, aligned):
    x, scale = d.tensor(*d.shape(2, max_size=3), *d.shape(2, max_size=8)), d.one(1.0, 0.25, 0.3)
    attrs = {"output_height": d.size(1, 3), "output_width": d.size(1, 3), "spatial_scale": scale}
    attrs |= {"sampling_ratio": d.one(*ratios), "mode": d.one(*modes), "aligned": d.one(*aligned)}
    return NodeCase("MMCVRoiAlign", [x, rois(d, d.one(5, 1, 0), len(x), 8 / scale)], attrs, domain="mmcv")


@nodes.add(opsets=(13,))
def roi_align_unaligned(d):
    return roi_align(d, (2, 1, 3), ("avg", "max"), (0,))


@nodes.add(opsets=(16, NEWEST))
def roi_align_average(d):
    return roi_align(d, (0, 2, None, -1), ("avg", None), (None, 0, 1))


@nodes.add(dtypes=("float32",), opsets=(18, NEWEST))
def roi_align_largest(d):
    return roi_align(d, (0, 2), ("max",), (None, 0, 1))


@nodes.add(dtypes=("float32",), opsets=(18, NEWEST))
def multi_level_roi_align(d):
    images, channels, count = d.size(1, 2), d.size(1, 2), d.size(1, 3)
    return node(
        "MMCVMultiLevelRoiAlign",
        rois(d, d.one(9, 1, 0), images, 32),
        *[d.tensor(images, channels, 8 >> level, 12 >> level) for level in range(count)],
        featmap_strides=[4.0, 8.0, 16.0],
        pool_mode=d.one(1, 0),
        output_height=d.one(2, 3, None),
        output_width=d.size(1, 3),
        sampling_ratio=d.one(None, 0, 1),
        roi_scale_factor=d.one(None, 1.0, 1.5, 0.5),
        finest_scale=d.one(4, 8, None),
        aligned=d.one(None, 0, 1),
    )


@nodes.add()
def bicubic_interpolate(d):
    scales = [d.one(2.0, 1.0, 1.5, 0.5, 2.7, 1.1) for _ in range(2)]
    x = d.tensor(*d.shape(2, max_size=2), *d.shape(2, min_size=2, max_size=7))
    return node("TRTBicubicInterpolate", x, scale_factor=scales, align_corners=d.one(None, 0, 1))


@nodes.add()
def adaptive_average_pool(d):
    size = d.weight(*d.one((2,), (1,), ()), dtype=d.one("int64", "int32"), low=1, high=d.one(8, 1))
    return node("AdaptiveAvgPool2d", d.tensor(*d.shape(1, 2, max_size=2), *d.shape(2, max_size=7)), size)


test_matches_the_reference = nodes.property()


def test_bicubic_copies_an_image_whose_size_stays():
    x = np.arange(12, dtype=np.float32).reshape(1, 1, 3, 4)
    np.testing.assert_array_equal(run(node("TRTBicubicInterpolate", x, scale_factor=[1.1, 1.2]))[0], x)


@pytest.mark.parametrize("opset", [16, NEWEST])
def test_roi_align_without_boxes(opset):
    case = node("MMCVRoiAlign", ones(1, 2, 4, 4), ones(0, 5), output_height=3, output_width=1)
    assert run(case, opset, dynamic=True)[0].shape == (0, 2, 3, 1)


def test_a_pyramid_without_boxes():
    case = node("MMCVMultiLevelRoiAlign", ones(0, 5), ones(1, 2, 4, 4), featmap_strides=[4.0], pool_mode=1)
    assert run(case)[0].shape == (0, 2, 7, 7)


IMAGE, GRID, ROIS = ones(2, 3, 40, 56), ones(2, 5, 6, 2), ones(9, 5)
BINS = {"output_height": 3, "output_width": 2}
PYRAMID = [ROIS, IMAGE, ones(2, 3, 20, 28), ones(2, 3, 10, 14)]
VALID = [
    node("grid_sampler", IMAGE, GRID),
    node("MMCVRoiAlign", IMAGE, ROIS, spatial_scale=0.25, **BINS),
    node("MMCVMultiLevelRoiAlign", *PYRAMID, featmap_strides=[4.0, 8.0, 16.0], pool_mode=1, **BINS),
    node("TRTBicubicInterpolate", IMAGE, scale_factor=[1.7, 1.3], align_corners=1),
    node("AdaptiveAvgPool2d", IMAGE, np.array([3, 5])),
]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("case", VALID, ids=lambda case: case.op_type)
def test_generated_inputs(case, dynamic):
    check_generated_inputs(case, dynamic)


@pytest.mark.parametrize("case", VALID, ids=lambda case: case.op_type)
def test_unknown_attribute(case):
    check_unknown_attribute(case)


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (node("grid_sampler", IMAGE, GRID, interpolation_mode=3), "interpolation mode 3"),
        (node("grid_sampler", IMAGE, GRID, padding_mode=3), "padding mode 3"),
        (node("grid_sampler", IMAGE[None], ones(1, 2, 2, 2, 3), interpolation_mode=2), "cubic .* rank 5"),
        (node("MMCVRoiAlign", IMAGE, ROIS, mode="min", **BINS), "'min'"),
        (node("MMCVRoiAlign", IMAGE, ROIS, output_height=0, output_width=2), "positive"),
        (node("MMCVMultiLevelRoiAlign", *PYRAMID, featmap_strides=[4.0], pool_mode=1), "3 feature levels"),
        (node("TRTBicubicInterpolate", IMAGE, scale_factor=[2.0]), "two positive"),
        (node("AdaptiveAvgPool2d", IMAGE[0, 0], np.array([3, 5])), "rank 3 or 4"),
        (node("AdaptiveAvgPool2d", IMAGE, Weight(np.array([3, 5, 2]))), "one or two"),
    ],
)
def test_declines(case, reason):
    check_declines(case, match=reason)


@pytest.mark.parametrize("grid", [ones(2, 3, 3, 3), ones(1, 3, 3, 2), ones(2, 3, 2)], ids=["points", "batch", "rank"])
def test_the_reference_takes_no_grid_that_pytorch_refuses(grid):
    """It would have an answer where the standard op has none, and a right conversion would count as failed."""
    with pytest.raises(ValueError, match="does not fit"):
        grid_sample(IMAGE, grid, 0, 0, 0)
