"""Engram's hashes of the n-grams that end at each token."""

import numpy as np

from converters.packs.microsoft import ANY_DOMAIN
from converters.packs.microsoft.varlen import VarlenBatch, request_bounds
from converters.packs.microsoft.windows import windows
from converters.packs.steps import END, scalar
from onnx_plugin import Builder, Feed, Value, decomposition, hints


def _hash(
    op: Builder,
    recent: Value,
    segments: Value | None,
    multipliers: Value,
    vocab_sizes: Value,
    head_offsets: Value | None,
    filler: Value,
    *,
    reset: bool,
    orders: int,
    heads: int,
) -> Value:
    """`recent` and `segments` hold, along their last axis, each token and then the `orders` before it, latest first."""

    def back(x: Value, shift: int) -> Value:
        return op.Slice(x, [shift], [shift + 1], [-1])

    mix, mixes = back(recent, 0) * back(multipliers, 0), []
    cut = op.constant(False)
    for shift in range(1, orders + 1):
        token = back(recent, shift)
        if reset:
            cut = op.Or(cut, op.Equal(token, filler))
        if segments is not None:
            cut = op.Or(cut, op.Not(op.Equal(back(segments, shift), back(segments, 0))))
        if reset or segments is not None:
            token = op.Where(cut, filler, token)
        mix = op.BitwiseXor(mix, token * back(multipliers, shift))
        mixes += [mix] * heads
    hashes = op.Concat(*mixes, axis=-1) % vocab_sizes
    return hashes if head_offsets is None else hashes + head_offsets


def _filler(op: Builder, ids: Value, eos: Value | None, pad_id: int) -> Value:
    return op.constant(pad_id, ids.dtype) if eos is None else scalar(op, eos)


@decomposition(source="NGramHashMapping", domain=ANY_DOMAIN, min_opset=18)
def ngram_hash_mapping(
    op: Builder,
    ids: Value,
    multipliers: Value,
    vocab_sizes: Value,
    past: Value | None = None,
    head_offsets: Value | None = None,
    eos: Value | None = None,
    segments: Value | None = None,
    *,
    max_ngram_size: int,
    n_head_per_ngram: int,
    pad_id: int,
    reset_on_eos: int = 0,
) -> tuple[Value, Value]:
    """Hash ids for a batch of sequences."""
    orders, filler = max_ngram_size - 1, _filler(op, ids, eos, pad_id)
    whole = op.Concat(op.Expand(filler, [ids.dim(0), orders]) if past is None else past, ids, axis=1)
    starts, shifts = op.Range(0, ids.dim(1), 1), op.Range(orders, -1, -1)
    if segments is not None:  # The past counts as part of the first segment.
        segments = op.Gather(segments, op.Max(op.Unsqueeze(starts, axes=[1]) + (shifts - orders), 0), axis=1)
    recent, reset = windows(op, whole, 1, starts, shifts), bool(reset_on_eos) and eos is not None
    tables = multipliers, vocab_sizes, head_offsets
    hashes = _hash(op, recent, segments, *tables, filler, reset=reset, orders=orders, heads=n_head_per_ngram)
    return hashes, op.Slice(whole, [-orders], [END], [1])


@decomposition(source="VarlenNGramHashMapping", domain=ANY_DOMAIN, min_opset=18)
def varlen_ngram_hash_mapping(
    op: Builder,
    ids: Value,
    multipliers: Value,
    vocab_sizes: Value,
    bounds: Value,
    past: Value | None = None,
    head_offsets: Value | None = None,
    eos: Value | None = None,
    segments: Value | None = None,
    past_segments: Value | None = None,
    capture_count: Value | None = None,
    *,
    max_ngram_size: int,
    n_head_per_ngram: int,
    pad_id: int,
    reset_on_eos: int = 0,
    state_update_capacity: int = 0,
) -> tuple[Value | None, ...]:
    """Hash ids for several requests' tokens laid end to end."""
    orders, filler = max_ngram_size - 1, _filler(op, ids, eos, pad_id)
    batch = VarlenBatch(op, bounds, ids.dim(0))
    if past is None:
        past = op.Expand(filler, [batch.requests.dim(0), orders])
    carried = op.Range(-orders, 0, 1)
    each_token = batch.token_requests, batch.token_positions - op.Range(0, max_ngram_size, 1)
    each_end = batch.requests, batch.lengths + carried
    recent_segments = present_segments = None
    if segments is not None:
        if past_segments is None:  # The past counts as part of each request's first segment.
            firsts = op.Gather(segments, op.Unsqueeze(op.Slice(bounds, [0], [-1]), axes=[1]))
            past_segments = op.Expand(firsts, [1, orders])
        recent_segments = batch.read(segments, past_segments, *each_token)
        present_segments = batch.read(segments, past_segments, *each_end)
    recent, reset = batch.read(ids, past, *each_token), bool(reset_on_eos) and eos is not None
    tables = multipliers, vocab_sizes, head_offsets
    hashes = _hash(op, recent, recent_segments, *tables, filler, reset=reset, orders=orders, heads=n_head_per_ngram)
    positions, captured = batch.prefixes(capture_count, state_update_capacity)
    requests, positions, captured = (op.Unsqueeze(x, axes=[2]) for x in (batch.requests, positions, captured))
    update = op.Where(captured, batch.read(ids, past, requests, positions + 1 + carried), pad_id)
    return hashes, batch.read(ids, past, *each_end), present_segments, update


@hints(source="NGramHashMapping", domain=ANY_DOMAIN).inputs
def _batch_inputs(
    rng: np.random.Generator, ids: Feed, multipliers: Feed, vocab_sizes: Feed, past: Feed | None, *, max_ngram_size: int
) -> None:
    multipliers.between(3, 10_000)
    vocab_sizes.between(11, 1000)
    if past is not None and ids.shape:
        past.resize(ids.shape[0], max_ngram_size - 1)


@hints(source="VarlenNGramHashMapping", domain=ANY_DOMAIN).inputs
def _varlen_inputs(
    rng: np.random.Generator, ids: Feed, multipliers: Feed, vocab_sizes: Feed, bounds: Feed, past: Feed | None
) -> None:
    multipliers.between(3, 10_000)
    vocab_sizes.between(11, 1000)
    request_bounds(rng, ids, bounds, past)
