"""Spelt-out ops are recognized, and what only looks like them is not. onnxruntime judges each result."""

import onnx
import pytest

from converters import convert, verify
from onnx_plugin import decomposition, fusion
from tests.models import assert_same, converted, op_types, parse, random_feeds, run
from tests.versions import NEWEST_OPSET

NUMBERS = {"one": 1, "two": 2, "three": 3, "half": 0.5, "minus_half": -0.5, "eps": 0.01, "k": 0.044715}
NUMBERS |= {"root2": 1.4142135381698608, "rhalf": 0.7071067690849304, "gain": 0.7978845608, "alpha": 1.702}
NUMBERS |= {"exact": 0.7978845608028654}
MEAN = "ReduceMean<axes = [-1]>"
CENTRED = f"m = {MEAN}(x) c = Sub(x, m) p = Pow(c, two) v = {MEAN}(p) e = Add(v, eps) d = Sqrt(e)"
TORCH_LAYER = f"{CENTRED} n = Div(c, d) s = Mul(n, g) y = Add(s, b)"
MOMENTS = f"""m = {MEAN}(x) c = Sub(x, m) p = Mul(c, c) v = {MEAN}(p) e = Add(v, eps) d = Sqrt(e) r = Reciprocal(d)
    w = Mul(r, g) xw = Mul(x, w) mw = Mul(m, w) o = Sub(b, mw) y = Add(xw, o)"""
SQUARES = f"p = Pow(x, two) v = {MEAN}(p) e = Add(v, eps)"
TORCH_GELU = "a = Div(x, root2) e = Erf(a) p = Add(e, one) m = Mul(x, p) y = Mul(m, half)"
TANH = "i = Mul(gain, s) t = Tanh(i) p = Add(one, t) h = Mul(half, x) y = Mul(h, p)"
SPELLINGS = [
    ("LayerNormalization", TORCH_LAYER),
    ("LayerNormalization", f"{CENTRED} again = Sub(x, m) n = Div(again, d) y = Mul(g, n)"),
    ("LayerNormalization", f"{CENTRED} y = Div(c, d)"),
    ("LayerNormalization", MOMENTS),
    ("LayerNormalization", MOMENTS.replace(MEAN, "GlobalAveragePool")),
    ("RMSNormalization", f"{SQUARES} d = Sqrt(e) r = Div(one, d) n = Mul(x, r) y = Mul(g, n)"),
    ("RMSNormalization", f"{SQUARES} r = Pow(e, minus_half) n = Mul(x, r) y = Mul(n, g)"),
    ("Gelu", TORCH_GELU),
    ("Gelu", "a = Mul(x, rhalf) e = Erf(a) p = Add(one, e) h = Mul(half, p) y = Mul(x, h)"),
    ("Gelu", "n = Neg(x) a = Mul(n, rhalf) e = Erf(a) p = Sub(one, e) h = Mul(half, x) y = Mul(h, p)"),
    ("Gelu", f"c = Pow(x, three) q = Mul(k, c) s = Add(x, q) {TANH}"),
    ("Gelu", f"d = Mul(x, x) c = Mul(x, d) q = Mul(k, c) s = Add(x, q) {TANH}"),
    ("Swish", "s = Sigmoid(x) y = Mul(x, s)"),
    ("Swish", "a = Mul(alpha, x) s = Sigmoid(a) y = Mul(s, x)"),
]


def spelt(nodes, kind="float", shape="[2, n, 4]", gain="[4]"):
    numbers = ", ".join(f"{kind} {name} = {{{value}}}" for name, value in NUMBERS.items())
    weights = f"{kind}{gain} g = {{0.5, 2, -1, 3}}, {kind}[4] b = {{1, 2, 3, 4}}"
    return parse(f"({kind}{shape} x) => ({kind}[?, ?, ?] y) <{numbers}, {weights}> {{ {nodes} }}", 13)


def simplified(model, **options):
    result = convert(model, simplify=True, **{"opset": min(24, NEWEST_OPSET)} | options)
    onnx.checker.check_model(result.model, full_check=True)
    assert verify(model, result).status == "passed"
    return op_types(result.model)


def skip_if_too_new(op_type):
    if not onnx.defs.has(op_type, min(24, NEWEST_OPSET)):
        pytest.skip(f"this onnxruntime runs no opset that has {op_type}")


@pytest.mark.parametrize(("op_type", "nodes"), SPELLINGS)
def test_an_exporters_spelling(op_type, nodes):
    skip_if_too_new(op_type)
    assert simplified(spelt(nodes)) == [op_type]


