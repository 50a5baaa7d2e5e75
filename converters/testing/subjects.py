"""The plugins and custom ops in a path, each with what it takes to test it: a signature and an oracle."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from onnx import ModelProto, defs

from converters.catalog import Catalog
from converters.model import find_schema, plain_domain, read_model
from converters.runtime.backend import ONNXRUNTIME
from converters.runtime.schemas import runtime_schema
from converters.testing import signatures
from converters.testing.cases import NodeCase, layout_of, stored_attrs
from converters.testing.checks import check_custom_op, check_plugin, shared_runtime
from converters.testing.signatures import Code, Signature
from custom_op._scope import Registry
from custom_op.errors import PluginError
from custom_op.ir import DOMAIN, op_name, split_name
from custom_op.operators import CustomOp
from custom_op.proto import ProtoTable
from custom_op.registry import ImplTable
from onnx_plugin.hints import Hints
from onnx_plugin.references import Reference
from onnx_plugin.registry import OnnxPluginDescriptor, PluginTable, callback_site
from onnx_plugin.semantics.history import OLDEST_RAISED
from onnx_plugin.semantics.schemas import LOWEST_OPSET
from onnx_plugin.short_forms import summary_of


@dataclass
class Subject:
    name: str
    site: str
    unfit: str | None = None
    """Why it cannot be checked. If this is set, the fields below are not."""
    is_broken: bool = field(default=False, kw_only=True)
    """Whether that reason is a fault of its own."""
    node: NodeCase = field(default_factory=lambda: NodeCase(""))
    signature: Signature = field(default_factory=lambda: Signature((), ()))
    oracles: dict[str, Callable[[NodeCase], Sequence[Any]]] = field(default_factory=dict)
    """By name, the strongest first. Each gives a case's outputs, or raises."""
    check: Callable[[NodeCase, bool], object] = lambda case, dynamic: None
    hints: Hints | None = None
    files: set[str] = field(default_factory=set)
    """Where the oracles' code is."""
    notes: list[str] = field(default_factory=list)


def subjects_in(own: Registry, catalog: Catalog) -> Iterator[Subject]:
    """`own` holds what the path registered, and `catalog` all that is loaded."""
    descriptors = list(own.table(PluginTable).by_key.values())
    sites = {}
    for each in descriptors:
        if each.domain == DOMAIN or catalog.find_op(op_name(each.domain, each.source)):
            sites[op_name(each.domain, each.source)] = callback_site(each)
        else:
            yield from (_plugin(catalog, each, version) for version in _versions(each))
    sites |= {name: each.site for name, each in own.table(ImplTable).by_type.items()}
    for name in dict.fromkeys([*own.table(ProtoTable).by_type, *sites]):
        if (op := catalog.find_op(name)) is not None:
            yield _custom_op(catalog, op)
        else:
            way_out = "declare it with @register_op, or pass its header with --op-headers"
            yield Subject("::".join(split_name(name)), sites[name], f"it has no prototype; {way_out}")


def _plugin(catalog: Catalog, descriptor: OnnxPluginDescriptor, version: int) -> Subject:
    domain, op_type, summary = plain_domain(descriptor.domain), descriptor.source, summary_of(descriptor)
    origin = f"{descriptor.domain}::{version}::{op_type}"
    subject = Subject(origin, callback_site(descriptor), hints=catalog.hints(origin))
    if summary is not None and summary.form is None:
        return replace(subject, unfit="it is a refusal, and converts nothing")
    reference = catalog.reference(origin)
    schema = find_schema(op_type, version, domain) or runtime_schema(domain, op_type, version)
    if schema is None and reference is None:
        return replace(subject, unfit="onnxruntime does not know the op, and it has no @reference; write one")
    code = Code([subject.site, *([reference.site] if reference else [])])
    forms = [each.form for each in (summary, reference) if each is not None and each.form is not None]
    written = signatures.of_functions(forms, code) if forms else None
    subject.signature = signatures.merged(written, signatures.of_schema(schema, code) if schema else None)
    subject.node = NodeCase(op_type, domain=domain, version=version)
    subject.oracles = {"onnxruntime": _on_onnxruntime} if schema is not None else {}
    if reference is not None:
        subject.files = {reference.site.rpartition(":")[0]}
        subject.oracles["reference"] = lambda case: _by_reference(reference, case)
    target = catalog.find_op(descriptor.target.removeprefix(f"{DOMAIN}::"), True)
    # Without a kernel, only its standard form can say what the target computes.
    portable = target is not None and not target.has_kernel and catalog.has_standard_form(target.ir)
    subject.check = lambda case, dynamic: check_plugin(case, dynamic=dynamic, portable=portable)
    return subject


