"""The types of one standard node's outputs. onnx's whole-model inference stops at the first vendor op."""

import functools
from collections.abc import Sequence

from onnx import AttributeProto, NodeProto, TensorProto, checker, helper, numpy_helper, shape_inference
from onnx.defs import OpSchema

from custom_op.errors import BindingError
from custom_op.ir import TensorType
from custom_op.standard import standard_op
from onnx_plugin.semantics import ambiguous_sizes, sizes
from onnx_plugin.semantics.facts import UNKNOWN, Facts, Type, as_dtype, facts_of, type_from_proto, type_to_proto
from onnx_plugin.semantics.schemas import versions

_Input = tuple[Facts, bytes | None] | None

# Only these read the values of a float input; for the others a scale or bias would just defeat the cache.
_READS_FLOATS = frozenset({"OneHot", "Range", "Resize", "Upsample"})
_WITHOUT_SHAPE_RULE = frozenset({"GroupNormalization", "MeanVarianceNormalization"})


def infer_node(
    schema: OpSchema, op_type: str, attributes: Sequence[AttributeProto], inputs: Sequence[Facts | None], outputs: int
) -> tuple[Facts, ...]:
    """Raises a BindingError where onnx finds the node inconsistent."""
    reads_floats = op_type in _READS_FLOATS
    summary = tuple([each and _summarize(each, reads_floats) for each in inputs])
    return _infer(schema, tuple([each.SerializeToString() for each in attributes]), summary, outputs)


def _summarize(facts: Facts, reads_floats: bool) -> _Input:
    if facts.constant is None or reads_floats or (facts.dtype is not None and facts.dtype.kind == "i"):
        return facts.for_inference()
    return facts_of(facts.type), None


@functools.lru_cache(maxsize=1 << 14)
def _infer(
    schema: OpSchema, attributes: tuple[bytes, ...], inputs: tuple[_Input, ...], count: int
) -> tuple[Facts, ...]:
    node = NodeProto(op_type=schema.name, domain=schema.domain, attribute=map(AttributeProto.FromString, attributes))
    node.input.extend("" if each is None else f"input {index}" for index, each in enumerate(inputs))
    node.output.extend(f"output {index}" for index in range(count))
    facts = [each and each[0] for each in inputs]
    types = dtypes_by_constraint(schema, node.attribute, facts, count)
    if all(each is None or each.is_typed for each in facts):
        found = _ask_onnx(schema, node, inputs)
        # Not `kind == UNKNOWN`: numpy takes None for float64.
        types = [kind if facts_of(kind).is_typed else guess for kind, guess in zip(found, types, strict=True)]
    first = types[0] if types else UNKNOWN
    if isinstance(first, bytes) or not facts or facts[0] is None:
        return tuple(map(facts_of, types))
    attrs = {each.name: each for each in node.attribute}
    if schema.name in ambiguous_sizes.OPS:
        data = (each and each[1] for each in inputs)
        arrays = [numpy_helper.to_array(TensorProto.FromString(each)) if each else None for each in data]
        inferred = list(map(facts_of, types))
        shapes = [
            None if each.shape is None else ambiguous_sizes.agreed_shape(schema, attrs, facts, arrays, each.shape, at)
            for at, each in enumerate(inferred)
        ]
        if shapes != [each.shape for each in inferred]:
            return tuple(facts_of(TensorType(each.dtype, shape)) for each, shape in zip(inferred, shapes, strict=True))
    if schema.name in ("Slice", "Split") and (kept := sizes.untouched_sizes(schema.name, attrs, facts)):
        types = [TensorType(each.dtype, sizes.overlay(each.shape, kept)) for each in map(facts_of, types)]
        first = TensorType(first.dtype, sizes.overlay(first.shape, kept))
    if schema.name in _WITHOUT_SHAPE_RULE:
        return (facts_of(facts[0].type),)
    return (sizes.refine(schema.name, attrs, facts, first), *map(facts_of, types[1:]))


def _ask_onnx(schema: OpSchema, node: NodeProto, inputs: Sequence[_Input]) -> list[Type]:
    named = {name: each for name, each in zip(node.input, inputs, strict=True) if each is not None}
    types = {name: type_to_proto(facts.type) for name, (facts, _) in named.items()}
    data = {name: TensorProto.FromString(tensor) for name, (_, tensor) in named.items() if tensor is not None}
    if schema.name in ("GreaterOrEqual", "LessOrEqual"):
        schema = versions(schema.name)[-1]  # their first version has no shape rule
    imports = [helper.make_opsetid(schema.domain, schema.since_version)]
    try:
        found = shape_inference.infer_node_outputs(schema, node, types, data, opset_imports=imports)
    except (shape_inference.InferenceError, checker.ValidationError, ValueError, IndexError, RuntimeError) as error:
        shapes = ", ".join("absent" if each is None else _describe(each[0]) for each in inputs)
        raise BindingError(f"{schema.name} does not fit its inputs ({shapes}): {error}") from None
    return [type_from_proto(found[name]) if name in found else UNKNOWN for name in node.output]


