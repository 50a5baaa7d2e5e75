"""`onnx_plugin(...)` and its three binders."""

import dataclasses
import inspect
import warnings
from collections.abc import Callable, Collection
from typing import Any, TypeVar

from custom_op._scope import Registry, current_registry
from onnx_plugin.origins import ANY_VERSION, checked_name, checked_opsets
from onnx_plugin.registry import (
    CALLBACK_FIELDS,
    DECOMPOSE,
    PARSE_NODE,
    PARSE_OPERATOR,
    OnnxPluginDescriptor,
    PluginTable,
)

F = TypeVar("F", bound=Callable[..., Any])

PARTITIONED_CALL = "PartitionedCall"


class OnnxPlugin:
    """Maps one ONNX op onto a target. The first callback that is bound registers it."""

    def __init__(self, *, source: str, domain: str, opsets: tuple[int, ...], target: str) -> None:
        self._source, self._domain, self._opsets, self._target = source, domain, opsets, target
        self._registered: tuple[Registry, OnnxPluginDescriptor] | None = None

    def parse_node(self, callback: F) -> F:
        """Bind `callback(node: OnnxNode, target: Operator) -> None`."""
        return self._bind(PARSE_NODE, callback)

    def parse_operator(self, callback: F) -> F:
        """Bind `callback(source: Operator, target: Operator) -> None`."""
        return self._bind(PARSE_OPERATOR, callback)

    def decompose(self, callback: F) -> F:
        """Bind `callback(source: Operator) -> Graph`; the graph replaces the parsed target."""
        return self._bind(DECOMPOSE, callback)

    def _bind(self, kind: str, callback: F) -> F:
        if not inspect.isfunction(callback):
            raise TypeError(f"{kind} expects a Python function, not {callback!r}")
        registry, known = self._registered or (current_registry(), self._describe(kind, callback))
        if kind in known.callback_kinds:
            raise ValueError(f"{kind} is already bound for {self._domain}::{self._source}")
        change: dict[str, Any] = {CALLBACK_FIELDS[kind]: callback}
        descriptor = dataclasses.replace(known, **change)
        with registry.lock:
            table = registry.table(PluginTable)
            (table.replace if self._registered else table.add)(descriptor)
        self._registered = (registry, descriptor)
        for bound in descriptor.callback_kinds:
            getattr(descriptor, CALLBACK_FIELDS[bound]).__ge_onnx_plugin_descriptor__ = descriptor
        if kind != DECOMPOSE and descriptor.parser_node and descriptor.parser_operator:
            both = f"{self._domain}::{self._source} binds both parse_node and parse_operator; only parse_operator runs"
            warnings.warn(both, stacklevel=3)
        return callback

    def _describe(self, kind: str, callback: Callable[..., Any]) -> OnnxPluginDescriptor:
        versions = [str(version) for version in self._opsets] or [ANY_VERSION]
        module = callback.__module__
        return OnnxPluginDescriptor(
            descriptor_key=f"{module}:{callback.__qualname__}:{kind}:{self._domain}:{self._source}:{','.join(versions)}",
            source=self._source,
            domain=self._domain,
            opsets=self._opsets,
            target=self._target,
            origin_types=tuple(f"{self._domain}::{version}::{self._source}" for version in versions),
            module_name=module,
        )


def onnx_plugin(*, source: str, domain: str, opsets: Collection[int], target: str) -> OnnxPlugin:
    """Declare that `domain::source`, at exactly these versions of its domain, becomes `target`."""
    return OnnxPlugin(
        source=checked_name("source", source),
        domain=checked_name("domain", domain),
        opsets=checked_opsets(opsets),
        target=checked_name("target", target, qualified=True),
    )
