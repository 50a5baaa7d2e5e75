import os
import sys

import pytest

from custom_op import _bridge, get_registered_op_impls
from custom_op.bootstrap import ENV_PY_CUSTOM_OP_PATH, load_custom_op_plugins
from onnx_plugin.bootstrap import ENV_PY_ONNX_PLUGIN_PATH, load_onnx_plugins
from onnx_plugin.registry import get_registered_onnx_plugins

BOTH_KINDS = """
from ge.custom_op import numpy_kernel
from ge.onnx_plugin import onnx_plugin

numpy_kernel(op_type={0!r})(lambda: None)
onnx_plugin(source={0!r}, domain="d", opsets=[1], target="T").parse_node(lambda node, target: None)
"""
LOADERS = [(load_custom_op_plugins, "custom op"), (load_onnx_plugins, "ONNX Plugin")]


@pytest.fixture
def listed(monkeypatch, tmp_path):
    def listed(files, *paths):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        monkeypatch.setenv("ASCEND_CUSTOM_OPP_PATH", os.pathsep.join(["", *(f" {tmp_path / path} " for path in paths)]))

    yield listed
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


def registered():
    kernels = [found.op_type for found in get_registered_op_impls()]
    assert kernels == [found.source for found in get_registered_onnx_plugins()]
    return kernels


def test_the_variable():
    assert ENV_PY_CUSTOM_OP_PATH == ENV_PY_ONNX_PLUGIN_PATH == "ASCEND_CUSTOM_OPP_PATH"
    assert load_custom_op_plugins() == load_onnx_plugins() == []


def test_a_folder_is_read_one_level_deep_in_name_order(listed):
    files = {
        "onnx_plugin.py": "from _shared import NAME\n" + BOTH_KINDS.format("C"),
        "a.py": BOTH_KINDS.format("A"),
        "b_package/__init__.py": BOTH_KINDS.format("B"),
        "_shared.py": "NAME = 1",
        **dict.fromkeys(["_skipped.py", "deeper/file.py", "notes.txt"], "raise AssertionError"),
    }
    listed(files, ".")
    search_path = list(sys.path)
    first, package, _ = modules = load_custom_op_plugins()
    assert (first.__name__.rpartition("_")[0], package.__name__) == ("_ge_py_custom_op_a", "b_package")
    assert load_onnx_plugins() == modules
    assert (registered(), sys.path) == (["A", "B", "C"], search_path)
    assert hasattr(sys.modules["onnx_plugin"], "decomposition")


@pytest.mark.parametrize(
    ("file", "real", "link"), [("a.py", "a.py", "link.py"), ("pack/__init__.py", "pack", "pack_link")]
)
def test_a_file_runs_once_under_any_name(listed, tmp_path, file, real, link):
    listed({file: BOTH_KINDS.format("A")}, ".", ".")
    (tmp_path / link).symlink_to(tmp_path / real)
    assert len(load_onnx_plugins()) == 1
    assert registered() == ["A"]


def test_a_forgotten_module_loads_again(listed):
    listed({"a.py": ""}, "a.py")
    [first] = load_custom_op_plugins()
    _bridge.clear_loaded_op_impl_modules()
    [second] = load_onnx_plugins()
    assert second is not first
    assert second.__name__.startswith("_ge_py_onnx_plugin_a_")


@pytest.mark.parametrize(("load", "kind"), LOADERS)
@pytest.mark.parametrize(
    ("path", "error", "message"),
    [
        ("missing.py", FileNotFoundError, "python {} path does not exist"),
        ("notes.txt", ValueError, "notes.txt"),
        ("lonely.py", ModuleNotFoundError, "lonely_sibling"),
    ],
)
def test_bad_paths(listed, load, kind, path, error, message):
    listed({"notes.txt": "", "lonely.py": "import lonely_sibling", "lonely_sibling.py": ""}, path)
    with pytest.raises(error, match=message.format(kind)):
        load()


def test_a_clash_names_both_files(listed):
    source = "from custom_op import numpy_kernel\nnumpy_kernel(op_type='Op')(lambda: None)"
    listed({"one.py": source, "two.py": source}, ".")
    with pytest.raises(ValueError, match=r"one\.py:2.*two\.py:2"):
        load_custom_op_plugins()
