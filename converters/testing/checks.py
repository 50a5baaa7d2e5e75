"""One-call checks of a plugin or custom op on one node. They use `convert` and `verify`, as a real model does."""

import functools
import re
from collections.abc import Iterable, Iterator
from typing import Any, Literal

import numpy as np
from onnx import ModelProto, checker, shape_inference

from converters.catalog import Catalog, Location, Plugins
from converters.conversion import BlockedError, Result, convert
from converters.conversion.report import PluginFailure
from converters.conversion.result import outcome_of
from converters.model import copy_of
from converters.runtime.runnable import Runtime
from converters.testing.cases import NodeCase, layout_of
from converters.verification.observations import Why
from converters.verification.pipeline import verify
from converters.verification.result import mismatch_lines
from custom_op.errors import InputError, OnnxPluginError
from custom_op.ir import DOMAIN, TensorType, op_name
from custom_op.operators import CustomOp
from onnx_plugin.semantics.schemas import LOWEST_OPSET

Headers = Location | Iterable[Location]
INCONCLUSIVE = {Why.TRIVIAL, Why.NOISY}


class CheckFailure(AssertionError):
    """`declined`: no conversion. `broken`: an error. `differs`: a wrong result. `unverified`: no oracle ran."""

    def __init__(self, kind: Literal["declined", "broken", "differs", "unverified"], text: str, case: NodeCase) -> None:
        super().__init__(f"{text}\ncase: {case!r}")
        self.kind, self.text, self.case = kind, text, case


@functools.cache
def shared_runtime() -> Runtime:
    """One child process for all checks: starting it takes as long as fifty of them."""
    return Runtime(isolated=True)


def check_plugin(
    case: NodeCase,
    *,
    opset: int | None = None,
    plugins: Plugins = (),
    dynamic: bool = False,
    portable: bool = False,
    op_headers: Headers = (),
) -> Result:
    """Assert that the node converts to a valid model which matches its oracle, and return the conversion.

    `opset` pins the output's; without it the lowest that serves is taken. With `dynamic`, the plugin sees no sizes.
    """
    __tracebackhide__ = True
    shared_runtime()  # starts while the model is converted
    model = _model(case, opset, dynamic, plugins, op_headers)
    result = checked_conversion(model, case, plugins=plugins, opset=opset, portable=portable, op_headers=op_headers)
    if not result.report.converted:
        reason = "".join(each.reason for each in result.report.declined) or f"no plugin claims {case.op_type}"
        raise CheckFailure("declined", reason, case)
    return verified(model, result, case)


def checked_conversion(model: ModelProto, case: NodeCase, **options: Any) -> Result:
    __tracebackhide__ = True
    try:
        return convert(model, **options)
    except BlockedError as error:
        raise CheckFailure("declined", error.report.blockers[0].reason, case) from None
    except PluginFailure as error:
        raise CheckFailure("broken", error.report.blockers[0].reason, case) from error
    except InputError:
        raise
    except OnnxPluginError as error:
        raise CheckFailure("broken", str(error), case) from error


def verified(model: ModelProto, result: Result, case: NodeCase) -> Result:
    __tracebackhide__ = True
    if fault := _checker_fault(outcome_of(result).model.proto):
        raise CheckFailure("broken", f"onnx's checker refuses the converted model: {fault}", case)
    try:
        verification = verify(model, result, inputs=case.feeds, _runtime=shared_runtime())
    except OnnxPluginError as error:
        raise CheckFailure("broken", str(error), case) from error
    if (mismatch := verification.first_mismatch) is not None:
        text = "\n".join(mismatch_lines(mismatch)[:3]).removeprefix("first mismatch: ")
        raise CheckFailure("broken" if mismatch.output is None else "differs", text, case)
    # A constant or noisy output says little. Here it is one case of many, and the very one that shrinking seeks.
    if not verification._doubts <= INCONCLUSIVE:
        raise CheckFailure("unverified", "\n".join(["not verified:", *verification.reasons]), case)
    return result


