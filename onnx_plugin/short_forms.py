"""`@decomposition` and `refusal`: whole plugins in one statement. Both register ordinary descriptors."""

import functools
import sys
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from custom_op.errors import BindingError
from onnx_plugin.builder.core import Builder, finish_graph, node_inputs
from onnx_plugin.builder.graph import Graph
from onnx_plugin.builder.site import current_site
from onnx_plugin.builder.values import Value
from onnx_plugin.calling import ShortForm, as_outputs
from onnx_plugin.declining import Decline
from onnx_plugin.node import OnnxNode
from onnx_plugin.operator import Operator, attributes_of
from onnx_plugin.origins import checked_names, checked_opsets
from onnx_plugin.plugin import PARTITIONED_CALL, OnnxPlugin
from onnx_plugin.registry import OnnxPluginDescriptor
from onnx_plugin.semantics.schemas import LOWEST_OPSET

F = TypeVar("F", bound=Callable[..., Any])
Names = str | Collection[str]


@dataclass(frozen=True)
class Summary:
    """What a short form says of itself, for listings and generated tests."""

    form: ShortForm | None
    min_opset: int = LOWEST_OPSET
    declines: str = ""
    """The forms that it refuses; for a refusal, which has no `form`, the reason."""


def summary_of(descriptor: OnnxPluginDescriptor) -> Summary | None:
    return getattr(descriptor.parser_node, "_summary", None)


def decomposition(
    *,
    source: Names,
    domain: Names,
    opsets: Collection[int] | None = None,
    min_opset: int = LOWEST_OPSET,
    declines: str = "",
) -> Callable[[F], F]:
    """Replace a node with what `function(op, *inputs, **attrs)` builds and returns.

    `min_opset` is the lowest opset that any form of the op can be written at, and `declines` describes the forms that
    it refuses; both show in `onnx-plugin list`.
    """
    plugins = _plugins(source, domain, opsets)

    def register(function: F) -> F:
        form = ShortForm(function, leading=1)
        summary = Summary(form, min_opset, declines)
        for plugin in plugins():
            parse, decompose = (functools.wraps(function)(each) for each in _callbacks(form, min_opset))
            parse._summary = summary  # type: ignore[attr-defined]
            plugin.parse_node(parse)
            plugin.decompose(decompose)
        function.__ge_onnx_plugin_descriptor__ = parse.__ge_onnx_plugin_descriptor__  # type: ignore[attr-defined]
        return function

    return register


def refusal(*, source: Names, domain: Names, reason: str, opsets: Collection[int] | None = None) -> None:
    """Declare ops that cannot be converted. `reason` says why, and what to do instead."""
    caller = sys._getframe(1)
    for plugin in _plugins(source, domain, opsets)():

        def refuse(node: OnnxNode, target: Operator) -> None:
            raise Decline(reason)

        # Reports point at the declaration, not at this file.
        refuse.__code__ = refuse.__code__.replace(co_filename=caller.f_code.co_filename, co_firstlineno=caller.f_lineno)
        refuse.__module__ = caller.f_globals.get("__name__", "")
        refuse._summary = Summary(None, declines=reason)  # type: ignore[attr-defined]
        plugin.parse_node(refuse)


def _plugins(source: Names, domain: Names, opsets: Collection[int] | None) -> Callable[[], list[OnnxPlugin]]:
    sources, domains = checked_names("source", source), checked_names("domain", domain)
    versions = () if opsets is None else checked_opsets(opsets)
    return lambda: [
        OnnxPlugin(source=name, domain=each, opsets=versions, target=PARTITIONED_CALL)
        for each in domains
        for name in sources
    ]


def _callbacks(form: ShortForm, min_opset: int) -> tuple[Callable[..., Any], Callable[..., Any]]:
    def parse(node: OnnxNode, target: Operator) -> None:
        target.register_dynamic_input("args", len(node.inputs))
        target.register_dynamic_output("output", len(node.outputs))
        attributes_of(target).update(node.attrs)

    def decompose(source: Operator) -> Graph:
        site = current_site()
        if site is None:
            raise RuntimeError("a @decomposition needs its node's inputs, which only a conversion has")
        op = Builder(site)
        if min_opset > LOWEST_OPSET:
            op.require_opset(min_opset)
        returned = form.call((op,), node_inputs(op), attributes_of(source))
        return finish_graph(op, source.name, returned_values(op, returned))

    return parse, decompose


def returned_values(op: Builder, returned: object) -> list[Value | None]:
    return [_output(op, each) for each in as_outputs(returned)]


def _output(op: Builder, returned: object) -> Value | None:
    if isinstance(returned, np.ndarray):
        return op.constant(returned)
    if returned is None or isinstance(returned, Value):
        return returned
    raise BindingError(
        f"a replacement must return a Value, or a tuple with a Value or None per output, not {returned!r}"
    )
