"""Which status a conversion gets, and where a fault is placed."""

import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from converters import convert, verify
from converters.verification.conclusion import TRIVIAL
from custom_op import TensorDesc, numpy_kernel, register_op
from custom_op.errors import InputError, PluginError
from onnx_plugin import Tolerance, decomposition, hints, reference
from tests.converters.verification.networks import decoder, encoder, quantized, with_weights
from tests.models import parse

X = "(float[n, 8] x) => (float[n, 8] y)"
TWICE = f"{X} {{ t = acme.Twice(x)  y = Tanh(t) }}"
GELU = f"{X} {{ a = Neg(x)  b = com.microsoft.Gelu(a)  y = com.microsoft.Gelu(b) }}"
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
VALUES = {"x": np.linspace(-3, 3, 16, dtype=np.float32).reshape(2, 8)}


def plant(source, body, domain="com.microsoft"):
    decomposition(source=source, domain=domain)(body)


def tanh_for_erf():
    plant("Gelu", lambda op, x: op.Gelu(x, approximate="tanh"))


def twice(factor=2.0, oracle=True):
    plant("Twice", lambda op, x: x * factor, "acme")
    if oracle:
        reference(source="Twice", domain="acme")(lambda x: x.astype(np.float64) * 2)


def record(folder, **tensors):
    for name, array in tensors.items():
        (folder / f"{name}_0.pb").write_bytes(numpy_helper.from_array(array).SerializeToString())
    return folder


@pytest.mark.parametrize("network", [encoder, decoder, quantized])
def test_networks_pass_with_no_inputs_given(check, network):
    found = check(network())
    assert (found.status, found.oracle, found.unchecked, found.notes) == ("passed", "onnxruntime", [], [])
    assert len(found.trials) >= 4
    assert (found.end_to_end.unjudged is None) == (network is not quantized)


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
    assert first.plugin.startswith("test_verdicts.py:")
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
    ("options", "status"),
    [({"rtol": 1e-3}, "passed"), ({"atol": 1e-3}, "passed"), ({"rtol": 1e-5}, "failed"), ({"atol": 1e-5}, "failed")],
)
def test_the_user_can_override_the_tolerance(check, options, status):
    tanh_for_erf()
    assert check(parse(GELU), inputs=VALUES, **options).status == status


def test_a_tolerance_of_zero_is_exact(check):
    plant("Gelu", lambda op, x: op.Gelu(x) * 1.000001)
    assert [check(parse(GELU), **options).status for options in ({}, {"rtol": 0, "atol": 0})] == ["passed", "failed"]
    with pytest.raises(InputError, match="rtol"):
        check(parse(GELU), rtol=float("nan"))


def test_a_formula_that_cancels_on_small_inputs_is_not_wrong(check):
    plant("Twice", lambda op, x: op.Exp(x) - 1, "acme")
    reference(source="Twice", domain="acme")(lambda x: np.expm1(x.astype(np.float64)))
    assert check(parse(TWICE)).status == "passed"


@pytest.mark.parametrize(("dtype", "status"), [("float32", "passed"), ("float16", "failed")])
def test_a_long_sum_may_round_but_not_in_a_narrower_type(check, dtype, status):
    plant("Power", lambda op, x: op.ReduceMean(x * x, axes=[0]).to(dtype).to(x.dtype), "acme")
    reference(source="Power", domain="acme")(lambda x: np.square(x, dtype=np.float64).mean(0, keepdims=True))
    assert check(parse("(float[50000, 8] x) => (float[1, 8] y) { y = acme.Power(x) }")).status == status


@pytest.mark.parametrize("offset", [30, 3000])
def test_an_ill_conditioned_node_is_allowed_its_oracles_noise(check, offset):
    """onnxruntime's kernel takes the variance as E[x²] - E[x]², and so loses digits that the conversion keeps."""
    model = with_weights(parse(f"{X} {{ y = com.microsoft.SkipLayerNormalization(x, x, g) }}"), g=(8,))
    feeds = {"x": np.random.default_rng(0).normal(offset, 1, (4, 8)).astype(np.float32)}
    assert check(model, inputs=[feeds, VALUES]).status == "passed"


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
    assert check(models[0]).first_mismatch.plugin.startswith("test_verdicts.py:")


@pytest.mark.parametrize(("factor", "status"), [(2.0, "passed"), (2.001, "failed")])
def test_a_reference_stands_in_for_onnxruntime(check, factor, status):
    twice(factor)
    found = check(parse(TWICE))
    assert (found.status, found.oracle) == (status, "reference")
    assert ("not the vendor's runtime" in found.summary()[0]) == (status == "passed")


