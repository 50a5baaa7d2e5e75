"""A fusion as something to test: its pattern is one op, whose nodes are generated instances of it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, ValueInfoProto, defs, helper

from converters.catalog import Catalog
from converters.graph import GraphIndex
from converters.model import read_model
from converters.rules.building import PatchBuilder
from converters.rules.fusion import FusionRule
from converters.rules.vendor_ops import TargetOps
from converters.runtime.backend import ONNXRUNTIME
from converters.runtime.session import Session
from converters.targets.target import Target
from converters.testing import signatures
from converters.testing.cases import NodeCase
from converters.testing.checks import CheckFailure, checked_conversion, verified
from converters.testing.signatures import Code, Signature, Slot
from converters.testing.subjects import Subject, run_model
from custom_op import stored
from custom_op._scope import Registry, use_registry
from custom_op.errors import PluginError
from onnx_plugin.builder.core import Builder, finish_graph
from onnx_plugin.builder.graph import write_graph
from onnx_plugin.builder.tracing import Input, Keyword, Literal, Output, Term
from onnx_plugin.calling import ShortForm, as_outputs
from onnx_plugin.fusions import FusionTable, Rewrite
from onnx_plugin.origins import STANDARD_DOMAIN, split_origin
from onnx_plugin.patterns import Pattern
from onnx_plugin.references import ReferenceTable
from onnx_plugin.semantics.facts import type_to_proto
from onnx_plugin.semantics.schemas import LOWEST_OPSET, newest_op, versions

_PER_AXIS = {"dilations": [1], "kernel_shape": [2], "pads": [0], "perm": [1], "strides": [1]}


def fusions_in(own: Registry, catalog: Catalog) -> Iterator[Subject]:
    for fusion in own.table(FusionTable).entries:
        instances = _Instances(fusion, catalog)
        try:
            patterns = instances.patterns
        except PluginError as error:
            yield Subject(f"fusion {fusion.name}", fusion.site, str(error), is_broken=True)
            continue
        for number, pattern in enumerate(patterns, 1):
            yield instances.subject(pattern, f"fusion {fusion.name}" + f", pattern {number}" * (len(patterns) > 1))


class _Instances:
    def __init__(self, fusion: Rewrite, catalog: Catalog) -> None:
        self._fusion, self._catalog = fusion, catalog
        self._registry = Registry()
        self._registry.absorb(catalog.registry, leave=(FusionTable,))
        self._registry.table(FusionTable).entries.append(fusion)

    @property
    def patterns(self) -> list[Pattern]:
        return FusionRule(self._fusion, self._builder(NodeCase("").model())[0], self._registry).patterns

    def subject(self, pattern: Pattern, name: str) -> Subject:
        multiplies = any(node.op_type in ("Conv", "ConvTranspose", "Gemm", "MatMul") for node in pattern.nodes)
        if isinstance(form := pattern.source, ShortForm):
            signature = signatures.of_functions([form], Code([form.site]))
        else:
            signature = Signature([Slot(f"input {at}") for at in range(pattern.input_count)], ())
        bound = {term.name for term in pattern.terms if isinstance(term, Keyword)}
        options = [
            signatures.of_keyword(each, _attribute(pattern, each.name))
            for each in signature.attrs
            if each.name in bound
        ]
        outputs = len(pattern.outputs)
        return Subject(
            name,
            self._fusion.site,
            node=NodeCase(self._fusion.name, domain="pattern"),
            signature=replace(signature, attrs=options, outputs=outputs, fewest_outputs=outputs, multiplies=multiplies),
            oracles={"onnxruntime": lambda case: self._outputs(pattern, case)},
            hints=self._catalog.hints(f"fusion::1::{self._fusion.name}"),
            check=lambda case, dynamic: self._check(pattern, case, dynamic),
        )

    def _outputs(self, pattern: Pattern, case: NodeCase) -> Sequence[Any]:
        model = self._model(pattern, case, False)
        return Session(model).run(None, case.feeds) if stored.read_ops(model) else run_model(model, case.feeds)

    def _check(self, pattern: Pattern, case: NodeCase, dynamic: bool) -> None:
        model = self._model(pattern, case, dynamic)
        with use_registry(self._registry):
            result = checked_conversion(model, case, keep=self._vendors(pattern))
        [use] = (each for each in result.report.fusions if not each.builtin)
        if not use.matches:
            raise CheckFailure("declined", str(use.nearest_miss), case)
        verified(model, result, case)

    def _vendors(self, pattern: Pattern) -> set[str]:
        """What the replacement writes is to be run as it is, and not be converted again."""
        origins = [origin for origin, _, _ in self._registry.table(ReferenceTable).items()]
        origins += [claim.descriptor.origin_types[0] for claim in self._catalog.all_claims() if claim.builtin]
        ops = {split_origin(origin)[::2] for origin in origins}
        ops -= {(node.domain or STANDARD_DOMAIN, node.op_type) for node in pattern.nodes}
        return {f"{domain}::{op_type}" for domain, op_type in ops if domain != STANDARD_DOMAIN or not versions(op_type)}

    def _builder(self, proto: ModelProto) -> tuple[PatchBuilder, GraphIndex]:
        graph = GraphIndex(read_model(proto))
        return PatchBuilder(graph.model, TargetOps(self._catalog, graph), Target()), graph

    def _model(self, pattern: Pattern, case: NodeCase, dynamic: bool) -> ModelProto:
        """The case's one node gives way to the pattern's nodes."""
        firsts = (versions(node.op_type)[0].since_version for node in pattern.nodes if versions(node.op_type))
        opset = min(max(LOWEST_OPSET, *firsts, 0), ONNXRUNTIME.newest_opset, defs.onnx_opset_version())
        model = replace(case, attrs={}).model(opset, dynamic=dynamic)
        builder, graph = self._builder(model)
        site = builder.site(graph.nodes, graph, opset)
        op, values = Builder(site), dict[Term, Any]()

        def value(term: Term | None) -> Any:
            if isinstance(term, Keyword | Literal):
                return case.attrs.get(term.name) if isinstance(term, Keyword) else term.value
            return op._input(term.position) if isinstance(term, Input) else term and values[term]

        for node in pattern.nodes:
            attrs = {name: value(term) for name, term in node.attrs.items()}
            for name, term in node.attrs.items():
                if isinstance(term, Keyword) and name in _PER_AXIS and not node.domain:
                    attrs[name] = _per_axis(name, (attrs[name] or [1])[0], value(node.inputs[0]).rank)
            attrs |= {"outputs": node.outputs} if node.outputs > 1 else {}
            results = getattr(op.domain(node.domain), node.op_type)(*map(value, node.inputs), **attrs)
            values.update((Output(node, at), each) for at, each in enumerate(as_outputs(results)))
        built, names = finish_graph(op, "pattern", [values[term] for term in pattern.outputs]), graph.outputs
        written = write_graph(built, graph.nodes[0].inputs, names, graph)
        proto = GraphProto(name="instance", node=written.nodes, input=model.graph.input)
        proto.initializer.extend(model.graph.initializer)
        for name, tensor in graph.new_constants.items():
            proto.initializer.append(tensor)
            proto.initializer[-1].name = name
        proto.output.extend(ValueInfoProto(name=name, type=type_to_proto(written.facts[name].type)) for name in names)
        domains = {"": site.opset} | {node.domain: 1 for node in written.nodes if node.domain}
        imports = [helper.make_opsetid(*each) for each in domains.items()]
        instance = helper.make_model(proto, opset_imports=imports, ir_version=max(model.ir_version, 10))
        stored.write_ops(instance, written.custom.values())
        return instance


def _per_axis(name: str, number: int, rank: int) -> list[int]:
    """A search would seldom hit on lists that all fit the rank."""
    if name == "perm":
        return [(axis + number) % rank for axis in range(rank)]
    return [number] * (rank - 2) * (2 if name == "pads" else 1)


def _attribute(pattern: Pattern, keyword: str) -> tuple[str, str, Any] | None:
    """The name, type and default of the standard attribute or input that a keyword binds."""
    for node in (each for each in pattern.nodes if not each.domain and versions(each.op_type)):
        ir = newest_op(node.op_type)
        for attr in ir.attrs:
            if isinstance(term := node.attrs.get(attr.name), Keyword) and term.name == keyword:
                return (
                    attr.name,
                    "data_type" if attr.name == "to" else attr.type,
                    _PER_AXIS.get(attr.name, attr.default),
                )
        for port, given in zip(ir.inputs, node.inputs, strict=False):
            if isinstance(given, Keyword) and given.name == keyword:
                return keyword, "float" if port.accepts(np.dtype(np.float32)) else "list[int]", None
    return None
