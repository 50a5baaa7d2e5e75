import numpy as np
import pytest

from converters.packs.tensorrt.references import attention
from converters.testing import NodeCase, Weight, check_declines
from tests.converters.packs.drawing import NEWEST, Strategies
from tests.converters.packs.vendor_nodes import (
    check_generated_inputs,
    check_unknown_attribute,
    deformable_attention_inputs,
    ones,
    run,
)

nodes = Strategies()


def node(op_type, *inputs, **attrs):
    return NodeCase(op_type, inputs, attrs, domain="TRT")


@nodes.add()
def instance_normalization(d):
    x = d.tensor(*d.shape(2), *d.shape(1, 3, min_size=2))
    scale, bias = (d.tensor(x.shape[1], dtype="float32") for _ in range(2))
    attrs = {"epsilon": d.one(1e-5, 0.1), "relu": d.one(None, 0, 1), "alpha": d.maybe(0.2)}
    if d.flag():
        return node("InstanceNormalization_TRT", x, d.either(scale), d.either(bias), **attrs)
    return node("InstanceNormalization_TRT", x, scales=d.one(scale, scale.tolist()), bias=bias.tolist(), **attrs)


@nodes.add(opsets=(13, 18, NEWEST))
def group_normalization(d):
    groups = d.size(1, 3)
    x = d.tensor(d.size(), groups * d.size(2, 3), *d.one((3, 2), (), (4,))) + d.one(0, 20)
    shape = d.one((x.shape[1],), (1, x.shape[1], 1, 1))
    return node("GroupNormalizationPlugin", x, d.weight(*shape), d.weight(*shape), num_groups=groups, eps=d.maybe(0.1))


@nodes.add()
def deformable_attention(d):
    return node("MultiscaleDeformableAttnPlugin_TRT", *deformable_attention_inputs(d), plugin_namespace=d.maybe(""))


test_matches_the_reference = nodes.property()


def test_group_normalization_beside_a_large_mean():
    x = np.array([[999, 1001, 4095, 4097]], np.float32)
    [y] = run(node("GroupNormalizationPlugin", x, ones(4), 0 * ones(4), num_groups=2), opset=NEWEST)
    np.testing.assert_allclose(y, [[-1, 1, -1, 1]], atol=1e-3)


@pytest.mark.parametrize("dynamic", [False, True])
def test_group_normalization_of_an_empty_batch(dynamic):
    [y] = run(node("GroupNormalizationPlugin", ones(0, 4, 3), ones(4), ones(4), num_groups=2), dynamic=dynamic)
    assert y.shape == (0, 4, 3)


IMAGE = ones(2, 4, 3, 3)
SIDES = np.array([[4, 6], [2, 3]])
POINTS = [ones(2, 5, 2, 2, 3, 2), ones(2, 5, 2, 2, 3)]
ATTENTION = "MultiscaleDeformableAttnPlugin_TRT"
VALID = [
    node("InstanceNormalization_TRT", IMAGE, epsilon=1e-5, scales=[1.0, 2.0, 3.0, 4.0], bias=[0.5] * 4),
    node("GroupNormalizationPlugin", IMAGE, ones(4), ones(4), num_groups=2),
    node(ATTENTION, ones(2, 30, 2, 4), SIDES, np.array([0, 24]), *POINTS),
    node(ATTENTION, ones(2, 30, 2, 4), Weight(SIDES), Weight(np.array([0, 24])), *POINTS),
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
        (node("InstanceNormalization_TRT", IMAGE, epsilon=1e-5), "'scales' must be given once"),
        (node("InstanceNormalization_TRT", IMAGE, ones(4), ones(4), epsilon=1e-5, bias=[0.0] * 4), "'bias'"),
        (node("GroupNormalizationPlugin", IMAGE, ones(4), ones(4), num_groups=3), "3 groups"),
        (node(ATTENTION, ones(2, 30, 2, 4), SIDES, ones(2, 5, 1, 2), *POINTS), "rank 1, not 4"),
    ],
)
def test_declines(case, reason):
    check_declines(case, match=reason)


def test_the_reference_takes_no_locations_for_other_levels():
    """It would have an answer where the plugin has none, and a right conversion would count as failed."""
    with pytest.raises(ValueError, match="do not fit"):
        attention.deformable_attention(ones(2, 24, 2, 4), SIDES[:1], np.array([0]), *POINTS)
