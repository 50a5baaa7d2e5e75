"""Where plugins come from, and who wins."""

import sys

import pytest

from converters import OnnxPluginError, convert
from converters.packs import load_packs
from converters.testing import isolated_registry  # noqa: F401
from onnx_plugin import registry
from tests.models import op_types, parse

pytestmark = pytest.mark.usefixtures("isolated_registry")

MODEL = parse("(float[4] x) => (float[4] y) { y = acme.Op(x) }")


def write(path, target="Relu", source="Op", domain="acme", before=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        f"{before}from onnx_plugin import decomposition\n"
        f"@decomposition(source={source!r}, domain={domain!r})\n"
        f"def convert(op, x):\n    return op.{target}(x)\n"
    )
    return path


def result_of(*plugins):
    return op_types(convert(MODEL, plugins=plugins).model)


def test_one_calls_plugins_do_not_leak(tmp_path):
    path = write(tmp_path / "mine.py")
    assert result_of(path) == result_of(path, tmp_path) == ["Relu"]
    load_packs()
    assert registry.get_registered_onnx_plugins() == []
    with pytest.raises(OnnxPluginError, match="no plugin claims it"):
        result_of()
    assert result_of(write(path, "Tanh")) == ["Tanh"]


def test_a_module_and_the_environment(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(write(tmp_path / "site" / "plugin_module.py").parent)
    assert result_of("plugin_module") == result_of("plugin_module") == ["Relu"]
    del sys.modules["plugin_module"]
    for target in ("Tanh", "Neg"):
        monkeypatch.setenv("ASCEND_CUSTOM_OPP_PATH", str(write(tmp_path / target / "a.py", target).parent))
        assert result_of() == [target]


def test_siblings_of_one_name_stay_apart(tmp_path):
    for target in ("Tanh", "Neg", "Tanh"):
        write(tmp_path / target / "_common.py", target)
        (tmp_path / target / "a.py").write_text("import _common\n")
        assert result_of(tmp_path / target) == [target]


@pytest.mark.parametrize("importer", ["a.py", "z.py"])
def test_a_sibling_that_is_also_scanned_runs_once(tmp_path, importer):
    write(tmp_path / "middle.py")
    (tmp_path / importer).write_text("import middle\n")
    assert result_of(tmp_path) == ["Relu"]


@pytest.mark.parametrize("importer", ["a.py", "z.py"])
def test_an_edit_reaches_the_files_that_import_it(tmp_path, importer):
    (tmp_path / importer).write_text("import edited\n")
    for target in ("Relu", "Tanh"):
        write(tmp_path / "edited.py", target)
        assert result_of(tmp_path) == [target]


def test_an_empty_path_is_not_the_current_folder():
    with pytest.raises(OnnxPluginError, match="empty"):
        result_of("")


def test_a_package_with_relative_imports(tmp_path):
    write(tmp_path / "relative_pack" / "ops.py", before="from . import GAIN\n")
    (tmp_path / "relative_pack" / "__init__.py").write_text("GAIN = 2\n")
    assert result_of(tmp_path / "relative_pack") == ["Relu"]


def test_a_bom_and_crlf(tmp_path):
    path = write(tmp_path / "windows file é.py")
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert result_of(path) == ["Relu"]


def test_a_clash_names_both_files(tmp_path):
    with pytest.raises(OnnxPluginError, match=r"acme::.*::Op.*one\.py:2.*two\.py:2"):
        result_of(write(tmp_path / "one.py"), write(tmp_path / "two.py"))


def test_a_users_plugin_wins_over_a_pack(tmp_path):
    path = write(tmp_path / "mine.py", source="Gelu", domain="com.microsoft")
    result = convert(parse("(float[4] x) => (float[4] y) { y = com.microsoft.Gelu(x) }"), plugins=[path])
    use = result.report.plugins["com.microsoft::1::Gelu"]
    assert (op_types(result.model), use.plugin, use.builtin) == (["Relu"], "mine.py:2", False)
    assert use.overrides.startswith("activations.py:")


@pytest.mark.parametrize(
    ("line", "cause"), [("import no_such_module", "ModuleNotFoundError"), ("def (", "SyntaxError")]
)
def test_a_broken_file_is_named_with_its_line(tmp_path, line, cause):
    with pytest.raises(OnnxPluginError, match=rf"broken\.py:2: {cause}"):
        result_of(write(tmp_path / "broken.py", before=f"\n{line}\n"))


def test_a_packages_own_file_runs_and_goes_by_the_packages_name(tmp_path):
    write(tmp_path / "my_pack" / "__init__.py", "Tanh")
    result = convert(MODEL, plugins=[tmp_path / "my_pack"])
    assert (op_types(result.model), result.report.plugins["acme::1::Op"].plugin) == (["Tanh"], "my_pack/__init__.py:2")


def install(name, site, monkeypatch):
    (info := site / f"{name}-1.0.dist-info").mkdir()
    (info / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[onnx_plugin.plugins]\nmine = {name}\n")
    monkeypatch.syspath_prepend(site)


def test_an_installed_packs_fusions_run_only_when_it_is_named(tmp_path, monkeypatch):
    (tmp_path / "fusing_pack.py").write_text(
        "from onnx_plugin import fusion\n"
        "@fusion\ndef twice(op, x):\n    return op.Relu(op.Relu(x))\n"
        "@twice.replacement\ndef _(op, x):\n    return op.Relu(x)\n"
    )
    install("fusing_pack", tmp_path, monkeypatch)
    model = parse("(float[4] x) => (float[4] y) { t = Relu(x)  y = Relu(t) }")
    found = [op_types(convert(model, plugins=plugins).model) for plugins in ([], ["fusing_pack"], [])]
    del sys.modules["fusing_pack"]
    assert found == [["Relu", "Relu"], ["Relu"], ["Relu", "Relu"]]


def test_an_installed_pack_is_named(tmp_path, monkeypatch):
    write(tmp_path / "installed_pack" / "__init__.py")
    install("installed_pack", tmp_path, monkeypatch)
    use = convert(MODEL).report.to_dict()["plugins"]["acme::1::Op"]
    del sys.modules["installed_pack"]
    assert (use["plugin"], use["pack"]) == ("installed_pack/__init__.py:2", "installed_pack")


def test_a_folder_looks_at_each_module_a_bounded_number_of_times(tmp_path, monkeypatch):
    looks = []

    class Watched:
        @property
        def __dict__(self):
            looks.append(1)
            return {}

    for number in range(60):
        write(tmp_path / f"file{number}.py", source=f"Op{number or ''}")
    monkeypatch.setitem(sys.modules, "watched", Watched())
    assert result_of(tmp_path) == ["Relu"]
    assert len(looks) < 10


@pytest.mark.parametrize(
    ("node", "hint"),
    [
        ("acme.BiasGelu", "a plugin for BiasGelu exists for domain 'com.microsoft'"),
        ("acme.Softmax", "ONNX has an op of this name in domain 'ai.onnx'"),
        ("com.microsoft.BiasGeLU2", "The nearest known op is com.microsoft::BiasGelu"),
        ("acme.layer_normalization", "The nearest known op is ai.onnx::LayerNormalization"),
    ],
)
def test_an_unclaimed_op_is_told_the_nearest_known_one(node, hint):
    with pytest.raises(OnnxPluginError, match=hint):
        convert(parse(f"(float[4] x) => (float[4] y) {{ y = {node}(x) }}"))
