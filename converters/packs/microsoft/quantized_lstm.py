"""The LSTM that dynamic quantization writes.

The kernel quantizes the hidden state anew at every step, which the standard LSTM cannot do. So this is a Scan.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from converters.packs.microsoft import ANY_DOMAIN
from converters.packs.microsoft.integer_matmul import dynamic_product
from converters.packs.microsoft.ranks import with_rank
from converters.packs.steps import END
from onnx_plugin import Builder, Decline, Feed, Tolerance, Value, decomposition, hints

Activation = Callable[[Value], Any]
_IS_REVERSED = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


@decomposition(source="DynamicQuantizeLSTM", domain=ANY_DOMAIN)
def dynamic_quantize_lstm(
    op: Builder,
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None,
    lengths: Value | None,
    initial_h: Value | None,
    initial_c: Value | None,
    peepholes: Value | None,
    w_scale: Value,
    w_zero: Value,
    r_scale: Value,
    r_zero: Value,
    *,
    hidden_size: int,
    direction: str = "forward",
    activations: list[str] | None = None,
    activation_alpha: list[float] | None = None,
    activation_beta: list[float] | None = None,
    clip: float | None = None,
    input_forget: int = 0,
) -> tuple[Value, ...]:
    """LSTM with 8-bit weights, which quantizes its input and its hidden state as it runs."""
    if direction not in _IS_REVERSED:
        raise Decline(f"direction is {direction!r}, and must be one of {', '.join(_IS_REVERSED)}")
    names = activations or ["Sigmoid", "Tanh", "Tanh"] * len(_IS_REVERSED[direction])
    if len(names) != 3 * len(_IS_REVERSED[direction]):
        raise Decline(f"it has {len(names)} activations, and needs three for each direction")
    alphas, betas = list(activation_alpha or ()), list(activation_beta or ())
    functions = [_activation(op, name, alphas, betas) for name in names]

    masks = []
    if lengths is not None:
        lengths = with_rank(op, lengths.to(np.int64), 1)
        steps = op.Reshape(op.Range(0, x.dim(0), 1), [-1, 1, 1])
        masks = [steps < op.Reshape(lengths, [-1, 1])]
        # Steps past the longest sequence do not count towards the input's range.
        x = op.Where(steps < op.ReduceMax(lengths), x, 0)
    zeros = op.Expand(op.constant(0, np.float32), [x.dim(1), hidden_size])

    def run(index: int, is_reversed: bool) -> list[Value]:
        def own(stacked: Value) -> Value:
            return op.Gather(stacked, index)

        inputs = with_rank(op, dynamic_product(op, x, own(w), own(w_scale), own(w_zero)), 3)
        if bias is not None:
            inputs = inputs + op.ReduceSum(op.Reshape(own(bias), [2, -1]), axes=[0])
        recur = partial(dynamic_product, op, b=own(r), b_scale=own(r_scale), b_zero=own(r_zero))
        peeks = None if peepholes is None else op.Split(with_rank(op, own(peepholes), 1), outputs=3)
        cell = partial(_cell, op, functions[3 * index : 3 * index + 3], peeks, clip, input_forget)

        def step(fed: Value, h: Value, c: Value, gates: Value, active: Value | None = None) -> list[Value]:
            """`fed` is the state as the next product sees it, and `h` the last one of each sequence."""
            new_h, new_c = cell(gates + with_rank(op, recur(fed), 2), c)
            if active is None:
                return [new_h, new_h, new_c, new_h]
            # A finished sequence still counts towards the state's range: as zeros if the kernel writes Y.
            y, h = op.Where(active, new_h, 0), op.Where(active, new_h, h)
            return [y if op.used_outputs[0] else h, h, op.Where(active, new_c, c), y]

        h, c = (zeros if state is None else with_rank(op, own(state), 2) for state in (initial_h, initial_c))
        inputs = _reverse(op, inputs, lengths) if is_reversed else inputs
        _, h, c, y = op.Scan(h, zeros, c, inputs, *masks, body=step, num_scan_inputs=1 + len(masks), outputs=4)
        if lengths is not None:
            c = op.Where(op.Reshape(lengths, [-1, 1]) > 0, c, 0)
        y = _reverse(op, y, lengths) if is_reversed else y
        return [op.Unsqueeze(y, axes=[1]), op.Unsqueeze(h, axes=[0]), op.Unsqueeze(c, axes=[0])]

    runs = [run(index, is_reversed) for index, is_reversed in enumerate(_IS_REVERSED[direction])]
    if len(runs) == 1:
        return tuple(runs[0])
    return tuple(op.Concat(*parts, axis=axis) for *parts, axis in zip(*runs, (1, 0, 0), strict=True))


def _cell(
    op: Builder,
    functions: list[Activation],
    peeks: tuple[Value, ...] | None,
    clip: float | None,
    input_forget: int,
    gates: Value,
    c: Value,
) -> tuple[Value, Value]:
    f, g, h = functions
    parts = op.Split(gates, axis=1, outputs=4)  # Input, output, forget, cell; the peepholes are in that order too.

    def gate(index: int, state: Value | None) -> Value:
        value = parts[index] if peeks is None or state is None else parts[index] + peeks[index] * state
        return value if clip is None else op.Clip(value, -clip, clip)

    keep_new = f(gate(0, c))
    c = (1 - keep_new if input_forget else f(gate(2, c))) * c + keep_new * g(gate(3, None))
    return f(gate(1, c)) * h(c), c


def _reverse(op: Builder, x: Value, lengths: Value | None) -> Value:
    if lengths is None:
        return op.Slice(x, [-1], [-END], axes=[0], steps=[-1])
    return op.ReverseSequence(x, lengths, batch_axis=1, time_axis=0)


def _activation(op: Builder, name: str, alphas: list[float], betas: list[float]) -> Activation:
    """Takes the parameters that the function needs from the front of `alphas` and `betas`.

    The defaults are the kernel's, which are 0 for ThresholdedRelu, Affine and ScaledTanh.
    """

    def take(given: list[float], default: float) -> float:
        return given.pop(0) if given else default

    match name.lower():
        case "sigmoid" | "tanh" | "relu" | "softsign" | "softplus":
            return partial(getattr(op, name.capitalize()))
        case "leakyrelu":
            return partial(op.LeakyRelu, alpha=take(alphas, 0.01))
        case "thresholdedrelu":
            return partial(op.ThresholdedRelu, alpha=take(alphas, 0.0))
        case "elu":
            return partial(op.Elu, alpha=take(alphas, 1.0))
        case "hardsigmoid":
            return partial(op.HardSigmoid, alpha=take(alphas, 0.2), beta=take(betas, 0.5))
        case "affine":
            alpha, beta = take(alphas, 0.0), take(betas, 0.0)
            return lambda x: alpha * x + beta
        case "scaledtanh":
            alpha, beta = take(alphas, 0.0), take(betas, 0.0)
            return lambda x: alpha * op.Tanh(beta * x)
    raise Decline(f"{name!r} is not an activation that LSTM has")


_lstm = hints(source="DynamicQuantizeLSTM", domain=ANY_DOMAIN)


@_lstm.tolerance
def _one_step_of_state(outputs: list[NDArray[Any] | None], *inputs: Any) -> Tolerance:
    _, _, r, _, _, initial_h, _, _, _, _, scale, zero = inputs
    scale, zero = scale.reshape(len(r), 1, -1), zero.reshape(len(r), 1, -1)
    known = [each.reshape(-1, *each.shape[-3:]) for each in (*outputs[:2], initial_h) if each is not None and each.size]
    states = np.nan_to_num(np.concatenate(known)) if known else np.ones((1, len(r), 1, r.shape[1]))
    # A state that lies near a tie rounds either way, and the kernel picks its range for each thread's share of the
    # batch. If every element is a step off, in no common direction, a gate moves by the step times its weights' norm.
    step = 2 * np.abs(states).max() / 255
    reach = step * np.linalg.norm((r.astype(np.float32) - zero) * scale, axis=1).max()
    if r.dtype == np.int8 and states.shape[2] > 1:
        # Another range also changes what is lost on CPUs that saturate; the cell adds that up over the steps.
        samples = states[np.unique(np.linspace(0, len(states) - 1, 16).astype(int))]
        if outputs[0] is None:  # The states on the way are not known, but are like the last.
            samples = np.random.default_rng(0).permuted(np.resize(samples, (16, *samples.shape[1:])), axis=-1)
        reach += 2 * max(np.abs((_saturated(h, r, -1) - _saturated(h, r, (-2, -1))) * scale).max() for h in samples)
    reason = "the hidden state is rounded to 8 bits at every step, over a range that depends on the number of threads"
    return Tolerance(reason, atol=float(np.nan_to_num(reach)))


def _saturated(h: NDArray[Any], r: NDArray[Any], axes: int | tuple[int, ...]) -> NDArray[Any]:
    """What h @ r loses where pairs of products are held in 16 bits, with `h` quantized over `axes`."""
    low, high = h.min(axes, initial=0, keepdims=True), h.max(axes, initial=0, keepdims=True)
    step = np.where(high > low, high - low, 255) / 255
    codes = np.round((h - low) / step)
    lost = np.zeros((*h.shape[:2], r.shape[2]), np.float32)
    for first in range(0, h.shape[2] - 1, 2):
        pair = codes[..., first : first + 2] @ r[:, first : first + 2]
        lost += pair - np.clip(pair, -(2**15), 2**15 - 1)
    return np.asarray(lost * step)


@_lstm.inputs
def _inputs(rng: np.random.Generator, x: Feed, w: Feed, r: Feed, *feeds: Feed | None, hidden_size: int) -> None:
    _, lengths, initial_h, initial_c, _, w_scale, w_zero, r_scale, r_zero = feeds
    if w.shape:
        x.resize(None, None, w.shape[1])
    for state in (initial_h, initial_c):
        if state is not None and x.shape and w.shape:
            state.resize(w.shape[0], x.shape[1], hidden_size)
            state.between(-1, 1)
    if lengths is not None and x.shape:
        lengths.resize(x.shape[1])
        lengths.between(1, x.shape[0])
    for codes, scale, zero in ((w, w_scale, w_zero), (r, r_scale, r_zero)):
        middle = 128 if codes.dtype == np.uint8 else 0
        codes.between(middle - 64, middle + 63)
        if scale is not None and zero is not None:
            scale.between(0.002, 0.006)
            zero.fill(middle)  # The kernel wants int8 weights symmetric, and one zero point for all channels.
