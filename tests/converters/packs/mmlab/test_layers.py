import pytest

from converters import convert, verify
from converters.testing import NodeCase, check_declines
from tests.converters.packs.drawing import Strategies
from tests.converters.packs.vendor_nodes import check_exactly, check_generated_inputs, check_unknown_attribute, ones

nodes = Strategies()


def node(op_type, *inputs, **attrs):
    return NodeCase(op_type, inputs, attrs, domain="mmdeploy")


@nodes.add()
def instance_normalization(d):
    x = d.tensor(*d.shape(2), *d.shape(1, 2, min_size=2))
    return node("TRTInstanceNormalization", x, d.weight(x.shape[1]), d.weight(x.shape[1]), epsilon=d.maybe(0.1))


@nodes.add()
def layer_norm(d):
    shape = d.shape(1, 2, min_size=2)
    x = d.tensor(*d.shape(1, 2), *shape)
    return node("LayerNorm", x, d.weight(*shape), d.weight(*shape), affine=d.maybe(1), epsilon=d.maybe(0.1))


@nodes.add()
def gelu(d):
    return node("Gelu", d.tensor(*d.shape(1, 3, min_size=0), specials=(0, 30, -30)))


@nodes.add(dtypes=("float32", "int64"), check=check_exactly)
def mark(d):
    labels = {"dtype": 1, "shape": [2, 3], "func": "head", "type": "input", "name": "x", "id": 0, "op": d.maybe("any")}
    return node("Mark", d.tensor(*d.shape(1, 3, min_size=0)), **labels)


test_matches_the_reference = nodes.property()

VALID = [
    node("TRTInstanceNormalization", ones(2, 3, 8), ones(3), ones(3)),
    node("LayerNorm", ones(2, 3, 8), ones(8), ones(8)),
    node("Gelu", ones(2, 8)),
]


@pytest.mark.parametrize("case", VALID, ids=lambda case: case.op_type)
def test_generated_inputs_and_unknown_attribute(case):
    check_generated_inputs(case)
    check_unknown_attribute(case)


def test_declines_a_norm_without_weights():
    check_declines(node("LayerNorm", ones(2, 8), ones(8), ones(8), affine=0), match="affine=0")
    check_declines(node("LayerNorm", ones(2, 8), ones(), ones()), match="which axes")


@pytest.mark.parametrize("opset", [11, 19])
@pytest.mark.parametrize("attrs", [{}, {"approximate": "tanh"}])
def test_gelu_in_the_default_domain_is_verified_before_onnx_had_it(opset, attrs):
    model = NodeCase("Gelu", [ones(2, 8)], attrs, domain="").model(opset=opset)
    verification = verify(model, convert(model))
    assert (verification.status, verification.oracle) == ("passed", "reference")


def test_generated_images_have_as_many_channels_as_the_scale():
    model = node("TRTInstanceNormalization", ones(2, 5, 8), ones(5), ones(5)).model()
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "channels"
    model.graph.output[0].type.tensor_type.ClearField("shape")
    assert verify(model, convert(model)).status == "passed"
