"""Passes written for Graph Engine's `ge.passes`, run as fusions."""

import json
import textwrap
from importlib import import_module

import numpy as np
import onnx
import pytest

from converters import OnnxPluginError, convert, verify
from converters.cli import main
from tests.models import assert_same, op_types, parse, random_feeds, run

IMPORTS = """
from ge.es.graph_builder import GraphBuilder
from ge.es.all import *
from ge.graph.types import DataType
from ge.passes import *
STAGE = PassStage.BEFORE_INFER_SHAPE
"""
LINEAR = """
@register_fusion_pass(name="Linear", stage=STAGE)
class Linear(PatternFusionPass):
    def patterns(self):
        found = []
        for name, product in (("plain", MatMul), ("batched", BatchMatMulV2)):
            builder = GraphBuilder(name)
            a, b, c = builder.create_inputs(3)
            inner = product(a, b)
            found.append(create_pattern(builder.build_and_reset([inner + c])).capture_tensor(inner))
        return found

    def meet_requirements(self, match_result, context):
        node = match_result.get_captured_tensor(0).node
        name = match_result.get_pattern_graph_name()
        print(context.pass_name, name, node.name, node.type, node.get_attr("transpose_x1"))
        return node.get_input_desc(0).get_data_type() == DataType.DT_FLOAT

    def replacement(self, match_result):
        builder = GraphBuilder("gemm")
        a, b, c = builder.create_inputs(3)
        one = builder.create_scalar_float(1.0)
        return create_replacement(builder.build_and_reset([GEMM(a, b, c, one, one)]))
"""
TIMES_ONE = """
@register_fusion_pass(name="TimesOne", stage=STAGE)
class TimesOne(PatternFusionPass):
    {}
    @pattern
    def times_one(self, inputs):
        return inputs[0] * 1

    def replacement(self, inputs):
        return inputs[0]
"""
X = "(float[2, 3] x) => (float[2, 3] y)"
SCALED = f"{X} <float one = {{1}}, float two = {{2}}> {{ a = Mul(x, one) y = Mul(two, a) }}"


@pytest.fixture
def write(tmp_path):
    def plugin(text):
        (tmp_path / "my_pass.py").write_text(IMPORTS + textwrap.dedent(text))
        return tmp_path / "my_pass.py"

    return plugin


def ops_after(model, plugin):
    result = convert(model, plugins=plugin)
    onnx.checker.check_model(result.model, full_check=True)
    assert_same(run(result.model, random_feeds(model)), run(model, random_feeds(model)))
    assert verify(model, result).status == "passed"
    return op_types(result.model)


def linear(kind="float", rows="2", bias="4"):
    return parse(
        f"({kind}[{rows}, 3] x, {kind}[3, 4] w, {kind}[{bias}] b) => ({kind}[{'?, ' * len(rows.split())} 4] y) "
        "{ p = MatMul(x, w) y = Add(p, b) }"
    )


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (linear(), ["Gemm"]),
        (linear(rows="n"), ["Gemm"]),
        (linear(kind="double"), ["MatMul", "Add"]),
        (linear(rows="5, 2"), ["MatMul", "Mul", "Mul", "Add"]),
        (linear(rows="1", bias="2, 4"), ["MatMul", "Mul", "Mul", "Add"]),
    ],
)
def test_the_graph_style_and_gemm_only_where_it_is_valid(write, model, expected):
    assert ops_after(model, write(LINEAR)) == expected


