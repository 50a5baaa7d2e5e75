"""One node through its plugin: parse it, bind the target to its canonical IR, and build what replaces it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from converters.catalog import Claim
from converters.rules.building import Replacement
from custom_op import stored
from custom_op._attr_values import thawed
from custom_op._scope import use_registry
from custom_op.errors import BindingError, failure_site
from custom_op.ir import DOMAIN, CanonicalOp, Layout, Port, TensorType, op_name
from custom_op.operators import CustomOp
from onnx_plugin import _bridge
from onnx_plugin.builder import standard
from onnx_plugin.builder.core import Builder, finish_graph, node_inputs
from onnx_plugin.builder.custom import emit_custom
from onnx_plugin.builder.graph import Graph, output_facts, was_built_at
from onnx_plugin.builder.site import Site, building_at
from onnx_plugin.builder.values import Value
from onnx_plugin.node import NodeHandle, TensorReader, create_node
from onnx_plugin.operator import OperatorHandle, PortInstance
from onnx_plugin.origins import STANDARD_DOMAIN
from onnx_plugin.plugin import PARTITIONED_CALL
from onnx_plugin.registry import DECOMPOSE, PARSE_NODE, PARSE_OPERATOR, callback_site
from onnx_plugin.semantics.schemas import newest_op, versions
from onnx_plugin.source import source_operator

_ORIGINAL_TYPE = "original_type"
"""The attribute through which Graph Engine tells a decompose callback its node's origin type."""


@dataclass(frozen=True)
class TargetOp:
    """`ir` is None for PartitionedCall, whose ports are those that the callback registers."""

    name: str
    ir: CanonicalOp | None = None
    custom: CustomOp | None = None

    @property
    def origin(self) -> str:
        return "decomposition" if self.ir is None else self.ir.origin


def resolve_target(name: str, find_op: Callable[[str], CustomOp | None]) -> TargetOp:
    domain, _, op_type = name.rpartition("::")
    if name == PARTITIONED_CALL:
        return TargetOp(name)
    if domain != STANDARD_DOMAIN and (custom := find_op(op_name(domain or DOMAIN, op_type))) is not None:
        return TargetOp(f"{custom.ir.domain}::{op_type}", custom.ir, custom)
    way_out = "define it with register_op, or pass its header with --op-headers"
    if domain not in ("", STANDARD_DOMAIN):
        vendors = f"; another vendor's op is emitted by a @decomposition, as op.domain({domain!r}).{op_type}(...)"
        raise BindingError(f"target {name!r} is no registered custom op; {way_out}{vendors * (domain != DOMAIN)}")
    try:
        return TargetOp(f"{STANDARD_DOMAIN}::{op_type}", newest_op(op_type))
    except BindingError as error:
        raise BindingError(f"target {name!r} does not exist: {error}" + ("" if domain else f" Or {way_out}")) from None


