"""Packed weights are eight times their size as floats, so they must not all be unpacked at once."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

from tests.converters.verification.networks import with_weights
from tests.models import parse

LAYERS, WIDTH = 64, 2048
# In a process of its own, whose only child is onnxruntime's.
PROGRAM = f"""
import resource, sys, numpy
from converters import convert, verify
feeds = {{"v0": numpy.linspace(-1, 1, {WIDTH}, dtype="f")[None]}}
print(verify(sys.argv[1], convert(sys.argv[1]), inputs=feeds).status)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak in Linux's unit")
@pytest.mark.parametrize("opset", [17, 21])
def test_a_quantized_model_is_verified_within_twice_its_weights(tmp_path, opset):
    product = f"com.microsoft.MatMulNBits<K = {WIDTH}, N = {WIDTH}, bits = 4, block_size = 32>"
    body = " ".join(f"t{i} = {product}(v{i}, w{i}, s{i})  v{i + 1} = Tanh(t{i})" for i in range(LAYERS))
    model, rng = (
        parse(f"(float[1, {WIDTH}] v0) => (float[1, {WIDTH}] v{LAYERS}) {{ {body} }}", opset),
        np.random.default_rng(0),
    )
    for i in range(LAYERS):
        codes, scales = rng.integers(0, 256, (WIDTH, WIDTH // 32, 16), np.uint8), np.full(WIDTH**2 // 32, 0.005, "f")
        with_weights(model, **{f"w{i}": codes, f"s{i}": scales})
    onnx.save(model, path := tmp_path / "in.onnx")
    # Through a shell, since a process inherits the peak of the one that it was forked from.
    command = ["sh", "-c", '"$@"; exit $?', "sh", sys.executable, "-c", PROGRAM, path]
    status, peak = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert status == "passed"
    assert int(peak) < 2 * path.stat().st_size
