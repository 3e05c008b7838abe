"""rules [COUNT [FOLDER...]]: switches off each rule of `analyze/growth/` in turn, to see which earn their keep.

It prints how the counts of the structured simulator change, and in how many of the captures under the folders a finding
that is not `bounded` changes. pytest's --basetemp leaves such captures.
"""

import contextlib
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

from leakblame.analyze.analysis import Analysis
from leakblame.analyze.growth import decide, group, join
from leakblame.capture.opening import open_capture
from leakblame.capture.scope import WHOLE
from leakblame.errors import LeakblameError
from support import structured

from .model import scores

_MOST_ROWS = 40_000
_CAPTURES = {}


def _switches():
    for rule in join.RULES:
        yield rule.__name__, mock.patch.object(join, "RULES", [one for one in join.RULES if one is not rule])
    for note in decide.Note:
        yield note.value, mock.patch.object(decide, "RULES", [one for one in decide.RULES if one[0] != note])
    steps = [(group, name) for name in ("by_caller", "all_together", "thin_by_holder", "with_stray_rows")]
    for module, name in (*steps, (join, "siblings")):
        yield name, mock.patch.object(module, name, lambda judge, found: found)
    yield "with_their_tables", mock.patch.object(join, "with_their_tables", lambda judge, found, tables: found + tables)
    yield "by_label", mock.patch.object(group, "by_label", lambda judge, case: [case])


def _uses_a_rule(capture):
    growing = [case for case in Analysis(capture).cases if case.verdict != "bounded" or case.notes]
    return any(case.notes or case.along or case.stack_ends_at is not None or case.labels[1:] for case in growing)


def _answer(folder):
    findings = Analysis(_CAPTURES[folder]).findings
    return sorted(repr((one.verdict, one.reason, one.site, one.label)) for one in findings if one.verdict != "bounded")


def _answers():
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("fork")) as pool:
        return dict(zip(_CAPTURES, pool.map(_answer, _CAPTURES, chunksize=8), strict=True))


def main(scratch, count=400, *folders):
    for path in (path.parent for folder in folders for path in Path(folder).rglob("journal.jsonl")):
        with contextlib.suppress(LeakblameError):
            if len((capture := open_capture(path, None, WHOLE)).rows) <= _MOST_ROWS and _uses_a_rule(capture):
                _CAPTURES[path] = capture
    usual, answers = scores(structured, 0, count), _answers()
    print(f"{len(answers):,} captures, and {dict(usual)}")
    for name, switch in _switches():
        with switch:
            counts, changed = (
                scores(structured, 0, count),
                [one for one, now in _answers().items() if now != answers[one]],
            )
        moved = [
            f"{key} {counts[key] - usual[key]:+}" for key in sorted({*usual, *counts}) if counts[key] != usual[key]
        ]
        such_as = f", such as {changed[0]}" if changed else ""
        print(f"{name:24} {', '.join(moved) or 'no count moves'}; {len(changed)} captures change{such_as}", flush=True)
