"""Local functions: which node calls which, and how much a model would grow if all were expanded."""

from collections.abc import Iterator
from typing import NamedTuple

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto

from converters.model import limits
from converters.model.opsets import plain_domain
from converters.model.scopes import walk_nodes
from custom_op.errors import InputError

FunctionKey = tuple[str, str, str]


def function_key(item: FunctionProto | NodeProto) -> FunctionKey:
    """What a function has in common with the nodes that call it."""
    return plain_domain(item.domain), item.op_type if isinstance(item, NodeProto) else item.name, item.overload


def local_functions(proto: ModelProto) -> dict[FunctionKey, FunctionProto]:
    """The model's functions by `function_key`."""
    functions: dict[FunctionKey, FunctionProto] = {}
    for function in proto.functions:
        if functions.setdefault(function_key(function), function) != function:
            raise InputError(f"function '{function.domain}::{function.name}' is defined twice, in different ways")
    return functions


def drop_uncalled(proto: ModelProto) -> None:
    """Removes the functions that no graph calls, directly or through others."""
    functions = local_functions(proto)
    called: set[FunctionKey] = set()
    pending: list[GraphProto | FunctionProto] = [proto.graph]
    pending += [graph for info in proto.training_info for graph in (info.initialization, info.algorithm)]
    while pending:
        for key in map(function_key, _nodes(pending.pop())):
            if key in functions and key not in called:
                called.add(key)
                pending.append(functions[key])
    for index in reversed(range(len(proto.functions))):
        if function_key(proto.functions[index]) not in called:
            del proto.functions[index]


def _nodes(body: GraphProto | FunctionProto) -> Iterator[NodeProto]:
    yield from walk_nodes(body)
    if isinstance(body, FunctionProto):
        for default in body.attribute_proto:
            for graph in (default.g, *default.graphs):
                yield from walk_nodes(graph)


class _Cost(NamedTuple):
    nodes: int
    size: int
    depth: int


def check_expansion(proto: ModelProto) -> None:
    """Refuses recursive functions, and calls that would expand past the limits, without expanding any."""
    functions = local_functions(proto)
    costs: dict[FunctionKey, _Cost] = {}

    def cost_of_calls(body: GraphProto | FunctionProto, callers: tuple[FunctionKey, ...]) -> _Cost:
        calls = [cost_of(key, callers) for key in map(function_key, _nodes(body)) if key in functions]
        depth = max((call.depth for call in calls), default=0)
        return _Cost(sum(call.nodes for call in calls), sum(call.size for call in calls), depth)

    def cost_of(key: FunctionKey, callers: tuple[FunctionKey, ...]) -> _Cost:
        function = functions[key]
        if key in callers:
            raise InputError(f"function '{function.name}' is recursive: its calls form a cycle, which ONNX forbids")
        if key not in costs:
            check_growth(0, 0, len(callers) + 1)
            inner = cost_of_calls(function, (*callers, key))
            own = sum(function_key(node) not in functions for node in _nodes(function)) or 1
            costs[key] = _Cost(inner.nodes + own, inner.size + function.ByteSize(), inner.depth + 1)
        return costs[key]

    if functions:
        check_growth(*cost_of_calls(proto.graph, ()))
        for key in functions:
            cost_of(key, ())


def check_growth(nodes: int, size: int, depth: int) -> None:
    """Refuses an expansion of functions into so many nodes and bytes, through so many levels of calls."""
    if depth > limits.MAX_CALL_DEPTH:
        raise InputError(f"function calls are nested too deep: the limit is {limits.MAX_CALL_DEPTH} levels")
    if nodes > limits.MAX_EXPANDED_NODES or size > limits.MAX_MESSAGE_BYTES:
        raise InputError(f"the model's functions expand past the limit of {limits.MAX_EXPANDED_NODES:,} nodes or 2 GB")
