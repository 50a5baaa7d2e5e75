"""What onnxruntime says of the ops that it knows, in the form that onnx has for its own."""

import functools
from typing import Any

from onnx import AttributeProto
from onnx.defs import OpSchema


@functools.cache
def runtime_schema(domain: str, op_type: str, version: int) -> OpSchema | None:
    found = [each for each in _all().get((domain, op_type), ()) if each.since_version <= version]
    if (theirs := max(found, key=lambda each: each.since_version, default=None)) is None:
        return None
    return OpSchema(
        op_type,
        domain,
        theirs.since_version,
        inputs=[_port(each) for each in theirs.inputs],
        outputs=[_port(each) for each in theirs.outputs],
        type_constraints=[(each.type_param_str, each.allowed_type_strs, "") for each in theirs.type_constraints],
        attributes=[_attribute(each) for each in theirs.attributes.values()],
    )


@functools.cache
def _all() -> dict[tuple[str, str], list[Any]]:
    from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

    schemas: dict[tuple[str, str], list[Any]] = {}
    for each in get_all_operator_schema():
        schemas.setdefault((each.domain, each.name), []).append(each)
    return schemas


def _port(theirs: Any) -> OpSchema.FormalParameter:
    option = getattr(OpSchema.FormalParameterOption, theirs.option.name)
    return OpSchema.FormalParameter(
        theirs.name, theirs.typeStr, param_option=option, is_homogeneous=theirs.isHomogeneous
    )


def _attribute(theirs: Any) -> OpSchema.Attribute:
    default = AttributeProto.FromString(theirs._default_value)
    if default.type:
        return OpSchema.Attribute(theirs.name, default)
    return OpSchema.Attribute(theirs.name, getattr(OpSchema.AttrType, theirs.type.name), required=theirs.required)
