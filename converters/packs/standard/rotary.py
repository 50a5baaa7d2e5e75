"""RotaryEmbedding in plainer ops."""

from converters.packs.standard import expansion
from converters.packs.steps import widen
from onnx_plugin import Builder, Value


@expansion("RotaryEmbedding")
def rotary_embedding(
    op: Builder,
    x: Value,
    cos: Value,
    sin: Value,
    positions: Value | None = None,
    *,
    interleaved: int,
    rotary_embedding_dim: int,
    num_heads: int = 0,
) -> Value:
    if x.rank == 3 and num_heads <= 0:
        raise ValueError("RotaryEmbedding needs 'num_heads' for an input of rank 3")
    heads = widen(x) if x.rank == 4 else op.Reshape(widen(x), [0, 0, num_heads, x.dim(2) // num_heads])
    if positions is not None:
        cos, sin = op.Gather(cos, positions), op.Gather(sin, positions)
    cos, sin = (op.Unsqueeze(widen(table), [1 if x.rank == 4 else 2]) for table in (cos, sin))
    size = rotary_embedding_dim or heads.dim(3)
    is_partial = rotary_embedding_dim and rotary_embedding_dim != (heads.shape or ())[3]
    if interleaved:
        a, b = (op.Slice(heads, [start], [size], [3], [2]) for start in (0, 1))
        pairs = op.Concat(op.Unsqueeze(a * cos - b * sin, [4]), op.Unsqueeze(a * sin + b * cos, [4]), axis=4)
        y = op.Reshape(pairs, [0, 0, 0, size])
    else:
        # The tables are doubled, since layers share them and not the heads.
        front = op.Slice(heads, [0], [size], [3]) if is_partial else heads
        a, b = op.Split(front, [size // 2, size // 2], axis=3, outputs=2)
        y = front * op.Concat(cos, cos, axis=3) + op.Concat(b, a, axis=3) * op.Concat(-sin, sin, axis=3)
    if is_partial:
        y = op.Concat(y, op.Slice(heads, [size], [heads.dim(3)], [3]), axis=3)
    return (y if x.rank == 4 else op.Reshape(y, op.dims(x))).to(x.dtype)
