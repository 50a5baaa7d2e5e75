import copy
import json

import numpy as np
import pytest
from onnx import AttributeProto, helper, numpy_helper

from custom_op import DataType
from onnx_plugin import OnnxNode, Operator
from onnx_plugin.node import NodeHandle, create_node, read_attributes
from onnx_plugin.operator import OperatorHandle, create_operator
from onnx_plugin.source import source_operator


@pytest.fixture
def target():
    with create_operator(OperatorHandle("n", "Elu", defaults={"alpha": 1.0})) as operator:
        yield operator


def handle_of(node):
    return NodeHandle(node, "n", "acme::1::Op", [], lambda: read_attributes(node))


def test_views_cannot_be_made_or_copied(target):
    with pytest.raises(TypeError):
        OnnxNode()
    for action, text in (
        (Operator, "should not be created directly"),
        (lambda: copy.copy(target), "does not support copy"),
        (lambda: copy.deepcopy(target), "does not support deepcopy"),
    ):
        with pytest.raises(RuntimeError, match=text):
            action()
    with pytest.raises(ValueError, match="null"), create_operator(0):
        pass


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("text", "text"),
        (0.1, 0.10000000149011612),
        (True, True),
        (-3, -3),
        (DataType.DT_INT8, DataType.DT_INT8),
        ([], []),
        ([0.5, 2.0], [0.5, 2.0]),
        ([DataType.DT_INT8], [2]),
        ((1, 2), [1, 2]),
        ([[1], [], (2, 3)], [[1], [], [2, 3]]),
        (np.int64(4), 4),
        ([np.float32(0.5)], [0.5]),
    ],
)
def test_attribute_values(target, given, kept):
    target.set_attr("a", given)
    assert target.get_attr("a") == kept
    assert type(target.get_attr("a")) is type(kept)


@pytest.mark.parametrize("value", [None, {}, b"x", [1, 2.0], [True, 1], [[0.5]], 2**63, 1e39, object()])
def test_refused_attribute_values(target, value):
    with pytest.raises(ValueError, match="'a'"):
        target.set_attr("a", value)


def test_names_counts_and_defaults(target):
    assert (target.name, target.type, target.get_attr("alpha")) == ("n", "Elu", 1.0)
    with pytest.raises(RuntimeError, match="beta"):
        target.get_attr("beta")
    for register in (target.register_input, target.register_optional_input, target.register_output, target.get_attr):
        with pytest.raises(TypeError):
            register("")
    for count, error in ((True, TypeError), (1.0, TypeError), (-1, ValueError), (2**32, ValueError)):
        with pytest.raises(error, match="count"):
            target.register_dynamic_input("x", count)


def test_ports_are_appended_once():
    handle = OperatorHandle("n", "T")
    with create_operator(handle) as target:
        target.register_input("a")
        target.register_dynamic_input("x", 2)
        target.register_optional_input("a")
    assert [port.name for port in handle.inputs] == ["a", "x0", "x1"]


def test_a_source_is_read_only_before_its_arguments_are_looked_at():
    with (
        create_operator(OperatorHandle("n", "T"), read_only=True) as source,
        pytest.raises(RuntimeError, match="read-only"),
    ):
        source.register_dynamic_output(None, None)


def test_a_node_shows_every_kind_of_attribute():
    graph = helper.make_graph([], "body", [], [])
    tensor = numpy_helper.from_array(np.array([1, 2], np.uint8))
    proto = helper.make_node("Op", ["x", "", "z"], ["y"], f=0.1, i=3, s="é", raw=b"\xff", ints=[1], t=tensor, g=graph)
    node = create_node(handle_of(proto))
    attrs = dict(node.attrs)
    assert attrs.pop("t").tolist() == [1, 2]
    assert attrs.pop("raw").encode(errors="surrogateescape") == b"\xff"
    assert attrs == {"f": 0.10000000149011612, "i": 3, "s": "é", "ints": [1], "g": graph}
    assert (node.origin_type, node.inputs, node.outputs) == ("acme::1::Op", ("x", "", "z"), ("y",))
    with pytest.raises(TypeError):
        node.attrs["i"] = 4
    with pytest.raises(AttributeError):
        node.name = "other"
    proto.attribute.add(type=AttributeProto.INT)
    with pytest.raises(ValueError, match="empty name"):
        _ = node.attrs


@pytest.mark.parametrize(
    ("value", "entry"),
    [
        (0.25, {"f": "0.25", "type": 1}),
        (0.0, {"f": "0", "type": 1}),
        (1e-5, {"f": "1e-05", "type": 1}),
        (1.2345678, {"f": 1.2345677614212036, "type": 1}),
        (0, {"i": 0, "type": 2}),
        ("", {"s": "", "type": 3}),
        ('a\n"é', {"s": 'a\\n\\"\\303\\251', "type": 3}),
        ([0.1], {"floats": [0.10000000149011612], "type": 6}),
        (["é\n"], {"strings": ["é\n"], "type": 8}),
        (
            numpy_helper.from_array(np.array([1, 65], np.uint8)),
            {"t": {"data_type": 2, "dims": [2], "raw_data": "\\001A"}, "type": 4},
        ),
    ],
)
def test_the_attribute_json_loses_nothing(value, entry):
    source = source_operator(handle_of(helper.make_node("Op", ["x"], ["y"], a=value)), numpy_helper.to_array)
    assert source.attrs["attribute"] == json.dumps({"attribute": [{"name": "a", **entry}]}, indent=2, sort_keys=True)


def test_the_source_holds_the_nodes_fields():
    source = source_operator(handle_of(helper.make_node("Op", ["x"], ["y"], domain="acme")), numpy_helper.to_array)
    assert source.type == "acme::1::Op"
    assert json.loads(source.attrs.pop("attribute")) == {"attribute": []}
    assert source.attrs == {"input": ["x"], "output": ["y"], "name": "n", "op_type": "acme::1::Op", "domain": "acme"}
