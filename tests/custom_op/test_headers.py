import random
import re
import warnings

import numpy as np
import pytest
from onnx import ModelProto

from custom_op import DataType, TensorDesc, numpy_kernel, read_op_header, register_op
from custom_op.errors import BindingError, InputError
from custom_op.ir import TensorType
from custom_op.operators import add_headers, find_op, find_stored_op
from custom_op.stored import read_ops, write_ops

HEADER = r"""
#ifndef BLEND_H
#include "graph/operator_reg.h"
#define WEIGHTS DT_INT8, \
    ge::DT_UINT8
#define REG_NOTHING(x) REG_OP(x)
namespace ge {
/* It's "REG_OP(Commented)" . \n */
#if 0
REG_OP(Disabled).OP_END_FACTORY_REG(Disabled)
#endif
REG_OP(Blend)
    .INPUT(x, "T")  // .INPUT(gone, "T")
    .ATTR(note, String, "a, b) // c")
    .OPTIONAL_INPUT(w, TensorType({WEIGHTS})) \
    .OUTPUT(y, "T")
    .DYNAMIC_INPUT(rest, TensorType::IndexNumberType())
    .REQUIRED_ATTR(gain, Float).INFER_SHAPE_AND_TYPE()
    .DYNAMIC_OUTPUT(masks, ge::TensorType{DT_BOOL})
    .DATATYPE(T, TensorType({FLOAT, DT_DOUBLE}))
    .OP_END_FACTORY_REG(Blend);
REG_OP(Scale).INPUT(x, TensorType::FLOAT()).OUTPUT(y, TensorType::FLOAT()).ATTR(by, Float, 2).ATTR(unused, Int, 0)
    .OP_END_FACTORY_REG(Scale)
}
#endif
"""


@pytest.fixture
def write(tmp_path):
    def write(text, name="ops.h", encoding="utf-8"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


def prototype(clause):
    return f"REG_OP(Op)\n{clause}\n.OP_END_FACTORY_REG(Op)"


def names(dtypes):
    return dtypes and " ".join(dtype.name for dtype in dtypes)


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("gbk", "\n"), ("utf-16", "\n")]
)
def test_a_whole_header(write, encoding, newline):
    blend, scale = read_op_header(write(f"// 算子{HEADER}".replace("\n", newline), encoding=encoding))
    floats = "float32 float16 bfloat16 float64"
    assert (blend.op_type, blend.origin, scale.op_type) == ("Blend", "header", "Scale")
    assert [(port.name, port.kind.name, names(port.dtypes), port.symbol) for port in blend.inputs + blend.outputs] == [
        ("x", "REQUIRED", floats, "T"),
        ("w", "OPTIONAL", "int8 uint8", None),
        ("rest", "DYNAMIC", "int32 int64", None),
        ("y", "REQUIRED", floats, "T"),
        ("masks", "DYNAMIC", "bool", None),
    ]
    assert [tuple(vars(attr).values()) for attr in blend.attrs] == [
        ("note", "VT_STRING", False, "a, b) // c"),
        ("gain", "VT_FLOAT", True, None),
    ]


@pytest.mark.parametrize(
    ("declared", "expected"),
    [
        ("Bool, true", True),
        ("Int, -1", -1),
        ("Int, 0x1F", 31),
        ("Int, 010", 8),
        ("Int, 1 << 4", 16),
        ("Int, ge::DT_INT32", 3),
        ("int, 7L", 7),
        ("Float, 1", 1.0),
        ("Float, -2.5E-1f", -0.25),
        ("Float, 1/2", 0.0),
        ("Type, DT_BF16", DataType.DT_BF16),
        ('String, "a" "\\"b"', 'a"b'),
        ("ListInt, {}", ()),
        ("ListFloat, {1.f/8, .5,}", (0.125, 0.5)),
        ("ListType, {DT_FLOAT}", (DataType.DT_FLOAT,)),
        ("ListListInt, {{1}, {}}", ((1,), ())),
        ("Tensor, Tensor()", None),
    ],
)
def test_defaults(write, declared, expected):
    [attr] = read_op_header(write(prototype(f".ATTR(a, {declared})")))[0].attrs
    assert (attr.is_required, repr(attr.default)) == (False, repr(expected))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("declared", "expected"),
    [
        ("TensorType({DT_FLOAT32, DT_BFLOAT16, DI_UINT16})", "float32 bfloat16 uint16"),
        ("TensorType::({DT_INT8})", "int8"),
        ("TensorType{(DT_FLOAT. DT_BOOL)}", "float32 bool"),
        ("TensorType({DT_INT8}))", "int8"),
        ("TensorType({TensorType::SignedDataType(), DT_BOOL})", "int8 int16 int32 int64 bool"),
        ("TensorType({DT_FLOAT, DT_NOVEL})", None),
    ],
)
def test_junk_types(write, declared, expected):
    [op] = read_op_header(write(prototype(f".INPUT(x, {declared}).OUTPUT(y, TensorType::ALL())")))
    assert (names(op.inputs[0].dtypes), op.outputs[0].name) == (expected, "y")