def test_onnxruntime_outranks_a_reference(check):
    reference(source="Gelu", domain="com.microsoft")(lambda x: x)
    assert (found := check(parse(GELU))).status == "passed"
    assert found.oracle == "onnxruntime"


def test_without_an_oracle_later_nodes_are_still_checked(check):
    twice(oracle=False)
    model = parse(f"{X} {{ t = acme.Twice(x)  y = com.microsoft.Gelu(t) }}")
    found = check(model)
    assert (found.status, found.unchecked, found.nodes[1].status) == ("unverified", ["n0"], "passed")
    assert "@reference" in found.reasons[0]
    tanh_for_erf()
    assert check(model).first_mismatch.node == "n1"


def test_a_reference_that_raises_is_named(check):
    twice(oracle=False)
    reference(source="Twice", domain="acme")(lambda x: x.nothing)
    found = check(parse(TWICE))
    assert found.status == "unverified"
    assert "test_verdicts.py" in found.reasons[0]
    assert "AttributeError" in found.reasons[0]


@pytest.mark.parametrize("oracle", [False, True])
@pytest.mark.parametrize(("factor", "status"), [(2.0, "passed"), (2.1, "failed")])
@pytest.mark.parametrize(("text", "after"), [(TWICE, np.tanh), (f"{X} {{ y = acme.Twice(x) }}", np.positive)])
def test_recorded_outputs_are_an_oracle(check, tmp_path, text, after, factor, status, oracle):
    twice(factor, oracle)
    found = check(parse(text), inputs=record(tmp_path, input=VALUES["x"], output=after(2 * VALUES["x"])))
    assert found.status == status
    assert found.oracle == "recorded" or (status, oracle) == ("failed", True)
    assert status == "passed" or (found.first_mismatch.node, found.nodes[0].status) == ("n0", "failed")


def test_recorded_outputs_outrank_a_reference_but_not_onnxruntime(check, tmp_path):
    twice(3.0)
    folder = record(tmp_path, input=VALUES["x"], output=np.tanh(3 * VALUES["x"]))
    assert (check(parse(TWICE), inputs=folder).status, check(parse(GELU), inputs=folder).status) == ("passed", "passed")


def test_a_custom_ops_kernel_judges_its_standard_form(check):
    @register_op(op_type="Double")
    def infer(x: TensorDesc) -> TensorDesc:
        return x

    plant("Twice", lambda op, x: op.custom.Double(x), "acme")
    reference(source="Twice", domain="acme")(lambda x: 2 * x)
    assert "has no kernel" in check(parse(TWICE)).reasons[0]
    numpy_kernel(op_type="Double")(lambda x: x + x)
    assert check(parse(TWICE)).status == "passed"
    lowered = convert(parse(TWICE)).model
    plant("Double", lambda op, x: x * 2, "custom_op")
    assert (found := check(lowered, {"portable": True})).status == "passed"
    assert found.oracle == "kernel"


def test_a_contrib_op_in_the_default_domain_is_run_under_its_own(check):
    found = check(parse(f"{X} {{ y = QuickGelu(x) }}"))
    assert (found.status, found.nodes[0].reason) == ("passed", "onnxruntime ran it as com.microsoft::QuickGelu")


def test_a_custom_op_library_that_does_not_load_is_bad_input():
    with pytest.raises(InputError, match="cannot use the custom op library"):
        verify(parse(GELU), parse(GELU), custom_op_libraries=[__file__])


def test_a_crash_of_onnxruntime_is_survived(check):
    model = parse("""(uint8[n, 8] q, float[n, 8] x) => (uint8[n, 8] r, float[n, 8] y) {
        r = com.microsoft.QLinearLeakyRelu(q, scale, zero, scale)
        y = com.microsoft.Gelu(x)
    }""")
    found = check(with_weights(model, scale=np.float32(0.1), zero=np.uint8(9)))
    assert (found.status, found.unchecked, found.nodes[1].status) == ("unverified", ["n0"], "passed")
    assert "crashed" in found.reasons[0]


