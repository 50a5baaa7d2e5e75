"""What a pattern matches, what it leaves alone, and what the report says when it matches nothing."""

import math

import numpy as np
import onnx
import pytest

from converters import OnnxPluginError, convert, verify
from onnx_plugin import Decline, fusion
from tests.models import assert_same, op_types, parse, random_feeds, run

XY = "(float[2, 3, 4] x, float[2, 3, 4] s) => (float[?, ?, ?] y)"


def marking(pattern, replacement=None):
    """A fusion that writes the pattern again and a Max of each output with itself, which shows in the result."""
    bound = []

    def mark(op, *inputs, **attrs):
        bound.append(attrs)
        results = (replacement or pattern)(op, *inputs, **attrs)
        return [op.Max(each, each) for each in (results if isinstance(results, tuple) else [results])]

    fusion(pattern).replacement(mark)
    return bound


def fused(model, **options):
    """The fusion's entry in the report. The result has to be valid, and equal on onnxruntime."""
    result = convert(model, **options)
    onnx.checker.check_model(result.model, full_check=True)
    assert_same(run(result.model, random_feeds(model)), run(model, random_feeds(model)))
    assert verify(model, result).status == "passed"
    return result.report.fusions[-1]


@pytest.mark.parametrize(
    ("pattern", "nodes", "opset"),
    [
        (lambda op, x: op.Softmax(x, axis=-1), "y = Softmax<axis = 2>(x)", 17),
        (lambda op, x: op.Softmax(x, axis=2), "y = Softmax(x)", 17),
        (lambda op, x: op.Softmax(x), "y = Softmax<axis = 2>(x)", 11),
        (lambda op, x: op.LeakyRelu(x), "y = LeakyRelu<alpha = 0.01>(x)", 17),
        (lambda op, x: op.LeakyRelu(x, alpha=0.01), "y = LeakyRelu(x)", 17),
        (lambda op, x, s: op.Relu(x) + s, "r = Relu(x) y = Add(s, r)", 17),
        (lambda op, x: x * 0.1, "c = Constant<value_float = 0.1>() y = Mul(c, x)", 17),
        (lambda op, x: x / math.sqrt(2), "c = Constant<value = float[1] {1.4142135}>() y = Div(x, c)", 11),
        (lambda op, x: op.ReduceMean(x, axes=[-1, 1]), "y = ReduceMean<axes = [1, 2]>(x)", 11),
        (lambda op, x: op.ReduceMean(x, axes=-1), "c = Constant<value_ints = [2]>() y = ReduceMean(x, c)", 18),
        (lambda op, x: op.ReduceMax(x, [0, 1, 2]), "y = ReduceMax(x)", 17),
        (lambda op, x: op.Clip(x, 0, 6), "y = Clip<min = 0.0, max = 6.0>(x)", 9),
        (lambda op, x: op.Transpose(x), "y = Transpose<perm = [2, 1, 0]>(x)", 17),
        (lambda op, x: op.Slice(x, [0], [1]), "y = Slice<starts = [0], ends = [1], axes = [0]>(x)", 9),
        (lambda op, x: op.MaxPool(x, kernel_shape=[2]), "y = MaxPool<kernel_shape = [2], pads = [0, 0]>(x)", 17),
        (lambda op, x: (r := op.Relu(x)) * r, "a = Relu(x) b = Relu(x) y = Mul(a, b)", 17),
        (
            lambda op, x, pads, fill: op.Pad(x, pads, fill),
            "p = Constant<value = int64[6] {0, 0, 1, 0, 0, 0}>() y = Pad(x, p)",
            17,
        ),
        (
            lambda op, x: op.Mul(*op.Split(x, axis=2, outputs=2)),
            "a, b = Split<axis = -1, split = [2, 2]>(x) y = Mul(a, b)",
            11,
        ),
        (lambda op, x, high=None: op.Clip(x, 0, high), "c = Constant<value_float = 0.0>() y = Clip(x, c)", 17),
    ],
)
def test_spellings_that_mean_the_same_match(pattern, nodes, opset):
    marking(pattern)
    assert fused(parse(f"{XY} {{ {nodes} }}", opset)).matches == 1


