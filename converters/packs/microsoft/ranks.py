"""Steps for inputs whose rank the model does not declare."""

from onnx_plugin import Builder, Value


def with_rank(op: Builder, x: Value, rank: int) -> Value:
    """`x`, in a form that shows the rank that its op's schema promises. onnxruntime's Scan needs to see it."""
    return op.Reshape(x, [0] * rank) if x.shape is None else x


def ones_for(op: Builder, sizes: Value) -> Value:
    """A 1 for each of these sizes: what is left of axes that are reduced but kept."""
    return op.Expand(1, op.Shape(sizes))
