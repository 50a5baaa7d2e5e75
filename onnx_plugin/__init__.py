"""Plugins that map one ONNX node onto target ops."""

from onnx_plugin.declining import Decline
from onnx_plugin.plugin import OnnxPlugin, onnx_plugin
from onnx_plugin.references import reference

__all__ = ["Decline", "OnnxPlugin", "onnx_plugin", "reference"]
