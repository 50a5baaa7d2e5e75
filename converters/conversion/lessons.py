"""What one pass over a model found out too late, for the next one to start with."""

from collections.abc import Sequence

from onnx import NodeProto

from onnx_plugin.builder.facts import UNKNOWN, Type, facts_of
from onnx_plugin.builder.inference import either_type


class Lessons:
    """Nodes are known by their outputs' names. Lessons only accumulate, so the passes come to an end."""

    def __init__(self) -> None:
        self.are_new = False
        self._declined_calls: set[tuple[str, ...]] = set()
        self._carried: dict[tuple[str, ...], list[Type]] = {}

    def was_declined(self, call: NodeProto) -> bool:
        return tuple(call.output) in self._declined_calls

    def note_declined(self, call: NodeProto) -> None:
        """A plugin declined a call of a local function, which must then be treated as any other call."""
        self.are_new |= not self.was_declined(call)
        self._declined_calls.add(tuple(call.output))

    def carried_types(self, loop: NodeProto, initial: Sequence[Type]) -> list[Type]:
        """The types that a Loop's or Scan's carried values are assumed to have in every iteration."""
        seen = self._carried.get(tuple(loop.output), initial)
        return [either_type(*pair) for pair in zip(initial, [*seen, *initial[len(seen) :]], strict=False)]

    def note_carried(self, loop: NodeProto, assumed: Sequence[Type], returned: Sequence[Type]) -> None:
        """The assumption holds, by induction, if the body gives back what it was assumed to get."""
        merged = [either_type(*pair) for pair in zip(assumed, [*returned, *[UNKNOWN] * len(assumed)], strict=False)]
        if any(
            a != b and (isinstance(a, bytes) or a.shape != facts_of(b).shape)
            for a, b in zip(assumed, merged, strict=True)
        ):
            self.are_new = True
            self._carried[tuple(loop.output)] = merged
