"""What the normalizations of TensorRT, OpenMMLab and Ascend share."""

from collections.abc import Iterable

from converters.packs.steps import widen
from onnx_plugin import Builder, Decline, Feed, Value


def first_normalized_axis(weight: Value) -> int:
    """For a layer or RMS normalization that covers as many trailing axes as its weight has."""
    if weight.shape in ((), (0,)):
        raise Decline(f"a weight of shape {list(weight.shape or ())} does not say which axes to normalize")
    return -weight.rank


def channel_groups(op: Builder, x: Value, count: int) -> Value:
    """[N, C, ...] as [N, count, rest], widened."""
    if count < 1 or (isinstance(channels := x.dim(1), int) and channels % count):
        raise Decline(f"the channels cannot be split into {count} groups")
    return split_samples(op, widen(x), count)


def split_samples(op: Builder, x: Value, parts: int | Value) -> Value:
    """[N, ...] as [N, parts, rest]. The rest is spelt out, as -1 has no meaning in a batch of no regions."""
    flat = op.Flatten(x, axis=1)
    return op.Reshape(flat, [0, parts, flat.dim(1) // parts])


def ask_for_channels(x: Feed, weights: Iterable[Feed | None], usual: int) -> None:
    """As many channels as a fixed weight has, else `usual`, and a value for each in every weight."""
    given = [each for each in weights if each is not None and each.shape != (0,)]
    count = next((each.constant.size for each in given if each.constant is not None), usual)
    if x.shape and len(x.shape) > 1:
        x.resize(None, count, *[None] * (len(x.shape) - 2))
        for weight in given:
            weight.resize(x.shape[1])
