"""The allocations with which a GPU ran out of memory."""

import re

import numpy as np

from ...capture.format.image import Array
from ...capture.format.layout import Event, Flag, Kind, Outcome
from ...capture.model import Capture
from .pools import pool_expansions

_OUT_OF_MEMORY = 2
"""CUDA's error code for a lack of memory."""
_RETRIED_WITHIN = 1.0
"""The seconds after a failure in which a success counts as its retry."""
_TRIES_ANOTHER_WAY = re.compile(r"try_plans|try_configs|run_conv_plan|generate_and_filter_plans|AlgoIterator")
"""Matches functions whose failures are harmless.
PyTorch's convolutions catch the error, and choose an algorithm that needs less."""


def _was_retried(allocated: Array, failure: np.void) -> bool:
    """Whether the same thread and request got GPU memory soon after the failure. Such a failure is harmless: a pool
    frees its cache and asks again, and code that probes for free memory asks for less each time."""
    later = allocated[(allocated["born"] > failure["born"]) & (allocated["born"] < failure["born"] + _RETRIED_WITHIN)]
    is_its_next = (later["process"] == failure["process"]) & (later["thread"] == failure["thread"])
    return bool((is_its_next & (later["request"] == failure["request"])).any())


def failures(capture: Capture) -> Array:
    """The rows of allocations for which a GPU had no memory, oldest first, without those that were recovered from.
    CUDA's error code is in `address`, or in `resident` in captures of format 1."""
    rows = capture.rows
    places = np.flatnonzero(np.isin(rows["kind"], (Kind.DEVICE, Kind.POOLED)) & (rows["flags"] & Flag.FAILED != 0))
    if not len(places):
        return rows[:0]
    tells_of_its_own = np.isin(
        rows["process"][places], capture.events["process"][capture.events["type"] == Event.CACHE]
    )
    failed = rows[places[~(pool_expansions(capture)[places] & tells_of_its_own)]]
    failed = np.sort(failed[np.maximum(failed["address"], failed["resident"]) == _OUT_OF_MEMORY], order="born")
    failed = failed[failed["born"] >= capture.since]
    harmless = [
        stack
        for stack in np.unique(failed["stack"]).tolist()
        if any(
            one.language == "native" and _TRIES_ANOTHER_WAY.search(one.function) for one in capture.stacks.path(stack)
        )
    ]
    is_of_a_failed_request = np.isin(failed["request"], np.flatnonzero(capture.requests["outcome"] == Outcome.ERROR))
    failed = failed[~np.isin(failed["stack"], harmless) | is_of_a_failed_request]
    allocated = rows[(rows["kind"] == Kind.DEVICE) & (rows["flags"] & Flag.FAILED == 0)]
    is_final = [one["kind"] == Kind.POOLED or not _was_retried(allocated, one) for one in failed]
    return np.asarray(failed[np.array(is_final, bool)])
