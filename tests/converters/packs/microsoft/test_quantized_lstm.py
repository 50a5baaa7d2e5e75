import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from converters.testing import NodeCase, Weight, check_declines, check_plugin
from converters.testing.strategies import tensors
from tests.converters.packs.microsoft.quantized_cases import (
    BYTES,
    at_opsets,
    codes,
    floats,
    holder,
    maybe,
    on_one_thread,
    one_of,
    scales,
)


@st.composite
def cases(draw):
    direction, dtype, hold = one_of(draw, None, "reverse", "bidirectional"), draw(BYTES), holder(draw)
    runs = 2 if direction == "bidirectional" else 1
    length, batch, width, hidden = (draw(st.integers(low, top)) for low, top in ((2, 6), (1, 3), (2, 6), (2, 9)))
    each = one_of(draw, (runs,), (runs, 4 * hidden))

    outputs = one_of(draw, 3, 1, [False, True, True], [False, True])
    shortest = int(isinstance(outputs, list))  # Without Y, the kernel reads unset memory for an empty sequence.

    def optional(shape, **bounds):
        return maybe(draw, draw(tensors(shape, **bounds)))

    inputs = [draw(tensors((length, batch, width)))]
    inputs += [hold(draw(tensors((runs, rows, 4 * hidden), dtype))) for rows in (width, hidden)]
    inputs += [hold(optional((runs, 8 * hidden))), optional((batch,), dtype=np.int32, low=shortest, high=length)]
    inputs += [optional((runs, batch, hidden), low=-1, high=1) for _ in range(2)]
    inputs += [hold(optional((runs, 3 * hidden), low=-1, high=1))]
    for _ in range(2):
        zero = np.full(each, one_of(draw, 128, 111) if dtype == np.uint8 else 0, dtype)
        inputs += [hold(scales(draw, each, low=0.002, high=0.006)), hold(zero)]
    attrs = {"hidden_size": hidden, "direction": direction, "clip": maybe(draw, 0.7), "input_forget": maybe(draw, 1)}
    if draw(st.booleans()):
        attrs["activations"] = ["HardSigmoid", "ScaledTanh", "Softsign", "Sigmoid", "LeakyRelu", "Tanh"][: 3 * runs]
        attrs |= {"activation_alpha": [0.3, 0.8, 0.2], "activation_beta": [0.4, 1.3]}
    return NodeCase("DynamicQuantizeLSTM", inputs, attrs, outputs)


@at_opsets
@given(case=cases(), dynamic=st.booleans())
def test_matches_onnxruntime(opset, case, dynamic):
    converted = check_plugin(case, opset=opset, dynamic=dynamic).model
    # On one thread the kernel has one range for the whole batch, and needs no allowance but for a rare tie.
    pairs = zip(on_one_thread(case.model(), case.feeds), on_one_thread(converted, case.feeds), strict=True)
    assert all(np.median(np.abs(expected - actual)) < 1e-6 for expected, actual in pairs)


def lstm(**attrs):
    weights = [Weight(codes((1, rows, 16), np.int8)) for rows in (3, 4)]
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
