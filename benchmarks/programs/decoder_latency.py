"""decoder_latency.py SEED TURNS FUSED CONVERTED...: each model's nodes, and its CPU seconds in each turn.

A turn times one new token after 128 and a prompt of 128, on one thread and with otherwise default settings.
Where its weights happen to lie moves a model's time by some percent, so SEED varies the order of loading.
"""

import json
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

TOKENS = 128
RUNS_IN_A_TURN = {"token": 9, "prompt": 1}
# Rounding the activations to 8 bits moves a decoder's logits by a tenth, and unrelated logits have no likeness.
LEAST_LIKENESS = 0.98

seed, turns, *paths = sys.argv[1:]
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
order = np.random.default_rng(int(seed)).permutation(paths).tolist()
sessions = list(map({path: onnxruntime.InferenceSession(path, options) for path in order}.get, paths))
config = json.loads(Path(paths[0]).with_name("genai_config.json").read_text())["model"]["decoder"]

ids = np.random.default_rng(0).integers(1000, 30_000, (1, TOKENS + 1))
caches = [each.name for each in sessions[0].get_inputs() if each.name.startswith("past_key_values")]
empty = np.zeros((1, config["num_key_value_heads"], 0, config["head_size"]), np.float32)
prompt = {"input_ids": ids[:, :-1], "attention_mask": np.ones_like(ids[:, :-1])} | dict.fromkeys(caches, empty)
past = sessions[0].run([name.replace("past_key_values", "present") for name in caches], prompt)
token = {"input_ids": ids[:, -1:], "attention_mask": np.ones_like(ids)} | dict(zip(caches, past, strict=True))
feeds = {"token": token, "prompt": prompt}
for given in feeds.values():
    logits = [session.run(["logits"], given)[0].ravel() for session in sessions]
    assert np.corrcoef(logits)[0].min() > LEAST_LIKENESS, "the models give other logits"


def turn(session, kind):
    """The first run brings the model's weights back into the cache."""
    taken = []
    for _ in range(1 + RUNS_IN_A_TURN[kind]):
        start = time.process_time()
        session.run(None, feeds[kind])
        taken.append(time.process_time() - start)
    return statistics.median(taken[1:])


found = {kind: [[turn(session, kind) for session in sessions] for _ in range(int(turns))] for kind in feeds}
print(json.dumps(found | {"nodes": [len(onnx.load(path, load_external_data=False).graph.node) for path in paths]}))
