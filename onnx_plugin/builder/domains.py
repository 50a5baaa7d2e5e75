"""`op.domain(name).Name(...)`: a custom op, or a vendor's op that the conversion can describe."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from onnx import AttributeProto

from custom_op.errors import BindingError
from custom_op.ir import DOMAIN, CanonicalOp, op_name
from onnx_plugin.builder.custom import call_custom
from onnx_plugin.builder.literals import typed_inputs
from onnx_plugin.builder.site import Site
from onnx_plugin.builder.standard import sort_arguments
from onnx_plugin.builder.values import Value
from onnx_plugin.origins import STANDARD_DOMAIN, checked_name
from onnx_plugin.semantics.facts import Facts
from onnx_plugin.semantics.schemas import UnknownOp, versions

if TYPE_CHECKING:
    from onnx_plugin.builder.core import Builder


class VendorOp(Protocol):
    @property
    def ir(self) -> CanonicalOp: ...

    def bind(
        self, site: Site, inputs: Sequence[Facts | None], attrs: Mapping[str, Any], outputs: int | None
    ) -> tuple[list[AttributeProto], list[Facts]]:
        """A node's attributes as they are stored, and what is known of its outputs. Raises a BindingError."""


class Domain:
    def __init__(self, op: "Builder", name: str) -> None:
        self._op, self._name = op, "" if name in ("", STANDARD_DOMAIN) else checked_name("domain", name)

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        op, domain = self._op, self._name
        if op_type.startswith("__"):
            raise UnknownOp(op_type)
        if not domain and versions(op_type):
            return op.__getattr__(op_type)
        custom = op._site.find_op(op_name(domain, op_type)) if domain else None
        if op._site.trace is not None:  # a model may hold an op that nothing here knows
            known = custom or op._site.find_vendor_op(domain, op_type)
            ir = known.ir if known and (known is custom or known.ir.origin == "standard") else None
            return functools.partial(op._site.trace.call, op, domain, op_type, ir)
        if custom is not None:
            return functools.partial(call_custom, op, custom)
        if domain == DOMAIN:
            raise UnknownOp(f"no custom op {op_type!r} is registered; define it with register_op, or pass its header")
        if (vendors := op._site.find_vendor_op(domain, op_type)) is not None:
            return functools.partial(_call_vendor, op, vendors)
        raise UnknownOp(
            f"nothing defines {domain or STANDARD_DOMAIN}::{op_type}: onnxruntime does not know it, and it has no "
            f"@reference. Define your own op with register_op(op_type={op_type!r}, domain=...)"
        )


def _call_vendor(op: "Builder", vendors: VendorOp, /, *args: Any, outputs: int | None = None, **keywords: Any) -> Any:
    ir = vendors.ir
    given, attrs = sort_arguments(ir, args, keywords)
    if len(given) > len(ir.inputs) and not any(port.is_dynamic for port in ir.inputs):
        raise BindingError(f"{ir.op_type} has {len(ir.inputs)} input port(s), but was given {len(given)} inputs")
    ports = [ir.inputs[min(index, len(ir.inputs) - 1)] for index in range(len(given))]
    inputs = typed_inputs(op, ir.op_type, ports, [op._own(each) for each in given])
    while inputs and inputs[-1] is None:
        inputs.pop()
    facts = [each if each is None else each._facts for each in inputs]
    attributes, results = vendors.bind(op._site, facts, attrs, outputs)
    values: list[Value] = op._record(ir.op_type, op.opset, inputs, results, attributes, {}, None, ir.domain)
    return values[0] if outputs is None and len(values) == 1 else tuple(values)
