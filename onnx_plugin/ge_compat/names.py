"""What each `ge.*` module holds."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from importlib import import_module
from types import ModuleType
from typing import Any, NoReturn

import custom_op
import onnx_plugin
from onnx_plugin.builder import graph
from onnx_plugin.builder.graph_builder import TensorHolder
from onnx_plugin.ge_compat import functions, graph_types, matches, pass_classes, passes
from onnx_plugin.operator import create_operator

_OP_PACKAGES = ("all", "custom", "math", "nn")


class InputType(StrEnum):
    DATA = "Data"
    REF_DATA = "RefData"
    AIPP_DATA = "AippData"
    ANY_DATA = "AnyData"


@contextmanager
def attr_scope(*args: object, **kwargs: object) -> Iterator[None]:
    """Scoped attributes and control edges steer Graph Engine's scheduler, and change no value."""
    yield


def list_plugins() -> list[str]:
    return list(_OP_PACKAGES)


def get_plugin(name: str) -> ModuleType | None:
    return import_module(f"ge.es.{name}") if name in _OP_PACKAGES else None


def _pick(module: object, names: str) -> dict[str, Any]:
    return {name: getattr(module, name) for name in names.split()}


_ENUMS = _pick(custom_op, "DataType Format Placement")
_BUILDERS = {"GraphBuilder": onnx_plugin.GraphBuilder, "TensorHolder": TensorHolder}
_RUNTIME = _pick(custom_op, "ExpandDimsType Shape StorageFormat StorageShape Tensor TensorDesc TensorPlacement")
_PASSES = {name: getattr(module, name) for module in (matches, pass_classes, passes) for name in module.__all__}
_PASS_MODULES = ("base", "bootstrap", "registry")

_SAME_MODULE = {
    "ge.custom_op": "custom_op",
    **{f"ge.custom_op.{name}": f"custom_op.{name}" for name in ("proto", "registry", "bootstrap", "context")},
    **{f"ge.custom_op.{name}": f"custom_op.{name}" for name in ("_bridge", "_ir_types")},
    **{f"ge.onnx_plugin.{name}": f"onnx_plugin.{name}" for name in ("plugin", "registry", "bootstrap", "_bridge")},
    # Graph Engine keeps the context classes in a compiled module, which some files import directly.
    "ge.custom_op._native": "custom_op",
}
_CONTENTS: dict[str, dict[str, Any]] = {
    "ge": {},
    "ge.onnx_plugin": _pick(onnx_plugin, "OnnxNode OnnxPlugin onnx_plugin"),
    "ge.graph": {
        **_ENUMS,
        **_pick(onnx_plugin, "Graph Operator"),
        **_pick(graph, "Node"),
        **_pick(graph_types, "DumpFormat Shape Tensor TensorDesc"),
    },
    "ge.graph.types": {**_ENUMS, **_pick(graph_types, "DumpFormat")},
    "ge.graph.operator": {"Operator": onnx_plugin.Operator, "create_operator": create_operator},
    **dict.fromkeys(("ge.passes", *(f"ge.passes.{name}" for name in _PASS_MODULES)), _PASSES),
    "ge.runtime": _RUNTIME,
    "ge.runtime._native": _RUNTIME,
    "ge.es": {**_BUILDERS, "list_plugins": list_plugins, "get_plugin": get_plugin},
    "ge.es.graph_builder": {
        **_BUILDERS,
        "InputType": InputType,
        "attr_scope": attr_scope,
        "control_dependency_scope": attr_scope,
    },
}
_OP_MODULES = [f"ge.es.{name}" for name in _OP_PACKAGES]
_NPU_MODULES = ["ge.session", "ge.ge_global"]


def is_served(name: str) -> bool:
    return name in (*_SAME_MODULE, *_CONTENTS, *_OP_MODULES, *_NPU_MODULES)


def serve(module: ModuleType) -> ModuleType:
    """Fill in the fresh module, or give the one of ours that stands for it."""
    name = module.__name__
    if name in _SAME_MODULE:
        return import_module(_SAME_MODULE[name])

    def missing(attribute: str) -> Any:
        if is_served(f"{name}.{attribute}"):
            return import_module(f"{name}.{attribute}")
        if name in _OP_MODULES and attribute == "__all__":
            return functions.known_names()
        if name in _OP_MODULES and attribute[:1].isupper():
            return functions.op_function(attribute)
        if name in _NPU_MODULES and not attribute.startswith("_"):
            return _NeedsNpu(attribute, (), {"__module__": name})
        raise AttributeError(f"onnx-plugin does not provide Graph Engine's {name}.{attribute}")

    vars(module)["__getattr__"] = missing
    if name in _CONTENTS:
        vars(module).update(_CONTENTS[name], __all__=sorted(_CONTENTS[name]))
    return module


class _NeedsNpu(type):
    """The type of a class that can be imported and named, but not used."""

    def __call__(cls, *args: object, **kwargs: object) -> NoReturn:
        raise RuntimeError(f"{cls.__module__}.{cls.__name__} needs an NPU and a CANN install; use converters.Session")

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return cls
