"""Standard layers that mmdeploy exports under names of its own, and its partition marker."""

import numpy as np

from converters.packs.mmlab import DOMAINS, OWN_DOMAINS
from converters.packs.normalization import ask_for_channels, first_normalized_axis
from converters.packs.steps import widen
from onnx_plugin import Builder, Decline, Feed, Value, decomposition, hints


@decomposition(source="TRTInstanceNormalization", domain=DOMAINS)
def instance_normalization(op: Builder, x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    """Instance normalization."""
    wide = widen(x)
    return op.InstanceNormalization(wide, scale.to(wide.dtype), bias.to(wide.dtype), epsilon=epsilon).to(x.dtype)


@decomposition(source="LayerNorm", domain=DOMAINS, declines="affine=0")
def layer_norm(op: Builder, x: Value, weight: Value, bias: Value, *, affine: int = 1, epsilon: float = 1e-5) -> Value:
    """Layer normalization over the axes that the weight has."""
    if affine != 1:
        raise Decline(f"the exporter always writes affine=1, and affine={affine} does not say which axes to normalize")
    wide, axis = widen(x), first_normalized_axis(weight)
    y = op.LayerNormalization(wide, weight.to(wide.dtype), bias.to(wide.dtype), axis=axis, epsilon=epsilon)
    return y.to(x.dtype)


@decomposition(source="Gelu", domain=OWN_DOMAINS)
def gelu(op: Builder, x: Value) -> Value:
    """The exact GELU."""
    return op.Gelu(widen(x)).to(x.dtype)


@decomposition(source="Mark", domain=DOMAINS)
def mark(op: Builder, x: Value, /, **labels: object) -> Value:
    """A marker for cutting a model into parts, which passes its input on."""
    return x


@hints(source="TRTInstanceNormalization", domain=DOMAINS).inputs
def _channels(rng: np.random.Generator, x: Feed, scale: Feed, bias: Feed) -> None:
    if scale.shape:
        ask_for_channels(x, (scale, bias), scale.shape[0])
