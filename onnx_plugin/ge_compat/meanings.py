"""A header tells an op's ports but not what it computes. For Graph Engine's common ops, `ops` does."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import defs

from custom_op._attr_values import thawed
from custom_op.errors import BindingError
from custom_op.ir import CanonicalOp, Layout, TensorType, by_port
from custom_op.operators import CustomOp
from onnx_plugin.builder.core import Builder, finish_graph, node_inputs
from onnx_plugin.builder.graph import Graph, output_facts
from onnx_plugin.builder.site import Site, UsedOutputs
from onnx_plugin.builder.values import Value
from onnx_plugin.calling import as_outputs
from onnx_plugin.declining import Decline
from onnx_plugin.ge_compat.ops import OPS
from onnx_plugin.semantics.facts import Facts, array_facts, facts_of
from onnx_plugin.short_forms import decomposition

_OPSET = min(20, defs.onnx_opset_version())  # the first that has every op in the table


class KnownOp(CustomOp):
    """A header's op whose meaning stands in for the shape rule and the kernel that it lacks."""

    def infer(
        self,
        inputs: Sequence[TensorType | None],
        attrs: Mapping[str, Any],
        layout: Layout,
        *,
        constant: Callable[[int], np.ndarray | None] = lambda _: None,
        node_name: str = "",
    ) -> list[TensorType]:
        stated = super().infer(inputs, attrs, layout, constant=constant, node_name=node_name)
        if self.has_inference or self.has_kernel:
            return stated
        facts = [each and facts_of(each) for each in inputs]
        for at, each in enumerate(facts):
            if each is not None and each.is_short and (array := constant(at)) is not None:
                facts[at] = array_facts(array)
        try:
            found = output_facts(self.standard_form(facts, attrs, layout)[0])
        except (Decline, BindingError):  # the header may allow a form that has no standard one
            return stated
        return [TensorType(each.dtype, each.shape) if each else kind for each, kind in zip(found, stated, strict=True)]

    def standard_form(
        self, inputs: Sequence[Facts | None], attrs: Mapping[str, Any], layout: Layout
    ) -> tuple[Graph, int]:
        """With the opset that it is written in."""
        named = [(f"input{at}", each) if each else None for at, each in enumerate(inputs)]
        op = Builder(Site(self.ir.op_type, _OPSET, named, UsedOutputs(), lambda name: None))
        outputs = _build(self.ir, op, node_inputs(op), self.ir.bind_attrs(attrs), layout)
        return finish_graph(op, self.ir.op_type, outputs), op.opset


def with_meaning(op: CustomOp) -> CustomOp:
    return KnownOp(op.ir, op.site, op._rule, op._kernel) if _is_known(op.ir) else op


def register_standard_form(ir: CanonicalOp) -> None:
    def standard_form(op: Builder, *inputs: Value | None, **attrs: Any) -> tuple[Value, ...]:
        return _build(ir, op, inputs, attrs, ir.layout(len(inputs), len(op.named_outputs)))

    if _is_known(ir):
        decomposition(source=ir.op_type, domain=ir.domain)(standard_form)


def _is_known(ir: CanonicalOp) -> bool:
    """Another op of the same name would not have as many ports, nor the attributes that the meaning needs."""
    if ir.origin != "header" or ir.op_type not in OPS or len(ir.outputs) != 1:
        return False
    signature, ports = inspect.signature(OPS[ir.op_type]), len(ir.inputs) + ir.outputs[0].is_dynamic
    attrs = {each.name: None for each in ir.attrs if each.name in signature.parameters}
    try:
        signature.bind(None, *[None] * ports, **attrs)
    except TypeError:
        return False
    return True


def _build(
    ir: CanonicalOp, op: Builder, inputs: Sequence[Value | None], attrs: Mapping[str, Any], layout: Layout
) -> tuple[Value, ...]:
    meaning = OPS[ir.op_type]
    known = inspect.signature(meaning).parameters
    for attr in ir.attrs:
        if attr.name not in known and attr.name in attrs and not np.array_equal(attrs[attr.name], thawed(attr.default)):
            raise Decline(f"what {ir.op_type} computes with {attr.name}={attrs[attr.name]!r} is not known here")
    groups = zip(ir.inputs, by_port(inputs, layout.inputs), strict=True)
    arguments = [group if port.is_dynamic else group[0] for port, group in groups]
    counts = layout.outputs if ir.outputs[0].is_dynamic else ()
    return as_outputs(meaning(op, *arguments, *counts, **{name: attrs[name] for name in attrs if name in known}))
