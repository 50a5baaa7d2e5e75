import ctypes

import numpy as np
import pytest

from custom_op import (
    DataType,
    EagerOpExecutionContext,
    HostCpuOpExecutionContext,
    OpBackend,
    StorageShape,
    Tensor,
    TensorDesc,
    get_execute_ctx,
    get_infer_ctx,
    numpy_kernel,
    register_kernel,
    register_op,
    register_op_impl,
)
from custom_op._scope import current_registry
from custom_op.errors import BindingError, PluginError, RunError
from custom_op.ir import Layout, TensorType
from custom_op.operators import find_op
from onnx_plugin import Decline

F32, I32 = np.dtype(np.float32), np.dtype(np.int32)
ONE = Layout((1,), (1,))


def found(op_type="Op"):
    return find_op(op_type, current_registry())


def unary(rule=lambda x: x, execute=None, **options):
    @register_op(op_type="Op", **options)
    def infer(x: TensorDesc) -> TensorDesc:
        return rule(x)

    if execute:
        register_op_impl(op_type="Op")(type("Kernel", (), {"execute": execute}))
    return found()


def allocate(like, shape=None, data_type=None):
    return get_execute_ctx().malloc_output_tensor(0, shape or like.shape, like.format, data_type or like.data_type)


@pytest.mark.parametrize(
    ("rule", "shape", "expected"),
    [
        (lambda d: d, ("batch", None, 3), ("batch", None, 3)),
        (lambda d: d[::-1], ("a", "b"), ("b", "a")),
        (lambda d: [d[0], d[1] * 2, d[1] + 4, d[0] * d[1], d[2] * 2], ("a", "b", 3), ("a", None, None, None, 6)),
        (lambda d: [size * 2 for size in d], None, None),
        (lambda d: [int(d == [-1, 5])], ("n", 5), (1,)),
        (lambda d: [-2], (1,), None),
        (lambda d: [abs(d[0]), *divmod(d[0], 2), *divmod(7, d[0]), d[0] & 7], ("n",), (None,) * 6),
        (lambda d: [*d[:-1], 8], None, None),
        (lambda d: [len(d)], None, None),
        (lambda d: [3, -1], None, (3, None)),
        (lambda d: [-1] * 3 if d == [-2] else [d[2]] * 3, None, (None,) * 3),
    ],
)
def test_names_survive_where_a_size_passes_through(rule, shape, expected):
    op = unary(lambda x: TensorDesc(rule(x.shape.origin_shape.dims), x.data_type))
    assert op.infer([TensorType(F32, shape)], {}, ONE) == [TensorType(F32, expected)]


@pytest.mark.parametrize("returns", [False, True])
def test_the_inference_context(returns):
    kept = []

    @register_op(op_type="Op")
    def infer(x: TensorDesc, y: TensorDesc | None, z: list[TensorDesc], *, a: int = 1, b: int = 2) -> list[TensorDesc]:
        kept.append(context := get_infer_ctx())
        assert (context.node_name, dict(context.attrs), y) == ("node", {"a": 1, "b": 5}, None)
        assert (context.inputs, context.outputs) == ([("x", 0), ("z", 0), ("z", 1)], [("output0", 0), ("output0", 1)])
        assert (context.constant("x"), context.constant("z", 1).tolist(), context.input_desc("y")) == (None, [3], None)
        for change in (
            lambda: setattr(context.input_desc("x"), "data_type", DataType.DT_BOOL),
            lambda: context.input_desc("x").shape.origin_shape.set_dim(0, 1),
            lambda: context.input_desc("w"),
        ):
            with pytest.raises(RuntimeError):
                change()
        for index in range(2):
            context.output_desc("output0", index).shape = context.input_desc("z", index).shape
        context.output_desc("output0").data_type = DataType.DT_INT32
        return [x, x] if returns else None

    inputs = [TensorType(F32, (2,)), None, TensorType(F32, ("n",)), TensorType(I32, (1,))]
    constant = {3: np.array([3])}.get
    outputs = found().infer(inputs, {"b": 5}, found().ir.layout(4, 2), constant=constant, node_name="node")
    assert outputs == ([inputs[0]] * 2 if returns else [TensorType(I32, ("n",)), TensorType(None, (1,))])
    with pytest.raises(RuntimeError):
        get_infer_ctx()
    with pytest.raises(RuntimeError):
        kept[0].input_desc("x")


