from converters.testing import NodeCase
from tests.converters.packs.microsoft.drawing import Strategies

nodes = Strategies()


def inputs(d, bias):
    shape = d.shape(1, 3)
    return [d.tensor(*shape, specials=(0, -6, 6, 50, -50)), d.weight(shape[-1]) if bias else None]


@nodes.add()
def gelu(d):
    return NodeCase("Gelu", inputs(d, bias=False))


@nodes.add()
def bias_gelu(d):
    return NodeCase("BiasGelu", inputs(d, bias=True))


@nodes.add(dtypes=("float32", "float16", "float64"))
def fast_gelu(d):
    return NodeCase("FastGelu", inputs(d, bias=d.flag()))


@nodes.add(dtypes=("float32", "float16", "float64"))
def quick_gelu(d):
    return NodeCase("QuickGelu", inputs(d, bias=False), {"alpha": d.one(None, 1.0, 0.5, -2.0)})


@nodes.add()
def scaled_silu(d):
    scale = d.maybe(d.weight(dtype=d.one("float32", "float16")))
    return NodeCase("ScaledSiLU", [d.tensor(*d.shape(0, 3)), scale], {"alpha": d.one(None, 0.25, -3.0)})


test_matches_the_oracle = nodes.property()
