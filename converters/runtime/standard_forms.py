"""Runs a custom op that has a known meaning, but no kernel, as standard ONNX."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, ValueInfoProto, helper

from converters.model import Weights
from converters.runtime.backend import NoKernel
from converters.runtime.runnable import Runtime
from custom_op.ir import Layout, TensorType
from onnx_plugin.builder.graph import write_graph
from onnx_plugin.declining import Decline
from onnx_plugin.ge_compat.meanings import KnownOp
from onnx_plugin.semantics.facts import Facts, array_facts, facts_of, type_to_proto


class StandardForms:
    @functools.cached_property
    def _runtime(self) -> Runtime:
        return Runtime()

    def run(self, op: KnownOp, inputs: Sequence[Any], attrs: Mapping[str, Any], layout: Layout) -> list[Any]:
        feeds = {f"input{at}": np.asarray(each) for at, each in enumerate(inputs) if each is not None}
        facts = [None if each is None else _facts(np.asarray(each)) for each in inputs]
        try:
            graph, opset = op.standard_form(facts, attrs, layout)
        except Decline as error:
            raise NoKernel(f"{op.ir.op_type} has no kernel, and no standard form for this node: {error}") from error
        proto, outputs = _Proto(), [f"output{at}" for at in range(sum(layout.outputs))]
        proto.graph.node.extend(write_graph(graph, [f"input{at}" for at in range(len(inputs))], outputs, proto).nodes)
        for name, array in feeds.items():
            proto.graph.input.add(name=name, type=type_to_proto(TensorType(array.dtype, array.shape)))
        proto.graph.output.extend(ValueInfoProto(name=name) for name in outputs)
        model = helper.make_model_gen_version(proto.graph, opset_imports=[helper.make_opsetid("", opset)])
        runnable = self._runtime.open(model, Weights())
        try:
            return list(runnable.run(None, feeds))
        finally:
            runnable.close()


def _facts(array: np.ndarray) -> Facts:
    """Axes and shapes have to be constants."""
    facts = facts_of(TensorType(array.dtype, array.shape))
    return array_facts(array) if facts.is_short and array.dtype.kind == "i" else facts


class _Proto:
    """A graph that a builder's nodes are written into."""

    def __init__(self) -> None:
        self.graph = GraphProto(name="standard_form")

    def fresh_name(self, stem: str) -> str:
        return stem

    def add_constant(self, facts: Facts, stem: str) -> str:
        assert facts.constant is not None
        self.graph.initializer.append(facts.constant.tensor)
        name = self.graph.initializer[-1].name = f"{stem}{len(self.graph.initializer)}"
        return name
