"""What a capture could not see or settle: blind spots, warnings, and the grounds that `check` and `diff` give."""

from math import inf

from ...analyze.analysis import Analysis
from ...analyze.compare.diff import Difference
from ...analyze.compare.gate import Judgement
from ...analyze.verdicts.coverage import BlindSpot
from ...analyze.verdicts.deaths import doubtful_probes
from ...analyze.verdicts.unmarked import unmarked_server
from ...capture.model import Capture, Process
from ...sizes import MIB, format_duration, format_size
from . import peaks
from .phrases import count, ending, named
from .rise import passed_limit

_MANY_OLD_SEGMENTS = 64 * MIB
_BLIND_SPOTS = {
    ("crashed", "process"): "{who} {ending} {when} into the run, {served}",
    ("stopped", "process"): "recording of {who} stopped after {when} of {whole}, as {last_cause}",
    ("stopped", "room"): "--max-size was reached after {when} of {whole}",
    ("stopped", "watch"): "resident memory was not measured after {when} of {whole}",
    ("gap", "process"): "{who} was not recorded for {when} of {whole}, as {first_cause}",
    ("damaged", "process"): "the file of {who} is cut short or damaged",
    ("damaged", "file"): "{file} is damaged",
    ("unrecorded", "any-heap"): "no heap was recorded, so leaks in it were not looked for",
    ("unrecorded", "heap"): "the heap of {who} was not recorded",
    ("unrecorded", "python"): "the Python objects of {who} were not recorded",
    ("unrecorded", "children"): "the process served no request itself. Attach with --tree to record its children",
    ("unrecorded", "folded"): "only counts are kept of the workers that served then. Widen --since or --until",
    ("unexplained", "after-stop"): "{who} grew by {size} after a stop signal, and that time is not analysed",
    ("unexplained", "process"): "process {pid} grew by {size} that nothing recorded explains",
    ("unexplained", "run"): "memory grew by {size} that nothing recorded explains",
    ("short", "run"): "the run is too short to show a leak. Record {enough}",
}
_GROUNDS = {
    "killed": "a process was killed for lack of memory",
    "throttled": "a process was throttled for lack of memory",
    "gpu-full": "a GPU ran out of memory",
    "leak": "there is a leak",
    "over": "a leak is over {allowed}",
    "rose": "memory rose by {rise} while serving, which is over the budget",
    "will-pass": "memory will pass its limit before it stops growing",
    "no-rise": "memory was not measured for long enough to say how far it rose",
    "peaked": "memory peaked at {peak}, which is over the budget",
    "no-peak": "a peak over the budget may have gone unrecorded",
    "near": "a leak may be above or below {allowed}; record more requests or use --exact",
    "unmarked": "no requests were marked, so nothing can be said per request",
    "coarse": "a leak under {smallest} per request could not be seen; record more requests or use --exact",
    "undecided": "some growth is undecided",
    "clear": "no leak over {allowed}",
}
_UNSHOWN = {
    "few-requests": "too few such requests were served",
    "coarse": "the run was too short or too thinly sampled to show it",
    "undecided": "the same growth was undecided",
}


def blind_spot(spot: BlindSpot, analysis: Analysis) -> str:
    """Describes a blind spot as a clause, with no capital and no full stop, to be used inside a sentence."""
    process = spot.process
    causes = [gap.cause for gap in process.gaps] if process and process.gaps else [""]
    return _BLIND_SPOTS[spot.reason, spot.what].format(
        who=process and named(process),
        ending=process and ending(process),
        pid=spot.pid,
        when=format_duration(spot.seconds),
        whole=format_duration(analysis.coverage.seconds),
        served=f"after only {spot.count} requests" if spot.count else "before any request was seen",
        size=format_size(spot.count),
        first_cause=causes[0],
        last_cause=causes[-1],
        file=spot.file,
        enough="a few hundred requests, or ten seconds" if analysis.requests_by_label else "at least ten seconds",
    )


def ground(judgement: Judgement, analysis: Analysis, budget: int | None) -> str:
    if judgement.ground == "blind":
        return blind_spot(analysis.coverage.blind_spots[0], analysis)
    if judgement.ground == "clear" and not budget:
        return "no leak"
    coverage = analysis.coverage
    smallest = max(coverage.quoted or 0, coverage.smallest_tensor_leak or 0) / max(
        sum(analysis.requests_by_label.values()), 1
    )
    rise = format_size(analysis.rise.bytes if analysis.rise else 0)
    peak = format_size(judgement.peak.bytes if judgement.peak else 0)
    allowed = f"{format_size(budget or 0)} per request"
    return _GROUNDS[judgement.ground].format(allowed=allowed, smallest=format_size(smallest), rise=rise, peak=peak)


def apart_from(known: int) -> str:
    return f", apart from {known} known finding{'s' * (known > 1)}" if known else ""


def note_on(difference: Difference, before: Analysis, after: Analysis) -> str | None:
    if not (why := difference.blindness):
        return None
    text = blind_spot(why, after if difference.before else before) if isinstance(why, BlindSpot) else _UNSHOWN[why]
    return f"Afterwards {text}." if difference.before else f"It may have been there before, when {text}."


def end_of_the_command(capture: Capture, command: Process) -> str | None:
    """How the command ended, if it failed or the recorder left some of its processes behind."""
    left = capture.watched.left_behind
    if not left and (capture.watched.server_ended == inf or not (command.signal or command.exit_code)):
        return None
    text = f"The command, {named(command)}, {ending(command)} after {format_duration(min(command.ended, capture.end))}."
    pids = ", ".join(map(str, left[:5])) + ", …" * bool(left[5:])
    return f"{text} It left {count(len(left), 'process')} behind ({pids})." if left else text


def warnings(analysis: Analysis) -> list[str]:
    capture = analysis.capture
    found = list(capture.warnings)
    if server := unmarked_server(capture):
        how = "wrap its handler in leakblame.request" if server.python else "record it with run --mark-http"
        found.append(
            f"{named(server)} accepted connections, but no request was marked, so none can be blamed. "
            f"To change that, {how}, or give `leakblame report` a request log with --requests."
        )
    for probe in doubtful_probes(capture):
        found.append(
            f"{named(probe)} {ending(probe)} after {format_duration(probe.ended - probe.started)}. "
            "It was probably a short-lived helper that its parent killed, but it may have crashed."
        )
    for finding in analysis.findings:
        if (full := finding.full_size) and full.limit and finding.reason == "limited" and finding.held_by:
            found.append(
                f"{finding.held_by.path} will reach about {format_size(full.bytes)}, "
                f"which would pass {passed_limit(full)}. Lower its maximum size."
            )
    if analysis.high_water and (above := peaks.high_water(analysis.high_water)):
        found.append(above)
    number, size = capture.watched.segments_before
    if size >= _MANY_OLD_SEGMENTS:
        found.append(
            f"{number:,} shared memory segments ({format_size(size)}) were there before the recording began. "
            "`leakblame shm` lists them."
        )
    if capture.watched.finished == inf and not any(process.running for process in capture.processes):
        found.append("The recorder did not finish. This report covers what was recorded before it was killed.")
    return found
