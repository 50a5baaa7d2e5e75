"""Names: how nodes are called in messages and reports, and which names are refused."""

import os
from collections.abc import Collection

from onnx import NodeProto

from custom_op.errors import InputError


def node_label(node: NodeProto) -> str:
    """The node's name, or for a nameless one its op type and first output."""
    return node.name or f"{node.op_type}_{next(filter(None, node.output), '')}"


def require_text(names: Collection[object]) -> None:
    """Refuses a name that is not UTF-8. protobuf hands one out as bytes, and takes it back in no form."""
    if bytes in set(map(type, names)):
        name = next(name for name in names if isinstance(name, bytes))
        raise InputError(f"the model is corrupt, or was written in another encoding: the name {name!r} is not UTF-8")


def is_utf8_on_disk(path: str | os.PathLike[str]) -> bool:
    """A data location is UTF-8, which a file's name need not be."""
    return os.fsencode(path) == os.fspath(path).encode(errors="replace")
