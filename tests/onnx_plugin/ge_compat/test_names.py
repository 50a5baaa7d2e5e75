import subprocess
import sys
from importlib import import_module
from types import ModuleType

import numpy as np
import pytest

import custom_op
import onnx_plugin
from converters import OnnxPluginError, convert
from converters.testing import NodeCase
from onnx_plugin import ge_compat

NAMES = {
    "ge.onnx_plugin": "OnnxNode OnnxPlugin onnx_plugin plugin registry bootstrap _bridge",
    "ge.graph": "Graph Node Operator DataType Format Placement Shape Tensor TensorDesc DumpFormat",
    "ge.graph.types": "DataType Format Placement DumpFormat",
    "ge.graph.operator": "create_operator",
    "ge.es": "GraphBuilder TensorHolder list_plugins get_plugin",
    "ge.es.graph_builder": "GraphBuilder TensorHolder InputType attr_scope control_dependency_scope",
    "ge.es.math": "Add MatMul GEMM Concat ConcatV2 Split Identity TensorMove TransData",
    "ge.es.nn": "Relu Conv2D BatchMatMulV2 Threshold",
    "ge.custom_op": "register_op register_op_impl register_kernel OpBackend get_execute_ctx EagerExecuteOp "
    "BaseCustomOp EagerOpExecutionContext HostCpuOpExecutionContext RuntimeAttrs get_compile_ctx",
    "ge.runtime": "Tensor TensorDesc Shape StorageShape StorageFormat ExpandDimsType TensorPlacement",
}


@pytest.mark.parametrize(("module", "names"), NAMES.items())
def test_the_names_are_ours(module, names):
    found = {}
    exec(f"from {module} import {', '.join(names.split())}", {}, found)
    for name, value in found.items():
        own_type = module == "ge.graph" and name in ("Shape", "Tensor", "TensorDesc")
        ours = getattr(custom_op, name, None) if name in custom_op.__all__ else None
        ours = getattr(onnx_plugin, name) if name in onnx_plugin.__all__ else ours
        assert ours is None or (value is ours) != own_type


@pytest.mark.parametrize(
    "module",
    [f"custom_op.{name}" for name in ("proto", "registry", "bootstrap", "context", "_bridge", "_ir_types")]
    + [f"onnx_plugin.{name}" for name in ("plugin", "registry", "bootstrap", "_bridge")],
)
def test_submodules_are_not_copies(module):
    assert import_module(f"ge.{module}") is import_module(module)
    assert sys.modules[module].__spec__.name == module


def test_exports():
    assert import_module("ge.onnx_plugin").__all__ == ["OnnxNode", "OnnxPlugin", "onnx_plugin"]
    assert "TensorDesc" in import_module("ge.runtime").__all__
    assert {"register_op"} <= set(import_module("ge.custom_op").__all__)
    assert {"Mul", "Threshold"} <= set(import_module("ge.es.all").__all__)
    es = import_module("ge.es")
    assert {es.get_plugin(name).Mul for name in es.list_plugins()} == {es.math.Mul}
    assert es.get_plugin("nothing") is None


def test_npu_modules_import_and_fail_on_use():
    from ge.ge_global import GeApi
    from ge.session import Session

    for use in (Session, GeApi.ge_initialize):
        with pytest.raises(RuntimeError, match="needs an NPU"):
            use()
    with pytest.raises(ModuleNotFoundError, match=r"does not provide.*ge\.offline_compile"):
        import_module("ge.offline_compile")


def test_a_tensor_attribute(tmp_path):
    from ge.graph import DataType, Tensor

    np.int32([1, 2, 3, 4]).tofile(tmp_path / "raw")
    for source in ({"data": [1, 2, 3, 4]}, {"file_path": tmp_path / "raw"}):
        tensor = Tensor(**source, data_type=DataType.DT_INT32, shape=[2, 2])
        assert (tensor.data, tensor.shape, np.asarray(tensor).dtype) == ([[1, 2], [3, 4]], [2, 2], np.int32)


def test_a_real_ge_is_not_mixed_in(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "ge", ModuleType("ge"))
    (tmp_path / "plugin.py").write_text("import ge.onnx_plugin")
    model = NodeCase("Relu", [np.float32([1])], domain="").model()
    for use in (ge_compat.install, lambda: convert(model, plugins=[tmp_path])):
        with pytest.raises(OnnxPluginError, match="a real `ge` package is already imported"):
            use()


def test_nothing_is_installed_until_asked():
    code = "import importlib.util, onnx_plugin, sys; sys.exit(importlib.util.find_spec('ge') is not None)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
