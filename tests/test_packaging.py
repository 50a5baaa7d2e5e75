"""The project installs and runs outside its checkout."""

import json
import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parent.parent
SAMPLE = ROOT / "samples/first_plugin"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_clean_environment_runs_the_command(tmp_path, source):
    def call(*command):
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        return subprocess.run(command, cwd=tmp_path, env=environment, check=True, stdout=subprocess.PIPE).stdout

    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        call(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT)
        [requirement] = tmp_path.glob("*.whl")
    venv.create(tmp_path / "env", with_pip=True)
    scripts = tmp_path / "env/bin"
    call(scripts / "python", "-m", "pip", "install", "--quiet", requirement)
    call(scripts / "python", SAMPLE / "make_model.py", "in.onnx")
    options = ["--plugins", SAMPLE / "acme_plugin.py", "--json", "--report", "report.html"]
    report = json.loads(call(scripts / "onnx-plugin", "convert", "in.onnx", "-o", "out.onnx", *options))
    assert report["verification"]["status"] == "passed"
    typed = {path.parent.name for path in (tmp_path / "env").glob("lib/*/site-packages/*/py.typed")}
    assert typed >= {"converters", "custom_op", "onnx_plugin"}
