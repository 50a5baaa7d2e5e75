"""Steps of text generation that work on token ids."""

import numpy as np

from converters.packs.microsoft import ANY_DOMAIN
from converters.packs.microsoft.windows import windows
from converters.packs.steps import END, scalar
from onnx_plugin import Builder, Decline, Feed, Value, decomposition, hints


def _count(op: Builder, flags: Value, axis: int) -> Value:
    return op.ReduceSum(flags.to(np.int64), axes=[axis], keepdims=0)


def _count_before_first(op: Builder, flags: Value) -> Value:
    """The index of the first true flag, or the length if there is none."""
    return _count(op, op.Equal(op.CumSum(flags.to(np.int64), 0), 0), 0)


@decomposition(source="NGramRepeatBlock", domain=ANY_DOMAIN)
def ngram_repeat_block(op: Builder, ids: Value, scores: Value, *, ngram_size: int) -> Value:
    """Scores, with -inf for each token that would repeat an earlier n-gram."""
    if ngram_size < 1:
        raise Decline(f"ngram_size must be positive, not {ngram_size}")
    banned = op.Slice(ids, [ngram_size - 1], [END], [1])
    # The last token of each n-gram that starts otherwise than the coming one goes to a spare column.
    for behind in range(1, ngram_size):
        earlier = op.Slice(ids, [ngram_size - 1 - behind], [-behind], [1])
        latest = op.Slice(ids, [-behind], [1 - behind or END], [1])
        banned = op.Where(op.Equal(earlier, latest), banned, scores.dim(1))
    lowest = op.Expand(op.constant(-np.inf, scores.dtype), op.Shape(banned))
    blocked = op.ScatterElements(op.Pad(scores, [0, 0, 0, 1]), banned, lowest, axis=1)
    return op.Slice(blocked, [0], [-1], [1])


@decomposition(source="BifurcationDetector", domain=ANY_DOMAIN)
def bifurcation_detector(
    op: Builder,
    source: Value,
    tokens: Value,
    previous_match: Value,
    predicted: Value | None = None,
    *,
    min_ngram_size: int = 1,
    max_ngram_size: int = 3,
) -> tuple[Value, Value]:
    """Aggressive decoding: accept predictions while they copy the source, then find where the source resumes."""
    if predicted is not None:
        expected = op.Slice(source, [scalar(op, previous_match)], [END])
        agreed = _count_before_first(op, op.Not(op.Equal(op.Slice(predicted, [0], [-1]), expected)))
        tokens = op.Concat(tokens, op.Slice(predicted, [0], [agreed + 1]), axis=0)
    match, searching = op.constant(-1, np.int64), op.constant(True)
    padded = op.Pad(tokens, [max_ngram_size, 0])  # So that every suffix can be cut, also one that is not searched for.
    for size in range(min_ngram_size, max_ngram_size + 1):
        ngrams = windows(op, source, 0, op.Range(0, source.dim(0) - size + 1, 1), op.Range(0, size, 1))
        found = op.Equal(_count(op, op.Equal(ngrams, op.Slice(padded, [-size], [END])), 1), size)
        count, end = _count(op, found, 0), _count_before_first(op, found) + size
        searching = op.And(searching, op.And(count > 0, op.Size(tokens) >= size))
        match = op.Where(searching, op.Where(count > 1, -1, end), match)
        searching = op.And(searching, end < source.dim(0))
    return tokens, op.Reshape(match, op.Shape(previous_match))


@hints(source="NGramRepeatBlock", domain=ANY_DOMAIN).inputs
def _repeating_ids(rng: np.random.Generator, ids: Feed, scores: Feed, *, ngram_size: int) -> None:
    if ids.shape and scores.shape:
        ids.resize(scores.shape[0], max(ids.shape[1], 4 * ngram_size))
        ids.between(0, min(scores.shape[1] - 1, 1))  # With more distinct tokens, n-grams would seldom repeat.


@hints(source="BifurcationDetector", domain=ANY_DOMAIN).inputs
def _prediction_fits(rng: np.random.Generator, source: Feed, tokens: Feed, match: Feed, predicted: Feed | None) -> None:
    for feed in (source, tokens, predicted):
        if feed is not None:
            feed.between(0, 2)
    if predicted is not None and source.shape and predicted.shape:
        predicted.resize(min(predicted.shape[0], source.shape[0] + 1))
        match.fill(source.shape[0] + 1 - predicted.shape[0])
