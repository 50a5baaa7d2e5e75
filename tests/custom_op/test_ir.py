import numpy as np
import pytest
from onnx import ModelProto, NodeProto, defs, helper

from custom_op import DataType
from custom_op._ir_types import InputType, OutputType
from custom_op.errors import BindingError, InputError
from custom_op.ir import Attribute, CanonicalOp, Layout, Port, TensorType
from custom_op.standard import standard_op
from custom_op.stored import decode_node, encode_attributes, read_ops, write_ops

F32 = np.dtype(np.float32)
PORTS = CanonicalOp(
    "Op",
    "user",
    (Port("a", InputType.DYNAMIC, (F32,), "T"), Port("b", InputType.OPTIONAL), Port("c", InputType.DYNAMIC)),
    (Port("y", OutputType.REQUIRED), Port("z", OutputType.DYNAMIC)),
    (Attribute("kind", "VT_DATA_TYPE", False, DataType.DT_BF16), Attribute("limit", "VT_FLOAT", False, -np.inf)),
)


def with_attr(attr_type):
    return CanonicalOp("Op", "user", (), (), (Attribute("a", attr_type, True),))


@pytest.mark.parametrize(
    ("attr_type", "given", "expected"),
    [
        ("VT_INT", np.int8(-3), -3),
        ("VT_FLOAT", 2, 2.0),
        ("VT_FLOAT", 0.1, 0.10000000149011612),
        ("VT_BOOL", 0, False),
        ("VT_STRING", "größe", "größe"),
        ("VT_DATA_TYPE", 27, DataType.DT_BF16),
        ("VT_DATA_TYPE", np.int64, DataType.DT_INT64),
        ("VT_TENSOR", np.float16([[1, 2]]), np.float16([[1, 2]])),
        ("VT_LIST_INT", np.array([1, 2]), [1, 2]),
        ("VT_LIST_FLOAT", (1, 0.5), [1.0, 0.5]),
        ("VT_LIST_BOOL", [True, 0], [True, False]),
        ("VT_LIST_STRING", ["", "b"], ["", "b"]),
        ("VT_LIST_STRING", [], []),
        ("VT_LIST_DATA_TYPE", [0, 3], [DataType.DT_FLOAT, DataType.DT_INT32]),
        ("VT_LIST_LIST_INT", ((1, 2), ()), [[1, 2], []]),
    ],
)
def test_attributes_bind_and_survive_a_file(attr_type, given, expected):
    ir = with_attr(attr_type)
    node = NodeProto.FromString(
        NodeProto(attribute=encode_attributes(ir, {"a": given}, Layout((), ()))).SerializeToString()
    )
    assert repr(ir.bind_attrs({"a": given})) == repr(decode_node(ir, node)[0]) == repr({"a": expected})


@pytest.mark.parametrize(
    ("attr_type", "attrs"),
    [
        *[("VT_INT", {"a": value}) for value in (1.0, "1", True, [1], 2**63)],
        *[("VT_FLOAT", {"a": value}) for value in ("1", 1e300, None)],
        ("VT_BOOL", {"a": 2}),
        ("VT_DATA_TYPE", {"a": 5}),
        ("VT_LIST_INT", {"a": [0.5]}),
        ("VT_LIST_STRING", {"a": "ab"}),
        ("VT_TENSOR", {"a": [1]}),
        ("VT_INT", {}),
        ("VT_INT", {"a": 1, "aa": 1}),
    ],
)
def test_attributes_that_do_not_fit(attr_type, attrs):
    with pytest.raises(BindingError, match=r"'aa?'"):
        with_attr(attr_type).bind_attrs(attrs)


def test_layouts():
    assert PORTS.layout(6, 3, {"a": 2}) == Layout((2, 1, 3), (1, 2))
    assert PORTS.layout(1, 0) == Layout((0, 1, 0), (1, 0))
    for counts, message in [
        ({}, "several dynamic inputs"),
        ({"a": 1, "c": 1}, "the node has 6"),
        ({"b": 1}, "no dynamic port 'b'"),
    ]:
        with pytest.raises(BindingError, match=message):
            PORTS.layout(6, 1, counts)


@pytest.mark.parametrize(
    ("dtypes", "message"),
    [(["f4"], "requires the input 'B'"), (["f4", "f2"], "same dtype"), (["?", "?"], "accepts"), (["f4"] * 3, "has 3")],
)
def test_inputs_of_a_standard_op(dtypes, message):
    with pytest.raises(BindingError, match=message):
        standard_op(defs.get_schema("Add")).check_inputs(
            [TensorType(np.dtype(d), None) for d in dtypes], Layout((1, 1), (1,))
        )


def test_a_standard_op_takes_flags_and_dtypes_as_ints():
    bound = standard_op(defs.get_schema("Cast", 19)).bind_attrs({"to": DataType.DT_FLOAT, "saturate": False})
    assert repr(bound) == "{'saturate': 0, 'to': 1}"


def test_ir_and_port_counts_survive_a_file():
    model, layout = ModelProto(), Layout((2, 1, 0), (1, 3))
    helper.set_model_props(model, {"author": "kept"})
    write_ops(model, [PORTS, PORTS])
    assert read_ops(model) == {"Op": PORTS}
    node = NodeProto(input=["p", "q"], output=list("wxyz"), attribute=encode_attributes(PORTS, {}, layout))
    assert decode_node(PORTS, node) == ({"kind": DataType.DT_BF16, "limit": -np.inf}, layout)
    node.output.append("extra")
    with pytest.raises(BindingError, match="port counts"):
        decode_node(PORTS, node)
    write_ops(model, [])
    assert [entry.key for entry in model.metadata_props] == ["author"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format_version": 1', '"format_version": 3', "format version 3, which is newer.*upgrade"),
        ('"format_version": 1', '"format_version": "1"', "damaged"),
        ('"user"', '"standard"', "damaged"),
        ('"optional"', '"odd"', "damaged"),
        ("[1]", "[999]", "damaged"),
        ('"ops": [', '"ops": [3, ', "damaged"),
        ("}]}]}", "", "damaged"),
    ],
)
def test_unreadable_metadata(old, new, message):
    model = ModelProto()
    write_ops(model, [PORTS])
    model.metadata_props[0].value = model.metadata_props[0].value.replace(old, new)
    with pytest.raises(InputError, match=message):
        read_ops(model)
