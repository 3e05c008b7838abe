"""Gives each row of a shared step to one of the step's requests, and says how sure that is."""

import numpy as np

from ...capture.format.image import Array
from ...capture.format.layout import Outcome
from ...capture.model import Capture
from ..stats import mixture
from ..stats.grouping import GOLDEN, distinct, groups
from .serving import Serving

_LEAST_STEPS_TO_FIT = 12
"""With fewer steps that left blocks, no rates are fitted, and all classes of request are taken to leak alike."""
_MOST_STEPS = 2000
"""The most steps that are fitted. So many settle the rates, and more would only take longer."""
_MOST_CLASSES = 24
"""The same holds with more classes of request than this, as each adds four rates to the fit."""
_STAGES = 4
_FIRST, _BETWEEN, _LAST, _ANY = range(_STAGES)
"""A request may leak as it joins, in between, as it leaves, or all along."""
_LEAST_SHARE = 0.1
"""A member whose share of a step is under this fraction of an even share is charged nothing for it."""


def _classes(capture: Capture, requests: Array) -> Array:
    return np.asarray((capture.requests["label"][requests] + 1) * len(Outcome) + capture.requests["outcome"][requests])


def _served(capture: Capture, processes: list[int], one_class: int) -> float:
    label, outcome = one_class // len(Outcome) - 1, Outcome(one_class % len(Outcome))
    if outcome == Outcome.IN_FLIGHT:
        return 0
    counts = (capture.processes[at].counts.get(label) for at in processes)
    return sum(float(one.of(outcome)[-1]) for one in counts if one)


class _Line:
    """The steps in which one line left blocks. Arrays have an entry for each member of each."""

    def __init__(self, capture: Capture, rows: Array) -> None:
        self._capture, self._processes = capture, distinct(rows["process"])
        steps, self.step_of_row = np.unique(rows["step"], return_inverse=True)
        self.step, members = capture.steps.members_of(steps)
        self.request = members["request"]
        # Several blocks in one step are not independent events, so count each step in units of a typical step's weight.
        weight = np.bincount(self.step_of_row, rows["size"] * rows["scale"])
        self._blocks = weight * weight.sum() / max((weight**2).sum(), 1e-9)
        self._stages = np.zeros((len(members), _STAGES))
        self._stages[:, _FIRST], self._stages[:, _LAST] = members["is_first"], members["is_last"]
        length = capture.requests["steps"][self.request]
        self._stages[:, _BETWEEN] = ~(members["is_first"] | members["is_last"]) / np.maximum(length - 2, 1)
        self._stages[:, _ANY] = 1 / np.maximum(length, 1)

    def _rates(self) -> tuple[Array, float]:
        """Returns the fitted rates of blocks: an array by member and stage, each for a whole request; and the rate of a
        step itself, whoever is in it."""
        found, place = np.unique(_classes(self._capture, self.request), return_inverse=True)
        if len(self._blocks) < _LEAST_STEPS_TO_FIT or len(found) > _MOST_CLASSES:
            return np.tile(np.arange(_STAGES) == _ANY, (len(place), 1)), 0.0
        seen = np.bincount(place[np.unique(self.request, return_index=True)[1]])
        served = np.maximum([_served(self._capture, self._processes, one) for one in found.tolist()], seen)
        all_steps = max(sum(self._capture.processes[at].steps for at in self._processes), len(self._blocks))
        every = -(-len(self._blocks) // _MOST_STEPS)
        blocks, used = self._blocks[::every], self.step % every == 0
        by_stage = np.zeros((len(blocks), len(found), _STAGES))
        np.add.at(by_stage, (self.step[used] // every, place[used]), self._stages[used])
        presence, exposure = by_stage.reshape(len(blocks), -1), np.repeat(served, _STAGES)
        classes = np.repeat(np.arange(len(found)), _STAGES)
        # Where each request is in one step, as in a plain batch, the step's own blocks are theirs too.
        if (self._stages[:, _ANY] < 1).any():
            wider = np.column_stack([presence, np.ones(len(blocks))]), np.append(exposure, all_steps)
            if mixture.is_needed(wider[0], wider[1] / every, blocks, np.append(classes, -1) < 0):
                (presence, exposure), classes = wider, np.append(classes, -1)
        rates = mixture.significant_rates(presence, exposure / every, blocks, classes)
        return rates[classes >= 0].reshape(-1, _STAGES)[place], float(rates[classes < 0].sum())

    def shares(self) -> tuple[Array, bool]:
        """Each member's share of its step, and whether the steps themselves leak, whoever is in them."""
        if len(self.step) == len(self._blocks):
            return np.ones(len(self.step)), False
        rates, of_the_step = self._rates()
        expected = (rates * self._stages).sum(1)
        if of_the_step * len(self._blocks) > expected.sum():
            return mixture.shares_within(self.step, np.ones(len(self.step))), True
        requests = np.unique(self.request, return_inverse=True)[1]
        return mixture.by_request(self.step, requests, expected, self._blocks, rates.sum(1)), False


def _draw(line: _Line, shares: Array) -> Array:
    """Draws a member for each row, as often as its share says. The draws are spread evenly, and the same every time."""
    draws = (np.arange(1, len(line.step_of_row) + 1) * GOLDEN) % 1
    drawn = np.searchsorted(np.cumsum(shares), line.step_of_row + draws)
    first, last = (np.searchsorted(line.step, line.step_of_row, side) for side in ("left", "right"))
    return np.asarray(np.clip(drawn, first, last - 1))


def _last_to_end(capture: Capture) -> Array:
    """For each step, the member request that ended last.
    What a step holds has outlived its requests only once they have all ended."""
    steps = capture.steps
    places, members = steps.members_of(np.arange(len(steps.table)))
    order = np.lexsort((capture.requests["ended"][members["request"]], places))
    last = np.full(len(steps.table), -1)
    last[places[order]] = members["request"][order]
    return last


class Shared:
    """Gives each of the capture's rows a `request`, and the `chance` that the row is that request's."""

    def __init__(self, capture: Capture, serving: Serving, site_of: Array) -> None:
        rows = capture.rows
        self.request, self.chance = rows["request"].copy(), np.ones(len(rows), np.float32)
        self._requests = len(capture.requests)
        self._lines: list[tuple[Array, _Line, Array]] = []
        in_steps = np.flatnonzero(rows["step"])
        if not len(in_steps):
            return
        steps = rows["step"][in_steps]
        self.request[in_steps] = _last_to_end(capture)[steps]
        self.chance[in_steps] = 1 / capture.steps.table["count"][steps]
        left = in_steps[rows["died"][in_steps] > serving.last[rows["process"][in_steps]]]
        for mine in groups(site_of[rows["stack"][left]], left):
            line = _Line(capture, rows[mine])
            shares, is_nobodys = line.shares()
            drawn = _draw(line, shares)
            self.request[mine], self.chance[mine] = -1 if is_nobodys else line.request[drawn], shares[drawn]
            is_cleared = shares * np.bincount(line.step)[line.step] < _LEAST_SHARE
            self._lines.append((mine, line, np.where(is_cleared, 0, shares)))

    def bytes_by_request(self, rows: Array, sizes: Array) -> Array:
        """For each of the capture's requests, its likely share of these rows."""
        held, size_of = np.zeros(self._requests), np.zeros(len(self.request))
        size_of[rows] = sizes
        for mine, line, shares in self._lines:
            in_step = np.bincount(line.step_of_row, size_of[mine])
            np.add.at(held, line.request, shares * in_step[line.step])
            size_of[mine] = 0
        np.add.at(held, self.request[rows], size_of[rows])
        return held