@pytest.mark.parametrize(
    "clause",
    [
        ".INPUT(x, DT_FLOAT32)",
        ".ATTR(a, Int, kLimit)",
        ".ATTR(a, Int)",
        r'.ATTR(a, String, "\x41")',
        r'.ATTR(a, String, "\012")',
        ".ATTR(a, Int, TWICE)\n#define TWICE 1\n#undef TWICE\n#define TWICE 2",
        ".ATRR(a, Int, 1)",
        ".GRAPH(body)",
    ],
)
def test_junk_is_reported(write, clause):
    with pytest.warns(UserWarning, match=r"ops\.h:2: "):
        assert len(read_op_header(write(prototype(clause)))) == 1


def test_a_port_in_both_branches_of_a_conditional_is_reported(write):
    with pytest.warns(UserWarning, match=r"ops\.h:1: Op declares 'x' 2 times"):
        read_op_header(write(prototype("#ifdef A\n.INPUT(x, DT_FLOAT)\n#else\n.INPUT(x, DT_INT8)\n#endif")))


def test_a_disabled_block_ends_at_its_own_else(write):
    clauses = "#if 0\n#ifdef A\n#else\n.INPUT(a, DT_FLOAT)\n#endif\n.INPUT(b, DT_FLOAT)\n#else\n.INPUT(c, DT_FLOAT)"
    [op] = read_op_header(write(prototype(f"{clauses}\n#endif\n#")))
    assert [port.name for port in op.inputs] == ["c"]


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (prototype(".INPUT(x)"), 2),
        (prototype(".INPUT(1x, DT_FLOAT)"), 2),
        (prototype(".SIDE_INPUT(x, DT_FLOAT)"), 2),
        (prototype(".ATTR(a, Quaternion, 0)"), 2),
        (prototype(".INPUT(x, DT_FLOAT) MORE_INPUTS(2)"), 2),
        ("\n\nREG_OP(Op).INPUT(x, DT_FLOAT)\n" + prototype(""), 3),
    ],
)
def test_what_could_lose_a_port_is_an_error(write, text, line):
    with pytest.raises(InputError, match=rf"ops\.h:{line}: "):
        read_op_header(write(text))


def test_a_folder_keeps_what_it_can_read(write, registry, tmp_path):
    write(HEADER, "a/ops.h"), write(prototype(".INPUT(x)") + "\nREG_OP(Scale).OP_END_FACTORY_REG(Scale)", "b.h")
    left_out, repeated = add_headers(tmp_path, registry)
    assert re.search(r"b\.h:2: .*left out", left_out)
    assert re.search(r"b\.h:4: Scale is declared differently at .*ops\.h:22", repeated)
    for path in (tmp_path / "missing.h", write("int main();", "empty.h"), tmp_path / "b.h"):
        with pytest.raises(InputError, match=path.name):
            add_headers(path, registry)


def test_a_headers_op_checks_dtypes_but_knows_no_shapes(write, registry):
    add_headers(write(HEADER), registry)
    op = find_op("Blend", registry)
    arguments = {"gain": 1}, op.ir.layout(1, 2)
    assert (op.has_inference, op.has_kernel) == (False, False)
    assert op.infer([TensorType(np.dtype("f2"), (2,))], *arguments) == [(np.float16, None), (np.bool_, None)]
    with pytest.raises(BindingError):
        op.infer([TensorType(np.dtype("i4"), (2,))], *arguments)


def test_the_user_adds_a_rule_and_a_kernel(write, registry):
    @register_op(op_type="Scale")
    def infer(data: TensorDesc, *, by: float) -> TensorDesc:
        return data

    numpy_kernel(op_type="Scale")(lambda x, *, by, unused: x * by)
    without_header = registry.copy()
    add_headers(write(HEADER), registry)
    first = find_op("Scale", registry)
    for op in (first, find_stored_op(first.ir, without_header)):
        layout = op.ir.layout(1, 1)
        assert op.infer([TensorType(np.dtype("f4"), ("n",))], {"unused": 1}, layout) == [(np.float32, ("n",))]
        assert op.run([np.float32([3])], {}, layout)[0].tolist() == [6]
        with pytest.raises(BindingError):
            op.run([np.int32([3])], {}, layout)


def test_fuzz(write):
    """A damaged header gives prototypes that can be stored, or an error with a line; nothing else."""
    rng = random.Random(0)
    pieces = re.findall(
        r"\w+|\s+|.", HEADER + prototype(".ATTR(a, ListFloat, {1.f/8, -(2 + LOOP)}).ATTR(b, Int, 1 << 3)")
    )
    extras = [
        *pieces,
        "\0",
        "/*",
        "\\\n",
        "9" * 5000,
        "1e999",
        "0",
        "(" * 200,
        '\\" ' * 2000,
        "{" * 200,
        "\n#define LOOP LOOP + LOOP\n",
    ]
    outcomes = set()
    for _ in range(400):
        mutated = list(pieces)
        for _ in range(rng.randint(1, 6)):
            at = rng.randrange(len(mutated))
            mutated[at : at + rng.randint(0, 2)] = rng.choices(extras, k=rng.randint(0, 2))
        try:
            with warnings.catch_warnings(action="ignore"):
                ops = read_op_header(write("".join(mutated)))
        except InputError as error:
            outcomes.add(bool(re.search(r"ops\.h:\d+: ", str(error))))
        else:
            write_ops(model := ModelProto(), ops)
            assert repr(read_ops(model)) == repr({op.op_type: op for op in sorted(ops, key=lambda op: op.op_type)})
            outcomes.add("read")
    assert outcomes == {True, "read"}
