import os
import shutil
import subprocess
import sys
import tomllib

import numpy as np
import pytest

from converters import convert
from converters.cli import main
from converters.conversion import BlockedError
from tests.samples.story import SAMPLES, Story

PACK = SAMPLES / "third_party_pack"


@pytest.fixture
def story(tmp_path):
    return Story("third_party_pack", tmp_path, plugin=None)


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder on the import path that holds what installing the sample would put there."""
    folder = tmp_path / "site"
    project = tomllib.loads((PACK / "pyproject.toml").read_text())["project"]
    shutil.copytree(PACK / "acme_pack", folder / "acme_pack", ignore=shutil.ignore_patterns("__pycache__"))
    record = folder / f"acme_pack-{project['version']}.dist-info"
    record.mkdir()
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {project['name']}\nVersion: {project['version']}\n")
    [(group, entries)] = project["entry-points"].items()
    (record / "entry_points.txt").write_text("\n".join([f"[{group}]", *map(" = ".join, entries.items())]))
    monkeypatch.syspath_prepend(folder)
    yield folder
    for name in [name for name in sys.modules if name.partition(".")[0] == "acme_pack"]:
        del sys.modules[name]


def test_without_the_pack_the_op_is_a_blocker(story):
    with pytest.raises(BlockedError, match="acme::1::Snake"):
        convert(story.folder / "model.onnx")


def test_an_installed_pack_is_found(story, site):
    report = story.convert("model.onnx", "standard.onnx")
    assert (report["converted"], report["verification"]["oracle"]) == ({"acme::1::Snake": 1}, "reference")
    y = story.run("standard.onnx", x=np.full((1, 2, 1), np.pi, np.float32))["y"]
    np.testing.assert_allclose(y.ravel(), np.tanh([np.pi + 2, np.pi]), atol=1e-6)


@pytest.mark.parametrize(
    ("code", "cause"),
    [("import acme_runtime", "acme_runtime"), ("def (", "SyntaxError"), ("raise SystemExit('no licence')", "licence")],
)
def test_a_broken_pack_is_named(story, site, capsys, code, cause):
    (site / "acme_pack/activations.py").write_text(code)
    assert main(["convert", str(story.folder / "model.onnx"), "-o", str(story.folder / "standard.onnx")]) == 1
    message = " ".join(capsys.readouterr().err.split())
    assert all(part in message for part in ("'acme'", "acme-pack 1.0.0", cause)), message
    assert not (story.folder / "standard.onnx").exists()


@pytest.mark.slow
def test_pip_installs_it(story):
    source, target = shutil.copytree(PACK, story.folder / "source"), story.folder / "site"
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", target, source], check=True)
    command = [sys.executable, "-m", "converters", "convert", "model.onnx", "-o", "out.onnx", "--require-verified"]
    subprocess.run(command, cwd=story.folder, env=os.environ | {"PYTHONPATH": str(target)}, check=True)
