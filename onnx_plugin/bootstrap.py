"""Loads the plugins that the environment lists."""

from types import ModuleType

from custom_op._loading import ENV_PLUGIN_PATH, load_environment

ENV_PY_ONNX_PLUGIN_PATH = ENV_PLUGIN_PATH
MODULE_PREFIX = "_ge_py_onnx_plugin_"
KIND = "ONNX Plugin"


def load_onnx_plugins() -> list[ModuleType]:
    return load_environment(KIND, MODULE_PREFIX)
