"""Several requests' tokens laid end to end, each with a short history carried over from the previous call."""

import numpy as np

from onnx_plugin import Builder, Feed, Value


class VarlenBatch:
    """Index arithmetic for `bounds`, where request i holds the tokens from bounds[i] up to bounds[i + 1].

    Every vector is a column, so that adding a row of offsets gives a window per token or per request.
    """

    def __init__(self, op: Builder, bounds: Value, total_tokens: int | Value) -> None:
        self._op = op
        bounds = bounds.to(np.int64)
        ends = op.Slice(bounds, [1], [bounds.dim(0)])
        self._starts = op.Slice(bounds, [0], [-1])
        self.requests = op.Unsqueeze(op.Range(0, ends.dim(0), 1), axes=[1])
        self.lengths = op.Unsqueeze(ends - self._starts, axes=[1])
        tokens = op.Unsqueeze(op.Range(0, total_tokens, 1), axes=[1])
        self.token_requests = op.ReduceSum((tokens >= ends).to(np.int64), axes=[1])
        self.token_positions = tokens - op.Gather(self._starts, self.token_requests)

    def read(self, tokens: Value, history: Value, requests: Value, positions: Value) -> Value:
        """The tokens at `positions` within `requests`. Position -1 is the last of `history` (requests, slots[, C])."""
        op, slots = self._op, history.dim(1)
        carried = history.dim(0) * slots
        flat = op.Reshape(history, [-1]) if history.rank == 2 else op.Flatten(history, axis=2)
        first = op.Where(positions < 0, (requests + 1) * slots, op.Gather(self._starts, requests) + carried)
        return op.Gather(op.Concat(flat, tokens, axis=0), first + positions)

    def prefixes(self, counts: Value | None, capacity: int) -> tuple[Value, Value]:
        """Each request's first `capacity` positions, kept in range, and which of them lie within its count."""
        op = self._op
        slots = op.constant(np.arange(capacity), np.int64)
        limit = self.lengths if counts is None else op.Min(self.lengths, op.Unsqueeze(counts.to(np.int64), axes=[1]))
        return op.Min(slots, self.lengths - 1), slots < limit


def request_bounds(rng: np.random.Generator, tokens: Feed, bounds: Feed, *per_request: Feed | None) -> None:
    """Ask for bounds that give every request at least one token, and for one row per request in the other inputs."""
    if not tokens.shape or not bounds.shape:
        return
    count = next((feed.shape[0] for feed in per_request if feed is not None and feed.shape), bounds.shape[0] - 1)
    bounds.resize(max(count, 1) + 1)
    count = bounds.shape[0] - 1
    for feed in per_request:
        if feed is not None and feed.shape:
            feed.resize(count, *[None] * (len(feed.shape) - 1))
    tokens.resize(max(tokens.shape[0], count + 2), *[None] * (len(tokens.shape) - 1))
    total = tokens.shape[0]
    if 0 < count <= total:
        bounds.fill([0, *np.sort(rng.choice(np.arange(1, total), count - 1, replace=False)), total])