def _custom_op(catalog: Catalog, op: CustomOp) -> Subject:
    domain, op_type = op.ir.domain, op.ir.op_type
    origin = f"{domain}::1::{op_type}"
    subject = Subject(f"{domain}::{op_type}", op.site, hints=catalog.hints(origin))
    if not op.has_kernel:
        return replace(subject, unfit="it has no kernel that runs on a CPU; write one with @numpy_kernel")
    claim, has_form = catalog.plugin(origin), catalog.has_standard_form(op.ir)
    code = Code([op.site, op.kernel_site or op.site, *([claim.site] if claim else [])])
    subject.signature = signatures.of_ir(op.ir, code)
    subject.node = NodeCase(op_type, domain=domain)
    subject.files = {site.rpartition(":")[0] for site in (op.site, op.kernel_site) if site}
    subject.oracles = {"kernel": lambda case: _by_kernel(op, case)}
    subject.check = lambda case, dynamic: check_custom_op(case, dynamic=dynamic, standard_form=has_form)
    if not has_form:
        subject.notes.append("it has no standard form, so the kernel's values were compared with nothing")
    if not op.has_inference:
        subject.notes.append("it has no shape rule to compare the kernel with")
    return subject


def _versions(descriptor: OnnxPluginDescriptor) -> list[int]:
    """Of a standard op, one for each of its forms that the plugin claims. Of any other, the newest that is claimed."""
    newest = min(ONNXRUNTIME.newest_opset, defs.onnx_opset_version())
    if plain_domain(descriptor.domain):
        return [max(descriptor.opsets, default=1)]
    claimed = [each for each in descriptor.opsets if each <= newest] or descriptor.opsets
    schemas = {each: find_schema(descriptor.source, each) for each in claimed or range(OLDEST_RAISED, newest + 1)}
    forms = {schema.since_version: opset for opset, schema in reversed(schemas.items()) if schema is not None}
    is_vendors = None in schemas.values() and runtime_schema("", descriptor.source, min(schemas)) is not None
    others = [opset for opset, schema in schemas.items() if schema is None and (claimed or opset <= LOWEST_OPSET)]
    return sorted([*forms.values(), *(others[-1:] if is_vendors or not forms else ())])


def _on_onnxruntime(case: NodeCase) -> Sequence[Any]:
    return run_model(case.model(), case.feeds)


def run_model(proto: ModelProto, feeds: Mapping[str, Any]) -> Sequence[Any]:
    model = read_model(proto)
    runnable = shared_runtime().open(model.proto, model.weights)
    try:
        return runnable.run(None, feeds)
    finally:
        runnable.close()


def _by_reference(reference: Reference, case: NodeCase) -> Sequence[Any]:
    return reference.run(case.arrays, stored_attrs(case))


def _by_kernel(op: CustomOp, case: NodeCase) -> Sequence[np.ndarray]:
    try:
        return op.run(case.arrays, case.given_attrs, layout_of(case, op.ir))
    except PluginError as error:
        if error.__cause__ is not None:
            raise
        return []  # nothing raised, so the op takes the case; that its parts disagree is for the check to report
