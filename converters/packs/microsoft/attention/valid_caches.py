"""Valid inputs for the ops with a right-padded cache or a recurrent state: lengths that tell one story."""

import numpy as np
from numpy.random import Generator

from converters.packs.microsoft import ANY_DOMAIN, MICROSOFT
from converters.packs.microsoft.attention.valid_inputs import fit, fit_angles, fit_bias, head_size, rank, size
from onnx_plugin import Feed, hints

grouped = hints(source="GroupQueryAttention", domain=ANY_DOMAIN)
sparse = hints(source="SparseAttention", domain=ANY_DOMAIN)
linear = hints(source="LinearAttention", domain=MICROSOFT)
linear_gate = hints(source="LinearAttentionGate", domain=ANY_DOMAIN)
delta_net = hints(source="GatedDeltaNet", domain=ANY_DOMAIN)


@grouped.inputs
def _grouped(
    rng: Generator,
    query: Feed,
    key: Feed | None,
    value: Feed | None,
    past_key: Feed | None,
    past_value: Feed | None,
    seqlens_k: Feed,
    total_length: Feed,
    cos_cache: Feed | None,
    sin_cache: Feed | None,
    position_ids: Feed | None,
    attention_bias: Feed | None,
    head_sink: Feed | None,
    k_scale: Feed | None,
    v_scale: Feed | None,
    q_norm_weight: Feed | None,
    k_norm_weight: Feed | None,
    query_seqlens: Feed | None,
    *,
    num_heads: int,
    kv_num_heads: int,
    local_window_size: int = -1,
    sliding_window_cache: int = 0,
    kv_cache_bit_width: int = 0,
) -> None:
    if query.shape is None:
        return
    if past_key is not None:
        fewest_rows = local_window_size + 1 if sliding_window_cache else 0
        _choose_step(rng, query, past_key, query_seqlens is not None, fewest_rows)
    head = _fit_heads(query, key, value, num_heads, kv_num_heads)
    batch, queries = size(query, 0) or 1, size(query, 1) or 1
    for past in (past_key, past_value):
        fit(past, batch, kv_num_heads, size(past_key, 2), head and head // (2 if kv_cache_bit_width == 4 else 1))

    rows, shares_cache = size(past_key, 2) or 0, size(key, 1) == 0
    only_prompt = batch > 1 and queries > 1 and query_seqlens is None
    if only_prompt and 0 < rows < queries:
        fit(past_key, None, None, queries, None)
    total = queries if only_prompt else rows if shares_cache else rows + queries
    limit = fit_angles(cos_cache, sin_cache, total, _angle_width(cos_cache, head))
    if limit is not None and total > limit:
        total = max(min(rows, limit), queries)
    fit_bias(attention_bias, batch, num_heads, queries, total)
    columns = size(attention_bias, 3) or 0
    if not only_prompt and queries <= columns and (columns <= rows or sliding_window_cache):
        total = columns  # a bias of fixed size says how full the buffer is
    total = total if total_length.constant is None else int(total_length.constant.item())
    shortest = 1 if total == queries and not sliding_window_cache else queries
    lengths = _lengths(rng, batch, shortest, total)
    fit(total_length, 1)
    total_length.fill(total)
    fit(seqlens_k, batch, *[1] * ((rank(seqlens_k) or 1) - 1))
    seqlens_k.fill(lengths - 1)

    if query_seqlens is not None:
        fit(query_seqlens, batch)
        fewest, most = (lengths - rows).clip(1, queries), np.minimum(lengths, queries)
        query_seqlens.fill(rng.integers(fewest, most + 1))
    if position_ids is not None:
        fit(position_ids, batch, queries)
        position_ids.between(0, max((limit or total) - queries, 0))
    fit(head_sink, num_heads)
    for scale in (k_scale, v_scale):
        if scale is not None:
            scale.between(*((0.2, 0.4) if kv_cache_bit_width == 4 else (0.01, 0.03)))


def _choose_step(rng: Generator, query: Feed, past: Feed, batched_chunks: bool, fewest_rows: int) -> None:
    """One token for each batch entry, a first prompt, or several tokens after a past, which needs a batch of one.

    The past's sizes are asked for even when they are right, so that the next layer cannot choose differently.
    """
    kind = rng.choice(["token", "prompt", "chunk"])
    if kind == "token":
        query.resize(None, 1, None)
    batch, rows = size(query, 0), max(size(past, 2) or 3, fewest_rows)
    if size(query, 1) == 1 or batched_chunks:
        past.resize(batch, None, rows, None)
    elif kind == "prompt":
        past.resize(batch, None, fewest_rows, None)
    else:
        past.resize(1, None, rows, None)


def _fit_heads(query: Feed, key: Feed | None, value: Feed | None, heads: int, kv_heads: int) -> int | None:
    head = head_size(query, heads if key is not None else heads + 2 * kv_heads, multiple=16)
    for x in (key, value):
        fit(x, size(query, 0), size(query, 1), head and head * kv_heads)
    return head


def _angle_width(cos_cache: Feed | None, head: int | None) -> int | None:
    return head // 2 if head and (size(cos_cache, 1) or 0) % 8 else None


def _lengths(rng: Generator, batch: int, shortest: int, total: int) -> np.ndarray:
    lengths = rng.integers(min(shortest, total), total, batch, endpoint=True)
    lengths[rng.integers(batch)] = total
    return lengths


@sparse.inputs
def _sparse(
    rng: Generator,
    query: Feed,
    key: Feed | None,
    value: Feed | None,
    past_key: Feed,
    past_value: Feed,
    block_rows: Feed,
    block_columns: Feed,
    total_length: Feed,
    key_lengths: Feed,
    cos_cache: Feed | None,
    sin_cache: Feed | None,
    *,
    num_heads: int,
    kv_num_heads: int,
    sparse_block_size: int,
) -> None:
    if query.shape is None:
        return
    if rng.random() < 0.5:
        query.resize(None, 1, None)
    head = _fit_heads(query, key, value, num_heads, kv_num_heads)
    batch, queries = size(query, 0) or 1, size(query, 1) or 1
    blocks = (size(block_rows, 1) or 2) - 1
    for past in (past_key, past_value):
        fit(past, batch, kv_num_heads, min(blocks, 4) * sparse_block_size, head)
    rows = min(size(past_key, 2) or queries, blocks * sparse_block_size)
    rows = min(rows, fit_angles(cos_cache, sin_cache, rows, _angle_width(cos_cache, head)) or rows)
    total = max(rows - int(rng.integers(sparse_block_size // 2)), queries)
    fit(total_length, 1)
    total_length.fill(total)
    fit(key_lengths, batch)
    key_lengths.fill(_lengths(rng, batch, queries, total))

    # Each block sees itself, and as many as there is room for see the first block too.
    fit(block_rows, 1, None)
    fit(block_columns, size(block_rows, 0), 2 * blocks - 1)
    room = size(block_columns, 1) or blocks
    seen = [[0, block] if 0 < block <= room - blocks else [block] for block in range(blocks)]
    block_rows.fill(np.cumsum([0, *map(len, seen)]))
    block_columns.fill(np.resize(np.concatenate(seen), room))


@linear.inputs
def _linear(
    rng: Generator,
    query: Feed,
    key: Feed,
    value: Feed,
    past_state: Feed | None,
    decay: Feed | None,
    beta: Feed | None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
) -> None:
    head, value_head = head_size(query, q_num_heads), head_size(value, kv_num_heads)
    for x in (key, value, decay, beta):
        fit(x, size(query, 0), size(query, 1), None)
    fit(past_state, size(query, 0), kv_num_heads, head, value_head)
    _keep_stable(key, head, decay, beta)


@linear_gate.inputs
def _linear_gate(rng: Generator, a: Feed, dt_bias: Feed, decay_scale: Feed, b: Feed | None) -> None:
    for per_head in (dt_bias, decay_scale):
        fit(per_head, size(a, 2))
    fit(b, *(a.shape or ()))
    decay_scale.between(-2, -0.1)


@delta_net.inputs
def _delta_net(
    rng: Generator,
    query: Feed,
    key: Feed | None,
    value: Feed | None,
    cu_seqlens: Feed | None,
    decay: Feed | None,
    beta: Feed | None,
    state: Feed | None,
    a_log: Feed | None,
    dt_bias: Feed | None,
    capture_count: Feed | None,
    capture_active: Feed | None,
    *,
    state_update_capacity: int = 0,
) -> None:
    requests, tokens = size(state, 0), size(query, 0) or 1
    if cu_seqlens is not None:
        fit(cu_seqlens, requests and requests + 1)
        requests = (size(cu_seqlens, 0) or 2) - 1
        cu_seqlens.fill([0, *np.sort(rng.integers(0, tokens, max(requests - 1, 0), endpoint=True)), tokens])
    elif rank(query) == (2 if key is None else 3) and requests and tokens % requests:
        query.resize(3 * requests, *[None] * ((rank(query) or 1) - 1))
    if capture_count is not None:
        capture_count.between(1, state_update_capacity)
    if capture_active is not None:
        capture_active.fill(1)
    _keep_stable(key or query, size(state, 3) or size(key, -1), decay, beta)


def _keep_stable(key: Feed, head: int | None, decay: Feed | None, beta: Feed | None) -> None:
    """The state grows without bound unless keys are no longer than 1, the decay is negative and the rate below 1."""
    key.between(-((head or 1) ** -0.5), (head or 1) ** -0.5)
    if decay is not None:
        decay.between(-1, 0)
    if beta is not None:
        beta.between(0, 1)
