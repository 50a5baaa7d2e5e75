"""How long a step will still take, by its pace so far."""

_SECONDS_TO_JUDGE = 1.0


class Pace:
    """A step begins with another label or total, or when its count starts again."""

    def __init__(self) -> None:
        self._step = "", 0
        self._began = 0.0
        self._first = self._latest = 0

    def time_left(self, label: str, done: int, total: int, now: float) -> str:
        """Empty while there is too little to go by."""
        if (label, total) != self._step or done < self._latest:
            self._step, self._began, self._first = (label, total), now, done
        self._latest = done
        if now - self._began < _SECONDS_TO_JUDGE or not self._first < done < total:
            return ""
        seconds = (now - self._began) * (total - done) / (done - self._first)
        return f"about {max(1, round(seconds))} s left" if seconds < 90 else f"about {round(seconds / 60)} min left"
