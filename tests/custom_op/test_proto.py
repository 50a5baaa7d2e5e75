# ruff: noqa: UP006, UP035, UP045, B006
import dataclasses
from typing import List, Optional, Tuple

import numpy as np
import pytest

import custom_op
from custom_op import DataType, Tensor, TensorDesc, bootstrap, proto, register_op  # noqa: F401
from custom_op.operators import find_op


def function(parameters, returns="None", module="plugin"):
    names = {**globals(), "__name__": module}
    exec(f"def infer({parameters}){'' if returns is None else f' -> {returns}'}: raise AssertionError", names)
    return names["infer"]


def describe(parameters, returns="None", **options):
    return register_op(op_type="Op", **options)(function(parameters, returns)).__ge_op_proto_descriptor__


def test_the_signature_is_the_prototype():
    def infer(
        x: TensorDesc, y: Optional[TensorDesc], z: List[TensorDesc], *, n: int, rows: List[List[int]] = [[1], [2, 3]]
    ) -> Tuple[TensorDesc, List[TensorDesc]]:
        raise AssertionError("registering must not call it")

    assert register_op(op_type="Op", mutates_args=["x"])(infer) is infer
    descriptor = infer.__ge_op_proto_descriptor__
    assert descriptor.to_bridge_dict() == {
        "descriptor_key": f"{__name__}:{infer.__qualname__}:Op",
        "op_type": "Op",
        "module_name": __name__,
        "func_name": infer.__qualname__,
        "inputs": [{"name": "x", "kind": 0}, {"name": "y", "kind": 1}, {"name": "z", "kind": 2}],
        "attrs": [
            {"name": "n", "type": "VT_INT", "is_required": True, "default": None},
            {"name": "rows", "type": "VT_LIST_LIST_INT", "is_required": False, "default": [[1], [2, 3]]},
        ],
        "outputs": [{"name": "x", "kind": 0}, {"name": "output1", "kind": 1}],
    }
    assert descriptor.infer_func is infer
    assert descriptor.attrs[1] == proto.OpAttr("rows", 1, "VT_LIST_LIST_INT", False, ((1,), (2, 3)))
    assert descriptor.inputs[2] == proto.OpInput("z", 2, proto.InputType.DYNAMIC)
    assert descriptor.outputs[1] == proto.OpOutput("output1", 1, proto.OutputType.DYNAMIC)
    with pytest.raises(dataclasses.FrozenInstanceError):
        descriptor.op_type = "Other"


@pytest.mark.parametrize(
    ("annotation", "kind"),
    [
        ("TensorDesc | None", 1),
        ("None | TensorDesc", 1),
        ("list[TensorDesc]", 2),
        ("'List[TensorDesc]'", 2),
        ("Optional['TensorDesc']", 1),
    ],
)
def test_input_spellings(annotation, kind):
    assert describe(f"x: {annotation}").inputs[0].kind == kind


@pytest.mark.parametrize(
    ("parameter", "attr_type"),
    [
        ("int = 1", "VT_INT"),
        ("float = 1.0", "VT_FLOAT"),
        ("bool = False", "VT_BOOL"),
        ("str = ''", "VT_STRING"),
        ("DataType = DataType.DT_BF16", "VT_DATA_TYPE"),
        ("Tensor", "VT_TENSOR"),
        ("list[int] = []", "VT_LIST_INT"),
        ("List[float] = [0.5]", "VT_LIST_FLOAT"),
        ("list[bool] = [True]", "VT_LIST_BOOL"),
        ("list[str] = ['a']", "VT_LIST_STRING"),
        ("list[DataType] = [DataType.DT_INT8]", "VT_LIST_DATA_TYPE"),
        ("list[List[int]] = [[]]", "VT_LIST_LIST_INT"),
    ],
)
def test_attribute_types(parameter, attr_type):
    assert (
        describe(f"*, a: {parameter}").attrs[0].type
        == attr_type
        == getattr(custom_op._ir_types.AttrType, attr_type[3:])
    )


TWO = "tuple[TensorDesc, TensorDesc]"
BAD_DEFAULTS = [
    "float = 1",
    "int = True",
    "int = None",
    "int = DataType.DT_INT8",
    "bool = 0",
    "DataType = 0",
    "DataType = DataType.DT_MAX",
    "list[int] = (1,)",
    "list[float] = [1]",
    "list[list[int]] = [1]",
    "Tensor = None",
]


