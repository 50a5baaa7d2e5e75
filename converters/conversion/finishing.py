"""After the nodes are rewritten: imports, versions, leftovers, and a last check of the whole model."""

import itertools
from collections import Counter
from collections.abc import Callable, Collection, MutableSequence
from typing import Any

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, checker, helper

from converters.conversion.report import Report
from converters.conversion.scope import Scope
from converters.conversion.survey import Survey
from converters.model import (
    copy_of,
    drop_uncalled,
    function_key,
    is_reference,
    is_standard,
    local_functions,
    opset_versions,
    plain_domain,
    walk_nodes,
    walk_tensors,
)
from converters.model.weights import may_hold_references
from custom_op import stored
from custom_op.errors import OnnxPluginError, PluginError
from custom_op.ir import CanonicalOp

_HIDDEN = "unchecked"


def finish(proto: ModelProto, root: Scope, before: Survey, released: set[str], opset: int) -> Survey:
    """Apply the pass to the model. Returns a survey of the result."""
    root.apply()
    root.complete_outputs()
    if proto.functions:
        drop_uncalled(proto)
    after = Survey(proto.graph, root.nodes)
    if proto.ir_version < 4:
        # From version 4 on an input overrides its initializer, which must not happen to one that a plugin has read.
        fixed = {name for name, facts in root.known.items() if facts and facts.constant and facts.constant.relied_on}
        _drop(proto.graph.input, lambda value: value.name in fixed)
    unused, repeats_node_names = released - after.read, before.repeats_node_names
    # Inner graphs come first: dropping a node copies the others, and leaves the survey with their old subgraphs.
    for graph in reversed(after.graphs):
        _drop_unused(graph, unused, after)
        if repeats_node_names:
            _rename_repeats(graph, before)
    _store_custom_ops(proto, root.custom_ops, after)
    _set_imports(proto, opset, after)
    return after


def _drop(items: MutableSequence[Any] | Any, is_dropped: Callable[[Any], bool]) -> int:
    kept = [item for item in items if not is_dropped(item)]
    dropped = len(items) - len(kept)
    if dropped:
        del items[:]
        items.extend(kept)
    return dropped


def _drop_unused(graph: GraphProto, unused: set[str], after: Survey) -> None:
    if unused:
        unused = unused - {value.name for value in graph.input}
        _drop(graph.initializer, lambda tensor: tensor.name in unused)
        _drop(graph.sparse_initializer, lambda sparse: sparse.values.name in unused)
        if ("", "Constant") in after.ops:
            dropped = _drop(graph.node, lambda node: _is_constant(node) and unused.issuperset(node.output))
            after.ops -= Counter({("", "Constant"): dropped})
        _drop(graph.value_info, lambda value: value.name in unused)


def _is_constant(node: NodeProto) -> bool:
    return node.op_type == "Constant" and not node.domain


def _rename_repeats(graph: GraphProto, survey: Survey) -> None:
    """onnxruntime refuses a graph in which two nodes have one name."""
    seen: set[str] = set()
    for index, node in enumerate(graph.node):
        if node.name in seen:
            node.name = survey.fresh_name(f"{node.name}_{index}")
        elif node.name:
            seen.add(node.name)


def _store_custom_ops(proto: ModelProto, emitted: Collection[CanonicalOp], after: Survey) -> None:
    before = stored.read_ops(proto)
    ops = before | {op.op_type: op for op in emitted}
    stored.write_ops(proto, [op for op_type, op in ops.items() if (stored.DOMAIN, op_type) in after.ops])


def _set_imports(proto: ModelProto, opset: int, after: Survey) -> None:
    versions = opset_versions(proto)
    in_functions = [node.domain for function in proto.functions for node in walk_nodes(function)]
    used = ["", *in_functions, *(domain for domain, _ in after.ops)]
    # onnx's checker looks a node's domain up as it is spelt.
    wanted = {domain: versions[domain] if plain_domain(domain) else opset for domain in used}
    del proto.opset_import[:]
    proto.opset_import.extend(helper.make_opsetid(domain, version) for domain, version in wanted.items())
    needed = helper.find_min_ir_version_for([helper.make_opsetid("", opset)], ignore_unknown=True)
    proto.ir_version = max(proto.ir_version, needed, 4)


def refuse_namesakes(kept: Collection[CanonicalOp], emitted: Collection[CanonicalOp]) -> None:
    """A file stores one definition per custom op."""
    by_type = {op.op_type: op for op in kept}
    for op in emitted:
        if by_type.get(op.op_type, op) != op:
            raise PluginError(f"the model keeps a custom op {op.op_type!r}, and a plugin emits another of that name")


def check_result(source: ModelProto, converted: ModelProto, after: Survey, report: Report) -> None:
    """onnxruntime runs many invalid models, so onnx's checker has the last word; but only on what we changed."""
    for value in (*converted.graph.input, *converted.graph.output):
        if not _is_declared(value):
            report.warn(
                f"onnx's checker will refuse the output, as it does the input: {value.name!r} has no dtype or rank"
            )
    fault = _fault(converted, after)
    if fault is not None and _fault(source, Survey(source.graph)) is None:
        raise OnnxPluginError(f"the converted model is not valid ONNX, although its source is: {fault}")
    if fault is not None:
        report.warn(f"onnx's checker refuses the output, as it does the input: {fault}")


def _is_declared(value: Any) -> bool:
    tensor = value.type.tensor_type
    return bool(
        value.type.WhichOneof("value") not in (None, "tensor_type") or (tensor.elem_type and tensor.HasField("shape"))
    )


def _empty_references(proto: ModelProto) -> None:
    tensors = [tensor for tensor in walk_tensors(proto) if is_reference(tensor)]
    for sparse in proto.graph.sparse_initializer:
        if is_reference(sparse.values) or is_reference(sparse.indices):  # their lengths must agree
            tensors += [sparse.values, sparse.indices]
    for tensor in tensors:
        tensor.CopyFrom(TensorProto(name=tensor.name, data_type=tensor.data_type, dims=[0]))


def _fault(proto: ModelProto, survey: Survey) -> str | None:
    """What the checker says of a copy without weights, in which the nodes that ONNX does not define are hidden."""
    copy = copy_of(proto)
    if may_hold_references(proto.SerializeToString()):
        _empty_references(copy)
    for value in (*copy.graph.input, *copy.graph.output):
        if not _is_declared(value):
            value.type.CopyFrom(helper.make_tensor_type_proto(TensorProto.FLOAT, []))
    versions, functions = opset_versions(proto), local_functions(proto)
    if proto.functions or not all(is_standard(node, versions) for node in survey.examples()):
        for node in itertools.chain(walk_nodes(copy.graph), *map(walk_nodes, copy.functions)):
            if not is_standard(node, versions) and function_key(node) not in functions:
                node.domain = _HIDDEN
        for imports in (copy.opset_import, *(function.opset_import for function in copy.functions)):
            imports.add(domain=_HIDDEN, version=1)
    try:
        checker.check_model(copy)
    except checker.ValidationError as error:
        return " ".join(str(error).split())
    return None
