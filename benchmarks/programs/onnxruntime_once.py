"""onnxruntime_once.py MODEL [INPUTS.npz]: without inputs, a batch of ones."""

import sys

import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession(sys.argv[1])
if sys.argv[2:]:
    feeds = dict(np.load(sys.argv[2]))
else:
    feeds = {value.name: np.ones((2, value.shape[1]), np.float32) for value in session.get_inputs()}
session.run(None, feeds)
