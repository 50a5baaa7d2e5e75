"""Writes a small model with two ops of the vendor `acme` and one of onnxruntime's.

python make_model.py vendor.onnx
onnx-plugin convert vendor.onnx -o standard.onnx --plugins acme_plugin.py
"""

import sys

import numpy as np
import onnx
from onnx import numpy_helper

model = onnx.parser.parse_model("""
<ir_version: 8, opset_import: ["": 17, "acme": 1, "com.microsoft": 1]>
block (float[batch, tokens, 16] x) => (float[batch, tokens, 16] y) {
    [project] projected = MatMul(x, weight)
    [gelu] activated = com.microsoft.BiasGelu(projected, bias)
    [leak] leaked = acme.Leak<slope = 0.1>(activated)
    [norm] y = acme.AddNorm<epsilon = 0.001>(leaked, x, gamma)
}
""")
rng = np.random.default_rng(0)
for name, shape in {"weight": (16, 16), "bias": (16,), "gamma": (16,)}.items():
    model.graph.initializer.append(numpy_helper.from_array(rng.normal(size=shape).astype(np.float32), name))
onnx.save(model, sys.argv[1])
