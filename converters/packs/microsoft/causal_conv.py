"""Depthwise causal convolutions that carry their last inputs from one call to the next."""

import numpy as np

from converters.packs.microsoft import ANY_DOMAIN, MICROSOFT
from converters.packs.microsoft.varlen import VarlenBatch, request_bounds
from converters.packs.microsoft.windows import windows
from converters.packs.steps import END, widen
from onnx_plugin import Builder, Decline, Feed, Value, decomposition, hints


def _activate(op: Builder, x: Value, activation: str) -> Value:
    if activation not in ("none", "silu", "swish"):
        raise Decline(f"activation {activation!r} is not none, silu or swish")
    return x if activation == "none" else x * op.Sigmoid(x)


def _depthwise(op: Builder, x: Value, weight: Value, bias: Value | None, length: int | Value, dilation: int) -> Value:
    channels = next((size for size in (weight.dim(0), x.dim(1)) if isinstance(size, int)), None)
    if channels is not None:
        if isinstance(length, int) and length > 0:
            return op.Conv(x, weight, bias, group=channels, dilations=[dilation])
        # A call may bring no tokens, and Conv refuses an input with no window. So it gets a spare one.
        return op.Slice(op.Conv(x, weight, bias, group=channels, dilations=[dilation], pads=[0, 1]), [0], [-1], [2])
    # Conv's group count is an attribute, so it cannot serve an unknown number of channels.
    taps = windows(op, widen(x), 2, op.Range(0, length, 1), op.Range(0, weight.dim(2), 1) * dilation)
    y = op.ReduceSum(taps * widen(weight), axes=[3], keepdims=0)
    return (y if bias is None else y + op.Unsqueeze(widen(bias), axes=[1])).to(x.dtype)


def _channels_first(op: Builder, x: Value, channels: int | Value) -> Value:
    """[batch, length, ...] as [batch, channels, length]: the channels may be spread over several axes."""
    return op.Transpose(op.Reshape(x, [0, 0, channels]), perm=[0, 2, 1])


def _channels_last(op: Builder, x: Value, like: Value) -> Value:
    x = op.Transpose(x, perm=[0, 2, 1])
    return x if len(like.shape or ()) == 3 else op.Reshape(x, [0, 0, op.dims(like, 2)])


@decomposition(
    source="CausalConvWithState",
    domain=MICROSOFT,
    declines="`ndim` above 1, `state_window`, and the channel and state options that only the CUDA kernel takes",
)
def causal_conv_with_state(
    op: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    past: Value | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
    channels_last: int = 0,
    ndim: int = 1,
    state_window: int = 0,
    state_length: int = 0,
    state_channels_last: int = -1,
    state_update_capacity: int = 0,
    input_channels: int = 0,
    input_channel_offset: int = 0,
) -> tuple[Value, Value]:
    """A causal depthwise convolution over the past state and the input."""
    unsupported = {
        "ndim": ndim != 1,
        "state_window": state_window,
        "state_length": state_length,
        "state_channels_last": state_channels_last != -1,
        "state_update_capacity": state_update_capacity,
        "input_channels": input_channels,
        "input_channel_offset": input_channel_offset,
    }
    if names := [name for name, is_set in unsupported.items() if is_set]:
        raise Decline(f"onnxruntime's CPU kernel does not take this {', '.join(names)}; export the model for the CPU")
    original = x
    if channels_last:
        x = _channels_first(op, x, weight.dim(0))
        past = None if past is None else _channels_first(op, past, weight.dim(0))
    slots = (weight.dim(2) - 1) * dilation
    padded = op.Pad(x, [0, 0, slots, 0, 0, 0]) if past is None else op.Concat(past, x, axis=2)
    y = _activate(op, _depthwise(op, padded, weight, bias, x.dim(2), dilation), activation)
    present = op.Slice(padded, [x.dim(2)], [END], [2])
    return (_channels_last(op, y, original), _channels_last(op, present, original)) if channels_last else (y, present)


@decomposition(
    source="VarlenCausalConvWithState", domain=ANY_DOMAIN, declines="`kernel_delta`, which only the CUDA kernel takes"
)
def varlen_causal_conv_with_state(
    op: Builder,
    x: Value,
    weight: Value,
    bounds: Value,
    bias: Value | None,
    past: Value,
    capture_count: Value | None = None,
    kernel_delta: Value | None = None,
    previous_mask: Value | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
    state_update_capacity: int = 0,
    group_size: int = 1,  # This and delta_offset describe kernel_delta.
    delta_offset: int = 0,
) -> tuple[Value, Value, Value]:
    """CausalConvWithState over several requests' tokens laid end to end."""
    if kernel_delta is not None or previous_mask is not None:
        raise Decline("only the CUDA kernel takes kernel_delta and previous_mask; export the model for the CPU")
    batch = VarlenBatch(op, bounds, x.dim(0))
    history = op.Transpose(past, perm=[0, 2, 1])
    behind = op.Range(1 - weight.dim(2), 1, 1) * dilation
    taps = batch.read(x, history, batch.token_requests, batch.token_positions + behind)
    y = op.ReduceSum(widen(taps) * op.Transpose(widen(weight), perm=[1, 2, 0]), axes=[1], keepdims=0)
    y = _activate(op, y if bias is None else y + widen(bias), activation).to(x.dtype)
    present = batch.read(x, history, batch.requests, batch.lengths + op.Range(-past.dim(2), 0, 1))
    positions, captured = batch.prefixes(capture_count, state_update_capacity)
    update = op.Where(op.Unsqueeze(captured, axes=[2]), widen(batch.read(x, history, batch.requests, positions)), 0.0)
    return y, op.Transpose(present, perm=[0, 2, 1]), update.to(x.dtype)


@hints(source="CausalConvWithState", domain=MICROSOFT).inputs
def _state_fits(
    rng: np.random.Generator,
    x: Feed,
    weight: Feed,
    bias: Feed | None,
    past: Feed | None,
    *,
    dilation: int = 1,
    channels_last: int = 0,
) -> None:
    if past is not None and x.shape and weight.shape:
        sizes = list(x.shape)
        sizes[1 if channels_last else 2] = (weight.shape[-1] - 1) * dilation
        past.resize(*sizes)


@hints(source="VarlenCausalConvWithState", domain=ANY_DOMAIN).inputs
def _requests_fit(
    rng: np.random.Generator,
    x: Feed,
    weight: Feed,
    bounds: Feed,
    bias: Feed | None,
    past: Feed,
    capture_count: Feed | None,
    *,
    dilation: int = 1,
) -> None:
    if weight.shape:
        past.resize(None, weight.shape[0], (weight.shape[-1] - 1) * dilation)
    request_bounds(rng, x, bounds, past, capture_count)
