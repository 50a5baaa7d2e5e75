"""Plugin descriptors, and the table that holds them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

from custom_op._scope import current_registry
from custom_op.errors import definition_site
from onnx_plugin.origins import OriginTable

PARSE_NODE = "parse_node"
PARSE_OPERATOR = "parse_operator"
DECOMPOSE = "decompose"

CALLBACK_FIELDS = {PARSE_NODE: "parser_node", PARSE_OPERATOR: "parser_operator", DECOMPOSE: "parser_decompose"}


@dataclass(frozen=True)
class OnnxPluginDescriptor:
    """One plugin. Empty `opsets` stands for every version, which only the short forms can ask for."""

    descriptor_key: str
    source: str
    domain: str
    opsets: tuple[int, ...]
    target: str
    origin_types: tuple[str, ...]
    module_name: str
    parser_node: Callable[..., Any] | None = field(default=None, compare=False, repr=False)
    parser_operator: Callable[..., Any] | None = field(default=None, compare=False, repr=False)
    parser_decompose: Callable[..., Any] | None = field(default=None, compare=False, repr=False)

    @property
    def callback_kinds(self) -> tuple[str, ...]:
        return tuple(kind for kind, name in CALLBACK_FIELDS.items() if getattr(self, name) is not None)

    @property
    def callback_kind(self) -> str:
        return ",".join(self.callback_kinds)

    def to_bridge_dict(self) -> dict[str, Any]:
        kinds = self.callback_kinds
        return {
            "descriptor_key": self.descriptor_key,
            "source": self.source,
            "domain": self.domain,
            "opsets": list(self.opsets),
            "target": self.target,
            "origin_types": list(self.origin_types),
            "module_name": self.module_name,
            **({"callback_kinds": list(kinds)} if len(kinds) > 1 else {"callback_kind": self.callback_kind}),
        }


def callback_site(descriptor: OnnxPluginDescriptor, kind: str | None = None) -> str:
    """Where one of a plugin's callbacks is defined; by default the one that has the last word."""
    kinds = [kind] if kind else descriptor.callback_kinds
    return definition_site(getattr(descriptor, CALLBACK_FIELDS[kinds[-1]])) if kinds else descriptor.module_name


class PluginTable:
    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.by_key: dict[str, OnnxPluginDescriptor] = {}
        self.by_origin: OriginTable[OnnxPluginDescriptor] = OriginTable()

    def add(self, descriptor: OnnxPluginDescriptor) -> None:
        key, site = descriptor.descriptor_key, callback_site(descriptor)
        if key in self.by_key:
            raise ValueError(f"descriptor_key already exists: {key}, from {callback_site(self.by_key[key])} and {site}")
        for origin in descriptor.origin_types:
            self.by_origin.check_free(origin, site)
        self._enter(descriptor)

    def replace(self, descriptor: OnnxPluginDescriptor) -> None:
        old = self.by_key.get(descriptor.descriptor_key)
        if old is None:
            raise ValueError(f"descriptor_key is not registered: {descriptor.descriptor_key}")
        for origin in set(descriptor.origin_types) - set(old.origin_types):
            self.by_origin.check_free(origin, callback_site(descriptor))
        for origin in old.origin_types:
            self.by_origin.remove(origin)
        self._enter(descriptor)

    def _enter(self, descriptor: OnnxPluginDescriptor) -> None:
        self.by_key[descriptor.descriptor_key] = descriptor
        site = callback_site(descriptor)
        for origin in descriptor.origin_types:
            self.by_origin.add(origin, descriptor, site)

    def absorb(self, other: Self) -> None:
        for key, descriptor in other.by_key.items():
            if self.by_key.get(key) is not descriptor:
                self.add(descriptor)


def register_onnx_plugin(descriptor: OnnxPluginDescriptor) -> OnnxPluginDescriptor:
    registry = current_registry()
    with registry.lock:
        registry.table(PluginTable).add(descriptor)
    return descriptor


def replace_registered_onnx_plugin(descriptor: OnnxPluginDescriptor) -> OnnxPluginDescriptor:
    registry = current_registry()
    with registry.lock:
        registry.table(PluginTable).replace(descriptor)
    return descriptor


def clear_registered_onnx_plugins() -> None:
    registry = current_registry()
    with registry.lock:
        registry.table(PluginTable).clear()


def get_registered_onnx_plugins() -> list[OnnxPluginDescriptor]:
    registry = current_registry()
    with registry.lock:
        return list(registry.table(PluginTable).by_key.values())


def get_registered_onnx_plugin_dicts() -> list[dict[str, Any]]:
    return [descriptor.to_bridge_dict() for descriptor in get_registered_onnx_plugins()]


def get_registered_onnx_plugin_by_origin_type(origin_type: str) -> OnnxPluginDescriptor | None:
    registry = current_registry()
    with registry.lock:
        return registry.table(PluginTable).by_origin.find(origin_type)
