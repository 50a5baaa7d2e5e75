"""Runs a sample as its docstring tells it, in a temporary folder."""

import json
import runpy
import sys
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from unittest import mock

import numpy as np
import onnx

from converters.cli import main

SAMPLES = Path(__file__).parents[2] / "samples"


class Story:
    def __init__(self, sample, folder, plugin="plugin.py"):
        self.folder = folder
        self.plugins = ["--plugins", SAMPLES / sample / plugin] if plugin else []
        with mock.patch.object(sys, "argv", ["make_model.py", str(folder / "model.onnx")]):
            runpy.run_path(str(SAMPLES / sample / "make_model.py"), run_name="__main__")

    def convert(self, source, output, *flags):
        """The report of a conversion that must pass verification."""
        report = self._command("convert", self.folder / source, "-o", self.folder / output, *flags)
        assert report["verification"]["status"] == "passed"
        return report

    def run(self, model, **feeds):
        np.savez(self.folder / "in.npz", **feeds)
        self._command("run", self.folder / model, "--inputs", self.folder / "in.npz", "-o", self.folder / "out.npz")
        with np.load(self.folder / "out.npz") as outputs:
            return dict(outputs)

    def custom_ops(self, model):
        return [node.op_type for node in onnx.load(self.folder / model).graph.node if node.domain]

    def _command(self, *arguments):
        with redirect_stdout(StringIO()) as printed:
            status = main([*map(str, (*arguments, *self.plugins)), "--json"])
        assert status == 0, printed.getvalue()
        return json.loads(printed.getvalue())
