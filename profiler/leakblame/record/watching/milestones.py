"""Decides when a costly closer look at a growing figure is due."""

from collections.abc import Hashable


class Milestones:
    """A look is due once a figure has risen by `least` from its lowest, and again each time that the rise has doubled.
    So a long run needs few, and the last one saw at least half of the rise."""

    def __init__(self, least: float) -> None:
        self._least = least
        self._marks: dict[Hashable, tuple[float, float]] = {}

    def is_due(self, key: Hashable, value: float) -> bool:
        lowest, wanted = self._marks.get(key, (value, self._least))
        lowest = min(lowest, value)
        is_due = value - lowest >= wanted
        self._marks[key] = lowest, 2 * (value - lowest) if is_due else wanted
        return is_due

    def keep_only(self, keys: set[Hashable]) -> None:
        self._marks = {key: marks for key, marks in self._marks.items() if key in keys}
