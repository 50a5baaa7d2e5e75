"""Registers the passes of Graph Engine's `ge.passes`, each as a fusion."""

import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import Any, TypeVar

from custom_op._loading import ENV_PASS_PATH, load_environment
from custom_op._scope import current_registry
from custom_op.errors import BindingError
from onnx_plugin.builder.core import finish_graph
from onnx_plugin.builder.graph import Graph
from onnx_plugin.builder.graph_builder import GraphBuilder
from onnx_plugin.builder.site import Site, building_at
from onnx_plugin.builder.tracing import Output, Trace
from onnx_plugin.builder.values import Value
from onnx_plugin.calling import as_outputs
from onnx_plugin.declining import Decline
from onnx_plugin.fusions import FusionTable
from onnx_plugin.ge_compat.functions import op_function
from onnx_plugin.ge_compat.matches import MatchResult
from onnx_plugin.ge_compat.matches import Pattern as Written
from onnx_plugin.ge_compat.ops import OPS
from onnx_plugin.ge_compat.pass_classes import (
    EDITS_THE_GRAPH,
    DecomposePass,
    FusionBasePass,
    PassContext,
    PassStage,
    PatternFusionPass,
    PatternMatcherConfig,
    marked_methods,
)
from onnx_plugin.ge_compat.pattern_ops import means_the_same, required_inputs, trace_op
from onnx_plugin.patterns import Match, Pattern
from onnx_plugin.short_forms import returned_values

__all__ = [
    "ENV_PY_PASS_PATH",
    "PassDescriptor",
    "clear_registered_passes",
    "get_registered_pass_by_descriptor_key",
    "get_registered_pass_dicts",
    "get_registered_passes",
    "load_pass_plugins",
    "register_decompose_pass",
    "register_fusion_pass",
]

C = TypeVar("C", bound=type)

ENV_PY_PASS_PATH = ENV_PASS_PATH
_DYNAMIC = ("AddN", "Concat", "ConcatD", "ConcatV2", "Split", "SplitD", "SplitV")


@dataclass(frozen=True)
class PassDescriptor:
    descriptor_key: str
    pass_name: str
    module_name: str
    class_name: str
    stage: PassStage
    kind: str
    cls: type
    op_types: list[str] = field(default_factory=list)

    def to_bridge_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "cls"} | {"stage": self.stage.value}


class _Inputs:
    """Those of an expression pattern, or of its replacement. Each exists once it has been asked for."""

    def __init__(self, builder: GraphBuilder, count: int | None = None) -> None:
        self._builder, self._count = builder, count

    def __getitem__(self, index: int | slice) -> Any:
        if self._count is not None:
            return self._builder.create_inputs(self._count)[index]
        if isinstance(index, int):
            return self._builder.create_input(index)
        if index.stop is None:
            raise ValueError("a slice of a pattern's inputs needs its end, as in inputs[:3]")
        return [self[at] for at in range(index.stop)[index]]

    def __iter__(self) -> Iterator[Value]:
        yield from self[:]


class _Pass:
    def __init__(self, descriptor: PassDescriptor, site: str) -> None:
        self.descriptor, self.name, self.site = descriptor, descriptor.pass_name, site
        self.stage = list(PassStage).index(descriptor.stage)

    def patterns(self, site: Site) -> list[Pattern]:
        if not issubclass(self.descriptor.cls, PatternFusionPass | DecomposePass):
            raise BindingError(EDITS_THE_GRAPH)
        instance, trace = self.descriptor.cls(), Trace()
        if not hasattr(instance, "replacement"):
            raise BindingError(f"{self.descriptor.class_name} defines no replacement")
        with building_at(replace(site, trace=trace)):
            written = self._written(instance, site)
        config, found = getattr(instance, "matcher_config", None) or PatternMatcherConfig(), []
        for node in trace.nodes if config.ir_attrs else ():
            node.free = ()
        for each in written:
            source = instance, each.graph.name, [trace.term(value) for value in each.captured]
            outputs = [trace.term(value) for value in each.graph._outputs]
            is_custom = (
                isinstance(instance, DecomposePass) and isinstance(outputs[0], Output) and outputs[0].node.domain
            )
            optional = range(len(each.graph._inputs)) if is_custom else ()
            found.append(Pattern(outputs, optional, not config.const_values, source))
        return found

    def build(self, site: Site, match: Match) -> Graph:
        instance, name, captured = match.pattern.source
        if not all(means_the_same(node, match.producer(Output(node, 0))) for node in match.pattern.nodes):
            raise Decline("at these ranks, Graph Engine's op means something else than the ONNX node")
        result = MatchResult(match, name, captured)
        matched = result.get_matched_nodes()[-1] if isinstance(instance, DecomposePass) else result
        if not self._call(instance.meet_requirements, matched):
            raise Decline("meet_requirements returned false")
        builder, parameters = GraphBuilder(self.name), _parameters(instance.replacement)
        is_expression = parameters[:1] == ["inputs"] or (
            bool(marked_methods(type(instance))) and parameters[:1] != ["match_result"]
        )
        arguments = (_Inputs(builder, len(site.inputs)), matched) if is_expression else (matched,)
        returned = self._call(instance.replacement, *arguments)
        if isinstance(returned, Graph):
            return returned
        if returned is None:
            raise BindingError("replacement returned None; to skip a match, return False from meet_requirements")
        first = as_outputs(returned)[0]
        owner = first._op if isinstance(first, Value) else builder
        return finish_graph(owner, self.name, returned_values(owner, returned))

    def _written(self, instance: Any, site: Site) -> list[Written]:
        if isinstance(instance, DecomposePass):
            return [_one_node(op_type, site) for op_type in self.descriptor.op_types or instance.op_types or ()]
        if hasattr(instance, "patterns"):
            return [each if isinstance(each, Written) else Written(each) for each in self._call(instance.patterns)]
        if not (names := marked_methods(type(instance))):
            raise BindingError(f"{self.descriptor.class_name} has neither patterns() nor a @pattern method")
        found = []
        for name in names:
            builder = GraphBuilder(name)
            outputs = list(as_outputs(self._call(getattr(instance, name), _Inputs(builder))))
            found.append(Written(builder.build_and_reset(outputs)))
            found[-1].captured = [*(value for _, value in sorted(builder._inputs.items())), *outputs]
        return found

    def _call(self, hook: Callable[..., Any], *arguments: Any) -> Any:
        """A hook takes as many of the arguments as it names, and may take a context after them."""
        names = _parameters(hook)
        has_context = names[-1:] == ["context"] or len(names) > len(arguments)
        return hook(*arguments[: len(names) - has_context], *[PassContext(self.name)] * has_context)


