"""Custom ops in a domain of their own, other vendors' ops as targets, and a whole model mapped."""

import json

import numpy as np
import onnx
import pytest

from converters import OnnxPluginError, Session, convert, verify
from converters.testing import NodeCase, check_custom_op
from custom_op import TensorDesc, numpy_kernel, register_op, register_op_impl
from onnx_plugin import decomposition, fusion, onnx_plugin, reference
from tests.models import assert_same, op_types, parse, random_feeds, run

X = "(float[2, 4] x) => (float[2, 4] y)"
HEADER = """
REG_OP(Relu).INPUT(x, TensorType::ALL()).OUTPUT(y, TensorType::ALL()).OP_END_FACTORY_REG(Relu)
REG_OP(RealDiv).INPUT(x1, TensorType::ALL()).INPUT(x2, TensorType::ALL()).OUTPUT(y, TensorType::ALL())
    .OP_END_FACTORY_REG(RealDiv)
REG_OP(ReduceMean).INPUT(x, TensorType::ALL()).INPUT(axes, TensorType::ALL()).OUTPUT(y, TensorType::ALL())
    .ATTR(keep_dims, Bool, false).ATTR(noop_with_empty_axes, Bool, true).OP_END_FACTORY_REG(ReduceMean)
REG_OP(Odd).INPUT(x, TensorType::ALL()).OUTPUT(y, TensorType::ALL()).OP_END_FACTORY_REG(Odd)
REG_OP(Odder).INPUT(x, TensorType::ALL()).OUTPUT(y, TensorType::ALL()).OP_END_FACTORY_REG(Odder)
"""


def scale_op(domain, factor=1):
    @register_op(op_type="Scale", domain=domain)
    def infer(x: TensorDesc, *, gain: float = 1.0) -> TensorDesc:
        return x

    numpy_kernel(op_type="Scale", domain=domain)(lambda x, *, gain: x * gain * factor)
    decomposition(source="Scale", domain=domain)(lambda op, x, *, gain: x * (gain * factor))


def ops(model):
    return [f"{node.domain}::{node.op_type}".removeprefix("::") for node in model.graph.node]


def passes(model, **options):
    result = convert(model, **options)
    verification = verify(model, result)
    assert verification.status == "passed", verification.summary()
    return result


@pytest.fixture
def header(tmp_path):
    (tmp_path / "ops.h").write_text(HEADER)
    return tmp_path / "ops.h"


def test_one_name_in_three_domains_goes_there_and_back():
    for domain, factor in (("acme.npu", 1), ("acme.dsp", -1), ("custom_op", 2)):
        scale_op(domain, factor)
    onnx_plugin(source="Neg", domain="ai.onnx", opsets=[17], target="acme.dsp::Scale").parse_node(lambda *_: None)
    fusion(lambda op, x: x + x).replacement(
        lambda op, x: op.domain("acme.npu").Scale(op.custom.Scale(x, gain=2), gain=0.5)
    )
    model = parse(f"{X} {{ n = Neg(x) y = Add(n, n) }}")
    mapped, feeds = passes(model).model, random_feeds(model)
    assert ops(mapped) == ["acme.dsp::Scale", "custom_op::Scale", "acme.npu::Scale"]
    assert {each.domain for each in mapped.opset_import} == {"", "acme.dsp", "acme.npu", "custom_op"}
    assert json.loads(mapped.metadata_props[0].value)["format_version"] == 2
    assert_same(Session(mapped).run(None, feeds), run(model, feeds))
    for back in (passes(mapped).model, passes(model, portable=True).model):
        assert (ops(back), list(back.metadata_props)) == (["Mul"] * 3, [])
        assert_same(run(back, feeds), run(model, feeds))
    check_custom_op(NodeCase("Scale", [feeds["x"]], {"gain": 3.0}, domain="acme.dsp"))


def test_a_standard_form_is_not_fused_again_and_a_listed_op_stays(target):
    scale_op("acme.npu")
    fusion(lambda op, x, *, gain: x * gain).replacement(
        lambda op, x, *, gain: op.domain("acme.npu").Scale(x, gain=gain)
    )
    chip, model = target('ops = ["acme.npu::*"]'), parse(f"{X} <float c = {{3}}> {{ y = Mul(x, c) }}")
    mapped = passes(model, target=chip).model
    assert ops(mapped) == ops(passes(mapped, target=chip).model) == ["acme.npu::Scale"]
    assert ops(passes(mapped).model) == ops(passes(model, target=chip, portable=True).model) == ["Mul"]


