"""The sizes and the kinds of values that trials go through, in order."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Guess:
    """What the original may accept or refuse."""

    batch: int
    sequence: int
    past: int
    width: int
    image: int = 32
    decodes: bool = False  # one new token, if the model has a cache
    alike: bool = False  # nothing is told apart by its name: the model may need more sizes equal than it declares
    apart: bool = False  # sizes of one kind differ too, such as an image's height and width
    integers: tuple[int, int] = (0, 3)
    padded: bool = True
    rank: int = 3  # of an input that declares none


@dataclass(frozen=True)
class Style:
    """What makes one trial's values show other faults than the next one's."""

    spread: float
    padding: str
    mean: float = 0.0
    zeros: bool = False  # which no normal draw ever gives


def _all(size: int, rank: int, integers: tuple[int, int], *, padded: bool = True) -> Guess:
    return Guess(size, size, size, size, size, alike=True, integers=integers, padded=padded, rank=rank)


# Sizes differ within a guess, so that a swapped axis shows, and between guesses, so that a fixed size does.
FIRST = (
    Guess(batch=2, sequence=5, past=0, width=8),
    Guess(batch=3, sequence=7, past=4, width=16, image=64, decodes=True),
    Guess(batch=1, sequence=9, past=3, width=12),
    Guess(batch=4, sequence=3, past=2, width=6),
)
# One more, for a model with several free sizes of one kind. Steps of 5 never lead from one of these sizes to another.
APART = Guess(batch=2, sequence=3, past=4, width=6, apart=True)
STEP_APART = 5
FALLBACKS = (
    Guess(batch=2, sequence=3, past=0, width=4, integers=(0, 1), rank=2),
    _all(2, 4, (0, 1)),
    Guess(batch=1, sequence=2, past=1, width=4, decodes=True, integers=(1, 1), padded=False, rank=2),
    _all(3, 2, (1, 2)),
    _all(4, 1, (0, 0), padded=False),
    _all(8, 2, (1, 1)),
    Guess(batch=1, sequence=16, past=0, width=32, image=224, integers=(0, 1), padded=False, rank=4),
    Guess(batch=1, sequence=64, past=0, width=64, image=256, integers=(1, 1), padded=False, rank=5),
    _all(1, 1, (0, 0), padded=False),
)
# A spread of 1 tells tanh from erf, a small one shows the epsilon of a norm, and a large one reaches saturation.
# The later ones serve only to reach a branch, or to get outputs that vary.
STYLES = (
    Style(1, "right"),
    Style(0.003, "left"),
    Style(3, "left"),
    Style(0.3, "right", mean=0.2),
    Style(1, "left", mean=-2),
    Style(0.5, "right", mean=3),
    Style(30, "right"),
    Style(0.05, "left", mean=0.5),
    Style(0.3, "right", mean=-0.2),
    Style(1, "left"),
)
# One more trial for a plugin that is not a pack's: past a window or a table of 64, and with exact zeros.
LONG_SEQUENCE = 70
WITH_ZEROS = Style(1, "left", zeros=True)
# And one for what maps standard ops onto a chip's, which often differ in a bound, as Relu6 does from Relu.
PAST_BOUNDS = Style(10, "right")