@pytest.mark.parametrize("rule", [lambda x: None, lambda x: [x, x], lambda x: 3, lambda x: 1 / 0])
def test_a_broken_rule_is_named(rule):
    with pytest.raises(PluginError, match=r"inference of Op failed at .*test_definition.py:\d+"):
        unary(rule).infer([TensorType(F32, ())], {}, ONE)


def test_a_rule_may_decline():
    def rule(x):
        raise Decline("not this one")

    with pytest.raises(Decline, match="not this one"):
        unary(rule).infer([TensorType(F32, ())], {}, ONE)


def test_accepted_dtypes():
    op = unary(dtypes={"x": [DataType.DT_FLOAT16, np.float32]})
    assert op.infer([TensorType(None, ())], {}, ONE) == [TensorType(None, ())]
    with pytest.raises(BindingError, match="'x' of Op is int32, but it accepts float16, float32"):
        op.infer([TensorType(I32, ())], {}, ONE)


def test_an_output_shares_the_dtype_of_its_key():
    op = unary(lambda x: TensorDesc(x.shape, DataType.DT_FLOAT), dtypes={("x", "output0"): [F32, I32]})
    assert op.infer([TensorType(F32, ())], {}, ONE) == [TensorType(F32, ())]
    with pytest.raises(PluginError, match="'output0' is float32, but shares its dtype with an input that is int32"):
        op.infer([TensorType(I32, ())], {}, ONE)


def test_the_execution_context_is_real_and_expires():
    kept = []

    @register_op(op_type="Op")
    def infer(a: TensorDesc | None, b: list[TensorDesc], *, table: Tensor, rows: list[list[int]]) -> TensorDesc:
        return b[0]

    @register_op_impl(op_type="Op")
    class Kernel:
        def execute(self, ctx):
            attrs, second = ctx.get_attrs(), ctx.get_dynamic_input_tensor(1, 1)
            assert (ctx.get_input_num(), ctx.get_optional_input_tensor(0), ctx.get_dynamic_input_num(1)) == (2, None, 2)
            assert (ctx.get_input_tensor(1), attrs.get_attr_num(), attrs.get_list_list_int(1)) == (second, 2, [[1], []])
            assert ctx.request_attached_stream("key") is None
            with pytest.raises(ValueError):
                ctx.request_attached_stream("")
            ctypes.memset(ctx.malloc_workspace(16), 1, 16)
            for call, *arguments in [
                (ctx.get_required_input_tensor, 0),
                (ctx.get_input_tensor, -1),
                (ctx.get_output_tensor, 0),
                (ctx.malloc_output_tensor, 1, second.shape, second.format, second.data_type),
                (ctx.malloc_output_tensor, 0, StorageShape([-1], [-1]), second.format, second.data_type),
                (ctx.get_stream,),
                (attrs.get_int, 1),
                (attrs.get_int, 2),
            ]:
                with pytest.raises(RuntimeError):
                    call(*arguments)
            ctx.malloc_output_tensor(0, second.shape, second.format, second.data_type)
            ctx.get_output_tensor(0).numpy()[:] = second.numpy() + attrs.get_tensor(0).numpy()
            shape, layout = second.origin_shape, second.format
            kept.extend([ctx.get_attrs, attrs.get_attr_num, second.numpy, shape.is_scalar, attrs.get_tensor(0).numpy])
            kept.extend([lambda: second.addr, lambda: layout.origin_format])

    attrs = {"table": np.float32([10]), "rows": [[1], []]}
    assert found().run([None, np.float32([1]), np.float32([2])], attrs, found().ir.layout(3, 1))[0].tolist() == [12]
    for use in kept:
        with pytest.raises(RuntimeError, match="expired"):
            use()


