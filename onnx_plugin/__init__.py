"""Plugins that map ONNX nodes onto target ops, one by one or many at once."""

from onnx_plugin import ge_compat as ge_compat  # it hooks into the loading of plugin files
from onnx_plugin.builder.core import Builder
from onnx_plugin.builder.graph import Graph
from onnx_plugin.builder.graph_builder import GraphBuilder
from onnx_plugin.builder.values import Value
from onnx_plugin.declining import Decline
from onnx_plugin.fusions import fusion
from onnx_plugin.hints import Feed, Tolerance, hints
from onnx_plugin.node import OnnxNode
from onnx_plugin.operator import Operator
from onnx_plugin.plugin import OnnxPlugin, onnx_plugin
from onnx_plugin.references import reference
from onnx_plugin.short_forms import decomposition, refusal

__all__ = [
    "Builder",
    "Decline",
    "Feed",
    "Graph",
    "GraphBuilder",
    "OnnxNode",
    "OnnxPlugin",
    "Operator",
    "Tolerance",
    "Value",
    "decomposition",
    "fusion",
    "hints",
    "onnx_plugin",
    "reference",
    "refusal",
]
