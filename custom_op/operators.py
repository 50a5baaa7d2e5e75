"""Which custom op a name, or a file's stored IR, stands for: the user's, a header's or the library's."""

from collections.abc import Sequence
from dataclasses import replace

from custom_op import library
from custom_op._scope import Registry
from custom_op.definition import CustomOp
from custom_op.errors import PluginError, definition_site
from custom_op.headers import HeaderTable, add_headers
from custom_op.ir import DOMAIN, CanonicalOp, Port, split_name
from custom_op.proto import OpProtoDescriptor, ProtoTable
from custom_op.registry import ImplTable

__all__ = ["CustomOp", "add_headers", "find_op", "find_stored_op", "list_ops"]


def find_op(name: str, registry: Registry, *, by_header: bool = False) -> CustomOp | None:
    """The user's `register_op`, then a header's op, then the library's.

    A header names no domain. Its op is in one if a rule or a kernel says so, or else if the caller does, `by_header`.
    """
    domain, op_type = split_name(name)
    rule = registry.table(ProtoTable).by_type.get(name)
    kernel = registry.table(ImplTable).by_type.get(name)
    header = registry.table(HeaderTable).by_type.get(op_type)
    is_placed = by_header or domain == DOMAIN or rule is not None or kernel is not None
    if header is not None and is_placed and (rule is None or _is_rule_for(rule, header.ir)):
        return CustomOp(replace(_with_rule(header.ir, rule), domain=domain), header.site, rule, kernel)
    if rule is not None:
        return CustomOp(rule.canonical(), definition_site(rule.infer_func), rule, kernel)
    return _library_op(name, registry)


def find_stored_op(ir: CanonicalOp, registry: Registry) -> CustomOp:
    """The op of a node read from a file. Without its plugin it has no inference and no kernel."""
    rule = registry.table(ProtoTable).by_type.get(ir.name)
    kernel = registry.table(ImplTable).by_type.get(ir.name)
    if ir.origin == "library":
        found = _library_op(ir.op_type, registry) or CustomOp(ir, "the model", None, None)
    elif rule is None or (ir.origin == "header" and _is_rule_for(rule, ir)):
        found = CustomOp(_with_rule(ir, rule), "the model", rule, kernel)
    else:
        found = CustomOp(rule.canonical(), definition_site(rule.infer_func), rule, kernel)
    moved = _have_moved(ir.inputs, found.ir.inputs) or _have_moved(ir.outputs, found.ir.outputs)
    if moved or _kinds(found.ir) != _kinds(ir) or _typed_attrs(found.ir) != _typed_attrs(ir):
        raise PluginError(
            f"the model stores {_signature(ir)}, but {found.site} defines {_signature(found.ir)}; "
            "convert the original model again, or load the plugin that it was converted with"
        )
    return found


def list_ops(registry: Registry) -> list[CustomOp]:
    """What each name resolves to, sorted by name."""
    names = {*registry.table(ProtoTable).by_type, *registry.table(HeaderTable).by_type}
    names |= set(registry.table(ImplTable).by_type)
    names |= set(library.REGISTRY.table(ProtoTable).by_type)
    return [op for name in sorted(names) if (op := find_op(name, registry))]


def _library_op(op_type: str, registry: Registry) -> CustomOp | None:
    if (rule := library.REGISTRY.table(ProtoTable).by_type.get(op_type)) is None:
        return None
    kernel = library.REGISTRY.table(ImplTable).by_type[op_type]
    # A user's kernel with no prototype of its own can only be meant for the library's.
    if op_type not in registry.table(ProtoTable).by_type and op_type not in registry.table(HeaderTable).by_type:
        kernel = registry.table(ImplTable).by_type.get(op_type, kernel)
    return CustomOp(rule.canonical("library"), definition_site(rule.infer_func), rule, kernel)


def _is_rule_for(rule: OpProtoDescriptor, header: CanonicalOp) -> bool:
    """A `register_op` with a header's ports, and no attribute of its own, adds a shape rule to the header's op."""
    own = rule.canonical()
    return _kinds(own) == _kinds(header) and _typed_attrs(own) <= _typed_attrs(header)


def _with_rule(header: CanonicalOp, rule: OpProtoDescriptor | None) -> CanonicalOp:
    """The rule's defaults and dtypes are laid over the header's."""
    if rule is None:
        return header

    def ports(theirs: Sequence[Port], ours: Sequence[Port]) -> tuple[Port, ...]:
        pairs = zip(theirs, ours, strict=True)
        return tuple(port if own.dtypes is None else replace(port, dtypes=own.dtypes) for port, own in pairs)

    own = rule.canonical()
    defaults = {attr.name: attr for attr in own.attrs if not attr.is_required}
    attrs = tuple(defaults.get(attr.name, attr) for attr in header.attrs)
    return replace(
        header, inputs=ports(header.inputs, own.inputs), outputs=ports(header.outputs, own.outputs), attrs=attrs
    )


def _have_moved(stored: Sequence[Port], now: Sequence[Port]) -> bool:
    """Wiring is by position, so a port may be renamed, but must not turn up in another place."""
    names = [port.name for port in now]
    return any(port.name != name and port.name in names for port, name in zip(stored, names, strict=False))


def _kinds(ir: CanonicalOp) -> tuple[list[int], list[int]]:
    return [port.kind for port in ir.inputs], [port.kind for port in ir.outputs]


def _typed_attrs(ir: CanonicalOp) -> set[tuple[str, str]]:
    return {(attr.name, attr.type) for attr in ir.attrs}


def _signature(ir: CanonicalOp) -> str:
    def names(ports: Sequence[Port]) -> list[str]:
        return [port.name + ("..." if port.is_dynamic else "?" if port.is_optional else "") for port in ports]

    parameters = names(ir.inputs) + [f"{attr.name}: {attr.type}" for attr in ir.attrs]
    return f"{ir.op_type}({', '.join(parameters)}) -> ({', '.join(names(ir.outputs))})"