@pytest.mark.parametrize(
    ("pattern", "nodes", "node", "expected", "found"),
    [
        (lambda op, x: op.Softmax(x), "y = Softmax<axis = 1>(x)", "n0", "attribute axis to be -1 (its default", "1"),
        (lambda op, x: op.Elu(x, alpha=2), "y = Elu(x)", "n0", "attribute alpha to be 2", "1.0"),
        (lambda op, x: op.Relu(-x), "a = Abs(x) y = Relu(a)", "n1", "input X from Neg", "Abs 'n0'"),
        (lambda op, x: op.Relu(-x), "a = Neg(x) y = Tanh(a)", "n1", "Relu after Neg", "Tanh"),
        (lambda op, x: op.Relu(-x), "y = Tanh(x)", None, "Relu", "no such node"),
        (lambda op, x, s: op.Relu(x) - s, "r = Relu(x) y = Sub(s, r)", "n1", "input A from Relu", "the input 's'"),
        (lambda op, x: op.Relu(x) + x, "r = Relu(x) y = Add(r, s)", "n1", "input B to be the input 'x' again", "'s'"),
        (lambda op, x: x * 0.5, "y = Mul(x, s)", "n0", "input B to be 0.5", "the input 's'"),
        (lambda op, x: x * 0.5, "c = Constant<value_float = 0.50001>() y = Mul(c, x)", "n1", "to be 0.5", "0.50001"),
        (
            lambda op, x: op.Min(x, 1),
            "c = Constant<value_float = 0.9999999>() y = Min(x, c)",
            "n1",
            "to be 1",
            "0.9999",
        ),
        (
            lambda op, x: (r := op.RandomNormalLike(x)) - r,
            "a = RandomNormalLike(x) b = RandomNormalLike(x) y = Sub(a, b)",
            "n2",
            "input B from RandomNormalLike",
            "'n1'",
        ),
        (lambda op, x: op.Clip(x, 0), "c = Constant<value_float = 0.0>() y = Clip(x, c, c)", "n1", "max to be no", "0"),
        (lambda op, x: op.Relu(-x), "a = Neg(x) b = Relu(a) y = Add(a, b)", "n0", "nothing else to read", "Add 'n2'"),
        (lambda op, x: op.Relu(-x), "y = Neg(x) b = Relu(y)", "n0", "nothing else to read 'y'", "a graph output"),
        (lambda op, x, s: op.Relu(x) + s, "r = Relu(x) y = Add(r, r)", "n0", "from outside it", "'r' among them"),
        (
            lambda op, x, s: (r := op.Relu(x), r + s),
            "r = Relu(x) t = Tanh(r) y = Add(r, t)",
            "n1",
            "no path out of the match and back",
            "cycle",
        ),
    ],
)
def test_the_nearest_miss_says_where_and_why(pattern, nodes, node, expected, found):
    marking(pattern)
    model = parse(f"{XY} {{ {nodes} }}")
    result = convert(model)
    [use] = result.report.fusions
    assert (use.matches, result.model.graph, use.nearest_miss.node) == (0, model.graph, node)
    assert expected in use.nearest_miss.expected and found in use.nearest_miss.found, use.nearest_miss


def test_an_old_softmax_over_several_axes_is_not_the_new_one():
    marking(lambda op, x: op.Softmax(x, axis=1))
    assert fused(parse(f"{XY} {{ y = Softmax<axis = 1>(x) }}", 11)).matches == 0


def test_a_constant_that_adds_an_axis_is_no_scalar():
    marking(lambda op, x: x * 2)
    assert fused(parse("(float[3] x) => (float[1, 3] y) <float[1, 1] c = {2}> { y = Mul(x, c) }")).matches == 0


def test_a_number_that_float16_cannot_hold_is_not_its_zero():
    marking(lambda op, x: x + 1e-12, lambda op, x: x)
    model = parse("(float16[3] x) => (float16[3] y) <float16 c = {0}> { y = Add(x, c) }")
    assert convert(model).report.fusions[0].matches == 0


@pytest.mark.parametrize("opset", [11, 18])
def test_keywords_bind_normalized_attributes_and_constants(opset):
    bound = marking(lambda op, x, *, axes, keepdims, gain: op.ReduceMean(x, axes=axes, keepdims=keepdims) * gain)
    mean = "m = ReduceMean<axes = [-1]>(x)" if opset == 11 else "m = ReduceMean(x, a)"
    fused(parse(f"{XY} <int64[1] a = {{-1}}, float c = {{2.5}}> {{ {mean} y = Mul(c, m) }}", opset))
    assert bound == [{"axes": [2], "keepdims": 1, "gain": 2.5}]


