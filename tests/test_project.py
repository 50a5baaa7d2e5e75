"""The layers, the public names, and the generated docs."""

import ast
import graphlib
import importlib
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from converters.testing import isolated_registry  # noqa: F401
from tests.versions import needs_onnxruntime

ROOT = Path(__file__).parent.parent
SOURCE = [path for package in ("converters", "custom_op", "onnx_plugin") for path in (ROOT / package).rglob("*.py")]

PUBLIC = {
    "converters": "OnnxPluginError Session convert verify",
    "converters.testing": "NodeCase Weight broadcastable_shapes check_custom_op check_declines check_plugin "
    "isolated_registry nodes shapes tensors",
    "custom_op": "AnnotatedArgsContext AnnotatedKernelArgs AnnotatedKernelLaunchInfo BaseCustomOp CompilePlatformInfo "
    "DataType EagerExecuteOp EagerOpExecutionContext ExpandDimsType Format HostCpuOpExecutionContext InferMetaContext "
    "OpBackend OpCompileContext Placement RuntimeAttrs Shape StorageFormat StorageShape Tensor TensorDesc "
    "TensorPlacement WorkspaceAddr clear_registered_op_impls get_compile_ctx get_compile_platform_info "
    "get_declare_launch_args_ctx get_execute_ctx get_infer_ctx get_registered_op_impl_by_descriptor_key "
    "get_registered_op_impl_dicts get_registered_op_impls numpy_kernel read_op_header register_kernel register_op "
    "register_op_impl",
    "onnx_plugin": "Builder Decline Feed Graph GraphBuilder OnnxNode OnnxPlugin Operator Tolerance Value "
    "decomposition fusion hints onnx_plugin reference refusal",
    "onnx_plugin.ge_compat": "install",
}


def imports(folder):
    for path in sorted((ROOT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((path, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{path} has a relative import"
                yield path, node.module


@pytest.mark.parametrize(
    ("package", "forbidden"),
    [("custom_op", {"onnx_plugin", "converters", "onnxruntime"}), ("onnx_plugin", {"converters", "onnxruntime"})],
)
def test_imports_go_one_way(package, forbidden):
    assert [each for each in imports(package) if each[1].partition(".")[0] in forbidden] == []


def test_packs_import_only_what_an_outside_pack_could():
    allowed = ("converters.packs", "custom_op.library")
    inner = [
        (path, module)
        for path, module in imports("converters/packs")
        if module.startswith(("converters", "custom_op.", "onnx_plugin.")) and not module.startswith(allowed)
    ]
    assert inner == [(ROOT / "converters/packs/__init__.py", "custom_op._scope")]


@pytest.mark.parametrize("package", PUBLIC)
def test_the_public_names_are_pinned_and_documented(package):
    module = importlib.import_module(package)
    assert sorted(module.__all__) == sorted(PUBLIC[package].split())
    manual = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "docs").glob("*.md"))
    assert [name for name in module.__all__ if name not in manual or not hasattr(module, name)] == []


def test_help_loads_no_heavy_library():
    program = (
        "import sys; from converters.cli import main, _COMMANDS\n"
        "assert [main([*each, '--help']) for each in [[], *([name] for name in _COMMANDS)]] == [0] * 10\n"
        "assert not {'onnx', 'onnxruntime', 'numpy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True, cwd=ROOT, capture_output=True)


@needs_onnxruntime("1.32", "the table, which lists its kernels,")
@pytest.mark.usefixtures("isolated_registry")
def test_the_op_table_is_up_to_date():
    generated = runpy.run_path(str(ROOT / "docs/make_op_table.py"))["page"]()
    assert (ROOT / "docs/ops.md").read_text(encoding="utf-8") == generated, "run `make docs`"


def test_no_modules_import_each_other_in_a_circle():
    """An import inside a function counts too. One for a type checker alone does not."""
    paths = {".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path for path in SOURCE}
    needs = {}
    for name, path in paths.items():
        tree = ast.parse(path.read_text(encoding="utf-8"))
        tree.body = [
            each for each in tree.body if not (isinstance(each, ast.If) and "TYPE_CHECKING" in ast.dump(each.test))
        ]
        needs[name] = set()
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom):
                inner = (f"{node.module}.{alias.name}" for alias in node.names)
                needs[name].update(each if each in paths else node.module for each in inner)
            elif isinstance(node, ast.Call) and "import_module" in ast.dump(node.func):
                needs[name].update(each.value for each in node.args if isinstance(each, ast.Constant))
    graphlib.TopologicalSorter(needs).prepare()