@pytest.mark.parametrize(
    ("body", "oracle", "status", "unchecked"),
    [
        ("t = acme.Twice(x)  y = com.microsoft.Gelu(t)", True, "passed", []),
        ("t = acme.Twice(x)  y = com.microsoft.Gelu(t)", False, "unverified", ["n1"]),
        ("t = acme.Twice(x)  g = com.microsoft.Gelu(x)  y = Add(t, g)", False, "passed", []),
        ("y = acme.Twice(x)", False, "unverified", []),
    ],
)
def test_kept_nodes(check, body, oracle, status, unchecked):
    twice(oracle=oracle)
    found = check(parse(f"{X} <float[n, 8] t> {{ {body} }}"), {"keep": ["acme::Twice"]})
    assert (found.status, found.unchecked) == (status, unchecked)


def test_nodes_inside_a_kept_op_are_unchecked(check):
    body = "inner(float[n, 8] v) => (float[n, 8] w) { [deep] w = com.microsoft.Gelu(v) }"
    reference(source="Apply", domain="acme")(lambda x, *, body: x)
    found = check(parse(f"{X} {{ y = acme.Apply(x) <body = {body}> }}"), {"keep": ["acme::Apply"]})
    assert found.status == "unverified"
    assert "deep" in found.unchecked


@pytest.mark.parametrize(
    ("body", "feeds"),
    [
        ("y = com.microsoft.Gelu(x)", {"x": np.zeros((2, 8), np.float32)}),
        ("y = com.microsoft.Gelu(x)", {"x": np.full((2, 8), np.nan, np.float32)}),
        ("y = com.microsoft.Gelu(x)", {"x": np.zeros((0, 8), np.float32)}),
        ("z = Sub(x, x)  nan = Div(z, z)  y = com.microsoft.Gelu(nan)", None),
        ("z = Sub(x, x)  g = com.microsoft.Gelu(z)  y = Add(g, x)", None),
        ("g = com.microsoft.Gelu(x)  y = Sub(g, g)", None),
    ],
)
def test_trivial_outputs_never_pass(check, body, feeds):
    found = check(parse(f"{X} {{ {body} }}"), inputs=feeds)
    assert found.status == "unverified"
    assert found.reasons[0].endswith(TRIVIAL)


def test_a_classifier_that_gives_all_noise_one_label_passes_by_its_nodes(check):
    model = parse(
        "(float[n, 8] x) => (int64[n, 1] y) { g = com.microsoft.Gelu(x)  s = Add(g, b)  y = ArgMax<axis = 1>(s) }"
    )
    assert check(with_weights(model, b=np.float32(1000) * np.eye(8, dtype=np.float32)[3])).status == "passed"


@pytest.mark.parametrize(
    ("body", "why"),
    [
        ("r = RandomNormalLike(x)  s = Add(x, r)  y = com.microsoft.Gelu(s)", "random"),
        ("g = com.microsoft.Gelu(x)  big = Constant<value_float = 1e7>()  s = Mul(g, big)  y = Round(s)", "rounds"),
        ("g = com.microsoft.Gelu(x)  big = Constant<value_float = 1e7>()  s = Mul(g, big)  y = Sin(s)", "last bits"),
    ],
)
def test_unbounded_drift_is_reported_and_not_judged(check, body, why):
    plant("Gelu", lambda op, x: op.Gelu(x) * 1.0000002)
    found = check(parse(f"{X} {{ {body} }}"))
    assert found.status == "passed"
    assert why in found.end_to_end.unjudged


def test_an_error_that_a_large_neighbour_hid_shows_end_to_end(check):
    plant("Gelu", lambda op, x: op.Gelu(x) + 1e-3)
    model = parse(f"{X} {{ wide = Concat<axis = 1>(x, large)  g = com.microsoft.Gelu(wide)  y = Slice(g, s, e, a) }}")
    model = with_weights(model, large=np.full((2, 1), 2000, np.float32), s=[0], e=[8], a=[1])
    first = check(model, inputs=VALUES).first_mismatch
    assert (first.node, first.output) == ("n1", "y")


def test_a_random_node_cannot_be_compared(check):
    plant("Twice", lambda op, x: op.RandomUniformLike(x), "acme")
    reference(source="Twice", domain="acme")(lambda x: np.random.default_rng(0).random(x.shape))
    assert check(parse(TWICE)).unchecked == ["n0"]


def test_a_stated_tolerance_counts_and_is_reported(check):
    tanh_for_erf()
    hints(source="Gelu", domain="com.microsoft").tolerance(lambda outputs: Tolerance("the chip has no erf", atol=1e-3))
    found = check(parse(GELU))
    assert (found.status, found.nodes[0].reason) == ("passed", "the chip has no erf")
    assert "the chip has no erf" in found.end_to_end.unjudged


