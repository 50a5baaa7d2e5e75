"""Withdraws what a node's attributes permit its runtime to round, so that it is an exact oracle for its replacement."""

import functools
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, helper

from converters.catalog import Catalog
from converters.model import Model, copy_of, opset_versions, origin_type, plain_domain, walk_nodes

_Key = tuple[str, ...]


def at_full_precision(old: Model, new: Model, catalog: Catalog, notes: list[str]) -> tuple[Model, Model]:
    """Both models, with the attributes that the hints name. A node that both hold stays as it is written.

    One that was kept under other names, as when its function was inlined, changes on both sides.
    """
    if not (before := {_key(node) for node, _, _ in _permissive(old.proto, catalog)}):
        return old, new
    after = {_key(node) for node, _, _ in _permissive(new.proto, catalog)}
    (old, counts), (new, _) = (_withdrawn(each, catalog, before & after) for each in (old, new))
    notes += [f"{count} x {what}, at full precision" for what, count in counts.items()]
    return old, new


def _withdrawn(model: Model, catalog: Catalog, kept: set[_Key]) -> tuple[Model, Counter[str]]:
    proto, counts = copy_of(model.proto), Counter[str]()
    for node, origin, settings in _permissive(proto, catalog):
        if _key(node) not in kept:
            others = [each for each in node.attribute if each.name not in settings]
            del node.attribute[:]
            node.attribute.extend([*others, *(helper.make_attribute(*each) for each in settings.items())])
            counts[f"{origin} of the original ran with {', '.join(f'{k}={v}' for k, v in settings.items())}"] += 1
    return replace(model, proto=proto), counts


def _permissive(proto: ModelProto, catalog: Catalog) -> Iterator[tuple[NodeProto, str, Mapping[str, int]]]:
    """The nodes that set such an attribute otherwise. One that leaves it out permits nothing."""
    versions = opset_versions(proto)

    @functools.cache
    def settings_of(domain: str, op_type: str) -> tuple[str, Mapping[str, int]]:
        hints = catalog.hints(origin := origin_type(NodeProto(domain=domain, op_type=op_type), versions))
        return origin, hints.full_precision if hints else {}

    scopes: list[GraphProto | FunctionProto] = [proto.graph, *proto.functions]
    for node in (node for scope in scopes for node in walk_nodes(scope)):
        origin, settings = settings_of(node.domain, node.op_type)
        given = (each for each in node.attribute if each.name in settings)
        if settings and any(each.ref_attr_name or each.i != settings[each.name] for each in given):
            yield node, origin, settings


def _key(node: NodeProto) -> _Key:
    return plain_domain(node.domain), node.op_type, *node.output
