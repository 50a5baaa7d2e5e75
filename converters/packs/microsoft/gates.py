"""Gates, stream mixers and routers of recent language models. Their sums and norms are in float32."""

import numpy as np

from converters.packs.microsoft import ANY_DOMAIN
from converters.packs.microsoft.normalization import inverse_rms
from converters.packs.steps import widen
from onnx_plugin import Builder, Decline, Value, decomposition


def _split_last_axis(op: Builder, x: Value, groups: int | Value) -> Value:
    return op.Reshape(x, [op.dims(x, 0, -1), groups, x.dim(-1) // groups])


def _branches(op: Builder, streams: Value, num_branches: int) -> Value:
    """Streams as (..., branches, hidden); `num_branches` is 0 when they have that shape already."""
    return _split_last_axis(op, widen(streams), num_branches) if num_branches else widen(streams)


def _gate_for(op: Builder, gate: Value, streams: Value) -> Value:
    """A gate per branch or per feature, shaped to broadcast against streams of (..., branches, hidden)."""
    return widen(gate) if gate.rank == streams.rank else _split_last_axis(op, widen(gate), streams.dim(-2))


def _rms_norm(op: Builder, x: Value, epsilon: float) -> Value:
    return x * inverse_rms(op, x, -1, epsilon)


@decomposition(source="GatedAdd", domain=ANY_DOMAIN, declines="`gate_weight`, which only the CUDA kernel takes")
def gated_add(op: Builder, x: Value, y: Value, gate: Value, gate_weight: Value | None = None) -> Value:
    """x + y * gate, with a gate per row."""
    if gate_weight is not None:
        raise Decline("only the CUDA kernel takes gate_weight; export the projection as MatMul and Sigmoid")
    return x + y * gate


@decomposition(source="GatedRMSNorm", domain=ANY_DOMAIN)
def gated_rms_norm(
    op: Builder, x: Value, scale: Value, gate: Value, *, activation: str = "silu", epsilon: float = 1e-5
) -> Value:
    """RMS normalization of each head, times an activated gate."""
    if activation not in ("silu", "swish", "sigmoid"):
        raise Decline(f"activation {activation!r} is not silu, swish or sigmoid")
    scale, gate = op.Reshape(widen(scale), [-1]), widen(gate)
    heads = op.Reshape(widen(x), [op.dims(x, 0, -1), x.dim(-1) // scale.dim(0), scale.dim(0)])
    normalized = op.Reshape(op.RMSNormalization(heads, scale, axis=-1, epsilon=epsilon), op.Shape(x))
    return (normalized * (op.Sigmoid(gate) if activation == "sigmoid" else gate * op.Sigmoid(gate))).to(x.dtype)


@decomposition(source="BranchwiseRMSNorm", domain=ANY_DOMAIN)
def branchwise_rms_norm(
    op: Builder, x: Value, scale: Value | None = None, *, num_branches: int = 0, epsilon: float = 1e-5
) -> Value:
    """RMS normalization of each branch of a hyper-connection."""
    y = _rms_norm(op, _branches(op, x, num_branches), epsilon)
    if scale is not None:
        y = y * op.Reshape(widen(scale), [-1, y.dim(-1)])
    return (op.Reshape(y, op.Shape(x)) if num_branches else y).to(x.dtype)


@decomposition(source="HyperConnectionPreMix", domain=ANY_DOMAIN)
def hyper_connection_pre_mix(
    op: Builder, streams: Value, pre_mix: Value, *, num_branches: int = 0, reduction_scale: float = 1.0
) -> Value:
    """The gated sum of a hyper-connection's branches."""
    branches = _branches(op, streams, num_branches)
    total = op.ReduceSum(branches * _gate_for(op, pre_mix, branches), axes=[-2], keepdims=0)
    return (total * reduction_scale).to(streams.dtype)


@decomposition(source="HyperConnectionPostMix", domain=ANY_DOMAIN)
def hyper_connection_post_mix(
    op: Builder,
    streams: Value,
    block_output: Value,
    post_mix: Value,
    stream_mix: Value | None = None,
    *,
    num_branches: int = 0,
) -> Value:
    """A hyper-connection's branches, mixed with each other, plus a gated block output."""
    branches = _branches(op, streams, num_branches)
    injected = _gate_for(op, post_mix, branches) * op.Unsqueeze(widen(block_output), axes=[-2])
    if stream_mix is not None:
        rank = stream_mix.rank
        branches = op.Transpose(widen(stream_mix), perm=[*range(rank - 2), rank - 1, rank - 2]) @ branches
    y = branches + injected
    return (op.Reshape(y, op.Shape(streams)) if num_branches else y).to(streams.dtype)


@decomposition(source="EngramGate", domain=ANY_DOMAIN)
def engram_gate(
    op: Builder,
    key: Value,
    query: Value,
    value: Value,
    key_scale: Value,
    query_scale: Value,
    conv_scale: Value | None = None,
    *,
    epsilon: float = 1e-5,
) -> tuple[Value, Value | None]:
    """A value gated by the similarity of a normalized key and query."""
    keys = _rms_norm(op, widen(key), epsilon) * widen(key_scale)
    queries = _rms_norm(op, widen(query), epsilon) * widen(query_scale)
    dot = op.ReduceSum(keys * queries, axes=[-1]) / op.Sqrt(op.dims(key, 3, 4).to(np.float32))
    gate = op.Sigmoid(op.Sign(dot) * op.Sqrt(op.Max(op.Abs(dot), 1e-6)))
    gated = gate * op.Unsqueeze(widen(value), axes=[2])
    if conv_scale is None:
        return gated.to(key.dtype), None
    return gated.to(key.dtype), (_rms_norm(op, gated, epsilon) * widen(conv_scale)).to(key.dtype)


def _largest(op: Builder, x: Value, count: int | Value) -> tuple[Value, Value]:
    """The values and indices of the largest `count` along the last axis, or of all if there are fewer."""
    values, indices = op.TopK(x, op.Min(op.dims(x, -1), count), axis=-1, outputs=2)
    return values, indices


def _keep(op: Builder, x: Value, indices: Value, elsewhere: float) -> Value:
    blank = op.Expand(op.constant(elsewhere, x.dtype), op.Shape(x))
    return op.ScatterElements(blank, indices, op.GatherElements(x, indices, axis=1), axis=1)


@decomposition(source="MoEGroupRouter", domain=ANY_DOMAIN)
def moe_group_router(
    op: Builder,
    logits: Value,
    expert_bias: Value,
    projection: Value | None = None,
    *,
    top_k: int,
    n_group: int = 1,
    topk_group: int = 1,
    group_topk: int = 2,
    router_sentinel: float = -10000.0,
) -> tuple[Value | None, ...]:
    """DeepSeek-V3's router: the best experts within the best groups, or the scores to choose them by."""
    rows = op.Flatten(widen(logits), axis=-1)
    scores = op.Sigmoid(rows if projection is None else op.Gemm(rows, widen(projection), transB=1))
    biased = scores + op.Reshape(expert_bias, [-1])
    if not op.used_outputs[0]:
        return None, biased, scores
    per_group = biased.dim(1) // n_group
    if topk_group < n_group:
        grouped = op.Reshape(biased, [-1, n_group, per_group])
        _, groups = _largest(op, op.ReduceSum(_largest(op, grouped, group_topk)[0], axes=[2], keepdims=0), topk_group)
        members = op.Expand(op.Unsqueeze(groups, axes=[2]), [1, 1, per_group])
        candidates = op.Flatten(_keep(op, grouped, members, -np.inf), axis=1)
        _, experts = _largest(op, candidates, op.Min(per_group * topk_group, top_k))
    else:
        _, experts = _largest(op, biased, top_k)
    return _keep(op, op.Log(op.Max(scores, 1e-20)), experts, router_sentinel).to(logits.dtype), biased, scores
