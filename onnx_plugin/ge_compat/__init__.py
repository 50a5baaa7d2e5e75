"""Graph Engine's import names (`ge.*`), as aliases of this project's objects."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

from custom_op._loading import before_load
from custom_op.errors import PluginError

__all__ = ["install"]


class GraphEngineLoaded(PluginError, ImportError, RuntimeError):
    """Another `ge` is in the process."""


class _Importer(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name.partition(".")[0] != "ge" or _foreign_ge() is not None:
            return None
        if not _names().is_served(name):
            raise ModuleNotFoundError(f"onnx-plugin does not provide Graph Engine's module {name}", name=name)
        return ModuleSpec(name, self, is_package=True)

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = _names().serve(module)


_importer = _Importer()


def install() -> None:
    """Make `import ge...` give this project's objects from now on. Loading a plugin file does this by itself."""
    if (foreign := _foreign_ge()) is not None:
        raise GraphEngineLoaded(
            f"a real `ge` package is already imported ({foreign!r}), and plugins would register with it instead of "
            "with onnx-plugin; use a process that has not imported it"
        )
    if _importer not in sys.meta_path:
        sys.meta_path.insert(0, _importer)


def _foreign_ge() -> ModuleType | None:
    module = sys.modules.get("ge")
    return None if getattr(module, "__loader__", None) is _importer else module


def _names() -> ModuleType:
    return import_module(f"{__name__}.names")


before_load.append(install)
