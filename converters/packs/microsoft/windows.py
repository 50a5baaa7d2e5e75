"""Steps for ops that slide a window: over tokens, or over an image with its channels last."""

from onnx_plugin import Builder, Decline, Value


def read_auto_pad(auto_pad: str) -> str:
    """onnxruntime takes an empty string for NOTSET."""
    if auto_pad not in ("", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
        raise Decline(f"auto_pad is {auto_pad!r}, and must be NOTSET, VALID, SAME_UPPER or SAME_LOWER")
    return auto_pad or "NOTSET"


def windows(op: Builder, x: Value, axis: int, starts: Value, offsets: Value) -> Value:
    """`x` with two axes in place of `axis`: one for each window's start, and one for the offsets within it."""
    return op.Gather(x, op.Unsqueeze(starts, axes=[1]) + offsets, axis=axis)


def to_channels_first(op: Builder, x: Value, spatial: int) -> Value:
    return op.Transpose(x, perm=[0, spatial + 1, *range(1, spatial + 1)])


def to_channels_last(op: Builder, x: Value, spatial: int) -> Value:
    return op.Transpose(x, perm=[0, *range(2, spatial + 2), 1])
