"""GroupQueryAttention: causal attention over a right-padded cache, with several query heads to each key head."""

from dataclasses import dataclass, replace

import numpy as np

from converters.packs.microsoft import ANY_DOMAIN
from converters.packs.microsoft.attention.cache import Appended, CacheFormat, first_rows, has_presents, resident_rows
from converters.packs.microsoft.attention.heads import (
    LOWEST,
    NATIVE_OPSET,
    Groups,
    indices,
    merge_heads_like,
    split_heads,
)
from converters.packs.microsoft.attention.rotary import rotate_step
from converters.packs.microsoft.attention.step import Step, column
from converters.packs.microsoft.ranks import size_of
from converters.packs.steps import scalar, widen
from onnx_plugin import Builder, Decline, Value, decomposition


@decomposition(
    source="GroupQueryAttention",
    domain=ANY_DOMAIN,
    declines="float8 caches; a past without present outputs, unless K and V are known to be empty; a window of 0",
)
def group_query_attention(
    op: Builder,
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    seqlens_k: Value,
    total_sequence_length: Value,
    cos_cache: Value | None = None,
    sin_cache: Value | None = None,
    position_ids: Value | None = None,
    attention_bias: Value | None = None,
    head_sink: Value | None = None,
    k_scale: Value | None = None,
    v_scale: Value | None = None,
    q_norm_weight: Value | None = None,
    k_norm_weight: Value | None = None,
    query_seqlens: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    causal: int = 1,
    local_window_size: int = -1,
    sliding_window_cache: int = 0,
    softcap: float = 0.0,
    smooth_softmax: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    qk_output: int = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    qk_norm_epsilon: float = 1e-6,
    q_norm_epsilon: float | None = None,
    k_norm_epsilon: float | None = None,
) -> tuple[Value | None, ...]:
    """Grouped-query attention with a growing, fixed or window-sized cache, of floats or 8- or 4-bit integers."""
    gives_qk = any(op.used_outputs[3:])
    q, k, v = grouped_heads(op, query, key, value, num_heads, kv_num_heads)
    if (past_key is None) != (past_value is None):
        raise Decline("past_key and past_value come together")
    if past_key is not None and not has_presents(op) and (key is None or size_of(key, 1) != 0):
        raise Decline(
            "the CPU kernel misreads the past when the node lacks a present output, unless K is empty; name both "
            "present outputs"
        )
    if local_window_size == 0 or (local_window_size > 0 and not causal):
        raise Decline("local_window_size is -1, or positive with causal=1")
    if gives_qk and (qk_output not in (1, 2) or sliding_window_cache):
        raise Decline("output_qk needs qk_output 1 or 2, and a cache that is not window-sized")

    # Sizes are read before anything broadcasts, while they can still be told to be those of every other layer.
    batch, queries, unrotated = q.dim(0), q.dim(2), q
    total, length = scalar(op, total_sequence_length.to(np.int64)), column(op, seqlens_k) + 1
    new_keys = None if _brings_keys(query, key) else k.dim(2)
    if query_seqlens is None:
        step = Step.of(op, length, total, queries)
        step = step if new_keys is None else step.with_keys(op, new_keys)
    else:
        step = Step.padded(op, length, column(op, query_seqlens), queries)
        step = step if new_keys is None else replace(step, brought=new_keys)
    q = _normalize(op, q, q_norm_weight, q_norm_epsilon or qk_norm_epsilon)
    k = _normalize(op, k, k_norm_weight, k_norm_epsilon or qk_norm_epsilon)
    if do_rotary == 1:
        positions = _positions(op, position_ids, step)
        q, k = rotate_step(op, q, k, cos_cache, sin_cache, positions, rotary_interleaved, new_keys)

    formats = (
        CacheFormat.of(op, k_quant_type, kv_cache_bit_width, k_scale, past_key, kv_num_heads),
        CacheFormat.of(op, v_quant_type, kv_cache_bit_width, v_scale, past_value, kv_num_heads),
    )
    new = [form.store(op, x) for form, x in zip(formats, (k, v), strict=True)]
    evicted = None
    if sliding_window_cache == 1:
        if past_key is None or past_value is None or local_window_size < 0:
            raise Decline("sliding_window_cache needs a past and a local_window_size")
        evicted = step.kept - resident_rows(op, step.kept, past_key.dim(2), local_window_size)
        step = step.without_first(evicted)

    # A fixed buffer may be far longer than what it holds, so attention reads only the rows in use.
    keys = total if gives_qk else op.ReduceMax(step.filled, keepdims=0)
    caches, rows = Appended.of(op, (past_key, past_value), new, step, batch), indices(op, keys)
    if past_key is not None and evicted is not None:
        first = step.length - resident_rows(op, length, past_key.dim(2), local_window_size)
        presents, in_use = caches.at(op, first + indices(op, past_key.dim(2))), caches.at(op, rows)
    else:
        presents = caches.presents(op, rows, total)
        in_use = first_rows(op, presents, keys)
        if past_key is not None:
            op.warn(
                "each step copies the whole cache, so a long fixed buffer is many times slower than a growing past. "
                "With onnxruntime-genai, set past_present_share_buffer to false"
            )

    k, v = (form.load(op, cache) for form, cache in zip(formats, in_use, strict=True))
    sink = op.constant([0.0]) if head_sink is None and smooth_softmax == 1 else head_sink
    scoring = _Scoring(
        Groups.of(op, num_heads, kv_num_heads, queries), scale, max(softcap, 0), sink, qk_output if gives_qk else 0
    )
    # The kernel has a tiled path for the plain case, and that gives zeros for a query left with no key.
    tiled = scoring.is_plain and (query.dtype == np.float32 or kv_cache_bit_width > 0)
    visible = step.visible_keys(op, rows, causal, local_window_size, tiled)
    bias = None if attention_bias is None else _bias_columns(op, widen(attention_bias), keys, evicted)
    y, qk = scoring.attend(op, widen(q), k, v, visible, bias, tiled and (local_window_size > 0 or bias is not None))
    return (
        merge_heads_like(op, y, unrotated, unrotated).to(query.dtype),
        *presents,
        None if qk is None else qk.to(query.dtype),
    )