@pytest.mark.parametrize("register", [register_op, numpy_kernel, register_op_impl])
@pytest.mark.parametrize(
    ("names", "message"),
    [
        ({"op_type": "acme.npu::Neg"}, "write op_type='Neg', domain='acme.npu'"),
        ({"op_type": "Neg", "domain": "ai.onnx"}, "a name of your own"),
        ({"op_type": "Neg", "domain": "ai.onnx.ml"}, "a name of your own"),
        ({"op_type": "Neg", "domain": "acme npu"}, "a name of your own"),
        ({"op_type": "Neg", "domain": ""}, "non-empty string"),
    ],
)
def test_a_name_that_would_be_nonsense_is_refused(register, names, message):
    with pytest.raises((TypeError, ValueError), match=message):
        register(**names)


def test_a_headers_op_serves_in_a_domain_and_takes_its_kernel_from_there(header):
    numpy_kernel(op_type="Odd", domain="acme.npu")(lambda x: -x)
    decomposition(source="Neg", domain="ai.onnx")(lambda op, x: op.domain("acme.npu").Odd(x))
    onnx_plugin(source="Relu", domain="ai.onnx", opsets=[17], target="acme.npu::Relu").parse_node(lambda *_: None)
    model = parse(f"{X} {{ n = Neg(x) y = Relu(n) }}")
    mapped = passes(model, op_headers=header).model
    assert ops(mapped) == ["acme.npu::Odd", "acme.npu::Relu"]
    assert_same(Session(mapped).run(None, random_feeds(model)), run(model, random_feeds(model)))


def test_a_vendors_node_is_not_taken_for_a_headers_op_of_its_name(header):
    with pytest.raises(OnnxPluginError, match="no plugin claims it"):
        convert(parse(f"{X} {{ y = acme.Relu(x) }}"), op_headers=header)


def map_onto_headers(keep_dims=True, flip=False):
    decomposition(source="Relu", domain="ai.onnx")(lambda op, x: op.custom.Relu(x))
    decomposition(source="Div", domain="ai.onnx")(lambda op, *xs: op.custom.RealDiv(*xs[:: -1 if flip else 1]))

    @decomposition(source="ReduceMean", domain="ai.onnx")
    def mean(op, x, *, axes):
        return op.custom.ReduceMean(x, np.int32(axes), keep_dims=keep_dims)

    return parse(f"{X} {{ r = Relu(x) e = Exp(r) m = ReduceMean<axes = [1]>(e) y = Div(r, m) }}")


def test_graph_engines_meaning_is_the_oracle_the_shape_rule_and_the_standard_form(header):
    model = map_onto_headers()
    result, feeds = passes(model, op_headers=header), random_feeds(model)
    assert ops(result.model) == ["custom_op::Relu", "Exp", "custom_op::ReduceMean", "custom_op::RealDiv"]
    [warning] = result.report.warnings
    assert warning.startswith("custom ops RealDiv, ReduceMean, Relu have no kernel: their nodes are run and verified")
    shapes = {each.name: each.type.tensor_type.shape.dim for each in result.model.graph.value_info}
    assert [each.dim_value for each in shapes["m"]] == [2, 1]
    assert_same(Session(result.model).run(None, feeds), run(model, feeds))
    assert ops(convert(result.model, op_headers=header).model) == ops(result.model)
    for back in (passes(model, op_headers=header, portable=True), passes(result.model, portable=True)):
        assert_same(run(back.model, feeds), run(model, feeds))


def test_a_wrong_mapping_onto_a_headers_op_fails(header):
    model = map_onto_headers(flip=True)
    verification = verify(model, convert(model, op_headers=header))
    assert (verification.status, verification.first_mismatch.node) == ("failed", "n3")


def test_each_gap_of_the_other_ops_is_said_once(header):
    decomposition(source="Neg", domain="ai.onnx")(lambda op, x: op.custom.Odder(op.custom.Odd(x)))
    model = parse(f"{X} {{ n = Neg(x) y = Neg(n) }}")
    result = convert(model, op_headers=header)
    assert [each.split(":")[0].split(", so")[0] for each in result.report.warnings] == [
        "custom ops Odd, Odder have no shape rule",
        "custom ops Odd, Odder have no kernel",
    ]
    assert verify(model, result).status == "unverified"


BIASED = f"{X} <float[4] b = {{1, 2, 3, 4}}> {{ a = Add(b, x) y = Gelu(a) }}"


def bias_gelu(write=lambda ops, x, bias: ops.BiasGelu(x, bias)):
    @fusion
    def bias_gelu(op, x, bias):
        return op.Gelu(x + bias)

    @bias_gelu.replacement
    def _(op, x, bias):
        x, bias = (x, bias) if bias.is_constant else (bias, x)
        result = write(op.domain("com.microsoft"), x, bias)
        assert result.shape == (2, 4)
        return result


