"""Near-copies of standard tensor ops, most of them from before ONNX had the op."""

import numpy as np

from converters.packs.microsoft import ANY_DOMAIN, MICROSOFT
from converters.packs.microsoft.windows import windows
from converters.packs.steps import scalar
from onnx_plugin import Builder, Decline, Feed, Value, decomposition, hints


@decomposition(source="SampleOp", domain=ANY_DOMAIN)
def sample_op(op: Builder, x: Value) -> Value:
    """The input, unchanged."""
    return op.Identity(x)


@decomposition(source="ExpandDims", domain=ANY_DOMAIN)
def expand_dims(op: Builder, x: Value, axis: Value) -> Value:
    """Unsqueeze at one axis."""
    if axis.constant is not None:
        return op.Unsqueeze(x, axes=[int(axis.constant.item())])
    return op.Unsqueeze(x, op.Reshape(axis.to(np.int64), [1]))


@decomposition(source="GatherND", domain=MICROSOFT)
def gather_nd(op: Builder, x: Value, indices: Value) -> Value:
    """GatherND, which here also takes int32 indices."""
    return op.GatherND(x, indices.to(np.int64))


@decomposition(source="Pad", domain=MICROSOFT)
def pad(op: Builder, x: Value, pads: Value, value: Value | None = None, *, mode: str = "constant") -> Value:
    """Pad, whose amounts may be a matrix of one row. Mode `wrap` needs opset 19."""
    if mode not in ("constant", "reflect", "edge", "wrap"):
        raise Decline(f"mode {mode!r} is not constant, reflect, edge or wrap")
    amounts = op.Reshape(pads, [-1]) if pads.constant is None else pads.constant.ravel().tolist()
    return op.Pad(x, amounts, None if value is None else scalar(op, value), mode=mode)


@decomposition(source="Range", domain=MICROSOFT)
def number_range(op: Builder, start: Value, limit: Value, delta: Value | None = None) -> Value:
    """Range, whose inputs may be vectors of one element and whose step defaults to 1."""
    return op.Range(scalar(op, start), scalar(op, limit), 1 if delta is None else scalar(op, delta))


@decomposition(source="Trilu", domain=MICROSOFT)
def trilu(op: Builder, x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    """The upper or lower triangle of each matrix."""
    return op.Trilu(x, None if k is None else scalar(op, k), upper=upper)


@decomposition(source="Unique", domain=MICROSOFT)
def unique(op: Builder, x: Value) -> tuple[Value, Value, Value]:
    """The distinct values in order of first appearance, each element's place among them, and their counts."""
    keys = op.Unsqueeze(x, axes=[1])
    if x.dtype is not None and x.dtype.kind == "f":
        # Here every NaN is distinct, while the standard op leaves it open. So each gets its index as a second key.
        missing, index = op.IsNaN(keys), op.Unsqueeze(op.Range(0, x.dim(0), 1), axes=[1]).to(np.float64)
        keys = op.Concat(op.Where(missing, 0.0, keys.to(np.float64)), op.Where(missing, index, -1.0), axis=1)
    _, firsts, places, counts = op.Unique(keys, axis=0, sorted=0, outputs=4)
    return op.Gather(x, firsts), places, counts


@decomposition(source="UnfoldTensor", domain=ANY_DOMAIN)
def unfold_tensor(op: Builder, x: Value, *, size: int, dim: int = -1, step: int = 1) -> Value:
    """Sliding windows along one axis, as torch's `unfold`."""
    if size < 1 or step < 1:
        raise Decline(f"size and step must be positive, not {size} and {step}")
    y = windows(op, x, dim, op.Range(0, x.dim(dim) - size + 1, step), op.Range(0, size, 1))
    if dim == -1 or dim == x.rank - 1:
        return y
    within = dim % x.rank + 1
    return op.Transpose(y, perm=[*(axis for axis in range(x.rank + 1) if axis != within), within])


@decomposition(source="CDist", domain=ANY_DOMAIN, declines="metrics other than euclidean and sqeuclidean")
def pairwise_distance(op: Builder, a: Value, b: Value, *, metric: str = "sqeuclidean") -> Value:
    """The distance between each row of one matrix and each row of another."""
    if metric not in ("euclidean", "sqeuclidean"):
        raise Decline(f"onnxruntime implements only the metrics euclidean and sqeuclidean, not {metric!r}")
    # The kernel's order of sums. Cancellation can leave a small negative number.
    squared = op.Gemm(a, b, alpha=-2.0, transB=1) + op.ReduceSumSquare(a, axes=[1])
    squared = op.Abs(squared + op.ReduceSumSquare(b, axes=[1], keepdims=0))
    return op.Sqrt(squared) if metric == "euclidean" else squared


@hints(source="ExpandDims", domain=ANY_DOMAIN).inputs
def _axis_in_range(rng: np.random.Generator, x: Feed, axis: Feed) -> None:
    if x.shape is not None:
        axis.between(-len(x.shape) - 1, len(x.shape))


@hints(source="GatherND", domain=MICROSOFT).inputs
def _indices_in_range(rng: np.random.Generator, x: Feed, indices: Feed) -> None:
    if x.shape and indices.shape:
        depth = min(indices.shape[-1], len(x.shape))
        indices.resize(*indices.shape[:-1], depth)
        indices.between(0, min(x.shape[:depth], default=1) - 1)


@hints(source="Pad", domain=MICROSOFT).inputs
def _small_pads(rng: np.random.Generator, x: Feed, pads: Feed, *, mode: str = "constant") -> None:
    if x.shape and pads.shape:
        pads.resize(*[1] * (len(pads.shape) - 1), 2 * len(x.shape))
        pads.fill([rng.integers(min(size, 3) if mode == "reflect" else 3) for size in x.shape * 2])


@hints(source="Range", domain=MICROSOFT).inputs
def _short_range(rng: np.random.Generator, start: Feed, limit: Feed, delta: Feed | None) -> None:
    for feed, low, high in ((start, -3, 2), (limit, 8, 16), (delta, 1, 3)):
        if feed is not None:
            feed.between(low, high)


@hints(source="UnfoldTensor", domain=ANY_DOMAIN).inputs
def _room_for_windows(rng: np.random.Generator, x: Feed, *, size: int, dim: int = -1, step: int = 1) -> None:
    if x.shape and x.shape[dim] < size + step:
        x.resize(*(size + step if axis == dim % len(x.shape) else None for axis in range(len(x.shape))))
