"""The versions of each standard op, and the lowest one that can hold a given node."""

import functools
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import Any, NamedTuple, cast

from onnx import AttributeProto, defs, helper, numpy_helper
from onnx.defs import OpSchema

from custom_op.errors import BindingError
from custom_op.ir import CanonicalOp, TensorType
from custom_op.standard import standard_op
from onnx_plugin.semantics.facts import Facts

LOWEST_OPSET = 13
"""The lowest that a plugin is shown. Before it, too many ops have other meanings for one spelling to serve."""
OLDEST_WRITTEN = 11
"""The lowest that a node can be taken down to."""


class UnknownOp(BindingError, AttributeError):
    pass


@functools.lru_cache(maxsize=4096)
def find_schema(op_type: str, version: int, domain: str = "") -> OpSchema | None:
    """ONNX's definition of an op at a version, if it has one."""
    try:
        return defs.get_schema(op_type, max(0, min(version, 2**31 - 1)), domain)
    except defs.SchemaError:
        return None


@functools.cache
def all_schemas(domain: str) -> Mapping[str, Sequence[OpSchema]]:
    """Every version of each op that ONNX defines in a domain."""
    found: dict[str, list[OpSchema]] = {}
    for schema in defs.get_all_schemas_with_history():
        if schema.domain == domain:
            found.setdefault(schema.name, []).append(schema)
    return found


@functools.cache
def versions(op_type: str) -> tuple[OpSchema, ...]:
    """The op's schemas that the builder may write, oldest first."""
    found = (find_schema(op_type, opset) for opset in range(OLDEST_WRITTEN, defs.onnx_opset_version() + 1))
    usable = {schema.since_version: schema for schema in found if schema is not None and not schema.deprecated}
    return tuple(usable.values())


@functools.cache
def newest_op(op_type: str) -> CanonicalOp:
    """The form that authors write."""
    if not versions(op_type):
        names = {schema.name for schema in defs.get_all_schemas() if not schema.domain and not schema.deprecated}
        hint = "".join(f"; did you mean {close!r}?" for close in get_close_matches(op_type, names, 1))
        raise UnknownOp(f"ONNX has no op {op_type!r} at opset {LOWEST_OPSET} or later{hint}")
    return standard_op(versions(op_type)[-1])


class Fit(NamedTuple):
    schema: OpSchema
    input_count: int
    attributes: list[AttributeProto]


def fit(op_type: str, opset: int, inputs: Sequence[Facts | None], attrs: Mapping[str, Any]) -> Fit:
    """Write a node of the newest form in the version of `opset`, or else in the first later one that can hold it."""
    candidates = versions(op_type)
    start = max((index for index, schema in enumerate(candidates) if schema.since_version <= opset), default=0)
    for schema in candidates[start:-1]:
        try:
            return _fit_version(schema, inputs, attrs)
        except BindingError:
            continue
    return _fit_version(candidates[-1], inputs, attrs)


def check_inputs(op: CanonicalOp, inputs: Sequence[Facts | None]) -> None:
    types = [None if each is None else TensorType(each.dtype, None) for each in inputs]
    op.check_inputs(types, op.layout(len(inputs), 0))


def _fit_version(schema: OpSchema, inputs: Sequence[Facts | None], attrs: Mapping[str, Any]) -> Fit:
    op, newest = standard_op(schema), newest_op(schema.name)
    known = {attr.name for attr in op.attrs}
    defaults = {attr.name: attr.default for attr in newest.attrs}
    given = {name: value for name, value in attrs.items() if name in known or value != defaults.get(name)}
    kept = list(inputs)
    while len(kept) > len(op.inputs) and len(kept) <= len(newest.inputs):
        # An input of the newest form that this version takes as an attribute.
        name, facts = newest.inputs[len(kept) - 1].name, kept.pop()
        array = None if facts is None or name not in known else facts.array()
        if facts is not None and array is None:
            raise BindingError(f"{op.op_type} has no input {name!r} at opset {schema.since_version}")
        if array is not None and array.size:
            given[name] = array.tolist()
    check_inputs(op, kept)
    bound = op.bind_attrs(given)
    return Fit(schema, len(kept), [encode_attribute(schema, name, bound[name]) for name in sorted(given)])


def encode_attribute(schema: OpSchema, name: str, value: Any) -> AttributeProto:
    kind = cast(AttributeProto.AttributeType, int(cast(Any, schema.attributes[name].type)))
    if kind == AttributeProto.TENSOR:
        value = numpy_helper.from_array(value)
    elif kind == AttributeProto.STRING:
        value = value.encode(errors="surrogateescape")
    elif kind == AttributeProto.STRINGS:
        value = [item.encode(errors="surrogateescape") for item in value]
    return helper.make_attribute(name, value, attr_type=kind)
