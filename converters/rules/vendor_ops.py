"""Other vendors' ops as a builder's targets: those that onnxruntime's schemas or a `@reference` describe."""

import functools
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import AttributeProto, NodeProto, helper, numpy_helper
from onnx.defs import OpSchema

from converters.catalog import Catalog
from converters.graph import GraphIndex
from converters.rules.binding import Binding, resolve_target
from converters.runtime.schemas import runtime_schema
from custom_op._ir_types import InputType
from custom_op.errors import BindingError, short_site
from custom_op.ir import CanonicalOp, Port, split_name
from custom_op.operators import CustomOp
from custom_op.standard import standard_op
from onnx_plugin.builder.graph import output_facts
from onnx_plugin.builder.site import Site, UsedOutputs
from onnx_plugin.node import NodeHandle, read_attributes
from onnx_plugin.origins import STANDARD_DOMAIN
from onnx_plugin.references import Reference
from onnx_plugin.semantics.facts import UNKNOWN, Facts, Type, complete, facts_of
from onnx_plugin.semantics.inference import dtypes_by_constraint
from onnx_plugin.semantics.schemas import check_inputs, encode_attribute


class TargetOps:
    """What `op.domain(name).Name` means in one model, whose imports give the domains' versions."""

    def __init__(self, catalog: Catalog, graph: GraphIndex) -> None:
        self._catalog, self._versions = catalog, graph.versions
        self.vendor_op = functools.cache(self._vendor_op)

    def custom_op(self, name: str) -> CustomOp | None:
        """A header's op serves in any domain in which nothing else has that name."""
        by_header = self._catalog.find_op(name, True)
        return self._catalog.find_op(name) or (None if by_header and self.vendor_op(*split_name(name)) else by_header)

    def _vendor_op(self, domain: str, op_type: str) -> "VendorOp | None":
        origin_type = f"{domain or STANDARD_DOMAIN}::{self._versions[domain]}::{op_type}"
        if (schema := runtime_schema(domain, op_type, self._versions[domain])) is not None:
            return VendorOp(standard_op(schema), origin_type, self._catalog, schema)
        if (reference := self._catalog.reference(origin_type)) is None:
            return None
        form = reference.form
        ports = [Port(each.name, InputType.OPTIONAL) for each in form.inputs if each.default in (None, each.empty)]
        ports += [Port("rest", InputType.DYNAMIC)] * form.takes_more_inputs
        return VendorOp(
            CanonicalOp(op_type, "user", tuple(ports), (), (), domain), origin_type, self._catalog, reference
        )


class VendorOp:
    def __init__(self, ir: CanonicalOp, origin_type: str, catalog: Catalog, source: OpSchema | Reference) -> None:
        self.ir, self._origin_type, self._catalog, self._source = ir, origin_type, catalog, source
        self._is_asking = False

    def bind(
        self, site: Site, inputs: Sequence[Facts | None], attrs: Mapping[str, Any], outputs: int | None
    ) -> tuple[list[AttributeProto], list[Facts]]:
        source, count = self._source, 1 if outputs is None else outputs
        if isinstance(source, Reference):
            self._check_call(source, inputs, attrs)
            attributes = [_free_attribute(name, value) for name, value in sorted(attrs.items()) if value is not None]
            types: Sequence[Type] = [UNKNOWN] * count
        else:
            count = max(source.min_output, 1) if outputs is None else outputs
            if not max(source.min_output, 1) <= count <= source.max_output:
                raise BindingError(f"{source.name} has {source.min_output} to {source.max_output} outputs, not {count}")
            check_inputs(self.ir, inputs)
            bound = self.ir.bind_attrs(attrs)
            attributes = [encode_attribute(source, name, bound[name]) for name in sorted(attrs)]
            types = dtypes_by_constraint(source, attributes, inputs, count)
        told = [*self._by_plugin(site, inputs, attributes, count), *[None] * count]
        return attributes, [facts_of(complete(a.type, b) if a else b) for a, b in zip(told, types, strict=False)]

    def _check_call(self, reference: Reference, inputs: Sequence[Facts | None], attrs: Mapping[str, Any]) -> None:
        absent = [None] * (len(self.ir.inputs) - reference.form.takes_more_inputs - len(inputs))
        try:
            inspect.signature(reference.form.function).bind(*inputs, *absent, **attrs)
        except TypeError as error:
            where = short_site(reference.site)
            raise BindingError(f"{self.ir.op_type} does not fit its reference at {where}: {error}") from None

    def _by_plugin(
        self, site: Site, inputs: Sequence[Facts | None], attributes: Sequence[AttributeProto], count: int
    ) -> list[Facts | None]:
        """Neither source tells shapes, but the plugin that converts the op does. It may be the one that emits it."""
        if self._is_asking or (claim := self._catalog.plugin(self._origin_type)) is None:
            return []
        names = [f"input{at}" * (each is not None) for at, each in enumerate(inputs)]
        proto = NodeProto(input=names, output=[f"output{at}" for at in range(count)], attribute=attributes)
        node = NodeHandle(proto, site.node_name, self._origin_type, inputs, lambda: read_attributes(proto))
        trial = replace(
            site,
            inputs=[(name, each) if each else None for name, each in zip(names, inputs, strict=True)],
            used_outputs=UsedOutputs([True] * count),
            named_outputs=(True,) * count,
            declared_dtype=lambda index: None,
            read_by=lambda index: frozenset(),
            warnings=[],
            taken=set(),
        )
        self._is_asking = True
        try:
            target = resolve_target(claim.descriptor.target, site.find_op)
            return output_facts(Binding(claim, node, trial, numpy_helper.to_array).replacement(target).graph)
        except Exception:
            return []
        finally:
            self._is_asking = False


def _free_attribute(name: str, value: Any) -> AttributeProto:
    if isinstance(value, np.ndarray | np.generic):
        value = numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value.item()
    is_empty = isinstance(value, list | tuple) and not value
    return helper.make_attribute(name, value, attr_type=AttributeProto.INTS if is_empty else None)
