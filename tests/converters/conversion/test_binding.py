"""Targets, port wiring, and what a plugin's mistakes look like."""

import json

import numpy as np
import pytest

from converters import OnnxPluginError, convert
from converters.testing import isolated_registry  # noqa: F401
from custom_op import DataType, TensorDesc, register_op
from onnx_plugin import Decline, GraphBuilder, decomposition, onnx_plugin
from tests.models import assert_same, converted, op_types, parse, random_feeds, run

pytestmark = pytest.mark.usefixtures("isolated_registry")


def graph(nodes, output="float[2,N]", opset=17):
    return parse(f"(float[2,N] x, float[2,N] w) => ({output} y) {{ {nodes} }}", opset)


def plugin(target, source="Op", domain="acme", opsets=(1,)):
    return onnx_plugin(source=source, domain=domain, opsets=opsets, target=target)


def setting(**attrs):
    def parse_node(node, target):
        for name, value in attrs.items():
            target.set_attr(name, value)

    return parse_node


def split_ports(node, target):
    target.register_dynamic_output("parts", len(node.outputs))


def concat_ports(node, target):
    target.register_dynamic_input("x", len(node.inputs))
    target.set_attr("axis", 0)


@pytest.mark.parametrize(
    ("target", "parse_node", "nodes", "same_as", "output"),
    [
        ("LeakyRelu", setting(alpha=2), "y = acme.Op(x)", "y = LeakyRelu<alpha=2.0>(x)", "float[2,N]"),
        ("ai.onnx::Sub", setting(), "y = acme.Op(w, x)", "y = Sub(w, x)", "float[2,N]"),
        ("Gelu", setting(approximate="tanh"), "y = acme.Op(x)", 'y = Gelu<approximate="tanh">(x)', "float[2,N]"),
        ("Cast", setting(to=DataType.DT_FLOAT16), "y = acme.Op(x)", "y = Cast<to=10>(x)", "float16[2,N]"),
        ("ReduceSum", setting(axes=(0,)), "y = acme.Op(x)", 'y = Einsum<equation="ij->j">(x)', "float[1,N]"),
        ("Concat", concat_ports, "y = acme.Op(x, w, x)", "y = Concat<axis=0>(x, w, x)", "float[6,N]"),
        ("Split", split_ports, "a, y = acme.Op(x)", "a, y = Split<num_outputs=2>(x)", "float[1,N]"),
        ("Relu", setting(), "y, unread = acme.Op(x)", "y = Relu(x)", "float[2,N]"),
        (
            "Clip",
            setting(),
            'c = Constant<value_float=0.5>() y = acme.Op(x, "", c)',
            "c = Constant<value_float=0.5>() y = Min(x, c)",
            "float[2,N]",
        ),
    ],
)
def test_a_standard_target(target, parse_node, nodes, same_as, output):
    plugin(target).parse_node(parse_node)
    model = graph(nodes, output)
    feeds = random_feeds(model)
    [result], [expected] = run(converted(model), feeds), run(graph(same_as, output, 20), feeds)
    assert_same([result.ravel()], [expected.ravel()])


def test_parse_operator_wins_and_reads_the_json():
    both = plugin("Elu")
    both.parse_node(lambda node, target: 1 / 0)

    def parse_operator(source, target):
        assert target.get_attr("alpha") == 1.0
        target.set_attr("alpha", float(json.loads(source.get_attr("attribute"))["attribute"][0]["f"]))

    with pytest.warns(UserWarning):
        both.parse_operator(parse_operator)
    [node] = converted(graph("y = acme.Op<gain=0.0>(x)")).graph.node
    assert (node.name, node.op_type, [(each.name, each.f) for each in node.attribute]) == ("n0", "Elu", [("alpha", 0)])


def test_decompose_sees_the_parsed_target():
    gate = plugin("PartitionedCall")

    @gate.parse_node
    def _(node, target):
        assert (node.input_dtypes, node.input_shapes[0], node.constant(0)) == ((np.float32,) * 2, (2, "N"), None)
        target.register_dynamic_input("in", 2)
        target.register_output("out")
        target.set_attr("anything", node.attrs["cut"])

    @gate.decompose
    def _(source):
        assert source.get_attr("original_type") == "acme::1::Op"
        builder = GraphBuilder("gate")
        x, w = builder.create_inputs(2)
        result = builder.build_and_reset([x.mul(w) - builder.create_scalar_float(source.get_attr("anything"))])
        with pytest.raises(RuntimeError, match="already built"):
            x + 1
        return result

    model = graph("y = acme.Op<cut=0.25>(x, w)")
    feeds = random_feeds(model)
    assert_same(run(converted(model), feeds), [feeds["x"] * feeds["w"] - 0.25])


