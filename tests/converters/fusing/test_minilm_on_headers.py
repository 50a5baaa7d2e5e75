"""A whole model on ops that only a header declares, with the ports and attributes that CANN gives them."""

import numpy as np
import onnx
import pytest

from converters import convert, verify
from onnx_plugin import decomposition
from tests.models import assert_same, op_types, run

pytestmark = pytest.mark.slow

SAME = {"Add": "Add", "Sub": "Sub", "Mul": "Mul", "Div": "RealDiv", "Pow": "Pow", "Sqrt": "Sqrt", "Erf": "Erf"}
PROTOTYPES = {
    **dict.fromkeys(["Add", "Sub", "Mul", "RealDiv", "Pow"], ("x1 x2", "")),
    **dict.fromkeys(["Sqrt", "Erf"], ("x", "")),
    "BatchMatMul": ("x1 x2", ".ATTR(adj_x1, Bool, false).ATTR(adj_x2, Bool, false)"),
    "Cast": ("x", ".REQUIRED_ATTR(dst_type, Int)"),
    "ConcatD": ("", ".DYNAMIC_INPUT(x, TensorType::ALL()).REQUIRED_ATTR(concat_dim, Int).ATTR(N, Int, 1)"),
    "ReduceMean": ("x axes", ".ATTR(keep_dims, Bool, false).ATTR(noop_with_empty_axes, Bool, true)"),
    "Reshape": ("x shape", ".ATTR(axis, Int, 0).ATTR(num_axes, Int, -1)"),
    "SoftmaxV2": ("x", ".ATTR(axes, ListInt, {-1}).ATTR(half_to_float, Bool, false)"),
    "Transpose": ("x perm", ""),
}


def prototype(name, inputs, rest):
    ports = "".join(f".INPUT({each}, TensorType::ALL())" for each in inputs.split())
    return f"REG_OP({name}){ports}{rest}.OUTPUT(y, TensorType::ALL()).OP_END_FACTORY_REG({name})\n"


def map_all():
    mappings = {source: lambda op, *xs, to=to: getattr(op.custom, to)(*xs) for source, to in SAME.items()}
    mappings |= {
        "MatMul": lambda op, a, b: op.custom.BatchMatMul(a, b),
        "Cast": lambda op, x, *, to: op.custom.Cast(x, dst_type={onnx.TensorProto.FLOAT: 0}[to]),
        "Concat": lambda op, *xs, axis: op.custom.ConcatD(list(xs), concat_dim=axis, N=len(xs)),
        "ReduceMean": lambda op, x, *, axes: op.custom.ReduceMean(x, np.int32(axes), keep_dims=True),
        "Reshape": lambda op, x, shape: op.custom.Reshape(x, shape),
        "Softmax": lambda op, x, *, axis: op.custom.SoftmaxV2(x, axes=[axis]),
        "Transpose": lambda op, x, *, perm: op.custom.Transpose(x, np.int32(perm)),
    }
    for source, mapping in mappings.items():
        decomposition(source=source, domain="ai.onnx")(mapping)
    return set(mappings)


def test_every_mapped_node_is_verified_and_has_a_way_back(full_models, tmp_path):
    model, header = full_models / "hub/all-MiniLM-L6-v2/onnx/model.onnx", tmp_path / "ops.h"
    header.write_text("".join(prototype(name, *rest) for name, rest in PROTOTYPES.items()))
    sources = map_all()
    result = convert(model, op_headers=header)
    assert not sources & {node.op_type for node in result.model.graph.node if not node.domain}
    assert set(PROTOTYPES) <= set(op_types(result.model))
    assert len(result.report.warnings) == 1
    assert verify(model, result).status == "passed"
    feeds = dict(np.load(full_models / "minilm_inputs.npz"))
    assert_same(run(convert(result.model, portable=True).model, feeds), run(model, feeds))
