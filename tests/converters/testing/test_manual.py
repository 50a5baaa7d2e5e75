"""Runs the code of the tutorial and of the page on testing, as a reader would."""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from converters.cli import main
from converters.testing import isolated_registry  # noqa: F401

DOCS = Path(__file__).parents[3] / "docs"


def blocks(page):
    """Each code block's language and text, with the last file name mentioned before it."""
    text = (DOCS / page).read_text(encoding="utf-8")
    for match in re.finditer(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        names = re.findall(r"as `(\S+\.py)`:", text[: match.start()])
        yield match[1], match[2], names[-1] if names else None


def run(command, capsys):
    program, *arguments = shlex.split(command)
    if program == "pytest":
        done = subprocess.run([sys.executable, "-m", "pytest", *arguments], capture_output=True, text=True)
        return done.returncode, done.stdout
    status = main(arguments) if program == "onnx-plugin" else runpy.run_path(arguments[0]) and 0
    return status, "".join(capsys.readouterr())


def test_the_tutorial(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    history = []
    for language, text, file in blocks("tutorial.md"):
        if language == "python":
            Path(file).write_text(text)
        elif language == "diff":
            old, new = (line[1:] for line in text.splitlines())
            Path(file).write_text(Path(file).read_text().replace(old, new))
        else:
            for command, *shown in (step.splitlines() for step in re.split(r"(?m)^\$ ", text)[1:]):
                status, printed = run(command, capsys)
                for line in shown:
                    assert re.search(".*".join(map(re.escape, line.split("..."))), printed), (command, line, printed)
                history.append((status, Path("standard.onnx").exists()))
    assert [status for status, _ in history] == [0, 1, 0, 1, 1, 1, 0, 0, 0, 0]
    assert [written for _, written in history] == [False] * 8 + [True] * 2


@pytest.mark.usefixtures("isolated_registry")
@pytest.mark.parametrize(
    ("name", "fixtures"), [("test_bias_gelu", []), ("test_fused_mul_add", []), ("test_double", [None])]
)
def test_the_examples_on_testing(name, fixtures):
    [code] = [text for _, text, _ in blocks("testing.md") if f"def {name}(" in text]
    exec(code, names := {"__name__": "example"})
    names[name](*fixtures)
