"""A fault is found wherever it lies, and is placed at its node."""

import numpy as np
import onnx
import pytest

from converters import convert, verify
from onnx_plugin import reference
from tests.converters.verification.networks import encoder
from tests.converters.verification.planting import GELU, VALUES, X, plant, tanh_for_erf
from tests.models import parse

BRANCHES = """(float[n, 8] x {more}) => (float[n, 8] y) {{
    {condition}
    y = If(c) <then_branch = yes() => (float[n, 8] t) {{ t = com.microsoft.Gelu(x) }},
               else_branch = no() => (float[n, 8] t) {{ [other] t = com.microsoft.QuickGelu(x) }}>
}}"""
LOOP = f"""{X} {{
    trips = Constant<value_int = 3>()
    y = Loop(trips, "", x) <body = step(int64 i, bool go, float[n, 8] v) => (bool on, float[n, 8] w) {{
        on = Identity(go)
        u = Add(v, x)
        [inner] w = com.microsoft.Gelu(u)
    }}>
}}"""


def test_the_first_wrong_node_is_named_with_its_error(check):
    tanh_for_erf()
    found = check(parse(GELU), inputs=VALUES)
    first = found.first_mismatch
    assert (found.status, first.node, first.origin_type, first.output) == (
        "failed",
        "n1",
        "com.microsoft::1::Gelu",
        "b",
    )
    assert first.plugin.startswith("planting.py:")
    # The approximation is furthest off near 2.7, by 4.7e-4.
    assert abs(VALUES["x"][tuple(first.position)]) == pytest.approx(2.6)
    assert first.error == pytest.approx(4.7e-4, rel=0.03) == abs(first.expected - first.actual)


def test_the_earliest_node_wins_whichever_trial_shows_it(check):
    plant("FastGelu", lambda op, x: op.Gelu(x, approximate="tanh") + op.Cast(op.Equal(x.dim(0), 4), to=1))
    plant("Gelu", lambda op, x: x)
    found = check(parse(f"{X} {{ a = com.microsoft.FastGelu(x)  y = com.microsoft.Gelu(a) }}"))
    assert (found.first_mismatch.node, [node.status for node in found.nodes]) == ("n0", ["failed", "failed"])


def test_a_fault_upstream_does_not_fake_one_downstream(check):
    plant("QuickGelu", lambda op, x: x)
    found = check(parse(f"{X} {{ a = com.microsoft.QuickGelu(x)  y = com.microsoft.Gelu(a) }}"))
    assert [node.status for node in found.nodes] == ["failed", "passed"]


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        (lambda op, x: op.Reshape(op.Gelu(x), [2, 8]), "fails to run"),
        (lambda op, x: op.Concat(op.Gelu(x), x, axis=0), "its shape is"),
        (lambda op, x: op.Gelu(x) + 0 * op.Sqrt(x), "NaN or infinity"),
    ],
)
def test_other_faults_are_placed_in_the_same_way(check, body, problem):
    plant("Gelu", body)
    first = check(parse(GELU)).first_mismatch
    assert first.node == "n1"
    assert problem in first.problem


@pytest.mark.parametrize(
    ("text", "node"), [(LOOP, "inner"), (BRANCHES.format(more=", bool c", condition=""), "Gelu_t")]
)
def test_nodes_in_subgraphs_are_checked_one_by_one(check, text, node):
    assert check(parse(text)).status == "passed"
    tanh_for_erf()
    assert check(parse(text)).first_mismatch.node == node


def test_trials_go_on_until_both_branches_are_taken(check):
    condition = "m = ReduceMean<keepdims = 0>(x)  low = Constant<value_float = -1.5>()  c = Greater(m, low)"
    assert check(parse(BRANCHES.format(more="", condition=condition))).status == "passed"


def test_a_branch_that_no_trial_took_is_unchecked(check):
    found = check(parse(BRANCHES.format(more=", bool c", condition="")), inputs={**VALUES, "c": np.array(True)})
    assert (found.status, found.unchecked, found.first_mismatch) == ("unverified", ["other"], None)
    assert "--inputs" in found.reasons[0]


def test_nodes_in_functions_and_nodes_that_lead_nowhere_are_checked(check):
    function = '<domain: "acme", opset_import: ["com.microsoft": 1]> F (a) => (b) { b = com.microsoft.Gelu(a) }'
    models = (
        parse(f"{X} {{ y = acme.F(x) }}", functions=function),
        parse(f"{X} {{ t = com.microsoft.Gelu(x)  y = Neg(x) }}"),
    )
    assert [check(model).status for model in models] == ["passed", "passed"]
    tanh_for_erf()
    assert check(models[0]).first_mismatch.plugin.startswith("planting.py:")


def test_standard_nodes_that_raising_the_opset_rewrote_are_checked_too(check):
    model = parse(
        "(float[n, 2, 4] x) => (float[n, 2] y) { s = Softmax(x)  y = ReduceMax<axes = [2], keepdims = 0>(s) }",
        11,
    )
    found = check(model, {"opset": 18})
    assert (found.status, [(node.node, node.plugin) for node in found.nodes]) == (
        "passed",
        [("n0", None), ("n1", None)],
    )


def test_the_reproducer_fails_by_itself_and_overwrites_nothing(check, runtime, tmp_path):
    plant("BiasGelu", lambda op, x, bias: op.Gelu(x))
    (tmp_path / "bad.onnx").write_text("mine")
    first = check(encoder(), reproducer=tmp_path / "bad").first_mismatch
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bad.1.npz", "bad.1.onnx", "bad.onnx"]
    assert [node.op_type for node in onnx.load(first.reproducer).graph.node] == ["BiasGelu"]
    again = verify(first.reproducer, convert(first.reproducer), inputs=first.reproducer_inputs, _runtime=runtime)
    assert (again.first_mismatch.node, again.first_mismatch.error) == (first.node, first.error)


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (lambda op, x: op.Sign(x), "passed"),
        (lambda op, x: op.Sign(op.Slice(x, [0], [64], [1])), "failed"),
        (lambda op, x: (x > 0).to(np.float32) * 2 - 1, "failed"),
    ],
    ids=["right", "at most 64 tokens", "wrong at zero"],
)
def test_a_users_plugin_also_meets_long_sequences_and_zeros(check, body, status):
    plant("Sign", body, "acme")
    reference(source="Sign", domain="acme")(lambda x: np.sign(x))
    assert check(parse("(float[b, s, 8] x) => (float[b, s, 8] y) { y = acme.Sign(x) }")).status == status
