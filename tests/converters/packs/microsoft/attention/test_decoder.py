"""A small Llama-style decoder, laid out as the GenAI model builder writes one, generating through its cache."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

from converters import convert, verify
from tests.converters.packs.microsoft.releases import IS_CURRENT, current_row, needs_current

VOCABULARY, HIDDEN, HEADS, KV_HEADS, HEAD, LAYERS, BLOCK, POSITIONS = 96, 64, 4, 2, 16, 2, 32, 64
CACHES = [f"{layer}.{part}" for layer in range(LAYERS) for part in ("key", "value")]


class Decoder:
    def __init__(self, fused_rotary):
        self.rng, self.nodes, self.weights, self.fused_rotary = np.random.default_rng(3), [], [], fused_rotary

    def weight(self, array):
        self.weights.append(numpy_helper.from_array(np.asarray(array), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def node(self, op_type, *inputs, outputs=("?",), domain="com.microsoft", **attrs):
        names = [f"v{len(self.nodes)}_{i}" if name == "?" else name for i, name in enumerate(outputs)]
        self.nodes.append(
            helper.make_node(op_type, inputs, names, f"{op_type}_{len(self.nodes)}", domain=domain, **attrs)
        )
        return names[0] if len(names) == 1 else names

    def four_bits(self, shape, rows, columns, scale):
        scales = self.rng.uniform(0.5, 1.5, (rows, columns // BLOCK)).astype(np.float32) * scale
        # Codes from 1 to 15 have a mean at the zero point; a common offset would make every step pick one token.
        low, high = self.rng.integers(1, 16, (2, *shape), np.uint8)
        return self.weight(low | high << 4), self.weight(scales)

    def linear(self, x, k, n, outputs=("?",)):
        weights = self.four_bits((n, k // BLOCK, BLOCK // 2), n, k, 0.3 * k**-0.5)
        return self.node("MatMulNBits", x, *weights, outputs=outputs, K=k, N=n, bits=4, block_size=BLOCK)

    def gain(self):
        return self.weight(self.rng.uniform(-1.5, 1.5, HIDDEN).astype(np.float32))

    def add_and_norm(self, residual, x):
        outputs = self.node("SkipSimplifiedLayerNormalization", residual, x, self.gain(), outputs=["?", "", "", "?"])
        return outputs[0], outputs[3]

    def attention(self, layer, x, lengths, angles):
        q, k, v = (self.linear(x, HIDDEN, heads * HEAD) for heads in (HEADS, KV_HEADS, KV_HEADS))
        if not self.fused_rotary:
            q, k = (self.node("RotaryEmbedding", each, "position_ids", *angles) for each in (q, k))
        y, _, _ = self.node(
            "GroupQueryAttention",
            *(q, k, v, f"past.{layer}.key", f"past.{layer}.value", *lengths, *(angles if self.fused_rotary else [])),
            outputs=["?", f"present.{layer}.key", f"present.{layer}.value"],
            num_heads=HEADS,
            kv_num_heads=KV_HEADS,
            do_rotary=int(self.fused_rotary),
            local_window_size=6 if layer and IS_CURRENT else -1,  # Older kernels see one key more.
        )
        return self.linear(y, HIDDEN, HIDDEN)

    def feed_forward(self, x):
        gate, up = self.linear(x, HIDDEN, 2 * HIDDEN), self.linear(x, HIDDEN, 2 * HIDDEN)
        swish = self.node("Mul", gate, self.node("Sigmoid", gate, domain=""), domain="")
        return self.linear(self.node("Mul", swish, up, domain=""), 2 * HIDDEN, HIDDEN)

    def lengths(self):
        counts = self.node("ReduceSum", "attention_mask", self.weight([1]), domain="")
        total = self.node("Gather", self.node("Shape", "attention_mask", domain=""), self.weight(1), domain="")
        last = self.node("Sub", counts, self.weight([1]), domain="")
        return [self.node("Cast", each, to=TensorProto.INT32, domain="") for each in (last, total)]

    def build(self, opset):
        turns = np.outer(np.arange(POSITIONS), 100.0 ** -np.linspace(0, 1, HEAD // 2)).astype(np.float32)
        lengths, angles = self.lengths(), [self.weight(np.cos(turns)), self.weight(np.sin(turns))]
        table, scales = self.four_bits((VOCABULARY, HIDDEN // 2), VOCABULARY, HIDDEN, 0.3)
        residual = self.node("GatherBlockQuantized", table, "input_ids", scales, bits=4, block_size=BLOCK)
        x = self.node("SimplifiedLayerNormalization", residual, self.gain(), domain="", axis=-1)
        for layer in range(LAYERS):
            x, residual = self.add_and_norm(residual, self.attention(layer, x, lengths, angles))
            x, residual = self.add_and_norm(residual, self.feed_forward(x))
        self.linear(x, HIDDEN, VOCABULARY, outputs=["logits"])

        declare, tokens = helper.make_tensor_value_info, ["input_ids", *["position_ids"] * (not self.fused_rotary)]
        inputs = [declare(name, TensorProto.INT64, ["batch", "length"]) for name in tokens]
        inputs.append(declare("attention_mask", TensorProto.INT64, ["batch", "total"]))
        inputs += [declare(f"past.{name}", TensorProto.FLOAT, ["batch", KV_HEADS, "past", HEAD]) for name in CACHES]
        outputs = [declare("logits", TensorProto.FLOAT, ["batch", "length", VOCABULARY])]
        outputs += [
            declare(f"present.{name}", TensorProto.FLOAT, ["batch", KV_HEADS, "total", HEAD]) for name in CACHES
        ]
        imports = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
        graph = helper.make_graph(self.nodes, "decoder", inputs, outputs, self.weights)
        return helper.make_model(graph, opset_imports=imports, ir_version=11)


def generate(model, buffer_rows):
    """16 greedy tokens for each of two right-padded prompts. With `buffer_rows` the cache has a fixed size."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    ids, lengths = np.array([[5, 17, 80, 2, 41], [63, 9, 30, 0, 0]]), np.array([5, 3])
    positions, last = np.tile(np.arange(5), (2, 1)), lengths - 1
    caches, tokens = [np.zeros((2, KV_HEADS, buffer_rows, HEAD), np.float32)] * len(CACHES), []
    for _ in range(16):
        mask = (np.arange(lengths.max()) < lengths[:, None]).astype(np.int64)
        feeds = {"input_ids": ids, "position_ids": positions, "attention_mask": mask}
        feeds |= {f"past.{name}": cache for name, cache in zip(CACHES, caches, strict=True)}
        logits, *caches = session.run(None, {each.name: feeds[each.name] for each in model.graph.input})
        tokens.append(logits[[0, 1], last].argmax(axis=-1))
        ids, positions, last, lengths = tokens[-1][:, None], lengths[:, None], 0, lengths + 1
    return np.array(tokens).T


@pytest.mark.parametrize(
    ("opset", "fused_rotary"),
    [(14, False), (21, True), current_row("a standard Attention that groups heads rightly", 23, False)],
)
@pytest.mark.parametrize("simplify", [False, True])
def test_greedy_tokens_are_the_same_after_conversion(opset, fused_rotary, simplify):
    original = Decoder(fused_rotary).build(opset)
    converted = convert(original, simplify=simplify).model
    onnx.checker.check_model(converted, full_check=True)
    assert {node.domain for node in converted.graph.node} == {""}
    assert not {"If", "Loop"} & {node.op_type for node in converted.graph.node}
    for buffer_rows in (0, 32):
        expected = generate(original, buffer_rows)
        assert len(np.unique(expected)) > 12
        np.testing.assert_array_equal(generate(converted, buffer_rows), expected)


@needs_current("a padded prompt, whose padding older kernels let attend to unset rows,")
@pytest.mark.parametrize("fused_rotary", [False, True])
@pytest.mark.parametrize("simplify", [False, True])
def test_a_decoder_verifies_with_generated_inputs(fused_rotary, simplify):
    original = Decoder(fused_rotary).build(21)
    assert verify(original, convert(original, simplify=simplify)).status == "passed"
