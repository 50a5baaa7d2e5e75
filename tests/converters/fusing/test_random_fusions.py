"""Random fusions on random graphs. Each replaces its pattern by an equal one, so the outputs must stay as they were."""

import inspect
import random

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from converters import convert, verify
from onnx_plugin import fusion
from tests.converters.random_graphs import random_model
from tests.models import assert_same, random_feeds, run

UNARY, BINARY = ("Neg", "Tanh", "LeakyRelu", "Softmax"), ("Add", "Mul", "Sub")


def random_fusion(rng):
    """Up to four nodes on up to three inputs. It returns each value that it does not read, and maybe another."""
    steps, inputs = [], 1
    for count in range(rng.randint(1, 4)):
        op_type = rng.choice(UNARY + BINARY)
        operands = [("step", count - 1) if count and rng.random() < 0.8 else ("input", 0)]
        if op_type in BINARY:
            fresh = ("input", inputs) if inputs < 3 else ("input", 0)
            operands.insert(rng.randint(0, 1), rng.choice([fresh, fresh, ("input", 0), ("number", 0.5)]))
            inputs += ("input", inputs) in operands
        attrs = {"LeakyRelu": {"alpha": rng.choice([0.01, 0.5])}, "Softmax": {"axis": rng.choice([0, 1, -1])}}
        steps.append((op_type, operands, attrs.get(op_type, {})))
    read = {at for _, operands, _ in steps for kind, at in operands if kind == "step"}
    returned = [at for at in range(len(steps)) if at not in read or rng.random() < 0.3]

    def build(op, *given):
        values = {"input": given, "step": [], "number": {0.5: 0.5}}
        for op_type, operands, attrs in steps:
            values["step"].append(getattr(op, op_type)(*(values[kind][at] for kind, at in operands), **attrs))
        return [values["step"][at] for at in returned]

    def as_one_node(op, *given):
        """All outputs come from one Split, as they would from a fused op, so that a cycle shows."""
        results = [op.Unsqueeze(op.Expand(each, [3, 3]), 0) for each in build(op, *given)]
        parts = op.Split(op.Concat(*results, axis=0), [1] * len(results), outputs=len(results))
        return [op.Squeeze(each, 0) for each in parts]

    def pattern(*arguments):
        return build(*arguments)

    names = ["op", *"xyz"[:inputs]]
    pattern.__signature__ = inspect.Signature([inspect.Parameter(n, inspect.Parameter.POSITIONAL_ONLY) for n in names])
    fusion(pattern).replacement(as_one_node)


def random_graph(rng):
    values, nodes = ["a", "b"], []
    for count in range(40):
        op_type = rng.choice(UNARY + BINARY)
        operands = [rng.choice(values[-4:])] + [rng.choice([*values, "half"])] * (op_type in BINARY)
        attrs = {"LeakyRelu": [{}, {"alpha": 0.5}], "Softmax": [{}, {"axis": 0}, {"axis": -2}, {"axis": 1}]}
        attrs = rng.choice(attrs.get(op_type, [{}]))
        nodes.append(helper.make_node(op_type, rng.sample(operands, len(operands)), [f"v{count}"], **attrs))
        values.append(f"v{count}")
    read = {name for node in nodes for name in node.input}
    inputs, outputs = (
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [3, 3]) for name in names]
        for names in (values[:2], [name for name in values[2:] if name not in read or rng.random() < 0.05])
    )
    graph = helper.make_graph(nodes, "g", inputs, outputs, [numpy_helper.from_array(np.float32(0.5), "half")])
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", rng.choice([11, 13, 18]))])


@pytest.mark.parametrize("seed", range(60))
def test_the_outputs_stay_and_every_run_gives_the_same_model(seed):
    rng = random.Random(seed)
    model, simplify = random_graph(rng), rng.random() < 0.3
    for _ in range(30):
        random_fusion(rng)
    result = convert(model, simplify=simplify)
    assert sum(each.matches for each in result.report.fusions)
    onnx.checker.check_model(result.model, full_check=True)
    assert_same(run(result.model, random_feeds(model)), run(model, random_feeds(model)))
    assert convert(model, simplify=simplify).model == result.model
    if seed % 10 == 0:
        # A region such as x - x shows nothing, and is rightly left unchecked.
        nodes = (verification := verify(model, result)).nodes
        assert verification.first_mismatch is None and any(each.status == "passed" for each in nodes)


@pytest.mark.parametrize("seed", range(25))
def test_graphs_with_subgraphs_free_sizes_and_all_dtypes(seed):
    for op_type in ("Add", "Mul", "Max"):
        _swapping(op_type)
    fusion(lambda op, x, *, to: op.Cast(x, to=to)).replacement(lambda op, x, *, to: op.Identity(x).to(to))
    fusion(lambda op, x, *, perm: op.Transpose(x, perm=perm)).replacement(
        lambda op, x, *, perm: op.Transpose(op.Identity(x), perm=perm or None)
    )
    fusion(lambda op, x, *, axes: op.Unsqueeze(x, axes)).replacement(lambda op, x, *, axes: op.Unsqueeze(x, axes))
    model, trials = random_model(seed, (11, 13, 18)[seed % 3])
    converted = convert(model, simplify=seed % 2).model
    for feeds in trials:
        assert_same(run(converted, feeds), run(model, feeds))


def _swapping(name):
    fusion(lambda op, x, y: getattr(op, name)(x, y)).replacement(lambda op, x, y: getattr(op, name)(y, x))
