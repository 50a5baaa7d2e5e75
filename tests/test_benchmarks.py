"""The benchmarks run, at a size where their figures mean nothing."""

import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.measure import Bench, CannotRun
from benchmarks.rows import ROWS

SMOLLM = {"decoder-int4": "int4", "decoder-float": "fp32", "decoder-variants": "int4-*", "decoder-verify": "int4"}


def test_a_failed_process_gives_no_figure(tmp_path):
    with pytest.raises(CannotRun, match="exited with 1:\nbroken"):
        Bench(tmp_path, scale=1, repeat=1).compare({"fails": [sys.executable, "-c", "raise SystemExit('broken')"]})


@pytest.mark.slow
@pytest.mark.parametrize("row", ROWS)
def test_each_row_runs_and_leaves_nothing(row, tmp_path, request):
    if "MiniLM" in ROWS[row].__doc__:
        request.getfixturevalue("full_models")
    if row in SMOLLM:
        folder, needed = request.getfixturevalue("language_models"), SMOLLM[row]
        if not any(folder.glob(f"{needed}/model.onnx")):
            pytest.skip(f"it needs {needed}/model.onnx among the language models (see docs/performance.md)")
    if row == "nodes":
        pytest.importorskip("onnxscript")
    command = [sys.executable, "-m", "benchmarks", row, "--scale", "0.002", "--repeat", "1", "--folder", tmp_path]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "(target: " in done.stdout
    assert not any(tmp_path.iterdir())
