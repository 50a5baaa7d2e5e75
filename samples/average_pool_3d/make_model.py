"""Writes a model that pools a video in 3-D, and then the mean of its frames in 2-D."""

import sys

import onnx

MODEL = """
<ir_version: 8, opset_import: ["": 17]>
pooling (float[batch, 3, 8, 12, 12] video) => (float[batch, 3, 3, 3] features) {
    clips = AveragePool <kernel_shape = [2, 3, 3], strides = [2, 2, 2], pads = [0, 1, 2, 1, 0, 0]> (video)
    frame = ReduceMean <axes = [2], keepdims = 0> (clips)
    features = AveragePool <kernel_shape = [2, 2], strides = [2, 2]> (frame)
}
"""

onnx.save(onnx.parser.parse_model(MODEL), sys.argv[1])
