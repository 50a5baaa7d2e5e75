import numpy as np
import pytest

from converters.testing import NodeCase, Weight, check_declines, check_plugin
from tests.converters.packs.drawing import BYTES, quantized_strategies
from tests.converters.packs.microsoft.fixed_cases import codes, floats, on_one_thread

nodes = quantized_strategies()


def check_on_one_thread_too(case, opset, dynamic):
    """There the kernel has one range for the whole batch, and needs no allowance but for a rare tie."""
    converted = check_plugin(case, opset=opset, dynamic=dynamic).model
    pairs = zip(on_one_thread(case.model(), case.feeds), on_one_thread(converted, case.feeds), strict=True)
    assert all(np.median(np.abs(expected - actual)) < 1e-6 for expected, actual in pairs)


@nodes.add(dtypes=("float32",), check=check_on_one_thread_too)
def dynamic_quantize_lstm(d):
    direction, dtype, hold = d.one(None, "reverse", "bidirectional"), d.one(*BYTES), d.holder()
    runs = 2 if direction == "bidirectional" else 1
    length, batch, width, hidden = d.size(2, 6), d.size(1, 3), d.size(2, 6), d.size(2, 9)
    each = d.one((runs,), (runs, 4 * hidden))
    outputs = d.one(3, 1, [False, True, True], [False, True])
    shortest = int(isinstance(outputs, list))  # Without Y, the kernel reads unset memory for an empty sequence.

    inputs = [d.tensor(length, batch, width)]
    inputs += [hold(d.tensor(runs, rows, 4 * hidden, dtype=dtype)) for rows in (width, hidden)]
    inputs += [hold(d.maybe(d.tensor(runs, 8 * hidden)))]
    inputs += [d.maybe(d.tensor(batch, dtype="int32", low=shortest, high=length))]
    inputs += [d.maybe(d.tensor(runs, batch, hidden, low=-1, high=1)) for _ in range(2)]
    inputs += [hold(d.maybe(d.tensor(runs, 3 * hidden, low=-1, high=1)))]
    for _ in range(2):
        zero = np.full(each, d.one(128, 111) if dtype == "uint8" else 0, dtype)
        inputs += [hold(d.scales(*each, low=0.002, high=0.006)), hold(zero)]
    attrs = {"hidden_size": hidden, "direction": direction, "clip": d.maybe(0.7), "input_forget": d.maybe(1)}
    if d.flag():
        attrs["activations"] = ["HardSigmoid", "ScaledTanh", "Softsign", "Sigmoid", "LeakyRelu", "Tanh"][: 3 * runs]
        attrs |= {"activation_alpha": [0.3, 0.8, 0.2], "activation_beta": [0.4, 1.3]}
    return NodeCase("DynamicQuantizeLSTM", inputs, attrs, outputs)


test_matches_the_oracle = nodes.property()


def lstm(**attrs):
    weights = [Weight(codes(1, rows, 16, dtype=np.int8)) for rows in (3, 4)]
    grid = [Weight(np.float32([0.01])), Weight(np.int8([0]))]
    inputs = [floats(3, 1, 3) * 3, *weights, *[None] * 5, *grid, *grid]
    return NodeCase("DynamicQuantizeLSTM", inputs, {"hidden_size": 4, **attrs}, 3)


@pytest.mark.parametrize(
    "name", ["Affine", "Elu", "HardSigmoid", "LeakyRelu", "Relu", "ScaledTanh", "Softplus", "ThresholdedRelu"]
)
def test_activations_with_their_default_parameters(name):
    check_plugin(lstm(activations=["Sigmoid", name, "Tanh"]))


@pytest.mark.parametrize(
    ("attrs", "reason"),
    [
        ({"direction": "up"}, "direction is 'up'"),
        ({"activations": ["Tanh"]}, "needs three"),
        ({"activations": ["Sigmoid", "Gelu", "Tanh"]}, "'Gelu' is not"),
    ],
)
def test_declines(attrs, reason):
    check_declines(lstm(**attrs), match=reason)
