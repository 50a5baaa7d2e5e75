"""GatedDeltaNet: linear attention on token-major inputs, with its activations fused in and requests of any lengths."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from converters.packs.microsoft import ANY_DOMAIN
from converters.packs.microsoft.attention.heads import Size, indices, scaled
from converters.packs.microsoft.attention.linear import Tokens, gates_of, recur, repeat_heads
from converters.packs.steps import widen
from onnx_plugin import Builder, Decline, Value, decomposition


@decomposition(source="GatedDeltaNet", domain=ANY_DOMAIN)
def gated_delta_net(
    op: Builder,
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    cu_seqlens: Value | None = None,
    decay: Value | None = None,
    beta: Value | None = None,
    initial_state: Value | None = None,
    a_log: Value | None = None,
    dt_bias: Value | None = None,
    capture_count: Value | None = None,
    state_update_active: Value | None = None,
    *,
    update_rule: str = "gated_delta",
    scale: float = 0.0,
    qk_l2_norm: int = 0,
    gate_activation: str = "none",
    gate_lower_bound: float = -5.0,
    beta_activation: str = "none",
    state_update_capacity: int = 0,
    chunk_size: int = 64,
) -> tuple[Value, Value, Value]:
    """Gated delta-rule attention over packed requests; delta rules and per-channel decay become a Scan."""
    # chunk_size only tunes GPU kernels.
    decay, beta = gates_of(update_rule, decay, beta)
    if beta_activation not in ("none", "sigmoid"):
        raise Decline(f"beta_activation is none or sigmoid, not {beta_activation!r}")
    q, k, v = _heads(op, query, key, value, initial_state)
    if qk_l2_norm:
        epsilon = 1e-6 if gate_activation in ("sigmoid", "kda") else 1e-12
        q, k = (x / op.Sqrt(op.ReduceSumSquare(x, axes=[-1]) + epsilon) for x in (q, k))
    if decay is not None:
        decay = widen(decay if decay.rank == q.rank else op.Unsqueeze(decay, axes=[-1]))
        decay = _activated_decay(op, decay, a_log, dt_bias, gate_activation, gate_lower_bound)
    if beta is not None:
        beta = op.Unsqueeze(op.Sigmoid(widen(beta)) if beta_activation == "sigmoid" else widen(beta), axes=[-1])

    requests = _Requests.of(op, q, cu_seqlens, initial_state)
    heads, keys = v.dim(-2), requests.spread(k)
    tokens = Tokens(
        repeat_heads(op, requests.spread(scaled(op, q, scale)), heads),
        repeat_heads(op, keys, heads),
        requests.spread(v),
        None if decay is None else requests.spread(decay),
        None if beta is None else requests.spread(beta),
    )
    if initial_state is None:
        state = op.Expand(0.0, [keys.dim(0), heads, k.dim(-1), v.dim(-1)])
    else:
        state = op.Transpose(initial_state, perm=[0, 1, 3, 2])
    y, state, written = recur(op, tokens, state)

    if state_update_capacity and capture_count is not None:
        count = op.Min(op.Unsqueeze(capture_count.to(np.int64), axes=[1]), requests.lengths)
        if state_update_active is not None:
            count = op.Where(state_update_active == 0, 0, count)
        factors = op.Expand(1.0, [keys.dim(0), heads, keys.dim(2), 1]) if tokens.decay is None else op.Exp(tokens.decay)
        captured = [_first_tokens(op, x, count, state_update_capacity) for x in (factors, keys, written)]
        update = op.Concat(*captured, axis=1)
    else:
        update = op.Expand(0.0, [keys.dim(0), 0])
    return requests.collect(y).to(query.dtype), op.Transpose(state, perm=[0, 1, 3, 2]), update


@dataclass(frozen=True)
class _Requests:
    """Moves token-major tensors to (B, N, S, H) and back. Zeros pad short requests, and leave a state as it is."""

    spread: Callable[[Value], Value]
    collect: Callable[[Value], Value]
    lengths: Size

    @classmethod
    def of(cls, op: Builder, query: Value, cu_seqlens: Value | None, state: Value | None) -> "_Requests":
        def swap(x: Value) -> Value:
            return op.Transpose(x, perm=[0, 2, 1, 3])

        def flatten(x: Value) -> Value:
            return op.Reshape(swap(x), [-1, x.dim(1), x.dim(3)])

        if query.rank == 4:
            return cls(swap, swap, query.dim(1))
        if cu_seqlens is None:
            if state is None:
                raise Decline("without cu_seqlens, only initial_state can tell how many requests there are")
            sizes = [state.dim(0), query.dim(0) // state.dim(0)]
            return cls(lambda x: swap(op.Reshape(x, [*sizes, x.dim(1), x.dim(2)])), flatten, sizes[1])
        bounds = op.Unsqueeze(cu_seqlens.to(np.int64), axes=[1])
        starts, ends = op.Slice(bounds, [0], [-1]), op.Slice(bounds, [1], [bounds.dim(0)])
        longest, token = op.ReduceMax(ends - starts, keepdims=0), indices(op, query.dim(0))
        source = starts + indices(op, longest)
        source = op.Where(source < ends, source, query.dim(0))
        request = op.ReduceSum((ends <= token).to(np.int64), axes=[0], keepdims=0)
        place = request * longest + token - op.Gather(cu_seqlens, request).to(np.int64)
        return cls(
            lambda x: swap(op.Gather(op.Pad(x, [0, 0, 0, 1, 0, 0]), source)),
            lambda x: op.Gather(flatten(x), place),
            ends - starts,
        )


def _heads(op: Builder, query: Value, key: Value | None, value: Value | None, state: Value | None) -> list[Value]:
    """Q, K and V as (..., N, H) in float32. Only the state's shape tells how a packed query divides."""
    if key is not None and value is not None:
        return [widen(query), widen(key), widen(value)]
    if key is not None or value is not None or state is None:
        raise Decline("key and value come together, and a packed query needs initial_state")
    values = state.dim(1) * state.dim(2)
    keys = (query.dim(-1) - values) // 2
    parts = op.Split(widen(query), [keys, keys, values], axis=-1, outputs=3)
    sizes = state.dim(3), state.dim(3), state.dim(2)
    return [
        op.Reshape(x, [*[0] * (query.rank - 1), x.dim(-1) // size, size]) for x, size in zip(parts, sizes, strict=True)
    ]


def _activated_decay(
    op: Builder, decay: Value, a_log: Value | None, dt_bias: Value | None, activation: str, lower_bound: float
) -> Value:
    if activation == "none":
        return decay
    if activation not in ("softplus", "qwen", "sigmoid", "kda") or a_log is None or dt_bias is None:
        raise Decline(f"gate_activation is none, or softplus or sigmoid with a_log and dt_bias; it is {activation!r}")
    rate = op.Unsqueeze(op.Exp(a_log), axes=[1])
    shifted = decay + op.Reshape(dt_bias, [a_log.dim(0), -1])
    if activation in ("softplus", "qwen"):
        return -rate * op.Softplus(shifted)
    return lower_bound * op.Sigmoid(rate * shifted)


def _first_tokens(op: Builder, x: Value, count: Value, capacity: int) -> Value:
    """The first `count` (B, 1) tokens of (B, N, S, H), token-major, zero-filled to `capacity`, and flat."""
    slot = indices(op, capacity)
    rows = op.Transpose(op.Gather(x, op.Min(slot, x.dim(2) - 1), axis=2), perm=[0, 2, 1, 3])
    return op.Flatten(op.Where(op.Unsqueeze(slot < count, axes=[2, 3]), rows, 0.0), axis=1)