def _describe(facts: Facts) -> str:
    return f"{facts.dtype}{'' if facts.shape is None else list(facts.shape)}"


def dtypes_by_constraint(
    schema: OpSchema, attributes: Sequence[AttributeProto], inputs: Sequence[Facts | None], count: int
) -> list[Type]:
    """What the op's type constraints alone say, for when an input's type is unknown or onnx objects to the node."""
    op = standard_op(schema)
    ports = (op.inputs[min(index, len(op.inputs) - 1)] for index in range(len(inputs) if op.inputs else 0))
    bound = {
        port.symbol: each.dtype for port, each in zip(ports, inputs, strict=False) if each and each.dtype is not None
    }
    bound.pop(None, None)
    if schema.name == "Cast":
        return [TensorType(as_dtype(each.i), None) for each in attributes if each.name == "to" and each.i] or [UNKNOWN]
    types: list[Type] = []
    for index in range(count):
        port = op.outputs[min(index, len(op.outputs) - 1)]
        only = port.dtypes[0] if port.dtypes and len(port.dtypes) == 1 else None
        types.append(TensorType(bound.get(port.symbol, only), None))
    return types


def either_type(first: Type, second: Type) -> Type:
    """What holds for a value that has one type or the other."""
    if isinstance(first, bytes) or isinstance(second, bytes):
        return first if first == second else _without_shapes(first if isinstance(first, bytes) else second)
    dtype = second.dtype if first.dtype is None else first.dtype
    if first.shape is None or second.shape is None or len(first.shape) != len(second.shape):
        return TensorType(dtype, None)
    return TensorType(dtype, tuple(a if a == b else None for a, b in zip(first.shape, second.shape, strict=True)))


def _without_shapes(kind: Type) -> Type:
    proto = inner = type_to_proto(kind)
    while (field := inner.WhichOneof("value")) in ("sequence_type", "optional_type"):
        inner = getattr(inner, str(field)).elem_type
    if inner.HasField("tensor_type"):
        inner.tensor_type.ClearField("shape")
    return type_from_proto(proto)


def rank_only(kind: Type) -> Type:
    if isinstance(kind, bytes):
        return _without_shapes(kind)
    return TensorType(kind.dtype, kind.shape and (None,) * len(kind.shape))


def body_input_types(op_type: str, inputs: Sequence[Facts | None], scanned: int, axes: Sequence[int]) -> list[Type]:
    """The types that a Loop or Scan hands to its body in the first iteration."""
    types = [UNKNOWN if each is None else each.type for each in inputs]
    if op_type == "Loop":
        return [TensorType(as_dtype("int64"), ()), TensorType(as_dtype(bool), ()), *types[2:]]
    state = len(types) - scanned
    sliced: list[Type] = []
    for kind, axis in zip(types[state:], [*axes, *[0] * scanned], strict=False):
        dtype, shape = UNKNOWN if isinstance(kind, bytes) else kind
        sliced.append(
            TensorType(dtype, tuple(d for i, d in enumerate(shape) if i != axis % len(shape)) if shape else None)
        )
    return [*types[:state], *sliced]


def control_flow_types(
    op_type: str, inputs: Sequence[Facts | None], bodies: Sequence[Sequence[Type]], scanned: int = 0
) -> list[Type]:
    """The outputs of an If, Loop or Scan, from the types that its bodies return."""
    if op_type == "If":
        return [either_type(*pair) for pair in zip(*bodies, strict=False)]
    carried = inputs[2:] if op_type == "Loop" else inputs[: len(inputs) - scanned]
    returned = bodies[0][1:] if op_type == "Loop" else bodies[0]
    types = [either_type(each.type if each else UNKNOWN, kind) for each, kind in zip(carried, returned, strict=False)]
    for kind in returned[len(carried) :]:
        dtype, shape = UNKNOWN if isinstance(kind, bytes) else kind
        types.append(TensorType(dtype, None if shape is None else (None,) * (len(shape) + 1)))
    return types