def _parameters(hook: Callable[..., Any]) -> list[str]:
    return list(inspect.signature(hook).parameters)


def _one_node(op_type: str, site: Site) -> Written:
    builder, custom = GraphBuilder(op_type), site.find_op(op_type)
    if custom is not None and op_type in OPS and not (custom.has_inference or custom.has_kernel):
        custom = None  # as in `ge.es`, the standard form counts
    if custom is None and op_type not in OPS:
        raise BindingError(f"Graph Engine's {op_type} has no mapping here, so no node can be recognized as one")
    if any(port.is_dynamic for port in (*custom.ir.inputs, *custom.ir.outputs)) if custom else op_type in _DYNAMIC:
        raise BindingError(f"{op_type} has a dynamic port; claim its nodes with a @decomposition")
    inputs = builder.create_inputs(len(custom.ir.inputs) if custom else required_inputs(op_type))
    try:
        outputs = op_function(op_type)(*inputs) if custom else trace_op(builder, op_type, inputs, {})
    except TypeError:
        raise BindingError(f"{op_type} is no one node in ONNX; match its parts with a PatternFusionPass") from None
    return Written(builder.build_and_reset(list(as_outputs(outputs))))


def _registering(
    name: str, stage: PassStage, base: type, kind: str | None, op_types: Sequence[str] = ()
) -> Callable[[C], C]:
    caller = sys._getframe(2)
    site = f"{caller.f_code.co_filename}:{caller.f_lineno}"

    def register(cls: C) -> C:
        if not (isinstance(cls, type) and issubclass(cls, base)):
            raise TypeError(f"the pass {name!r} must be a subclass of {base.__name__}, not {cls!r}")
        if not isinstance(name, str) or not name:
            raise ValueError(f"a pass needs a name, not {name!r}")
        if name in (each.pass_name for each in get_registered_passes()):
            raise ValueError(f"python pass name already exists: {name}")
        kinds = {PatternFusionPass: "pattern_fusion", DecomposePass: "decompose", object: "fusion_base"}
        own = kind or next(word for each, word in kinds.items() if issubclass(cls, each))
        key, types = f"{cls.__module__}:{cls.__name__}:{name}", list(op_types)
        descriptor = PassDescriptor(key, name, cls.__module__, cls.__name__, PassStage(stage), own, cls, types)
        current_registry().table(FusionTable).entries.append(_Pass(descriptor, site))
        if op_types:
            setattr(cls, "op_types", types)  # noqa: B010
        return cls

    return register


def register_fusion_pass(*, name: str, stage: PassStage, kind: str | None = None) -> Callable[[C], C]:
    return _registering(name, stage, FusionBasePass, kind)


def register_decompose_pass(*, name: str, stage: PassStage, op_types: Sequence[str]) -> Callable[[C], C]:
    if isinstance(op_types, str | bytes) or not all(isinstance(each, str) and each for each in op_types):
        raise TypeError(f"op_types must be a list of non-empty strings, not {op_types!r}")
    if not op_types:
        raise ValueError("op_types must name at least one op")
    return _registering(name, stage, DecomposePass, "decompose", op_types)


def get_registered_passes() -> list[PassDescriptor]:
    return [each.descriptor for each in current_registry().table(FusionTable).entries if isinstance(each, _Pass)]


def get_registered_pass_dicts() -> list[dict[str, Any]]:
    return [each.to_bridge_dict() for each in get_registered_passes()]


def get_registered_pass_by_descriptor_key(descriptor_key: str) -> PassDescriptor | None:
    return next((each for each in get_registered_passes() if each.descriptor_key == descriptor_key), None)


def clear_registered_passes() -> None:
    table = current_registry().table(FusionTable)
    table.entries = [each for each in table.entries if not isinstance(each, _Pass)]


def load_pass_plugins() -> list[ModuleType]:
    return load_environment("pass", "_ge_py_pass_", ENV_PASS_PATH)
