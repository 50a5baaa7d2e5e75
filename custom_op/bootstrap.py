"""Discovery of custom ops through the environment."""

from types import ModuleType
from typing import Any

from custom_op._loading import ENV_PLUGIN_PATH, load_environment
from custom_op.proto import get_registered_op_proto_dicts
from custom_op.registry import get_registered_op_impl_dicts

ENV_PY_CUSTOM_OP_PATH = ENV_PLUGIN_PATH
MODULE_PREFIX = "_ge_py_custom_op_"


def load_custom_op_plugins() -> list[ModuleType]:
    return load_environment("custom op", MODULE_PREFIX)


def get_registered_op_protos() -> list[dict[str, Any]]:
    return get_registered_op_proto_dicts()


def get_registered_op_impls() -> list[dict[str, Any]]:
    return get_registered_op_impl_dicts()