@pytest.mark.parametrize("write", [lambda x: x.numpy().fill(0), lambda x: ctypes.memset(x.addr, 0, x.size)])
@pytest.mark.parametrize("way", ["mutates_args", "reference", "allocated"])
def test_a_kernel_cannot_change_its_callers_array(way, write):
    def execute(self, x):
        write(get_execute_ctx().make_output_ref_input(0, 0) if way == "reference" else x)
        if way == "allocated":
            allocate(x).numpy()[:] = x

    given = np.ones(3, np.float32)
    [output] = unary(execute=execute, mutates_args=["x"] if way == "mutates_args" else []).run([given], {}, ONE)
    assert (given.tolist(), output.tolist()) == ([1, 1, 1], [0, 0, 0])


@pytest.mark.parametrize(
    ("execute", "message"),
    [
        (lambda self, x: None, "did not produce the output 'output0'"),
        (lambda self, x: allocate(x, StorageShape([4], [4])), r"float32 \[4\].*inference gives float32 \[3\]"),
        (lambda self, x: allocate(x, StorageShape([3, 1], [3, 1])), r"float32 \[3, 1\]"),
        (lambda self, x: allocate(x, StorageShape([3], [16])), "stored in its origin shape"),
        (lambda self, x: allocate(x, data_type=DataType.DT_INT32), "produced int32"),
        (lambda self, x, y: None, "invalid execute signature"),
        (lambda self, x: get_execute_ctx().get_stream(), "needs an NPU"),
        (lambda self, x: {}["key"], "KeyError"),
    ],
)
def test_a_broken_kernel_is_named(execute, message):
    with pytest.raises(PluginError, match=rf"kernel of Op .*test_definition.py:\d+.*{message}"):
        unary(execute=execute).run([np.ones(3, np.float32)], {}, ONE)


def test_a_missing_kernel_says_the_way_out():
    with pytest.raises(RunError, match=r"Op has no kernel.*numpy_kernel"):
        unary().run([np.ones(3, np.float32)], {}, ONE)


def test_host_is_preferred():
    @register_op_impl(op_type="Op")
    class Kernel:
        @register_kernel(backend=OpBackend.HOST)
        def execute(self, x):
            assert type(get_execute_ctx()) is HostCpuOpExecutionContext is not EagerOpExecutionContext
            allocate(x).numpy().fill(7)

        @register_kernel(backend=OpBackend.DEVICE)
        def execute(self, x):  # noqa: F811
            raise AssertionError

    assert unary().run([np.float32([1])], {}, ONE)[0].tolist() == [7]


@pytest.mark.parametrize(
    "kernel",
    [
        lambda x, y, *zs, gain: (x * gain, *zs),
        lambda x, y, zs, **attrs: (x * attrs["gain"], zs),
        lambda x, y, z0, z1, *, gain: (x * gain, [z0, z1]),
        lambda *xs, gain: [xs[0] * gain, *xs[2:]],
    ],
)
def test_numpy_kernel_conventions(kernel):
    @register_op(op_type="Op")
    def infer(
        x: TensorDesc, y: TensorDesc | None, z: list[TensorDesc], *, gain: Tensor
    ) -> tuple[TensorDesc, list[TensorDesc]]:
        return x, z

    assert numpy_kernel(op_type="Op")(kernel) is kernel
    inputs = [np.array(2, F32), None, np.array(["a"]), np.zeros((0, 2), bool)]
    outputs = found().run(inputs, {"gain": np.array(3, F32)}, found().ir.layout(4, 3))
    assert [(output.tolist(), output.dtype) for output in outputs] == [(6, F32), (["a"], object), ([], bool)]
