"""The classes that a pass of Graph Engine's is written with. `passes` runs them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, ClassVar, NoReturn, Self, TypeVar

from onnx_plugin.builder.graph import Graph

__all__ = [
    "DecomposePass",
    "FuseCheckResult",
    "FusionBasePass",
    "PassContext",
    "PassStage",
    "PatternFusionPass",
    "PatternMatcherConfig",
    "PatternMatcherConfigBuilder",
    "SubgraphBoundary",
    "SubgraphInput",
    "SubgraphOutput",
    "SubgraphRewriter",
    "can_fuse",
    "create_replacement",
    "infer_shape",
    "pattern",
    "report_fuse",
]

F = TypeVar("F", bound=Callable[..., Any])

EDITS_THE_GRAPH = (
    "a bare FusionBasePass edits Graph Engine's own graph, which an ONNX model does not have; "
    "write it as a PatternFusionPass or a DecomposePass"
)
_MARK = "__ge_pattern__"


class PassStage(StrEnum):
    """In running order."""

    BEFORE_INFER_SHAPE = "BeforeInferShape"
    AFTER_INFER_SHAPE = "AfterInferShape"
    AFTER_BUILTIN_FUSION_PASS = "AfterBuiltinFusionPass"
    AFTER_ORIGIN_GRAPH_OPTIMIZE = "AfterOriginGraphOptimize"


@dataclass
class PassContext:
    pass_name: str
    error_message: str = ""

    def get_pass_name(self) -> str:
        return self.pass_name

    def set_pass_name(self, name: str) -> None:
        self.pass_name = name

    def get_error_message(self) -> str:
        return self.error_message

    def set_error_message(self, message: str) -> None:
        self.error_message = message

    def get_option_value(self, key: str) -> NoReturn:
        raise RuntimeError(f"the option {key!r} is not set: a conversion has none of Graph Engine's options")


@dataclass(frozen=True)
class PatternMatcherConfig:
    const_values: bool = False
    ir_attrs: bool = False

    def is_enable_const_value_match(self) -> bool:
        return self.const_values

    def is_enable_ir_attr_match(self) -> bool:
        return self.ir_attrs


class PatternMatcherConfigBuilder:
    def __init__(self) -> None:
        self._config = PatternMatcherConfig()

    def enable_const_value_match(self) -> Self:
        self._config = replace(self._config, const_values=True)
        return self

    def enable_ir_attr_match(self) -> Self:
        self._config = replace(self._config, ir_attrs=True)
        return self

    def build(self) -> PatternMatcherConfig:
        return self._config


class FusionBasePass:
    pass


class _Matching(FusionBasePass):
    def __init_subclass__(cls) -> None:
        if "run" in vars(cls):
            raise TypeError(f"{cls.__name__} must not define run, which is never called; define replacement")

    def meet_requirements(self, matched: Any) -> bool:
        return True


class PatternFusionPass(_Matching):
    matcher_config: PatternMatcherConfig | None = None

    def __init__(self, matcher_config: PatternMatcherConfig | None = None) -> None:
        self.matcher_config = matcher_config

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if marked_methods(cls) and hasattr(cls, "patterns"):
            raise TypeError(f"{cls.__name__} cannot have both @pattern methods and patterns()")


class DecomposePass(_Matching):
    op_types: ClassVar[list[str] | None] = None


def pattern(method: F) -> F:
    vars(method)[_MARK] = True
    return method


def marked_methods(cls: type) -> list[str]:
    names = dict.fromkeys(name for base in reversed(cls.__mro__) for name in vars(base))
    return [name for name in names if getattr(getattr(cls, name, None), _MARK, False)]


def create_replacement(graph: Graph) -> Graph:
    if not isinstance(graph, Graph):
        raise TypeError(f"a replacement is the Graph that build_and_reset returns, not {graph!r}")
    return graph


def infer_shape(graph: Graph, source: object) -> None:
    """The builder has inferred each node as it was emitted."""


def _edits_the_graph(*args: object, **kwargs: object) -> NoReturn:
    raise RuntimeError(EDITS_THE_GRAPH)


# These can be imported, so that a file which needs them gets the reason, and not an ImportError.
can_fuse = report_fuse = FuseCheckResult = _edits_the_graph
SubgraphBoundary = SubgraphInput = SubgraphOutput = SubgraphRewriter = _edits_the_graph
