"""The door between a converter and the plugins: descriptor dicts out, calls in."""

from collections.abc import Callable
from typing import Any

from onnx_plugin.bootstrap import load_onnx_plugins
from onnx_plugin.builder.graph import Graph
from onnx_plugin.operator import create_operator
from onnx_plugin.registry import (
    CALLBACK_FIELDS,
    DECOMPOSE,
    PARSE_NODE,
    PARSE_OPERATOR,
    get_registered_onnx_plugin_by_origin_type,
    get_registered_onnx_plugin_dicts,
)


class _InvalidParseNodeReturn(TypeError):
    pass


class _InvalidDecomposeReturn(TypeError):
    pass


def load_and_get_onnx_plugin_descriptors() -> list[dict[str, Any]]:
    load_onnx_plugins()
    return get_registered_onnx_plugin_dicts()


def call_parse_node(origin_type: str, node: Any, operator_handle: Any) -> None:
    callback = _callback(origin_type, PARSE_NODE)
    with create_operator(operator_handle) as target:
        _expect_none(PARSE_NODE, callback(node, target))


def call_parse_operator(origin_type: str, source_handle: Any, target_handle: Any) -> None:
    callback = _callback(origin_type, PARSE_OPERATOR)
    with create_operator(source_handle, read_only=True) as source, create_operator(target_handle) as target:
        _expect_none(PARSE_OPERATOR, callback(source, target))


def call_decompose(origin_type: str, source_handle: Any) -> Graph:
    callback = _callback(origin_type, DECOMPOSE)
    with create_operator(source_handle, read_only=True) as source:
        graph = callback(source)
    if not isinstance(graph, Graph):
        raise _InvalidDecomposeReturn(
            f"decompose must return ge.graph.Graph, as from GraphBuilder.build_and_reset, not {type(graph).__name__}"
        )
    return graph


def _callback(origin_type: str, kind: str) -> Callable[..., Any]:
    descriptor = get_registered_onnx_plugin_by_origin_type(origin_type)
    callback: Callable[..., Any] | None = getattr(descriptor, CALLBACK_FIELDS[kind], None)
    if callback is None:
        raise KeyError(f"a {kind} callback is not registered: {origin_type}")
    return callback


def _expect_none(kind: str, returned: object) -> None:
    if returned is not None:
        raise _InvalidParseNodeReturn(f"{kind} must return None and fill in its target, but it returned {returned!r}")
