"""Writes a small int4 decoder, fused as onnxruntime-genai's builder writes one. Usage: make_model.py FOLDER/model.onnx

It is a parrot: each new letter is the one six places before. The weights are set by formula, not trained. Its
vocabulary goes beside it, as a tokenizer would.
"""

import json
import string
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

LETTERS, WIDTH, POSITIONS, PERIOD = " " + string.ascii_lowercase, 32, 64, 6

model = onnx.parser.parse_model("""
<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
parrot (int64[batch, length] input_ids, int64[batch, total] attention_mask,
        float[batch, 1, past, 32] past_key, float[batch, 1, past, 32] past_value)
    => (float[batch, length, 27] logits,
        float[batch, 1, total, 32] present_key, float[batch, 1, total, 32] present_value)
<int64[1] ones = {1}, int64 one = {1}> {
    counts = ReduceSum<keepdims = 0>(attention_mask, ones)
    ends = Sub(counts, ones)
    last = Cast<to = 6>(ends)
    sizes = Shape(attention_mask)
    size = Gather(sizes, one)
    total = Cast<to = 6>(size)
    tokens = Gather(embeddings, input_ids)
    [norm] x = SimplifiedLayerNormalization<axis = -1>(tokens, gain)
    [qkv] qkv = com.microsoft.MatMulNBits<K = 32, N = 128, bits = 4, block_size = 32>(x, qkv_codes, qkv_scales)
    [attention] heard, present_key, present_value = com.microsoft.GroupQueryAttention<
        num_heads = 2, kv_num_heads = 1, do_rotary = 1
    >(qkv, "", "", past_key, past_value, last, total, cos, sin)
    [mix] mixed = com.microsoft.MatMulNBits<K = 64, N = 32, bits = 4, block_size = 32>(heard, mix_codes, mix_scales)
    [last_norm] y = com.microsoft.SkipSimplifiedLayerNormalization(tokens, mixed, gain)
    [head] logits = com.microsoft.MatMulNBits<K = 32, N = 27, bits = 4, block_size = 32>(y, head_codes, head_scales)
}
""")


def int4(name, rows):
    """Each block of these rows has one magnitude, so the codes 7, 8 and 9 hold it exactly."""
    blocks = rows.reshape(len(rows), -1, 32)
    codes = np.uint8(8 + np.sign(blocks))
    packed = codes[..., ::2] | codes[..., 1::2] << 4
    return {f"{name}_codes": packed, f"{name}_scales": np.float32(np.abs(blocks).max(axis=2))}


# A token has a channel for its letter, and the last one is always on. Queries and keys read only that, so they differ
# by their rotation alone. The query starts turned back, and meets the key of the letter to repeat.
letters, always = np.eye(len(LETTERS), WIDTH), np.eye(WIDTH)[-1]
speeds = np.pi * (np.arange(WIDTH // 2) + 0.5) / (WIDTH // 2)
query, key = (np.outer([np.cos(turn), np.sin(turn)], always) / 2 for turn in ((1 - PERIOD) * speeds, 0 * speeds))
turns = np.outer(np.arange(POSITIONS), speeds)
floats = {"embeddings": letters + always, "gain": np.ones(WIDTH), "cos": np.cos(turns), "sin": np.sin(turns)}
weights = {name: np.float32(array) for name, array in floats.items()}
weights |= int4("qkv", np.vstack([query, query, key, np.eye(WIDTH)]))
weights |= int4("mix", np.hstack([np.eye(WIDTH)] * 2)) | int4("head", letters)
model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())

path = Path(sys.argv[1])
path.parent.mkdir(parents=True, exist_ok=True)
onnx.save(model, path)
path.with_name("vocabulary.json").write_text(json.dumps(list(LETTERS)))