def test_onnxruntimes_op_as_a_target():
    bias_gelu()
    model = parse(BIASED, 20)
    result = passes(model, target="onnxruntime")
    assert ops(result.model) == ["com.microsoft::BiasGelu"]
    assert_same(run(result.model, random_feeds(model)), run(model, random_feeds(model)))


def test_an_op_that_the_target_lacks_is_converted_again_with_a_warning():
    bias_gelu()
    result = passes(parse(BIASED, 20))
    assert ops(result.model) == ["Add", "Gelu"]
    assert "--keep com.microsoft::BiasGelu" in result.report.warnings[0]


def test_onnxruntimes_kernel_shows_a_wrong_op():
    bias_gelu(lambda ops, x, bias: ops.FastGelu(x, bias=bias))
    model = parse(BIASED, 20)
    assert verify(model, convert(model, keep="com.microsoft::*")).first_mismatch.plugin.startswith("test_domains.py:")


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda ops, x, bias: ops.BiasGelu(x), "requires the input 'B'"),
        (lambda ops, x, bias: ops.BiasGelu(x, bias, bias), "has 2 input port"),
        (lambda ops, x, bias: ops.BiasGelu(x, bias.to(np.float16)), "must have the same dtype"),
        (lambda ops, x, bias: ops.BiasGelu(x, bias, alpha=1), "no attribute 'alpha'"),
        (lambda ops, x, bias: ops.BiasGelu(x, bias, outputs=2), "1 to 1 outputs"),
        (lambda ops, x, bias: ops.QuickGelu(x, alpha="big"), "must be float"),
        (lambda ops, x, bias: ops.BiasGlue(x, bias), "nothing defines com.microsoft::BiasGlue"),
    ],
)
def test_onnxruntimes_schema_checks_the_call(write, message):
    bias_gelu(write)
    with pytest.raises(OnnxPluginError, match=message):
        convert(parse(BIASED, 20), target="onnxruntime")


@pytest.mark.parametrize("domain", ["trt.plugins", "ai.onnx"])
@pytest.mark.parametrize("name", ["shift", "shifts"])
def test_an_op_that_only_a_reference_describes(target, domain, name):
    reference(source="Shift_TRT", domain=domain)(lambda x, *, shift: x + shift)

    @decomposition(source="Add", domain="ai.onnx")
    def add(op, bias, x):
        return op.domain(domain).Shift_TRT(x, **{name: bias.constant})

    model, chip = parse(BIASED, 20), target(f'more_ops = ["{domain}::Shift_TRT"]')
    if name == "shifts":
        with pytest.raises(OnnxPluginError, match="does not fit its reference"):
            convert(model, target=chip)
        return
    result = convert(model, target=chip)
    verification = verify(model, result)
    assert (verification.status, verification.oracle, op_types(result.model)) == (
        "passed",
        "reference",
        ["Shift_TRT", "Gelu"],
    )
    assert onnx.numpy_helper.to_array(result.model.graph.node[0].attribute[0].t).tolist() == [1, 2, 3, 4]


def rows_op():
    @register_op(op_type="Rows", domain="acme.npu")
    def infer(x: TensorDesc, rows: TensorDesc) -> TensorDesc:
        return TensorDesc([*x.dims[:-1], rows.dims[0]], x.data_type)

    numpy_kernel(op_type="Rows", domain="acme.npu")(lambda x, rows: x @ rows.T.astype(x.dtype))


def fused_matmul(size=4):
    model = parse(f"(float[2, {size}] x) => (float[2, {size}] y) {{ y = com.microsoft.FusedMatMul(x, w) }}", 11)
    weight = np.random.default_rng(0).normal(size=(size, size)).astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    return model


@pytest.mark.parametrize("text", ['ops = ["acme.npu::*"]', 'more_ops = ["acme.npu::*"]'])
def test_a_users_plugin_claims_what_a_built_in_one_emits_and_its_weights_are_folded(target, text):
    rows_op()
    mapping = decomposition(source="MatMul", domain="ai.onnx", opsets=[11])
    mapping(lambda op, x, w: op.domain("acme.npu").Rows(x, op.Transpose(w).to(np.float64)))
    decomposition(source="Transpose", domain="ai.onnx")(lambda op, x: 1 / 0)
    result = passes(fused_matmul(600), target=target(text)).model
    assert (ops(result), [each.data_type for each in result.graph.initializer]) == (["acme.npu::Rows"], [11])
    assert ops(convert(fused_matmul()).model) == ["MatMul"]


