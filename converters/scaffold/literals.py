"""Values as the Python that rebuilds them. Text goes through `repr`, so it stays text."""

from typing import Any

import numpy as np

MOST_ELEMENTS = 64


def source_of(value: Any) -> str:
    if isinstance(value, np.ndarray | np.generic):
        dtype = repr(value.dtype.name)
        if value.size == 0:
            return f"np.zeros({value.shape}, {dtype})"
        if value.size > MOST_ELEMENTS:
            return f"<{value.dtype} array of shape {list(value.shape)}>"
        return f"np.array({_elements(np.asarray(value))}, {dtype})"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(source_of, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name!r}: {source_of(item)}" for name, item in value.items()) + "}"
    if isinstance(value, np.dtype | type):
        return repr(np.dtype(value).name)
    if isinstance(value, float) and not np.isfinite(value):
        return f"float({str(value)!r})"
    return repr(value)


def _elements(array: np.ndarray) -> str:
    if array.ndim:
        return f"[{', '.join(_elements(array[index, ...]) for index in range(len(array)))}]"
    item = array.item()
    # str() gives the fewest digits that tell the value within its own dtype.
    return source_of(float(str(array[()])) if isinstance(item, float) else item)
