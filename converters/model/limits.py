"""The limits past which a model is refused. docs/files.md states them."""

from custom_op.errors import InputError

# protobuf parses 100 levels of messages; a subgraph takes three, and the shape of one of its outputs five more.
MAX_SUBGRAPH_DEPTH = 31
MAX_CALL_DEPTH = 100
MAX_EXPANDED_NODES = 2_000_000
MAX_MESSAGE_BYTES = 2**31 - 1


def check_nesting(depth: int) -> None:
    """Refuses a graph that lies `depth` subgraphs below the main one, if that is too deep."""
    if depth > MAX_SUBGRAPH_DEPTH:
        raise InputError(f"subgraphs are nested too deep: the limit is {MAX_SUBGRAPH_DEPTH} levels of nesting")
