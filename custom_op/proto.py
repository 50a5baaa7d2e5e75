"""`register_op`, and the table of the prototypes that it registers."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

from custom_op._attr_values import thawed
from custom_op._ir_types import InputType, OutputType
from custom_op._prototype import DtypeRule, OpAttr, OpInput, OpOutput, read_dtypes, read_outputs, read_parameters
from custom_op._scope import current_registry
from custom_op.errors import definition_site
from custom_op.ir import DOMAIN, Attribute, CanonicalOp, Origin, Port, checked_op_name, op_name, split_name

__all__ = [
    "InputType",
    "OpAttr",
    "OpInput",
    "OpOutput",
    "OpProtoDescriptor",
    "OutputType",
    "clear_registered_op_protos",
    "get_registered_op_proto_by_descriptor_key",
    "get_registered_op_proto_by_op_type",
    "get_registered_op_proto_dicts",
    "get_registered_op_protos",
    "register_op",
]

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class OpProtoDescriptor:
    descriptor_key: str
    op_type: str
    module_name: str
    func_name: str
    inputs: Sequence[OpInput]
    attrs: Sequence[OpAttr]
    outputs: Sequence[OpOutput]
    infer_func: Callable[..., Any] = field(compare=False, repr=False)
    dtypes: Sequence[DtypeRule] = ()
    domain: str = DOMAIN

    def __post_init__(self) -> None:
        for name in ("inputs", "attrs", "outputs", "dtypes"):
            object.__setattr__(self, name, tuple(getattr(self, name)))

    def to_bridge_dict(self) -> dict[str, Any]:
        return {
            "descriptor_key": self.descriptor_key,
            "op_type": self.op_type,
            "module_name": self.module_name,
            "func_name": self.func_name,
            "inputs": [{"name": port.name, "kind": int(port.kind)} for port in self.inputs],
            "attrs": [
                {"name": attr.name, "type": attr.type, "is_required": attr.is_required, "default": thawed(attr.default)}
                for attr in self.attrs
            ],
            "outputs": [{"name": port.name, "kind": int(port.kind)} for port in self.outputs],
        }

    def canonical(self, origin: Origin = "user") -> CanonicalOp:
        """Built on each call: some plugins rename an output by overwriting `outputs` after registration."""
        inputs = {index: (rule.accepted, rule.symbol) for rule in self.dtypes for index in rule.inputs}
        outputs = {index: (rule.accepted, rule.symbol) for rule in self.dtypes for index in rule.outputs}
        return CanonicalOp(
            self.op_type,
            origin,
            tuple(Port(p.name, InputType(p.kind), *inputs.get(p.index, (None, None))) for p in self.inputs),
            tuple(Port(p.name, OutputType(p.kind), *outputs.get(p.index, (None, None))) for p in self.outputs),
            tuple(Attribute(attr.name, attr.type, attr.is_required, attr.default) for attr in self.attrs),
            self.domain,
        )


class ProtoTable:
    def __init__(self) -> None:
        self.by_type: dict[str, OpProtoDescriptor] = {}

    def add(self, descriptor: OpProtoDescriptor) -> OpProtoDescriptor:
        """Returns the descriptor that stands: the first, if an equal one comes again."""
        known = self.by_type.setdefault(op_name(descriptor.domain, descriptor.op_type), descriptor)
        if known.descriptor_key != descriptor.descriptor_key:
            problem = f"op type '{descriptor.op_type}' already registered"
        elif known is not descriptor and repr(known) != repr(descriptor):  # by repr, so that NaN defaults are equal
            problem = "descriptor content changed"
        else:
            return known
        raise ValueError(f"{problem}; existing source: {_source(known)}; current source: {_source(descriptor)}")

    def absorb(self, other: Self) -> None:
        for descriptor in other.by_type.values():
            self.add(descriptor)


def _source(descriptor: OpProtoDescriptor) -> str:
    return (
        f"module_name.func_name '{descriptor.module_name}.{descriptor.func_name}', "
        f"descriptor_key '{descriptor.descriptor_key}' ({definition_site(descriptor.infer_func)})"
    )


def register_op(
    *,
    op_type: str,
    domain: str = DOMAIN,
    mutates_args: Sequence[str] | Sequence[tuple[str, int]] = (),
    output_names: Sequence[str] | None = None,
    dtypes: Mapping[Any, Iterable[Any]] | None = None,
) -> Callable[[F], F]:
    """Declare an op through its inference function: the signature is the prototype.

    `dtypes` maps a port to the dtypes that it accepts. The ports in a tuple key must also share one dtype.
    """
    name = checked_op_name("register_op", op_type, domain)

    def register(function: F) -> F:
        try:
            descriptor = _describe(function, name, mutates_args, output_names, {} if dtypes is None else dtypes)
            registry = current_registry()
            with registry.lock:
                vars(function)["__ge_op_proto_descriptor__"] = registry.table(ProtoTable).add(descriptor)
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"register_op op_type '{op_type}' failed: {error}") from error
        return function

    return register


def _describe(function: Any, name: str, mutates_args: Any, output_names: Any, dtypes: Any) -> OpProtoDescriptor:
    if not inspect.isfunction(function):
        raise TypeError(f"register_op expects a Python function, not {function!r}")
    inputs, attrs = read_parameters(function)
    outputs = read_outputs(function, inputs, mutates_args, output_names)
    (domain, op_type), module, defined = split_name(name), function.__module__, function.__qualname__
    rules = read_dtypes(dtypes, inputs, outputs)
    return OpProtoDescriptor(
        f"{module}:{defined}:{name}", op_type, module, defined, inputs, attrs, outputs, function, rules, domain
    )


def get_registered_op_protos() -> list[OpProtoDescriptor]:
    return [descriptor for _, descriptor in sorted(current_registry().table(ProtoTable).by_type.copy().items())]


def get_registered_op_proto_dicts() -> list[dict[str, Any]]:
    return [descriptor.to_bridge_dict() for descriptor in get_registered_op_protos()]


def get_registered_op_proto_by_descriptor_key(descriptor_key: str) -> OpProtoDescriptor | None:
    return next((found for found in get_registered_op_protos() if found.descriptor_key == descriptor_key), None)


def get_registered_op_proto_by_op_type(op_type: str) -> OpProtoDescriptor | None:
    return current_registry().table(ProtoTable).by_type.get(op_type)


def clear_registered_op_protos() -> None:
    current_registry().table(ProtoTable).by_type.clear()