def test_dynamic_ports_come_after_the_fixed_ones():
    @register_op(op_type="Pick")
    def _(xs: list[TensorDesc], index: TensorDesc) -> TensorDesc:
        return xs[0]

    plugin("Pick").parse_node(lambda node, target: target.register_dynamic_input("xs", 2))
    result = convert(graph("i = Shape(x) t = acme.Op(i, x, w) y = Relu(t)"))
    assert list(result.model.graph.node[1].input) == ["x", "w", "i"]
    assert [value.name for value in result.model.graph.value_info] == ["t"]
    assert result.report.plugins["acme::1::Op"].target == "custom_op::Pick"


def test_a_users_op_takes_a_bare_name_but_not_a_qualified_one():
    @register_op(op_type="Gelu")
    def _(x: TensorDesc) -> TensorDesc:
        return x

    plugin("Gelu").parse_node(setting())
    model = convert(graph("t = acme.Op(x) y = com.microsoft.Gelu(t)", opset=20)).model
    assert [(node.domain, node.op_type) for node in model.graph.node] == [("custom_op", "Gelu"), ("", "Gelu")]


@pytest.mark.parametrize(
    ("target", "parse_node", "nodes", "message"),
    [
        ("Relu", lambda node, target: {}["k"], "y = acme.Op(x)", "KeyError: 'k'"),
        ("Relu", lambda node, target: exit(3), "y = acme.Op(x)", "SystemExit"),
        ("Relu", lambda node, target: target, "y = acme.Op(x)", "must return None"),
        ("Elu", setting(alfa=1.0), "y = acme.Op(x)", "no attribute 'alfa'"),
        ("Elu", setting(alpha="one"), "y = acme.Op(x)", "'alpha' of Elu must be float"),
        ("Cast", setting(), "y = acme.Op(x)", "requires the attribute 'to'"),
        ("Not", setting(), "y = acme.Op(x)", "is float32, but it accepts bool"),
        ("Add", setting(), "y = acme.Op(x)", "requires the input 'B'"),
        ("Relu", setting(), "y = acme.Op(x, w)", "Resolve operator IO name failed: input 1"),
        ("Relu", setting(), "t, y = acme.Op(x)", "Resolve operator IO name failed: output 1"),
        ("Relu", lambda node, target: target.register_input("extra"), "y = acme.Op(x, w)", "no input port 'extra'"),
        ("IsNaN", setting(), "y = acme.Op(x)", "comes out as bool, but the model declares float32"),
        ("IsNaN", setting(), "t = acme.Op(x) y = Add(t, x)", "does not fit node 'n1'"),
        ("Reul", setting(), "y = acme.Op(x)", "target 'Reul' does not exist"),
        ("custom_op::Relu", setting(), "y = acme.Op(x)", "no registered custom op"),
    ],
)
def test_a_mistake_names_the_node_and_the_plugin(target, parse_node, nodes, message):
    plugin(target).parse_node(parse_node)
    with pytest.raises(OnnxPluginError, match=rf"acme::1::Op .*'n0'.*test_binding.py:\d+.*{message}"):
        convert(graph(nodes))


def test_a_bad_attribute_is_traced_to_the_line_that_set_it():
    @plugin("Elu").parse_node
    def parse_node(node, target):
        target.set_attr("alpha", 1.0)
        target.set_attr("beta", 1.0)

    with pytest.raises(OnnxPluginError, match=f"test_binding.py:{parse_node.__code__.co_firstlineno + 3}:"):
        convert(graph("y = acme.Op(x)"))


def test_an_unread_attribute_gets_a_warning():
    plugin("Elu").parse_node(lambda node, target: target.set_attr("alpha", node.attrs.get("slope", 1.0)))
    [warning] = convert(graph("y = acme.Op<slope=0.5, gain=2>(x)")).report.warnings
    assert "never read attribute 'gain'" in warning


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Elu<alpha=2.0>(x)", "attribute 'alpha' is not accepted by test_binding.py"),
        ("y = acme.Elu(x, w)", "input 1 is connected"),
        ("y = acme.Gain(x)", "attribute 'gain' is required"),
    ],
)
def test_a_decomposition_drops_nothing(nodes, message):
    decomposition(source="Elu", domain=["acme", "ai.onnx"])(lambda op, x: op.Relu(x))
    decomposition(source="Gain", domain="acme")(lambda op, x, *, gain: x * gain)
    with pytest.raises(OnnxPluginError, match=message):
        convert(graph(nodes))


def test_declining_keeps_a_standard_node_and_blocks_a_vendor_node():
    @decomposition(source="Relu", domain=["acme", "ai.onnx"])
    def _(op, x):
        raise Decline("not today")

    result = convert(graph("y = Relu(x)"))
    assert op_types(result.model) == ["Relu"]
    assert "not today" in result.report.declined[0].reason
    with pytest.raises(OnnxPluginError, match="declined: not today") as caught:
        convert(graph("y = acme.Relu(x)"))
    assert caught.value.report.unsupported == {"acme::1::Relu": 1}


def test_what_a_plugin_emits_is_not_matched_again():
    decomposition(source="Relu", domain="ai.onnx")(lambda op, x: op.Relu(op.Relu(x)))
    assert op_types(converted(graph("y = Relu(x)", opset=11))) == ["Relu", "Relu"]