def check_declines(
    case: NodeCase,
    match: str = "",
    *,
    opset: int | None = None,
    plugins: Plugins = (),
    dynamic: bool = False,
    op_headers: Headers = (),
) -> None:
    """Assert that the node's plugin declines it, with a reason in which the regular expression `match` is found."""
    __tracebackhide__ = True
    model = _model(case, opset, dynamic, plugins, op_headers)
    try:
        report = convert(model, plugins=plugins, opset=opset, op_headers=op_headers).report
    except BlockedError as error:
        report = error.report
    findings = [each for each in (*report.blockers, *report.declined) if each.plugin is not None]
    if not findings:
        outcome = "it was converted" if report.converted else "no plugin claims it"
        raise AssertionError(f"expected the node to be declined, but {outcome}\ncase: {case!r}")
    if not re.search(match, findings[0].reason):
        raise AssertionError(f"the node was declined without {match!r}: {findings[0].reason}\ncase: {case!r}")


def check_custom_op(
    case: NodeCase,
    *,
    opset: int | None = None,
    plugins: Plugins = (),
    dynamic: bool = False,
    standard_form: bool = True,
    op_headers: Headers = (),
) -> list[np.ndarray]:
    """Assert that a custom op's inference, kernel and standard form agree, and return the kernel's outputs.

    Inference is also asked with sizes unknown. It may refuse those, but what it says must be true.
    """
    __tracebackhide__ = True
    if (op := _custom_op(case, plugins, op_headers)) is None:
        raise ValueError(f"a custom op's case has domain={DOMAIN!r} or that of its register_op, not {case.domain!r}")
    attrs, layout, arrays = case.given_attrs, layout_of(case, op.ir), case.arrays
    try:
        outputs = op.run(arrays, attrs, layout, node_name=case.op_type)
    except OnnxPluginError as error:
        raise CheckFailure("broken", str(error), case) from error
    for types in _partly_unknown(arrays):
        try:
            inferred = op.infer(types, attrs, layout, node_name=case.op_type)
        except OnnxPluginError:
            continue
        for index, (output, said) in enumerate(zip(outputs, inferred, strict=True)):
            if not said.admits(output):
                text = (
                    f"for inputs of shapes {[each and each.shape for each in types]}, the inference at {op.site} gives "
                    f"output {index} as {said.dtype} {said.shape}, but the kernel gives {output.dtype} {output.shape}"
                )
                raise CheckFailure("differs", text, case)
    if standard_form:
        check_plugin(case, opset=opset, plugins=plugins, dynamic=dynamic, portable=True, op_headers=op_headers)
    return outputs


def _custom_op(case: NodeCase, plugins: Plugins, op_headers: Headers) -> CustomOp | None:
    op = Catalog(plugins, op_headers).find_op(op_name(case.domain, case.op_type))
    if op is None and case.domain == DOMAIN:
        raise InputError(f"no custom op {case.op_type!r} is registered; pass its file as plugins=")
    return op


def _model(case: NodeCase, opset: int | None, dynamic: bool, plugins: Plugins, op_headers: Headers) -> ModelProto:
    op = _custom_op(case, plugins, op_headers)
    return case.model(opset or LOWEST_OPSET, dynamic=dynamic, ir=op.ir if op else None)


def _partly_unknown(arrays: list[np.ndarray | None]) -> Iterator[list[TensorType | None]]:
    """The inputs' types with no size known, and with one axis unknown at a time."""
    known = [None if array is None else TensorType(array.dtype, array.shape) for array in arrays]
    yield [each and TensorType(each.dtype, (None,) * len(each.shape or ())) for each in known]
    for index, array in enumerate(arrays):
        if array is None:
            continue
        for axis in range(array.ndim):
            shape = (*array.shape[:axis], None, *array.shape[axis + 1 :])
            yield [*known[:index], TensorType(array.dtype, shape), *known[index + 1 :]]


def _checker_fault(proto: ModelProto) -> str | None:
    copy = copy_of(proto)
    # The checker wants a rank on each output, which a case does not declare and inference cannot always find.
    copy.graph.value_info.extend(value for value in copy.graph.output if value.HasField("type"))
    del copy.graph.output[:]
    try:
        checker.check_model(copy, full_check=True)
    except (checker.ValidationError, shape_inference.InferenceError) as error:
        return " ".join(str(error).split())
    return None
