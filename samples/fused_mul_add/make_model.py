"""Writes a model with one acme::Affine node."""

import sys

import onnx

MODEL = """
<ir_version: 8, opset_import: ["": 17, "acme": 1]>
affine (float[batch, 4] x) => (float[batch, 4] y)
<float[4] scale = {0.5, 1, 2, -1}, float[4] shift = {0, 0.25, -0.5, 1}> {
    scaled = acme.Affine <activation = "none"> (x, scale, shift)
    y = Tanh (scaled)
}
"""

onnx.save(onnx.parser.parse_model(MODEL), sys.argv[1])
