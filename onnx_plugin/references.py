"""`@reference`: an op's meaning in numpy, for verification where onnxruntime has no kernel."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from custom_op._scope import current_registry
from onnx_plugin.calling import ShortForm, as_outputs
from onnx_plugin.origins import OriginTable, origin_patterns

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True, eq=False)
class Reference:
    form: ShortForm
    checked_against: str | None

    @property
    def site(self) -> str:
        return self.form.site

    def run(self, inputs: Sequence[Any], attrs: Mapping[str, Any]) -> tuple[Any, ...]:
        # Copies, since a reference that works in place would change what the replacement is fed.
        copies = [each.copy() if isinstance(each, np.ndarray) else each for each in inputs]
        outputs = as_outputs(self.form.call((), copies, attrs))
        return tuple(each if each is None or isinstance(each, list) else np.asarray(each) for each in outputs)


class ReferenceTable(OriginTable[Reference]):
    pass


def reference(
    *,
    source: str | Collection[str],
    domain: str | Collection[str],
    opsets: Collection[int] | None = None,
    checked_against: str | None = None,
) -> Callable[[F], F]:
    """Register a numpy function as an op's oracle. `checked_against` names the vendor's code that it was tested on."""
    patterns = origin_patterns(source, domain, opsets)

    def register(function: F) -> F:
        entry = Reference(ShortForm(function), checked_against)
        registry = current_registry()
        with registry.lock:
            table = registry.table(ReferenceTable)
            for pattern in patterns:
                table.check_free(pattern, entry.site)
            for pattern in patterns:
                table.add(pattern, entry, entry.site)
        return function

    return register
