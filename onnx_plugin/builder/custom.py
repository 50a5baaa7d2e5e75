"""Nodes of custom ops."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from custom_op.errors import BindingError
from custom_op.ir import Layout, TensorType, slots
from custom_op.stored import encode_attributes
from onnx_plugin.builder.literals import typed_inputs
from onnx_plugin.builder.values import Value
from onnx_plugin.semantics.facts import facts_of

if TYPE_CHECKING:
    from custom_op.operators import CustomOp
    from onnx_plugin.builder.core import Builder


def call_custom(op: "Builder", custom: "CustomOp", /, *args: Any, **keywords: Any) -> Value | tuple[Value, ...]:
    """Inputs go by position or by their port's name, a dynamic one as a list, and attributes by keyword.

    `outputs=` is the number of outputs; `<name>_num=` is that of one dynamic output among several.
    """
    ir = custom.ir
    attributes = {each.name for each in ir.attrs}
    given = list(args)
    last = len(ir.inputs) - 1
    if ir.inputs and ir.inputs[last].is_dynamic and len(given) > last and not isinstance(given[last], list | tuple):
        given[last:] = [given[last:]]
    if len(given) > len(ir.inputs):
        raise BindingError(f"{ir.op_type} has {len(ir.inputs)} input port(s), but was given {len(given)} inputs")
    given += [None if port.name in attributes else keywords.pop(port.name, None) for port in ir.inputs[len(given) :]]
    inputs, counts = [], {}
    for port, each in zip(ir.inputs, given, strict=True):
        group = list(each) if port.is_dynamic and isinstance(each, list | tuple) else [each]
        if port.is_dynamic:
            group = [item for item in group if op._own(item) is not None]
            counts[port.name] = len(group)
        inputs += group
    for port in ir.outputs:
        if port.is_dynamic and f"{port.name}_num" in keywords.keys() - attributes:
            counts[port.name] = keywords.pop(f"{port.name}_num")
    total = None if "outputs" in attributes else keywords.pop("outputs", None)
    uncounted = [port.name for port in ir.outputs if port.is_dynamic and port.name not in counts]
    if uncounted and total is None:
        raise BindingError(f"{ir.op_type} has the dynamic output {uncounted[0]!r}; pass `outputs=` with the number")
    results = emit_custom(op, custom, inputs, keywords, ir.layout(len(inputs), total or 0, counts))
    is_single = total is None and len(ir.outputs) == 1 and not ir.outputs[0].is_dynamic
    return results[0] if is_single else tuple(results)


def emit_custom(
    op: "Builder", custom: "CustomOp", given: Sequence[Any], attrs: Mapping[str, Any], layout: Layout
) -> list[Value]:
    """`given` is flat, in port order."""
    ir = custom.ir
    owned = [op._own(each) for each in given]
    neighbour = next((each for each in owned if isinstance(each, Value)), None)
    # A signature seldom says which ports share a dtype, so a number takes the first value's where that fits.
    ports = [
        dataclasses.replace(port, symbol="") if neighbour is not None and port.accepts(neighbour.dtype) else port
        for port, _ in slots(ir.inputs, layout.inputs)
    ]
    inputs = typed_inputs(op, ir.op_type, ports, owned)
    for number, value in zip(owned, inputs, strict=True):
        if (
            isinstance(number, int)
            and value is not None
            and (kept := value.constant) is not None
            and kept.item() != number
        ):
            raise BindingError(f"{number} would become {kept} as {value.dtype}; pass op.constant({number}, dtype)")
    bound = ir.bind_attrs(attrs)
    types = custom.infer(
        [each if each is None else TensorType(each.dtype, each.shape) for each in inputs],
        bound,
        layout,
        constant=lambda index: None if (value := inputs[index]) is None else value.constant,
        node_name=op._site.node_name,
    )
    while inputs and inputs[-1] is None:
        inputs.pop()
    attributes = encode_attributes(ir, bound, layout)
    return op._record(ir.op_type, op.opset, inputs, list(map(facts_of, types)), attributes, {}, ir, ir.domain)
