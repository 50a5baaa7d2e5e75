"""Runs a converted detector on plain onnxruntime. No plugin is needed: the TensorRT pack is built in.

python make_model.py tensorrt.onnx
onnx-plugin convert tensorrt.onnx -o standard.onnx
python detect.py standard.onnx
"""

import os
import sys

import numpy as np

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime

COLOURS = ("red", "green", "blue")

images = np.zeros((3, 3, 64, 64), np.float32)  # The last one stays black.
images[0, 0, 8:24, 4:20] = 1
images[0, 2, 40:56, 36:52] = 0.8
images[1, 1, 20:36, 28:44] = 0.9

count, boxes, scores, classes = onnxruntime.InferenceSession(sys.argv[1]).run(None, {"image": images})
for image, (found,) in enumerate(count):
    print(f"image {image}: {found} found")
    for box, score, colour in zip(boxes[image, :found], scores[image], classes[image], strict=False):
        print(f"  {COLOURS[colour]} at {box.round().astype(int).tolist()}, score {score:.2f}")
