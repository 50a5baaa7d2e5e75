"""Writes a small detector, as exported for TensorRT: it ends in EfficientNMS_TRT. Usage: make_model.py OUT.onnx

It finds red, green and blue squares of 16 pixels in a 64 x 64 image. The weights are set by formula, not trained.
"""

import sys

import numpy as np
import onnx
from onnx import numpy_helper

SIDE, WINDOW, STRIDE = 64, 16, 4

model = onnx.parser.parse_model("""
<ir_version: 8, opset_import: ["": 17, "TRT": 1]>
detector (float[batch, 3, 64, 64] image)
    => (int32[batch, 1] count, float[batch, 10, 4] boxes, float[batch, 10] scores, int32[batch, 10] classes)
<float black = {0}, float white = {1}, int64[3] rows = {0, 7, -1}, int64[2] parts = {4, 3}> {
    pixels = Clip(image, black, white)
    [head] maps = Conv<strides = [4, 4]>(pixels, weight, bias)
    flat = Reshape(maps, rows)
    cells = Transpose<perm = [0, 2, 1]>(flat)
    offsets, logits = Split<axis = 2>(cells, parts)
    [nms] count, boxes, scores, classes = TRT.EfficientNMS_TRT<
        box_coding = 1, score_activation = 1, score_threshold = 0.5, iou_threshold = 0.3,
        max_output_boxes = 10, background_class = -1, plugin_version = "1"
    >(offsets, logits, anchors)
}
""")

# Each window gives four offsets, which move its anchor towards the light in it, and a logit per colour.
weight = np.zeros((7, 3, WINDOW, WINDOW))
ramp = 3 * ((np.arange(WINDOW) + 0.5) / WINDOW - 0.5)
weight[0], weight[1] = ramp, ramp[:, None]
weight[4:] = 6 * np.eye(3)[:, :, None, None]
centres = np.arange(WINDOW / 2, SIDE - WINDOW / 2 + 1, STRIDE)
weights = {
    "weight": weight / WINDOW**2,
    "bias": [0, 0, 0, 0, -2, -2, -2],
    "anchors": [[(x, y, WINDOW, WINDOW) for y in centres for x in centres]],
}
model.graph.initializer.extend(numpy_helper.from_array(np.float32(array), name) for name, array in weights.items())
onnx.save(model, sys.argv[1])
