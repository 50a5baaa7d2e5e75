"""A legalized graph as a whole model: its outputs' types, its functions, custom ops and imports."""

from onnx import GraphProto, ModelProto, helper

from converters.conversion.interface import declare_sizes
from converters.conversion.report import Report
from converters.graph import GraphIndex
from converters.graph.export import export_graph
from converters.model import copy_of, drop_uncalled, free_names, is_standard, plain_domain, walk_nodes, walk_tensors
from converters.targets.target import Target
from custom_op import stored
from custom_op.errors import OnnxPluginError, PluginError
from custom_op.ir import CanonicalOp
from onnx_plugin.semantics.facts import complete, facts_of, type_from_proto, type_to_proto
from onnx_plugin.semantics.history import holds_below, step_up

_IR_OF_DTYPES = {17: 9, 21: 10, 23: 11, 24: 12, 25: 13, 27: 14}
"""By the number of the first dtype that each IR version added."""


def training_names(proto: ModelProto) -> tuple[list[str], list[str]]:
    """The values of the graph that `training_info` reads, and the initializers that it changes."""
    read = [name for info in proto.training_info for name in free_names(info.algorithm)]
    bindings = [each for info in proto.training_info for each in (*info.initialization_binding, *info.update_binding)]
    return [*read, *(each.value for each in bindings)], [each.key for each in bindings]


def assemble(graph: GraphIndex, target: Target, report: Report) -> ModelProto:
    proto = copy_of(graph.model.proto)
    export_graph(graph, proto.graph)
    _complete_outputs(graph, proto, report)
    if target.static_shapes:
        declare_sizes(graph, proto.graph, report)
    if not target.value_info:
        _drop_declarations(graph, proto.graph)
    if proto.functions:
        drop_uncalled(proto)
    _store_custom_ops(graph, proto)
    training = [
        node
        for info in proto.training_info
        for each in (info.initialization, info.algorithm)
        for node in walk_nodes(each)
    ]
    for node in training:
        attributes, old = [each.name for each in node.attribute], graph.versions[""]
        if report.opset == old or plain_domain(node.domain):
            continue
        if report.opset > old:
            differs = step_up(node.op_type, old, report.opset, attributes, [], 2) is not None
        else:
            differs = not holds_below(node.op_type, old, report.opset, attributes, len(node.input), len(node.output))
        if differs or not is_standard(node, graph.versions):
            raise OnnxPluginError(
                f"the model's training_info holds {node.op_type}, which differs at opset {report.opset} and is not "
                "converted there; remove training_info, or export the model at that opset"
            )
    used = ["", *(node.domain for function in proto.functions for node in walk_nodes(function))]
    used += [*(node.domain for node in training), *(node.op[0] for each in graph.walk() for node in each.nodes)]
    del proto.opset_import[:]
    # onnx's checker looks a node's domain up as it is spelt.
    for domain in dict.fromkeys(used):
        proto.opset_import.add(domain=domain, version=graph.versions[domain] if plain_domain(domain) else report.opset)
    needed = helper.find_min_ir_version_for([helper.make_opsetid("", report.opset)], ignore_unknown=True)
    is_lowered = report.opset < graph.versions[""]
    proto.ir_version = max(_ir_of_contents(proto) if is_lowered else proto.ir_version, needed, 4)
    return proto


def _drop_declarations(graph: GraphIndex, proto: GraphProto) -> None:
    """All but those of the nodes that ONNX does not define, whose types nothing else tells."""
    kept = [each for each in proto.value_info if (node := graph.producer(each.name)) and node.domain]
    del proto.value_info[:]
    proto.value_info.extend(kept)


def _ir_of_contents(proto: ModelProto) -> int:
    """The IR version that the model's types and other parts need, whatever its opset."""
    types = [value.type for value in (*proto.graph.input, *proto.graph.output)]
    dtypes = {each.tensor_type.elem_type for each in types} | {each.data_type for each in walk_tensors(proto)}
    needs = [version for first, version in _IR_OF_DTYPES.items() if max(dtypes, default=0) >= first]
    needs += [7] * bool(proto.training_info) + [8] * any(each.HasField("optional_type") for each in types)
    is_special = proto.functions or proto.configuration
    return proto.ir_version if is_special else min(proto.ir_version, max(needs, default=0))


def _complete_outputs(graph: GraphIndex, proto: ModelProto, report: Report) -> None:
    """onnx's checker wants a dtype and a rank on each output of a model, and many exporters leave them out."""
    for value in proto.graph.output:
        stated, found = type_from_proto(value.type), graph.facts(value.name)
        if (completed := complete(stated, found.type)) is not stated and facts_of(completed).is_typed:
            value.type.CopyFrom(type_to_proto(completed))
        declared = graph.stated(value.name).shape
        if declared is not None and found.shape is not None and len(declared) != len(found.shape):
            report.warn(
                f"the output {value.name!r} has rank {len(found.shape)}, but the model declared {list(declared)}"
            )


def _store_custom_ops(graph: GraphIndex, proto: ModelProto) -> None:
    """A file stores one definition per custom op."""
    ops: dict[str, CanonicalOp] = {}
    for op in (each.custom_op(node) for each in graph.walk() for node in each.nodes if node.op[0]):
        if op is not None and ops.setdefault(op.name, op) != op:
            raise PluginError(f"the model keeps a custom op {op.name!r}, and a plugin emits another of that name")
    stored.write_ops(proto, list(ops.values()))
