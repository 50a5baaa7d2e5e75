"""Writes a model with the op that this pack converts. Usage: make_model.py OUT.onnx"""

import sys

import onnx

MODEL = """
<ir_version: 8, opset_import: ["": 17, "acme": 1]>
vocoder (float[batch, 2, time] x) => (float[batch, 2, time] y)
<float[2, 1] frequency = {0.5, 2}> {
    active = acme.Snake (x, frequency)
    y = Tanh (active)
}
"""

onnx.save(onnx.parser.parse_model(MODEL), sys.argv[1])
