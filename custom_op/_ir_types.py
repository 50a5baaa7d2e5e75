"""The kinds of port and the types of attribute."""

from enum import IntEnum


class InputType(IntEnum):
    REQUIRED = 0
    OPTIONAL = 1
    DYNAMIC = 2


class OutputType(IntEnum):
    REQUIRED = 0
    DYNAMIC = 1


class AttrType:
    """The twelve types that a Python op can declare. Standard ops and headers know a few more."""

    INT = "VT_INT"
    FLOAT = "VT_FLOAT"
    BOOL = "VT_BOOL"
    STRING = "VT_STRING"
    DATA_TYPE = "VT_DATA_TYPE"
    TENSOR = "VT_TENSOR"
    LIST_INT = "VT_LIST_INT"
    LIST_FLOAT = "VT_LIST_FLOAT"
    LIST_BOOL = "VT_LIST_BOOL"
    LIST_STRING = "VT_LIST_STRING"
    LIST_DATA_TYPE = "VT_LIST_DATA_TYPE"
    LIST_LIST_INT = "VT_LIST_LIST_INT"


def item_type(attr_type: str) -> str | None:
    """The type of a list attribute's items; None for any other attribute."""
    return attr_type.replace("LIST_", "", 1) if attr_type.startswith("VT_LIST_") else None
