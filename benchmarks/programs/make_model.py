"""make_model.py chain|untidy|fusible PATH NODES, or make_model.py inline|external|transposed PATH BYTES"""

import math
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

LAYERS = 48
FILLERS = ("Add", "Relu", "Mul", "Tanh", "Sub", "Neg", "LeakyRelu", "Add", "Sigmoid")
# After a colon stands a further operand: the bias, or the value that the ten nodes began with.
FUSIBLE = (
    *("Add:b Relu", "Neg Add:b", "Reciprocal Mul:b", "Sub:b Neg", "Add:b Add:b"),
    *("Sinh Cosh:x Div", "Neg Max:x", "Softplus Tanh Mul:x", "Softmax Log", "Abs Relu"),
)
UNFUSED = ("Tanh", "Mul:b", "Relu", "Add:b", "Neg", "Sigmoid", "Sub:b", "Tanh")


def empty_model(width: int, steps: int, opset: int) -> onnx.ModelProto:
    ends = [helper.make_tensor_value_info(f"v{step}", TensorProto.FLOAT, ["batch", width]) for step in (0, steps)]
    bias = numpy_helper.from_array(np.linspace(-1, 1, width, dtype=np.float32), "bias")
    imports = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([], "benchmark", ends[:1], ends[1:], [bias])
    return helper.make_model(graph, opset_imports=imports, ir_version=10)


def add_step(model: onnx.ModelProto, op_type: str, *operands: str) -> None:
    step = len(model.graph.node)
    node = model.graph.node.add(
        op_type=op_type, name=f"n{step}", input=[f"v{step}", *operands], output=[f"v{step + 1}"]
    )
    if op_type == "BiasGelu":
        node.domain = "com.microsoft"
    if op_type == "LeakyRelu":
        node.attribute.append(helper.make_attribute("alpha", 0.1))


def chain(count: int) -> onnx.ModelProto:
    """At opset 20, which has Gelu, so that the peer's rewrite is two nodes. Each BiasGelu has a bias of its own."""
    model, rng = empty_model(8, count, opset=20), np.random.default_rng(0)
    for step in range(count):
        op_type = ("BiasGelu", *FILLERS)[step % 10]
        if op_type == "BiasGelu":
            bias = numpy_helper.from_array(rng.standard_normal(8, np.float32), f"bias{step}")
            model.graph.initializer.append(bias)
            add_step(model, op_type, bias.name)
        else:
            add_step(model, op_type, *["bias"] * (op_type in ("Add", "Mul", "Sub")))
    return model


def untidy(count: int) -> onnx.ModelProto:
    """Standard nodes as exporters leave them. Of each ten, seven are constants, no-ops or undo each other."""
    model = empty_model(8, count // 10, opset=20)
    for step in range(count // 10):
        x, a, b, c, d, e, f, g, h, i = (f"v{step}{suffix}" for suffix in ("", *"abcdefghi"))
        model.graph.node.extend(
            [
                helper.make_node("Constant", [], [a], value_float=1 + step / count),
                helper.make_node("Mul", [a, "bias"], [b]),
                helper.make_node("Add", [x, b], [c]),
                helper.make_node("Transpose", [c], [d], perm=[1, 0]),
                helper.make_node("Transpose", [d], [e], perm=[1, 0]),
                helper.make_node("Cast", [e], [f], to=TensorProto.FLOAT),
                helper.make_node("Tanh", [f], [g]),
                helper.make_node("Tanh", [f], [h]),
                helper.make_node("Identity", [h], [i]),
                helper.make_node("Mul", [g, i], [f"v{step + 1}"]),
            ]
        )
    return model


def fusible(count: int) -> onnx.ModelProto:
    """Each ten nodes hold one match of one of the ten fusions. The others have ops in which those patterns end."""
    model = empty_model(8, count, opset=20)
    for block in range(count // 10):
        x, steps = f"v{10 * block}", FUSIBLE[block % 10].split()
        for step in [*steps, *UNFUSED][:10]:
            op_type, _, operand = step.partition(":")
            add_step(model, op_type, *["bias"] * (operand == "b"))
            node = model.graph.node[-1]
            if operand == "x":
                node.input[:] = [x] if op_type == "Cosh" else [x, *node.input]
            if op_type == "Div":
                node.input.insert(0, f"v{10 * block + 1}")
            if op_type == "Softmax":
                node.attribute.append(helper.make_attribute("axis", 1))
    return model


def transposed(size: int, data_file: Path) -> onnx.ModelProto:
    """The layers, each with a Transpose of its matrix to fold."""
    model = layers(size, data_file)
    for tensor in model.graph.initializer[1:]:
        model.graph.node.insert(0, helper.make_node("Transpose", [f"{tensor.name}t"], [tensor.name]))
        tensor.name += "t"
    return model


def layers(size: int, data_file: Path | None) -> onnx.ModelProto:
    """Square matrices of `size` bytes in all, each followed by a BiasGelu."""
    width = max(4, math.isqrt(size // LAYERS // 4))
    model = empty_model(width, 2 * LAYERS, opset=17)
    matrix = np.random.default_rng(0).standard_normal((width, width), np.float32) / np.float32(math.sqrt(width))
    for layer in range(LAYERS):
        add_step(model, "MatMul", f"w{layer}")
        add_step(model, "BiasGelu", "bias")
        tensor = model.graph.initializer.add(name=f"w{layer}", data_type=TensorProto.FLOAT, dims=matrix.shape)
        data = np.roll(matrix, layer).tobytes()
        if data_file is None:
            tensor.raw_data = data
            continue
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in {"location": data_file.name, "offset": layer * len(data), "length": len(data)}.items():
            tensor.external_data.add(key=key, value=str(value))
        with data_file.open("ab") as file:
            file.write(data)
    return model


if __name__ == "__main__":
    kind, path, amount = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
    makers = {
        "chain": lambda: chain(amount),
        "untidy": lambda: untidy(amount),
        "fusible": lambda: fusible(amount),
        "inline": lambda: layers(amount, None),
        "external": lambda: layers(amount, path.with_suffix(".bin")),
        "transposed": lambda: transposed(amount, path.with_suffix(".bin")),
    }
    path.write_bytes(makers[kind]().SerializeToString())
