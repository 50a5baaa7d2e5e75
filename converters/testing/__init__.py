"""hypothesis strategies and one-call checks for the authors of plugins and custom ops."""

from importlib.util import find_spec

if _missing := [name for name in ("hypothesis", "pytest") if find_spec(name) is None]:
    raise ModuleNotFoundError(
        f"testing plugins needs {' and '.join(_missing)}; run: pip install 'onnx-plugin[test]'", name=_missing[0]
    )

from converters.testing.cases import NodeCase, Weight
from converters.testing.checks import check_custom_op, check_declines, check_plugin
from converters.testing.fixtures import isolated_registry
from converters.testing.strategies import broadcastable_shapes, nodes, shapes, tensors

__all__ = [
    "NodeCase",
    "Weight",
    "broadcastable_shapes",
    "check_custom_op",
    "check_declines",
    "check_plugin",
    "isolated_registry",
    "nodes",
    "shapes",
    "tensors",
]