class Binding:
    def __init__(self, claim: Claim, node: NodeHandle, site: Site, tensor_array: TensorReader) -> None:
        self._claim, self._node, self._site, self._tensor_array = claim, node, site, tensor_array
        self._kinds = claim.descriptor.callback_kinds
        self._stage = PARSE_OPERATOR if PARSE_OPERATOR in self._kinds else self._kinds[0]
        self._operator = OperatorHandle(node.name, claim.descriptor.target.rpartition("::")[2])

    def blame(self, error: BaseException) -> str:
        """The plugin's `path:line` that an error of `replacement` goes back to."""
        definition = callback_site(self._claim.descriptor, self._stage)
        if isinstance(error, BindingError) and self._stage != DECOMPOSE:
            named = (site for name, site in self._operator.set_at.items() if f"attribute {name!r}" in str(error))
            definition = next(named, definition)
        return failure_site(error, definition)

    def replacement(self, target: TargetOp) -> Replacement:
        operator = self._operator
        if target.ir is not None:
            operator.defaults = {
                each.name: thawed(each.default) for each in target.ir.attrs if each.default is not None
            }
            operator.inputs, operator.outputs = _fixed_ports(target.ir.inputs), _fixed_ports(target.ir.outputs)
        with use_registry(self._claim.registry), building_at(self._site):
            self._parse()
            self._check_edges()
            if target.ir is None or all(each.name != _ORIGINAL_TYPE for each in target.ir.attrs):
                operator.attrs.pop(_ORIGINAL_TYPE, None)
            graph = self._decompose(target) if DECOMPOSE in self._kinds else self._emit(target)
        outputs = output_facts(graph)
        if not was_built_at(graph, self._site):
            raise BindingError("decompose must build a new graph for each node, with a GraphBuilder made inside it")
        for index, is_used in enumerate(self._site.used_outputs):
            if is_used and (index >= len(outputs) or outputs[index] is None):
                raise BindingError(
                    f"output {index} ({self._node.proto.output[index]!r}) is used, but the plugin gives no value for it"
                )
        return Replacement(graph, self._site)

    def _parse(self) -> None:
        node = self._node
        if self._stage == PARSE_OPERATOR:
            source = source_operator(node, self._tensor_array)
            _bridge.call_parse_operator(node.origin_type, source, self._operator)
            if "attribute" in source.read:
                return
        elif self._stage == PARSE_NODE:
            _bridge.call_parse_node(node.origin_type, create_node(node), self._operator)
        for attribute in node.proto.attribute:
            if attribute.name not in node.read and attribute.name not in stored.COUNT_ATTRIBUTES:
                self._site.warnings.append(f"never read attribute {attribute.name!r}, which therefore has no effect")

    def _check_edges(self) -> None:
        operator = self._operator
        connected = [each is not None for each in self._site.inputs]
        for side, edges, ports in (
            ("input", connected, operator.inputs),
            ("output", self._site.used_outputs, operator.outputs),
        ):
            if any(edges[len(ports) :]):
                raise BindingError(
                    f"Resolve operator IO name failed: {side} {edges.index(True, len(ports))} of the node has no port "
                    f"on {operator.type}, which has {len(ports)}; add one with register_{side} or "
                    f"register_dynamic_{side}"
                )

    def _decompose(self, target: TargetOp) -> Graph:
        if target.ir is not None:
            target.ir.bind_attrs(self._operator.attrs)
            inputs, layout, _ = self._wire(target.ir, Builder(self._site))
            target.ir.check_inputs(
                [each if each is None else TensorType(each.dtype, each.shape) for each in inputs], layout
            )
            self._site.taken.clear()
        self._stage = DECOMPOSE
        self._operator.attrs.setdefault(_ORIGINAL_TYPE, self._node.origin_type)
        graph = _bridge.call_decompose(self._node.origin_type, self._operator)
        for index, given in enumerate(self._site.inputs):
            if given is not None and index not in self._site.taken:
                self._site.warnings.append(f"never took input {index}, which therefore has no effect")
        return graph

    def _emit(self, target: TargetOp) -> Graph:
        if target.ir is None:
            raise BindingError(f"{PARTITIONED_CALL} computes nothing by itself; bind a decompose callback too")
        op, attrs = Builder(self._site), self._operator.attrs
        inputs, layout, places = self._wire(target.ir, op)
        if target.custom is not None:
            results = emit_custom(op, target.custom, inputs, attrs, layout)
        else:
            used = [place for place, is_used in zip(places, self._site.used_outputs, strict=False) if is_used]
            count = max(versions(target.ir.op_type)[-1].min_output, *(1 + (place or 0) for place in used))
            is_variadic = target.ir.outputs[-1].is_dynamic
            results = standard.emit(op, target.ir.op_type, inputs, attrs, sum(layout.outputs) if is_variadic else count)
        return finish_graph(
            op, self._node.name, [results[at] if at is not None and at < len(results) else None for at in places]
        )

    def _wire(self, ir: CanonicalOp, op: Builder) -> tuple[list[Value | None], Layout, list[int | None]]:
        """The node's inputs in the IR's order, and the place of each of its outputs among the IR's."""
        given = node_inputs(op)
        input_counts, input_places = _arrange(ir, "input", self._operator.inputs, [each is not None for each in given])
        output_counts, output_places = _arrange(ir, "output", self._operator.outputs, self._site.used_outputs)
        inputs: list[Value | None] = [None] * sum(input_counts)
        for value, place in zip(given, input_places, strict=False):
            if place is not None:
                inputs[place] = value
        return inputs, Layout(input_counts, output_counts), output_places


def _fixed_ports(ports: Sequence[Port]) -> list[PortInstance]:
    return [PortInstance(port.name, port.name) for port in ports if not port.is_dynamic]


def _arrange(
    ir: CanonicalOp, side: str, instances: Sequence[PortInstance], connected: Sequence[bool]
) -> tuple[tuple[int, ...], list[int | None]]:
    """How many instances each of the IR's ports has, and where each instance stands in the flat list."""
    ports = ir.inputs if side == "input" else ir.outputs
    dynamic = [port.name for port in ports if port.is_dynamic]
    members: dict[str, list[int]] = {port.name: [] for port in ports}
    for index, (name, port) in enumerate(instances):
        is_connected = index < len(connected) and connected[index]
        if port in members and (port in dynamic or name == port):
            members[port].append(index)
        elif len(dynamic) == 1 and (is_connected or name != port):  # wiring is by position, so the name is free
            members[dynamic[0]].append(index)
        elif is_connected:
            raise BindingError(f"{ir.op_type} has no {side} port {port!r}; its {side}s are {', '.join(members)}")
    order = {index: place for place, index in enumerate(index for group in members.values() for index in group)}
    return tuple(map(len, members.values())), [order.get(index) for index in range(len(instances))]