def test_an_inner_value_may_be_an_output_whose_reader_comes_early():
    marking(lambda op, x, s, t: (total := x + s, op.Relu(total) * t))
    nodes = "a = Add(x, s) early = Tanh(a) t = Neg(s) r = Relu(a) m = Mul(r, t) y = Sub(m, early)"
    assert fused(parse(f"{XY} {{ {nodes} }}")).matches == 1


def test_outputs_that_only_share_an_input():
    def side_by_side(op, x, a, b):
        return op.Split(x @ op.Concat(a, b, axis=1), [a.dim(1), b.dim(1)], axis=-1, outputs=2)

    marking(lambda op, x, a, b: (x @ a, x @ b), side_by_side)
    nodes = "p = MatMul(x, a) q = MatMul(x, b) r = MatMul(x, b) y = Concat<axis = -1>(p, q, r)"
    model = parse(f"(float[2, 4] x, float[4, 3] a, float[4, 5] b) => (float[2, 13] y) {{ {nodes} }}")
    assert fused(model).matches == 1


def test_two_matches_that_would_close_a_cycle_only_together():
    marking(
        lambda op, x, a, b: (x * a, x / b),
        lambda op, x, a, b: op.Split(op.Concat(x * a, x / b, axis=0), [2, 2], outputs=2),
    )
    nodes = "p = Mul(x, x) u = Mul(s, s) v = Div(s, p) q = Div(x, u) y = Add(q, v)"
    assert fused(parse(f"{XY} {{ {nodes} }}")).matches == 1


def test_a_match_lies_in_one_subgraph_and_may_read_constants_from_around_it():
    marking(lambda op, x: op.Relu(x * 3))
    branches = """then_branch = a () => (float[2, 3, 4] p) { m = Mul(x, c) p = Relu(m) },
        else_branch = b () => (float[2, 3, 4] q) { q = Relu(outer) }"""
    nodes = f"outer = Mul(x, c) y = If <{branches}> (flag)"
    model = parse(f"(float[2, 3, 4] x, bool flag) => (float[2, 3, 4] y) <float c = {{3}}> {{ {nodes} }}")
    assert fused(model).matches == 1


def test_nodes_inside_a_local_function_match():
    marking(lambda op, x: op.Relu(-x))
    function = '<domain: "acme", opset_import: ["": 17]> Flip (a) => (c) { b = Neg(a) c = Relu(b) }'
    assert fused(parse(f"{XY} {{ y = acme.Flip(x) }}", functions=function)).matches == 1


def test_overlaps_go_to_the_earlier_fusion_and_then_to_the_earlier_node():
    fusion(lambda op, x: op.Abs(op.Abs(x))).replacement(lambda op, x: op.Max(x, -x))
    fusion(lambda op, x: op.Abs(op.Tanh(x))).replacement(lambda op, x: op.Tanh(op.Abs(x)))
    result = convert(parse(f"{XY} {{ t = Tanh(x) a = Abs(t) b = Abs(a) y = Abs(b) }}"))
    assert op_types(result.model) == ["Tanh", "Neg", "Max", "Abs"]
    assert "which the fusion" in str(result.report.fusions[1].nearest_miss)


def test_a_later_fusion_reads_what_an_earlier_one_wrote_but_none_reads_its_own():
    fusion(lambda op, x: op.Max(x, -x)).replacement(lambda op, x: op.Abs(x))
    marking(lambda op, x: op.Abs(x))
    assert fused(parse(f"{XY} {{ n = Neg(x) y = Max(n, x) }}")).matches == 1


def test_several_patterns_share_a_replacement():
    @fusion
    def scale(op, x, *, gain):
        return x * gain

    @scale.pattern
    def _(op, x, *, gain=2.0):
        return x + x

    scale.replacement(lambda op, x, *, gain: x / (1 / gain))
    assert fused(parse(f"{XY} <float c = {{4}}> {{ a = Mul(x, c) y = Add(a, a) }}")).matches == 2


def test_after_a_decline_the_operands_are_tried_the_other_way_round():
    def constant_last(op, x, bias):
        if not bias.is_constant:
            raise Decline("no bias")
        return x - (-bias)

    marking(lambda op, x, bias: x + bias, constant_last)
    assert fused(parse(f"{XY} <float c = {{4}}> {{ y = Add(c, x) }}")).matches == 1
    assert "declined: no bias" in fused(parse(f"{XY} {{ y = Add(s, x) }}")).nearest_miss.found


