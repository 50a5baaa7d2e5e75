"""make_decoder.py PATH BYTES: a decoder with random int4 weights, fused as onnxruntime-genai's builder writes them.

At 4 GB it has the sizes of a model of eight billion parameters. Its last product is tied to the embeddings.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

BLOCK, HEAD, POSITIONS = 32, 64, 2048
FULL_BYTES, FULL_WIDTH = 4 << 30, 4096
RNG = np.random.default_rng(0)


class Decoder:
    def __init__(self, data_file: Path, width: int) -> None:
        self.graph = onnx.GraphProto(name="decoder")
        self.data_file, self.width, self.size = data_file, width, 0

    def weight(self, array: np.ndarray) -> str:
        name = f"w{len(self.graph.initializer)}"
        if array.nbytes < 1024:
            self.graph.initializer.append(numpy_helper.from_array(array, name))
            return name
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        tensor = self.graph.initializer.add(name=name, data_type=kind, dims=array.shape)
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in {"location": self.data_file.name, "offset": self.size, "length": array.nbytes}.items():
            tensor.external_data.add(key=key, value=str(value))
        with self.data_file.open("ab") as file:
            self.size += file.write(array.data)
        return name

    def node(self, op_type: str, *inputs: str, outputs: list[str] | None = None, **attrs: object) -> str:
        name = f"{op_type}_{len(self.graph.node)}"
        domain = "" if onnx.defs.has(op_type) else "com.microsoft"
        self.graph.node.append(helper.make_node(op_type, inputs, [name, *(outputs or ())], name, None, domain, **attrs))
        return name

    def quantized(self, k: int, n: int) -> tuple[str, str]:
        """Scales of both signs, so that the weights have no mean."""
        codes = np.frombuffer(RNG.bytes(n * k // 2), np.uint8).reshape(n, k // BLOCK, BLOCK // 2)
        scales = RNG.standard_normal((n, k // BLOCK), np.float32) / np.float32(5 * k**0.5)
        return self.weight(codes), self.weight(scales)

    def product(self, x: str, k: int, n: int, weights: tuple[str, str] | None = None) -> str:
        weights = weights or self.quantized(k, n)
        return self.node("MatMulNBits", x, *weights, K=k, N=n, bits=4, block_size=BLOCK, accuracy_level=4)

    def norm(self, x: str, skip: str) -> tuple[str, str]:
        gain, total = self.weight(RNG.uniform(0.5, 1.5, self.width).astype(np.float32)), f"{x}_sum"
        return self.node("SkipSimplifiedLayerNormalization", x, skip, gain, outputs=["", "", total]), total

    def layer(self, number: int, x: str, skip: str, shared: list[str]) -> tuple[str, str]:
        width, inner, heads = self.width, self.width * 7 // 2, self.width // HEAD
        groups = max(1, heads // 4)
        past, present = (
            [f"{stem}.{number}.{part}" for part in ("key", "value")] for stem in ("past_key_values", "present")
        )
        for ports, names, length in ((self.graph.input, past, "past"), (self.graph.output, present, "total")):
            shape = ["batch_size", groups, f"{length}_sequence_length", HEAD]
            ports.extend(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name in names)
        x, skip = self.norm(x, skip)
        qkv, attrs = self.product(x, width, width + 2 * groups * HEAD), {"num_heads": heads, "kv_num_heads": groups}
        x = self.node("GroupQueryAttention", qkv, "", "", *past, *shared, outputs=present, do_rotary=1, **attrs)
        x, skip = self.norm(self.product(x, width, width), skip)
        gate, up = self.product(x, width, inner), self.product(x, width, inner)
        return self.product(
            self.node("Mul", self.node("Mul", gate, self.node("Sigmoid", gate)), up), inner, width
        ), skip

    def attention_inputs(self) -> list[str]:
        """The lengths of the sequences, and the rotary tables."""
        one = self.weight(np.int64([1]))
        last = self.node("Sub", self.node("ReduceSum", "attention_mask", one, keepdims=0), one)
        total = self.node("Gather", self.node("Shape", "attention_mask"), self.weight(np.array(1, np.int64)))
        angles = np.outer(np.arange(POSITIONS), 10_000 ** -(np.arange(0, HEAD, 2) / HEAD)).astype(np.float32)
        lengths = [self.node("Cast", each, to=TensorProto.INT32) for each in (last, total)]
        return [*lengths, self.weight(np.cos(angles)), self.weight(np.sin(angles))]


def decoder(size: int, data_file: Path) -> onnx.ModelProto:
    width = HEAD * max(1, round(FULL_WIDTH / HEAD * (size / FULL_BYTES) ** 0.5))
    made, words = Decoder(data_file, width), 31 * width
    for name, length in (("input_ids", "sequence_length"), ("attention_mask", "total_sequence_length")):
        made.graph.input.append(helper.make_tensor_value_info(name, TensorProto.INT64, ["batch_size", length]))
    shape = ["batch_size", "sequence_length", words]
    made.graph.output.append(helper.make_tensor_value_info("logits", TensorProto.FLOAT, shape))
    tied, shared = made.quantized(width, words), made.attention_inputs()
    table = made.node("Reshape", tied[0], made.weight(np.int64([words, width // 2])))
    x = skip = made.node("GatherBlockQuantized", table, "input_ids", tied[1], bits=4, block_size=BLOCK)
    number = 0
    while made.size < size or not number:
        x, skip = made.layer(number, x, skip, shared)
        number += 1
    made.product(made.norm(x, skip)[0], width, words, tied)
    made.graph.node[-1].output[0] = "logits"
    imports = [helper.make_opsetid("", 22), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(made.graph, opset_imports=imports, ir_version=10)


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_bytes(decoder(int(sys.argv[2]), path.with_suffix(".bin")).SerializeToString())