@pytest.mark.parametrize("kind", ["float", "float16"])
@pytest.mark.parametrize("folded", [False, True])
@pytest.mark.parametrize(
    "node",
    [
        "LayerNormalization<epsilon = 0.01>(x, g, g)",
        "LayerNormalization(x, g)",
        "RMSNormalization(x, g)",
        "Gelu(x)",
        'Gelu<approximate = "tanh">(x)',
        "Swish<alpha = 1.5>(x)",
    ],
)
def test_our_own_expansion(node, folded, kind):
    op_type = node.replace("<", "(").partition("(")[0]
    skip_if_too_new(op_type)
    text = f"({kind}[n, 4] x) => ({kind}[n, 4] y) <{kind}[4] g = {{15360, 16384, 14336, 16896}}> {{ y = {node} }}"
    expanded = converted(parse(text, min(24, NEWEST_OPSET)), without=op_type, simplify=folded)
    assert op_type not in op_types(expanded)
    assert simplified(expanded) == [op_type]


@pytest.mark.parametrize(
    "model",
    [
        spelt(TORCH_LAYER.replace("[-1]", "[1]")),
        spelt(TORCH_LAYER.replace("[-1]", "[0]", 1)),
        spelt(TORCH_LAYER.replace("Pow(c, two)", "Pow(x, two)")),
        spelt(TORCH_LAYER.replace("Add(v, eps)", "Add(v, b)")),
        spelt(TORCH_LAYER.replace("y = Add(s, b)", "y = Add(s, d)")),
        spelt(TORCH_LAYER, kind="double"),
        spelt(f"c = Pow(x, three) q = Mul(k, c) s = Add(x, q) {TANH}".replace("gain", "exact"), kind="double"),
        spelt(TORCH_GELU.replace("root2", "two")),
        spelt(TORCH_GELU.replace("Mul(x, p)", "Mul(a, p)")),
    ],
)
def test_what_only_looks_alike_stays(model):
    assert not {"LayerNormalization", "Gelu"} & set(simplified(model))


def test_a_gain_along_another_axis_stays_outside():
    model = spelt(TORCH_LAYER, shape="[2, 4, 4]", gain="[4, 1]")
    assert simplified(model) == ["LayerNormalization", "Mul", "Add"]


@pytest.mark.parametrize("options", [{"opset": None}, {"opset": 17, "without": "LayerNormalization"}])
def test_simplifying_writes_no_op_that_the_target_lacks(options):
    assert simplified(spelt(TORCH_LAYER), **options) == op_types(spelt(TORCH_LAYER))


def test_a_targets_limit_leaves_the_spelling_as_it_was(target):
    narrow = target("[limits.LayerNormalization]\nmax_rank = 2")
    assert simplified(spelt(TORCH_LAYER), target=narrow) == op_types(spelt(TORCH_LAYER))


def test_without_simplifying_or_a_fusion_nothing_is_recognized():
    assert op_types(converted(spelt(TORCH_LAYER), opset=17)) == op_types(spelt(TORCH_LAYER))


def test_what_no_fusion_reads_and_the_opset_lacks_comes_out_as_it_went_in():
    fusion(lambda op, x: op.Cos(x)).replacement(lambda op, x: x)
    assert converted(spelt(TORCH_LAYER)) == spelt(TORCH_LAYER)


@pytest.mark.parametrize("pattern", [lambda op, x: op.Gelu(x), lambda op, x: x * (op.Erf(x / 2**0.5) + 1) * 0.5])
def test_a_users_pattern_may_name_the_op_or_spell_it_out(pattern):
    fusion(pattern).replacement(lambda op, x: op.domain("com.microsoft").Gelu(x))
    model = spelt(TORCH_GELU)
    result = converted(model, keep="com.microsoft::Gelu")
    assert [(node.domain, node.op_type) for node in result.graph.node] == [("com.microsoft", "Gelu")]
    assert_same(run(result, random_feeds(model)), run(model, random_feeds(model)))


def test_a_small_pattern_gets_the_parts_of_an_op_that_the_target_lacks():
    fusion(lambda op, x: op.Sqrt(x)).replacement(lambda op, x: x**0.5)
    assert "Sqrt" not in op_types(converted(spelt(TORCH_LAYER)))


def test_a_users_plugin_for_the_op_gets_the_spelt_out_form(target):
    decomposition(source="Gelu", domain="ai.onnx")(lambda op, x: op.domain("com.microsoft").Gelu(x))
    assert simplified(spelt(TORCH_GELU), opset=None, target=target('ops = ["com.microsoft::Gelu"]')) == ["Gelu"]
