"""Writes one layer of a transformer as PyTorch exports it at opset 11, with everything spelt out."""

import sys

import numpy as np
import onnx

MODEL = """
<ir_version: 6, opset_import: ["": 11]>
layer (float[batch, length, 16] x) => (float[batch, length, 16] y)
<float two = {2}, float epsilon = {1e-12}, float root2 = {1.4142135}, float one = {1}, float half = {0.5}> {
    keys = Transpose <perm = [0, 2, 1]> (x)
    scores = MatMul (x, keys)
    shares = Softmax <axis = 2> (scores)
    mixed = MatMul (shares, x)
    wide = MatMul (mixed, up)
    hidden = Add (up_bias, wide)
    scaled = Div (hidden, root2)
    curve = Erf (scaled)
    gate = Add (curve, one)
    gated = Mul (hidden, gate)
    active = Mul (gated, half)
    narrow = MatMul (active, down)
    update = Add (down_bias, narrow)
    total = Add (update, x)
    mean = ReduceMean <axes = [-1]> (total)
    centred = Sub (total, mean)
    squares = Pow (centred, two)
    variance = ReduceMean <axes = [-1]> (squares)
    padded = Add (variance, epsilon)
    deviation = Sqrt (padded)
    normalized = Div (centred, deviation)
    stretched = Mul (normalized, gamma)
    y = Add (stretched, beta)
}
"""
WEIGHTS = {"up": (16, 32), "up_bias": (32,), "down": (32, 16), "down_bias": (16,), "gamma": (16,), "beta": (16,)}

model, rng = onnx.parser.parse_model(MODEL), np.random.default_rng(0)
for name, shape in WEIGHTS.items():
    model.graph.initializer.append(onnx.numpy_helper.from_array(rng.standard_normal(shape, np.float32) / 4, name))
onnx.save(model, sys.argv[1])