@pytest.mark.parametrize(("defined", "status"), [(lambda x: x > 0, "passed"), (lambda x: x > -1, "failed")])
def test_undefined_elements_are_not_compared(check, defined, status):
    plant("Twice", lambda op, x: op.Relu(x) * 2, "acme")
    reference(source="Twice", domain="acme")(lambda x: 2 * x)
    hints(source="Twice", domain="acme").defined(lambda outputs, x: defined(x))
    assert check(parse(TWICE)).status == status


@pytest.mark.parametrize(
    ("kind", "hint", "message"),
    [
        ("tolerance", lambda outputs: 0.1, "not a Tolerance"),
        ("tolerance", lambda outputs: 1 / 0, "ZeroDivisionError"),
        ("defined", lambda outputs: np.zeros(3, bool), r"shape \[3\]"),
        ("defined", lambda outputs: np.ones(8), "not bool"),
    ],
)
def test_a_broken_hint_is_named(check, kind, hint, message):
    getattr(hints(source="Gelu", domain="com.microsoft"), kind)(hint)
    with pytest.raises(PluginError, match=rf"test_verdicts.py:\d+ .*{message}"):
        check(parse(GELU))


def test_what_onnxruntime_has_no_kernel_for(check):
    """It is no fault where the original did not run on onnxruntime either."""
    twice()
    found = check(parse("(bfloat16[n, 8] x) => (bfloat16[n, 8] y) { y = acme.Twice(x) }"))
    assert (found.status, found.unchecked) == ("unverified", ["n0"])
    plant("Gelu", lambda op, x: op.Tanh(x.to("bfloat16")).to(x.dtype))
    assert check(parse(GELU)).first_mismatch.node == "n1"


def test_an_opset_that_onnxruntime_does_not_know(check):
    found = check(parse(GELU, opset=29))
    assert (found.status, found.unchecked) == ("unverified", ["n1", "n2"])
    assert "29" in found.reasons[0]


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
    again = verify(first.reproducer, convert(first.reproducer), inputs=first.reproducer_inputs, runtime=runtime)
    assert (again.first_mismatch.node, again.first_mismatch.error) == (first.node, first.error)


def test_progress_runs_to_its_end_and_the_dict_is_strict_json(check):
    plant("Gelu", lambda op, x: op.Gelu(x) + 0 * op.Sqrt(x))
    calls = []
    found = json.loads(
        json.dumps(check(parse(GELU), progress=lambda *call: calls.append(call)).to_dict(), allow_nan=False)
    )
    assert (found["status"], found["oracle"], found["unchecked"]) == ("failed", "onnxruntime", [])
    assert found["first_mismatch"]["actual"] == "nan"
    assert len(calls) > 8
    assert all(0 <= done <= total for _, done, total in calls)
    assert calls[-1][1] == calls[-1][2]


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


def test_the_reproducer_of_a_node_judged_by_a_record_brings_the_record_along(check, runtime, tmp_path):
    twice(factor=3.0, oracle=False)
    folder = record(tmp_path, input=VALUES["x"], output=VALUES["x"] * 2)
    first = check(parse(f"{X} {{ y = acme.Twice(x) }}"), inputs=folder, reproducer=tmp_path / "bad").first_mismatch
    again = verify(first.reproducer, convert(first.reproducer), inputs=first.reproducer_inputs, runtime=runtime)
    assert (again.status, again.oracle, again.first_mismatch.error) == ("failed", "recorded", first.error)


@pytest.mark.parametrize(("factor", "status"), [(2.0, "passed"), (2.0002, "failed")])
def test_a_record_judges_a_shallow_model_closely(check, tmp_path, factor, status):
    twice(factor, oracle=False)
    folder = record(tmp_path, input=VALUES["x"], output=VALUES["x"] * 2)
    found = check(parse(f"{X} {{ a = Neg(x)  b = acme.Twice(a)  y = Neg(b) }}"), inputs=folder)
    assert (found.status, found.oracle) == (status, "recorded")


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (lambda op, x: x * 0.5 * (op.Erf(x * 0.5**0.5) + 1), "passed"),
        (lambda op, x: x * op.Sigmoid(x * 1.702), "failed"),
        (lambda op, x: op.Gelu(x) * 1.01, "failed"),
    ],
    ids=["right", "sigmoid for erf", "1% too large"],
)
def test_plain_rounding_in_float16_excuses_no_wrong_formula(check, body, status):
    plant("Gelu", body)
    assert check(parse("(float16[b, s, 16] x) => (float16[b, s, 16] y) { y = com.microsoft.Gelu(x) }")).status == status