@pytest.mark.parametrize(
    ("parameters", "returns", "options", "error"),
    [
        *[(f"*, a: {default}", "None", {}, TypeError) for default in BAD_DEFAULTS],
        *[
            (bad, "None", {}, TypeError)
            for bad in (
                "x",
                "x: int",
                "x: 'Nope'",
                "x: TensorDesc = None",
                "*x: TensorDesc",
                "**a: int",
                "*, a",
                "*, a: List",
            )
        ],
        *[
            ("", bad, {}, TypeError)
            for bad in (None, "int", "TensorDesc | None", "tuple[TensorDesc, ...]", "tuple[()]")
        ],
        *[
            ("x: TensorDesc, y: TensorDesc", TWO, {"mutates_args": bad}, TypeError)
            for bad in ("x", ["x", ("y", 1)], [("x",)], [("x", True)], [(0, "x")], {"x"})
        ],
        *[
            ("x: TensorDesc, y: TensorDesc, z: TensorDesc", TWO, {"mutates_args": bad}, ValueError)
            for bad in (["w"], ["x", "x"], ["x", "y", "z"], [("x", 2)], [("x", -1)], [("x", 0), ("y", 0)])
        ],
        ("", TWO, {"output_names": ["a"]}, ValueError),
        ("", TWO, {"output_names": "ab"}, TypeError),
        ("x: TensorDesc", "None", {"dtypes": {"y": [np.float32]}}, ValueError),
        ("x: TensorDesc", "None", {"dtypes": {"x": []}}, ValueError),
        ("x: TensorDesc", "None", {"dtypes": {"x": [1]}}, TypeError),
    ],
)
def test_bad_prototypes_register_nothing(parameters, returns, options, error):
    with pytest.raises(error, match=r"^register_op op_type 'Op' failed: "):
        describe(parameters, returns, **options)
    assert proto.get_registered_op_protos() == []


@pytest.mark.parametrize("op_type", ["", None, 3])
def test_bad_op_type(op_type):
    with pytest.raises(TypeError, match="non-empty string"):
        register_op(op_type=op_type)


def test_only_functions():
    with pytest.raises(TypeError, match="expects a Python function"):
        register_op(op_type="Op")(print)


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({}, ["output0_2", "output1"]),
        ({"mutates_args": [("output0_1", 1)]}, ["output0_2", "output0_1"]),
        ({"output_names": ["a", "b"]}, ["a", "b"]),
    ],
)
def test_output_names(options, names):
    assert [
        port.name for port in describe("output0: TensorDesc, output0_1: TensorDesc", TWO, **options).outputs
    ] == names


def test_an_equal_definition_keeps_the_first():
    first, second = (register_op(op_type="Op")(function("*, a: float = float('nan')")) for _ in range(2))
    assert second.__ge_op_proto_descriptor__ is first.__ge_op_proto_descriptor__
    assert [found.infer_func for found in proto.get_registered_op_protos()] == [first]


@pytest.mark.parametrize(
    ("parameters", "module", "message"),
    [("*, a: int", "plugin", "content changed"), ("", "other", "already registered.*plugin.infer.*other.infer")],
)
def test_conflicts(parameters, module, message):
    describe("")
    with pytest.raises(ValueError, match=message):
        register_op(op_type="Op")(function(parameters, module=module))


def test_listings_are_sorted_copies():
    for name in "BA":
        register_op(op_type=name)(function("*, a: list[int] = [1]"))
    bootstrap.get_registered_op_protos()[0]["attrs"][0]["default"].append(2)
    assert [(entry["op_type"], entry["attrs"][0]["default"]) for entry in bootstrap.get_registered_op_protos()] == [
        ("A", [1]),
        ("B", [1]),
    ]
    assert proto.get_registered_op_proto_by_descriptor_key(
        "plugin:infer:B"
    ) is proto.get_registered_op_proto_by_op_type("B")
    proto.clear_registered_op_protos()
    assert proto.get_registered_op_proto_dicts() == []
    assert proto.get_registered_op_proto_by_op_type("B") is None


def test_outputs_are_read_late(registry):
    object.__setattr__(describe("", "TensorDesc"), "outputs", (proto.OpOutput("dst", 0, proto.OutputType.REQUIRED),))
    assert find_op("Op", registry).ir.outputs[0].name == "dst"


def test_the_library_shows_in_no_listing(registry):
    assert find_op("MulNoNan", registry).ir.origin == "library"
    assert custom_op._bridge.load_and_get_op_descriptors() == {"protos": [], "impls": []}