def test_a_plugin_for_an_older_form_does_not_get_the_newer_one(target):
    decomposition(source="Softmax", domain="ai.onnx", opsets=[11])(lambda op, x, **attrs: 1 / 0)
    decomposition(source="Soft", domain="acme")(lambda op, x: op.Softmax(x, axis=0))
    assert ops(convert(parse(f"{X} {{ y = acme.Soft(x) }}", 11), target=target('name = "any"')).model) == ["Softmax"]


def test_a_plugin_gets_its_own_output_at_no_opset(target):
    decomposition(source="Relu", domain="ai.onnx")(lambda op, x: op.Relu(op.Max(x, 0)))
    assert ops(passes(parse(f"{X} {{ y = Relu(x) }}", 11), target=target('name = "any"')).model) == ["Max", "Relu"]


def test_what_is_left_blocks_in_a_dry_run_too(command, target):
    rows_op()
    fusion(lambda op, x, w: x @ w).replacement(lambda op, x, w: op.domain("acme.npu").Rows(x, w.constant.T))
    model, chip = fused_matmul(600), target('ops = ["acme.npu::*"]')
    status, report, _ = command("inspect", model, "--target", chip)
    assert (status, report["fusions"][0]["matches"]) == (0, 1)
    model.graph.node[0].output[0] = "p"
    model.graph.node.add(op_type="Sin", input=["p"], output=["y"])
    for arguments in (["inspect"], ["convert", "-o", "out.onnx"]):
        status, report, _ = command(*arguments, model, "--target", chip)
        assert (status, report["unsupported"]) == (1, {"ai.onnx::11::Sin": 1})


@pytest.mark.parametrize("wrong", ["plugin", "first", "second"])
def test_of_several_rules_in_one_region_the_wrong_one_is_named(command, wrong):
    reference(source="Both", domain="acme")(lambda x: np.tanh(np.maximum(-x, 0)) + 1)

    @decomposition(source="Both", domain="acme")
    def plugin(op, x):
        return op.Tanh(op.Relu(-x)) + (2 if wrong == "plugin" else 1)

    def first(op, x):
        return op.Relu(-x)

    def second(op, x):
        return op.Tanh(x)

    fusion(first).replacement(lambda op, x: -op.Min(x, 0.1 if wrong == "first" else 0))
    fusion(second).replacement(lambda op, x: op.Sinh(x) / op.Cosh(x) * (1.1 if wrong == "second" else 1))
    model = parse(f"{X} {{ y = acme.Both(x) }}")
    line = locals()[wrong].__code__.co_firstlineno
    status, report, _ = command("convert", model, "-o", "out.onnx")
    mismatch = report["verification"]["first_mismatch"]
    assert (status, mismatch["plugin"], bool(mismatch["reproducer"])) == (1, f"test_domains.py:{line}", True)


@pytest.mark.parametrize("replacement", [lambda op, x: op.Abs(x), lambda op, x: x])
def test_a_wrong_fusion_is_named_although_nothing_is_left_of_its_nodes(replacement):
    def wrong(op, x):
        return op.Relu(-x)

    fusion(wrong).replacement(replacement)
    fusion(lambda op, x: op.Sin(op.Abs(x))).replacement(lambda op, x: op.Sign(x) * op.Sin(x))
    fusion(lambda op, x: op.Sin(x)).replacement(lambda op, x: -op.Sin(-x))
    model = parse(f"{X} {{ a = Neg(x) b = Relu(a) y = Sin(b) }}")
    mismatch = verify(model, convert(model, simplify=True)).first_mismatch
    assert mismatch.plugin == f"test_domains.py:{wrong.__code__.co_firstlineno}"


def test_generated_instances_cover_convolutions_permutations_and_vendors_ops(command, tmp_path):
    (tmp_path / "mine.py").write_text("""from onnx_plugin import fusion
fusion(lambda op, x, w, *, strides, pads: op.Relu(op.Conv(x, w, strides=strides, pads=pads))).replacement(
    lambda op, x, w, *, strides, pads: op.Relu(op.Conv(x, w, pads=pads)))
fusion(lambda op, x, *, p, q: op.Transpose(op.Transpose(x, perm=p), perm=q)).replacement(
    lambda op, x, *, p, q: op.Transpose(x, perm=[p[at] for at in q]))
fusion(lambda op, x: -op.domain("com.microsoft").Gelu(x)).replacement(lambda op, x: -op.Gelu(x))
fusion(lambda op, x: x)
""")
    _, report, _ = command("test", "mine.py", "--examples", 12)
    assert [each["status"] for each in report["results"]] == ["failed", "passed", "passed", "failed"]