def test_verification_reaches_a_bound_that_usual_values_do_not():
    fusion(lambda op, x: op.Clip(x, 0, 6)).replacement(lambda op, x: op.Relu(x))
    model = parse(f"{XY} <float low = {{0}}, float high = {{6}}> {{ y = Clip(x, low, high) }}")
    assert verify(model, convert(model)).status == "failed"


def test_a_node_that_went_into_a_recognized_op_is_said_to_have():
    marking(lambda op, x: op.Erf(x))
    nodes = "a = Mul(x, r) e = Erf(a) p = Add(e, one) m = Mul(x, p) y = Mul(m, half)"
    model = parse(f"{XY} <float r = {{0.70710678}}, float one = {{1}}, float half = {{0.5}}> {{ {nodes} }}", 20)
    assert "a recognized Gelu (--without Gelu" in fused(model).nearest_miss.found
    assert fused(model, without="Gelu").matches == 1


def test_a_kept_node_is_not_fused():
    marking(lambda op, x: op.Relu(-x))
    assert fused(parse(f"{XY} {{ a = Neg(x) y = Relu(a) }}"), keep="ai.onnx::Neg").matches == 0


def test_a_vendors_node_in_a_pattern_waits_for_the_fusion():
    fusion(lambda op, x: -op.domain("com.microsoft").QuickGelu(x)).replacement(lambda op, x: -x * op.Sigmoid(x * 1.702))
    nodes = "a = com.microsoft.QuickGelu(x) b = Neg(a) c = com.microsoft.QuickGelu<alpha = 1.0>(b) y = Neg(c)"
    assert fused(parse(f"{XY} {{ {nodes} }}")).matches == 1


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        (lambda op, x: op.Relu(x), None, "has no replacement"),
        (lambda op, x: x, lambda op, x: x, "must return what its ops compute"),
        (lambda op, x, s: op.Relu(x), lambda op, x, s: x, "never uses 's'"),
        (lambda op, x, s: (op.Relu(x), op.Tanh(s)), lambda op, x, s: (x, s), "must be connected"),
        (lambda op, x: op.Softmax(x, axis=x.rank - 1), lambda op, x: x, "check it in the replacement"),
        (lambda op, x: op.Softmax(x, axes=1), lambda op, x: x, "did you mean 'axis'"),
        (lambda op, x, *, a: op.Elu(x, alpha=1 if a else 2), lambda op, x, *, a: x, "no value until a match"),
        (lambda op, x, *, a: op.Elu(x, alpha=1 + (a == 1)), lambda op, x, *, a: x, "no value until a match"),
        (lambda op, x, *, alpha: op.Elu(x, alpha=alpha), lambda op, x: x, "attribute 'alpha' is not accepted"),
        (lambda op, x: op.Elu(x), lambda op, x: (x, x), "the replacement returns 2"),
        (lambda op, x: op.Elu(x), lambda op, x: x.to(np.float16), "gives float16"),
        (lambda op, x: op.Elu(x), lambda op, x: op.Transpose(x), r"gives float32 \[4, 3, 2\]"),
        (lambda op, x: op.Elu(x), lambda op, x: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_broken_fusion_is_an_error_that_names_its_line(pattern, replacement, message):
    broken = fusion(pattern)
    if replacement:
        broken.replacement(replacement)
    with pytest.raises(OnnxPluginError, match=rf"test_matching.py:\d+: .*{message}"):
        convert(parse(f"{XY} {{ y = Elu(x) }}"))


def test_the_commands_show_matches_and_misses(command):
    fusion(lambda op, x: op.Relu(-x)).replacement(lambda op, x: -op.Min(x, 0))
    fusion(lambda op, x: op.Elu(x, alpha=2)).replacement(lambda op, x: x)
    model = parse(f"{XY} {{ a = Neg(x) b = Relu(a) y = Elu(b) }}")
    status, report, text = command("convert", model, "-o", "out.onnx", "--require-verified")
    assert (status, [each["matches"] for each in report["fusions"]]) == (0, [1, 0])
    assert report["fusions"][1]["nearest_miss"] == {"node": "n2", "expected": "attribute alpha to be 2", "found": "1.0"}
    assert "no match; at node 'n2', expected attribute alpha to be 2; found 1.0" in text
    assert command("inspect", model)[1]["fusions"] == report["fusions"]