def grouped_heads(
    op: Builder, query: Value, key: Value | None, value: Value | None, heads: int, kv_heads: int
) -> tuple[Value, Value, Value]:
    """Q, K and V as (B, heads, S, H). Without `key`, the query holds all three side by side."""
    if (key is None) != (value is None) or heads % kv_heads:
        raise Decline("key and value come together, and num_heads is a multiple of kv_num_heads")
    if key is None or value is None:
        q, k, v = op.Split(split_heads(op, query, heads + 2 * kv_heads), [heads, kv_heads, kv_heads], axis=1, outputs=3)
        return q, k, v
    return split_heads(op, query, heads), split_heads(op, key, kv_heads), split_heads(op, value, kv_heads)


@dataclass(frozen=True)
class _Scoring:
    """How scores become weights. `qk_output` asks for the scores (1) or the weights (2) too."""

    groups: Groups
    scale: float
    softcap: float
    sink: Value | None
    qk_output: int

    @property
    def is_plain(self) -> bool:
        return not self.softcap and self.sink is None and not self.qk_output

    def attend(
        self, op: Builder, q: Value, k: Value, v: Value, visible: Value, bias: Value | None, may_see_nothing: bool
    ) -> tuple[Value, Value | None]:
        # With a softcap, the standard op of onnxruntime up to 1.26 caps the mask too, and so sees hidden keys.
        if op.opset >= NATIVE_OPSET and self.is_plain and bias is None and self.scale >= 0:
            # Floats spare each layer a conversion, but a row of -inf alone gives NaN in those releases.
            mask = visible if may_see_nothing else op.Where(visible, np.float32(0), -np.inf)
            return op.Attention(q, k, v, mask, scale=self.scale or None), None
        scores = self.groups.scores(op, q, k, self.scale)
        if self.softcap:
            scores = op.Tanh(scores / self.softcap) * self.softcap
        penalty = op.Where(visible, 0.0 if bias is None else bias, -np.inf)
        scores = scores + penalty
        weights = op.Softmax(scores, axis=-1) if self.sink is None else _softmax_with_sink(op, scores, self.sink)
        y = self.groups.product(op, weights, v)
        if may_see_nothing:
            y = op.Where(op.ReduceMax(penalty, axes=[3]) > LOWEST, y, 0.0)
        if self.qk_output == 1:
            return y, op.Where(visible, scores, 0.0)
        return y, weights if self.qk_output else None


def _softmax_with_sink(op: Builder, scores: Value, sink: Value) -> Value:
    """Softmax with one more score for each head, whose share of the weight goes to no value."""
    column = op.Expand(op.Reshape(widen(sink), [-1, 1, 1]), [scores.dim(0), scores.dim(1), scores.dim(2), 1])
    return op.Slice(op.Softmax(op.Concat(scores, column, axis=3), axis=-1), [0], [-1], [3])


def _bias_columns(op: Builder, bias: Value, keys: Value, evicted: Value | None) -> Value:
    """The bias of the keys in the cache. Its columns count from the start of the sequence, evicted tokens included."""
    if evicted is None:
        return op.Slice(bias, [0], [keys], [3])
    columns = op.Unsqueeze(op.Min(evicted + indices(op, keys), bias.dim(3) - 1), axes=[1, 2])
    rows = [evicted.dim(0), bias.dim(1), bias.dim(2), 1]
    return op.GatherElements(op.Expand(bias, rows), op.Expand(columns, rows), axis=3)


def _positions(op: Builder, position_ids: Value | None, step: Step) -> Value:
    """(B, S). Of position_ids the kernel reads the first B * S elements, and in a first prompt only the very first."""
    if position_ids is None:
        return step.positions
    flat = op.Reshape(position_ids, [-1])
    given = op.Reshape(op.Slice(flat, [0], [op.Size(step.positions)]), op.Shape(step.positions))
    return given if step.is_prompt is None else op.Where(step.is_prompt, op.Gather(flat, 0) + step.positions, given)


def _normalize(op: Builder, x: Value, weight: Value | None, epsilon: float) -> Value:
    if weight is None:
        return x
    return op.RMSNormalization(widen(x), widen(weight), axis=-1, epsilon=epsilon).to(x.dtype)


def _brings_keys(query: Value, key: Value | None) -> bool:
    """Whether K is known to be as long as Q. Otherwise it may be empty, in a layer that shares another's cache."""
    if key is None:
        return True
    length = size_of(key, 1)
    if isinstance(length, str):
        return size_of(query, 1) == length
    return bool(length)
