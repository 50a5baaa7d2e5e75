"""Writes a model with onnxruntime's QuickGelu between two standard ops."""

import sys

import onnx

MODEL = """
<ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]>
layer (float[batch, 2] x) => (float[batch, 3] y)
<float[2, 3] weight = {1, -0.5, 2, 0.25, 1.5, -1}> {
    hidden = MatMul (x, weight)
    active = com.microsoft.QuickGelu <alpha = 1.5> (hidden)
    y = Softmax (active)
}
"""

onnx.save(onnx.parser.parse_model(MODEL), sys.argv[1])
