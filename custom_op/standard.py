"""The canonical IR of ONNX's own ops."""

from typing import Any, cast

import numpy as np
from onnx import AttributeProto, TensorProto, helper
from onnx.defs import OpSchema

from custom_op._attr_values import frozen
from custom_op._ir_types import AttrType, InputType, OutputType
from custom_op.ir import Attribute, CanonicalOp, Port

_Option = OpSchema.FormalParameterOption
_INPUT_KINDS = {
    _Option.Single: InputType.REQUIRED,
    _Option.Optional: InputType.OPTIONAL,
    _Option.Variadic: InputType.DYNAMIC,
}
_LISTS = {"INTS": AttrType.LIST_INT, "FLOATS": AttrType.LIST_FLOAT, "STRINGS": AttrType.LIST_STRING}
_DTYPES = {
    f"tensor({TensorProto.DataType.Name(number).lower()})": np.dtype(helper.tensor_dtype_to_np_dtype(number))
    for number in helper.get_all_tensor_dtypes()
}
_derived: dict[tuple[str, str, int], CanonicalOp] = {}


def standard_op(schema: OpSchema) -> CanonicalOp:
    """An optional output counts as required: a node may leave any output unconnected."""
    key = (schema.domain, schema.name, schema.since_version)
    if key not in _derived:
        _derived[key] = CanonicalOp(
            schema.name,
            "standard",
            tuple(_port(schema, formal, _INPUT_KINDS[formal.option]) for formal in schema.inputs),
            tuple(_port(schema, formal, OutputType(formal.option == _Option.Variadic)) for formal in schema.outputs),
            tuple(_attribute(attr) for _, attr in sorted(schema.attributes.items())),
            schema.domain,
        )
    return _derived[key]


def _port(schema: OpSchema, formal: OpSchema.FormalParameter, kind: InputType | OutputType) -> Port:
    # Not `formal.types`, which onnx 1.20 cannot hand to Python.
    constraints = {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints}
    dtypes = tuple(
        dtype for name, dtype in _DTYPES.items() if name in constraints.get(formal.type_str, [formal.type_str])
    )
    shared = formal.is_homogeneous and "(" not in formal.type_str
    return Port(formal.name, kind, dtypes or None, formal.type_str if shared else None)


def _attribute(attr: OpSchema.Attribute) -> Attribute:
    default: Any = None
    if attr.default_value.type != AttributeProto.UNDEFINED:
        default = helper.get_attribute_value(attr.default_value)
        if attr.default_value.type == AttributeProto.STRING:
            default = default.decode()
        elif attr.default_value.type == AttributeProto.STRINGS:
            default = [item.decode() for item in default]
    kind = cast(Any, attr.type).name
    return Attribute(attr.name, _LISTS.get(kind, f"VT_{kind}"), attr.required, frozen(default))
