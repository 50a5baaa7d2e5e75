"""One pass over a model at one output opset: every node is inferred, and replaced if it has to be."""

import copy
import functools
from collections import Counter
from collections.abc import Sequence

from onnx import GraphProto, NodeProto

from converters.conversion.matching import Match, Matcher
from converters.conversion.replacing import Replacer
from converters.conversion.report import Report
from converters.conversion.scope import Scope
from converters.conversion.survey import Survey
from converters.conversion.upgrading import upgrade_for
from converters.model import NodeView, function_key, node_label, subgraphs, views_of
from converters.model.functions import call_body
from custom_op.errors import BindingError
from custom_op.standard import standard_op
from onnx_plugin.builder import control
from onnx_plugin.builder.facts import UNKNOWN, Facts, Type, array_facts, facts_of
from onnx_plugin.builder.inference import body_input_types, control_flow_types, dtypes_by_constraint, infer_node
from onnx_plugin.builder.literals import exact_array
from onnx_plugin.builder.schemas import check_inputs
from onnx_plugin.declining import Decline
from onnx_plugin.node import TensorReader, read_attributes

_MOST_FAULTS_SHOWN = 3


class Rewriter:
    """The model is not touched until the returned scope is applied, so a pass can be given up at any node."""

    def __init__(
        self, matcher: Matcher, survey: Survey, replacer: Replacer, report: Report, load: TensorReader
    ) -> None:
        self._matcher, self._survey, self._replacer, self._report, self._load = matcher, survey, replacer, report, load
        self._source = matcher.versions[""]
        self._faults: Counter[str] = Counter()

    def rewrite(self, graph: GraphProto, ir_version: int) -> Scope:
        self._new_scope = functools.partial(
            Scope, survey=self._survey, load=self._load, inputs_override=ir_version >= 4
        )
        return self._walk(self._new_scope(graph), self._survey.nodes, is_copy=False)

    def _walk(self, scope: Scope, nodes: list[NodeView], is_copy: bool) -> Scope:
        known, match_op, opset = scope.known, self._matcher.match_op, self._report.opset
        for view in nodes:
            match = match_op(view.op)
            inputs = [known[name] for name in view.inputs]
            bodies: list[list[Type]] = []
            if view.attributes and subgraphs(view.proto):
                view = view if is_copy else views_of([copy.deepcopy(view.proto)])[0]
                bodies = self._walk_bodies(view.proto, match, inputs, scope)
            node = view.proto
            if match.needs_work and self._replacer.convert(node, match, inputs, scope):
                continue
            if match.is_function and not match.is_kept and not match.needs_work:
                scope.learn(view.outputs, self._infer_call(node, scope))
            elif match.schema is None:
                self._replacer.leave(node, match, inputs, scope)
            else:
                upgrade = upgrade_for(node, match.schema, self._source, opset) if opset > self._source else None
                if upgrade is not None and self._replacer.upgrade(node, match, inputs, scope, upgrade):
                    continue
                scope.learn(view.outputs, self._infer(view, match, inputs, bodies, scope))
            scope.nodes.append(view)
        return scope

    def _walk_bodies(
        self, node: NodeProto, match: Match, inputs: Sequence[Facts | None], scope: Scope
    ) -> list[list[Type]]:
        passed: list[Type] = []
        lessons, carried = self._matcher.lessons, slice(0)
        if match.schema is not None and node.op_type in ("Loop", "Scan") and self._source > 8:
            axes = next((each.ints for each in node.attribute if each.name == "scan_input_axes"), ())
            passed = body_input_types(node.op_type, inputs, _scanned(node), axes)
            carried = slice(2, None) if node.op_type == "Loop" else slice(len(passed) - _scanned(node))
            passed[carried] = lessons.carried_types(node, passed[carried])
        returned = []
        for body in subgraphs(node):
            inner = self._walk(self._new_scope(body, outer=scope, passed=passed), views_of(body.node), is_copy=True)
            returned.append(inner.output_types())
            lessons.note_carried(node, passed[carried], returned[-1][node.op_type == "Loop" :])
            inner.apply()
            scope.is_changed |= inner.is_changed
            scope.custom_ops += inner.custom_ops
        return returned

    def _infer_call(self, call: NodeProto, scope: Scope) -> list[Facts]:
        """A function that stays holds nothing to convert, so walking a copy of its body only finds the types."""
        body = call_body(call, self._matcher.functions[function_key(call)])
        inner = self._walk(self._new_scope(body, outer=scope), views_of(body.node), is_copy=True)
        return [facts_of((inner.known[name] or facts_of(UNKNOWN)).type) for name in call.output]

    def _infer(
        self, view: NodeView, match: Match, inputs: Sequence[Facts | None], bodies: list[list[Type]], scope: Scope
    ) -> Sequence[Facts]:
        node, (_, op_type, _), _, outputs, attributes = view
        schema, count = match.schema, len(outputs)
        assert schema is not None
        if op_type == "Constant" and len(attributes) == count == 1:
            return [self._constant(node, scope)]
        if op_type == "Identity" and inputs and inputs[0] is not None:
            return [inputs[0]]
        if bodies:
            is_known = op_type in control.OPS and self._source > 8 and len(bodies) == 1 + (op_type == "If")
            types = control_flow_types(op_type, inputs, bodies, _scanned(node)) if is_known else []
            return [facts_of(kind) for kind in [*types, *[UNKNOWN] * count]]
        try:
            return infer_node(schema, op_type, attributes, inputs, count)
        except BindingError as error:
            self._note_fault(node, match, inputs, error)
        except Decline:
            pass  # a weight that is not being read
        return [facts_of(kind) for kind in dtypes_by_constraint(schema, attributes, inputs, count)]

    def _constant(self, node: NodeProto, scope: Scope) -> Facts:
        if node.attribute[0].HasField("t"):
            return scope.constant(node.output[0], node.attribute[0].t)
        [(name, value)] = read_attributes(node, self._load).items()
        return array_facts(exact_array(value, None).astype("float32") if "float" in name else exact_array(value, None))

    def _note_fault(self, node: NodeProto, match: Match, inputs: Sequence[Facts | None], error: BindingError) -> None:
        """A dtype that a replacement got wrong is the plugin's fault. Anything else may have come with the model."""
        assert match.schema is not None
        try:
            check_inputs(standard_op(match.schema), inputs)
        except BindingError as clash:
            if self._replacer.blame_producer(node, clash):
                return
        self._faults[match.origin_type] += 1
        if self._faults[match.origin_type] == 1 and len(self._faults) <= _MOST_FAULTS_SHOWN:
            self._report.warn(f"onnx's inference objects to node {node_label(node)!r}, which stays as it is: {error}")


def _scanned(node: NodeProto) -> int:
    return next((each.i for each in node.attribute if each.name == "num_scan_inputs"), 0)
