"""TensorRT's instance and group normalization plugins."""

import numpy as np
from numpy.typing import ArrayLike

from converters.packs.normalization import ask_for_channels, channel_groups, split_samples
from converters.packs.steps import widen
from converters.packs.tensorrt import DOMAINS
from onnx_plugin import Builder, Decline, Feed, Value, decomposition, hints


@decomposition(source="InstanceNormalization_TRT", domain=DOMAINS)
def instance_normalization(
    op: Builder,
    x: Value,
    scale_input: Value | None = None,
    bias_input: Value | None = None,
    *,
    epsilon: float,
    scales: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    relu: int = 0,
    alpha: float = 0.0,
    plugin_version: str = "1",
    plugin_namespace: str = "",
) -> Value:
    """Instance normalization and an optional leaky ReLU, with its weights as attributes or as inputs."""
    wide = widen(x)
    weights = []
    for name, given, attribute in (("scales", scale_input, scales), ("bias", bias_input, bias)):
        if (given is None) == (attribute is None):
            raise Decline(f"{name!r} must be given once, as an attribute or as an input")
        weight = op.constant(attribute) if given is None else given
        weights.append((weight if weight.shape and weight.rank == 1 else op.Reshape(weight, [-1])).to(wide.dtype))
    y = op.InstanceNormalization(wide, *weights, epsilon=epsilon)
    return (op.LeakyRelu(y, alpha=alpha) if relu > 0 else y).to(x.dtype)


@decomposition(source="GroupNormalizationPlugin", domain=DOMAINS)
def group_normalization(
    op: Builder,
    x: Value,
    gamma: Value,
    beta: Value,
    *,
    num_groups: int = 1,
    eps: float = 1e-5,
    plugin_version: str = "1",
    plugin_namespace: str = "",
) -> Value:
    """Group normalization with a scale and a bias per channel."""
    groups = channel_groups(op, x, num_groups)
    # GroupNormalization is defined through E[x * x] - E[x] * E[x], which loses the variance beside a large mean.
    unit, zero = (op.constant([each] * num_groups, groups.dtype) for each in (1.0, 0.0))
    channels = split_samples(op, op.InstanceNormalization(groups, unit, zero, epsilon=eps), x.dim(1))
    gamma, beta = (op.Reshape(each.to(groups.dtype), [-1, 1]) for each in (gamma, beta))
    return op.Reshape(channels * gamma + beta, op.dims(x)).to(x.dtype)


@hints(source=("InstanceNormalization_TRT", "GroupNormalizationPlugin"), domain=DOMAINS).inputs
def _channels(
    rng: np.random.Generator, x: Feed, *weights: Feed | None, scales: ArrayLike | None = None, num_groups: int = 1
) -> None:
    ask_for_channels(x, weights, 2 * num_groups if scales is None else np.size(scales))
