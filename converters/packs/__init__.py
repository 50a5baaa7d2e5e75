"""The built-in plugins. They live in a registry of their own, and load when a model first needs one."""

import functools
import importlib
import pkgutil

from custom_op._scope import Registry, reserve_package

_registry = reserve_package(__name__)


@functools.cache
def load_packs() -> Registry:
    for module in pkgutil.walk_packages(__path__, f"{__name__}."):
        importlib.import_module(module.name)
    return _registry