def test_the_environment_names_the_passes_and_what_they_print_stays_out_of_the_json(
    write, tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("ASCEND_GE_PY_PASS_PATH", str(write(LINEAR).parent))
    onnx.save(linear(), tmp_path / "in.onnx")
    assert main(["convert", str(tmp_path / "in.onnx"), "-o", str(tmp_path / "out.onnx"), "--json"]) == 0
    out, err = capsys.readouterr()
    [use] = json.loads(out)["fusions"]
    assert (use["name"], use["plugin"], use["matches"]) == ("Linear", "my_pass.py:8", 1)
    assert "Linear plain n0 MatMul False" in err
    assert main(["test", str(tmp_path / "my_pass.py"), "--examples", "5"]) == 0
    assert "2 passed" in capsys.readouterr().err


def test_a_number_matches_any_constant_so_the_careless_pass_is_caught(write):
    model = parse(SCALED)
    verification = verify(model, convert(model, plugins=write(TIMES_ONE.format(""))))
    assert (verification.status, verification.first_mismatch.plugin) == ("failed", "my_pass.py:8")


@pytest.mark.parametrize(
    "care",
    [
        "def __init__(self): super().__init__(PatternMatcherConfigBuilder().enable_const_value_match().build())",
        "def meet_requirements(self, found): return "
        "[each.get_attr('value').data for each in found.get_matched_nodes() if each.type == 'Const'] == [1.0]",
    ],
)
def test_the_constant_is_compared_by_the_matcher_or_by_the_pass(write, care):
    assert ops_after(parse(SCALED), write(TIMES_ONE.format(care))) == ["Identity", "Mul"]


@pytest.mark.parametrize(("config", "count"), [("", 2), (".enable_ir_attr_match()", 1)])
def test_attributes_are_ignored_unless_asked_for_and_have_graph_engines_names(write, config, count):
    plugin = write(f"""
        @register_fusion_pass(name="Leaky", stage=STAGE)
        class Leaky(PatternFusionPass):
            def __init__(self):
                super().__init__(PatternMatcherConfigBuilder(){config}.build())

            @pattern
            def leaky(self, inputs):
                return LeakyRelu(inputs[0], negative_slope=0.25)

            def replacement(self, inputs, match_result):
                [x] = inputs
                assert match_result.get_captured_tensor(0).node.type in ("Data", "Max")
                return Maximum(x, x * match_result.get_captured_tensor(1).node.get_attr("negative_slope"))
    """)
    model = parse(f"{X} {{ a = LeakyRelu<alpha = 0.25>(x) y = LeakyRelu<alpha = 0.5>(a) }}")
    assert ops_after(model, plugin).count("Max") == count


def test_the_numbers_inside_an_ops_meaning_are_not_just_any(write):
    plugin = write("""
        @register_decompose_pass(name="Six", stage=STAGE, op_types=["Relu6"])
        class Six(DecomposePass):
            def replacement(self, node):
                builder = GraphBuilder(node.name)
                return builder.build_and_reset([Minimum(Relu(builder.create_input(0)), 6)])
    """)
    model = parse(
        f"{X} <float o = {{0}}, float h = {{0.5}}, float s = {{6}}> {{ a = Clip(x, o, s) y = Clip(a, o, h) }}"
    )
    assert ops_after(model, plugin) == ["Relu", "Min", "Clip"]


CAREFUL = """
@register_fusion_pass(name="Careful", stage=STAGE)
class Careful(PatternFusionPass):
    @pattern
    def written(self, inputs):
        x = inputs[0]
        return {0}

    def meet_requirements(self, found):
        constants = [each.get_attr("value").data for each in found.get_matched_nodes() if each.type == "Const"]
        node = found.get_matched_nodes()[-1]
        return {1}

    def replacement(self, inputs):
        x = inputs[0]
        return Identity({0})
"""
TWICE = "a = Add(x, one) b = Add(x, {}) y = Mul(a, b)"


@pytest.mark.parametrize(
    ("written", "check", "fitting", "other"),
    [
        ("(t := x + 1.0) * t", "constants == [1]", TWICE.format("one"), TWICE.format("two")),
        (
            "Transpose(x, [0, 2, 1])",
            "constants == [[0, 2, 1]]",
            "y = Transpose<perm = [0, 2, 1]>(x)",
            "y = Transpose(x)",
        ),
        ("Power(x, power=2.0)", "node.get_attr('power') == 2", "y = Pow(x, two)", "y = Pow(x, one)"),
        (
            "BatchMatMul(x, x, adj_x2=True)",
            "node.get_attr('adj_x2') and not node.get_attr('adj_x1')",
            "t = Transpose<perm = [0, 2, 1]>(x) y = MatMul(x, t)",
            "t = Transpose(x) y = MatMul(x, t)",
        ),
        ("PRelu(x, inputs[1])", "True", "y = PRelu(x, two)", "y = PRelu(x, row)"),
        (
            "Select(inputs[1], x, x * x)",
            "True",
            *(f"c = Less({a}, two) s = Mul(x, x) y = Where(c, x, s)" for a in ("x", "row")),
        ),
    ],
)
def test_a_pass_sees_all_that_decides_what_the_nodes_compute(write, written, check, fitting, other):
    plugin, weights = (
        write(CAREFUL.format(written, check)),
        "float one = {1}, float two = {2}, float[3] row = {1, 2, 3}",
    )
    for nodes in (fitting, other):
        model = parse(f"(float[3, 3, 3] x) => (float[3, 3, 3] y) <{weights}> {{ {nodes} }}")
        assert ("Identity" in ops_after(model, plugin)) == (nodes is fitting)


def test_a_decompose_pass_for_cast_and_for_gemm_in_float16(write):
    plugin = write("""
        @register_decompose_pass(name="Both", stage=STAGE, op_types=["Cast", "GEMM"])
        class Both(DecomposePass):
            def replacement(self, node):
                builder = GraphBuilder("both")
                a, b, c, alpha, beta = builder.create_inputs(5)
                if node.type == "Cast":
                    return builder.build_and_reset([Identity(Cast(a, dst_type=node.get_attr("dst_type")))])
                return builder.build_and_reset([MatMul(a, b) * alpha + c * beta])
    """)
    nodes = "h = Cast<to = 10>(x) g = Gemm<alpha = 2.0>(h, h, h) y = Gemm(g, h)"
    model = parse(f"(float[3, 3] x) => (float16[3, 3] y) {{ {nodes} }}")
    result = convert(model, plugins=plugin)
    assert op_types(result.model) == ["Cast", "Identity", "MatMul", "Mul", "Mul", "Add", "Gemm"]
    assert verify(model, result).status == "passed"


def test_stages_run_in_order_and_a_decompose_pass_reads_its_node(write):
    plugin = write("""
        @register_decompose_pass(name="Mean", stage=PassStage.AFTER_INFER_SHAPE, op_types=["ReduceMean"])
        class Mean(DecomposePass):
            def meet_requirements(self, node):
                return node.get_attr("keep_dims") is True

            def replacement(self, node):
                builder = GraphBuilder("sum")
                x, axes = builder.create_inputs(2)
                count = node.get_input_desc(0).get_shape()[1]
                graph = builder.build_and_reset([ReduceSum(x, axes, keep_dims=True) / count])
                infer_shape(graph, node)
                return graph

        @register_fusion_pass(name="Both", stage=STAGE)
        class Both(PatternFusionPass):
            @pattern
            def both(self, inputs):
                x, axes = inputs[:2]
                flipped = Neg(x)
                return [flipped, ReduceMean(flipped, axes, keep_dims=True)]

            def replacement(self, inputs):
                return [-inputs[0], -ReduceMean(inputs[0], inputs[1], keep_dims=True)]
    """)
    model = parse(f"{X} {{ n = Neg(x) m = ReduceMean<axes = [1]>(n) y = Sub(n, m) }}")
    assert ops_after(model, plugin) == ["Neg", "ReduceSum", "Div", "Neg", "Sub"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("class P(FusionBasePass):\n def run(self, graph, context): pass", "my_pass.py:7: a bare FusionBasePass"),
        ("class P(PatternFusionPass):\n def run(self, graph, context): pass", "TypeError: P must not define run"),
        ("class P(PatternFusionPass):\n patterns = None\n @pattern\n def p(self, inputs): pass", "cannot have both"),
        ("class P(PatternFusionPass):\n def replacement(self, inputs): pass", "neither patterns"),
        ("class P: pass", "TypeError: the pass 'P' must be a subclass of FusionBasePass"),
        (
            "class P(DecomposePass):\n op_types = ['Conv2D']\n def replacement(self, node): pass",
            "Conv2D has no mapping",
        ),
        ("class P(DecomposePass):\n op_types = ['ConcatV2']\n def replacement(self, node): pass", "dynamic port"),
        ("class P(DecomposePass):\n op_types = ['Mul']\n def replacement(self, node): pass", "returned None"),
    ],
)
def test_what_cannot_run_is_refused(write, text, message):
    with pytest.raises(OnnxPluginError, match=message):
        convert(parse(SCALED), plugins=write(f"@register_fusion_pass(name='P', stage=STAGE)\n{text}"))


