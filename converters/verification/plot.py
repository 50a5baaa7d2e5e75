"""Each node's error along the graph, as inline SVG on a logarithmic scale."""

import math
from collections.abc import Callable, Sequence

from converters.verification.result import NodeResult

_WIDTH, _HEIGHT = 960, 300
_LEFT, _RIGHT, _TOP, _BOTTOM = 76, 12, 12, 40
_LANE = 26  # below the scale for exact and unchecked nodes, and above it for errors that are no number
_MOST_MARKS = 900
_TICKS = 8


def error_plot(nodes: Sequence[NodeResult], text: Callable[[object], str]) -> str:
    """`text` makes a name safe to put in the page."""
    values = [value for each in nodes for value in (each.error, each.tolerance) if value and math.isfinite(value)]
    low = max(math.floor(math.log10(min(values, default=1e-8))), -18)
    high = max(math.ceil(math.log10(max(values, default=1e-4))), low + 2)
    broken = any(_unmeasured(each) for each in nodes)
    top, floor = _TOP + _LANE * broken, _HEIGHT - _BOTTOM

    def x(index: float) -> float:
        return _LEFT + (index + 0.5) / len(nodes) * (_WIDTH - _LEFT - _RIGHT)

    def y(value: float | None) -> float:
        if not value:
            return floor
        return top + (high - max(math.log10(value), low)) / (high - low) * (floor - _LANE - top)

    rules = [(y(10.0**power), f"1e{power}") for power in range(high, low - 1, -math.ceil((high - low) / _TICKS))]
    rules += [(floor, "0 or none"), *([(_TOP, "no number")] if broken else [])]
    parts = [
        f'<path class="grid" d="M{_LEFT} {at:.1f}H{_WIDTH - _RIGHT}"/>'
        f'<text x="{_LEFT - 8}" y="{at + 4:.1f}" text-anchor="end">{label}</text>'
        for at, label in rules
    ]
    shown = _thinned(nodes)
    limits = [(index, y(each.tolerance)) for index, each in shown if each.tolerance]
    if limits:
        steps = "".join(f"H{x(index - 0.5):.1f}V{at:.1f}H{x(index + 0.5):.1f}" for index, at in limits)
        parts.append(f'<path class="limit" d="M{x(limits[0][0] - 0.5):.1f} {limits[0][1]:.1f}{steps}"/>')
    for index, each in shown:
        at = f"translate({x(index):.1f} {_TOP if _unmeasured(each) else y(each.error):.1f})"
        error = "" if each.error is None else f", error {each.error:.2g}"
        shape = {"passed": "m-3.5 0a3.5 3.5 0 1 0 0-.01", "failed": "m0-6 6 6-6 6-6-6", "unchecked": "m-4-4h8v8h-8"}
        parts.append(
            f'<path class="mark {each.status}" transform="{at}" d="{shape[each.status]}z">'
            f"<title>{text(each.node)} ({text(each.origin_type)}): {each.status}{error}</title></path>"
        )
    for index in range(0, len(nodes), math.ceil(len(nodes) / 12)):
        parts.append(f'<text x="{x(index):.1f}" y="{floor + 19}" text-anchor="middle">{index + 1}</text>')
    parts.append(
        f'<text x="{x(len(nodes) / 2 - 0.5):.1f}" y="{_HEIGHT - 3}" text-anchor="middle">node, in graph order</text>'
    )
    label = "The error of each changed node, in graph order"
    return f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{label}">{"".join(parts)}</svg>'


def _unmeasured(node: NodeResult) -> bool:
    """It failed by a shape, by NaN or by not running at all."""
    return node.status == "failed" and not (node.error and math.isfinite(node.error))


def _thinned(nodes: Sequence[NodeResult]) -> list[tuple[int, NodeResult]]:
    """With more nodes than the plot has room for, the worst of each run stands for it."""
    run = math.ceil(len(nodes) / _MOST_MARKS)
    numbered = list(enumerate(nodes))
    return [
        max(numbered[start : start + run], key=lambda pair: _badness(pair[1])) for start in range(0, len(nodes), run)
    ]


def _badness(node: NodeResult) -> tuple[bool, bool, float]:
    return node.status == "failed", node.status == "unchecked", node.error or 0
