"""latency.py [--quantized] TURNS FUSED CONVERTED [PLUGIN]: each session's wall and CPU seconds for 128 tokens, by turn.

With a plugin, CONVERTED runs in a `Session`. Everything has its default settings, but quantized models get one thread.
For those, a third session runs CONVERTED without rounding its activations.
"""

import json
import statistics
import sys
import time

import numpy as np
import onnxruntime

from converters import Session

RUNS_IN_A_BLOCK = 5

is_quantized = sys.argv[1] == "--quantized"
turns, fused, converted, *plugins = sys.argv[1 + is_quantized :]
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = int(is_quantized)
sessions = [
    onnxruntime.InferenceSession(fused, options),
    Session(converted, plugins=plugins) if plugins else onnxruntime.InferenceSession(converted, options),
]
ids = np.random.default_rng(0).integers(1000, 30_000, (1, 128))
feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
expected, actual = (session.run(None, feeds)[0] for session in sessions)
if is_quantized:  # onnxruntime then rounds the activations to 8 bits
    assert np.corrcoef(actual.ravel(), expected.ravel())[0, 1] > 0.995, "the models give other results"
    options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
    sessions.append(onnxruntime.InferenceSession(converted, options))
else:
    np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-4 * np.abs(expected).max())


def block(session):
    """The median wall and CPU seconds of a few runs."""
    time.sleep(0.1)  # After a run, the other session's threads go on spinning for a while.
    session.run(None, feeds)
    taken = []
    for _ in range(RUNS_IN_A_BLOCK):
        wall, cpu = time.perf_counter(), time.process_time()
        session.run(None, feeds)
        taken.append((time.perf_counter() - wall, time.process_time() - cpu))
    return [statistics.median(column) for column in zip(*taken, strict=True)]


print(json.dumps([[block(session) for session in sessions] for _ in range(int(turns))]))