def test_the_registry(write, monkeypatch):
    passes = import_module("ge.passes")
    monkeypatch.setenv("ASCEND_GE_PY_PASS_PATH", str(write(LINEAR)))
    [module] = import_module("ge.passes.bootstrap").load_pass_plugins()
    key = f"{module.__name__}:Linear:Linear"
    assert passes.get_registered_pass_dicts() == [
        {
            "descriptor_key": key,
            "pass_name": "Linear",
            "module_name": module.__name__,
            "class_name": "Linear",
            "stage": "BeforeInferShape",
            "kind": "pattern_fusion",
            "op_types": [],
        }
    ]
    assert passes.get_registered_pass_by_descriptor_key(key).cls is module.Linear
    with pytest.raises(ValueError, match="already exists"):
        passes.register_fusion_pass(name="Linear", stage=module.STAGE)(module.Linear)
    for given, error in (("Relu", TypeError), ([1], TypeError), ([], ValueError)):
        with pytest.raises(error, match="op_types"):
            passes.register_decompose_pass(name="D", stage=module.STAGE, op_types=given)
    passes.clear_registered_passes()
    assert passes.get_registered_passes() == []


def test_gemm_with_transposes_and_factors(write):
    plugin = write("""
        from onnx_plugin import decomposition
        @decomposition(source="Product", domain="acme")
        def product(op, a, b):
            return GEMM(a, b, [[1, 2]], 0.5, 2, transpose_a=True, transpose_b=True)
    """)
    model = parse("(float[3, 4] a, float[2, 3] b) => (float[4, 2] y) { y = acme.Product(a, b) }")
    result, feeds = convert(model, plugins=plugin).model, random_feeds(model)
    assert op_types(result) == ["Gemm"]
    assert_same(run(result, feeds), [feeds["a"].T @ feeds["b"].T / 2 + np.float32([2, 4])])
