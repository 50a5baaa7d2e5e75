"""Generates text from a converted folder on plain onnxruntime. No plugin is needed: onnxruntime's ops are built in.

python make_model.py fused/model.onnx
onnx-plugin convert fused -o standard --simplify
python generate.py standard "polly "
"""

import json
import os
import sys
from pathlib import Path

import numpy as np

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime

folder, text = Path(sys.argv[1]), sys.argv[2]
vocabulary = json.loads((folder / "vocabulary.json").read_text())
session = onnxruntime.InferenceSession(folder / "model.onnx")

# The first run reads the whole prompt. Each later one reads the new letter, and finds the others in the cache.
ids = [vocabulary.index(letter) for letter in text]
key = value = np.zeros((1, 1, 0, 32), np.float32)
for _ in range(17):
    feeds = {"input_ids": np.int64([ids]), "attention_mask": np.ones((1, len(text)), np.int64)}
    logits, key, value = session.run(None, feeds | {"past_key": key, "past_value": value})
    ids = [logits[0, -1].argmax()]
    text += vocabulary[ids[0]]
print(text)
