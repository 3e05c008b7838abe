"""The helper process. It reads a JSON order from stdin, and prints a line of JSON for each part that it completes.

The recorder imports this file to start it, so whatever needs numpy is imported inside the functions.
"""

import base64
import contextlib
import gc
import json
import os
import sys
import time
from pathlib import Path
from typing import Any

from ...linux import clock
from .. import headroom

Json = dict[str, Any]

_MOST_ROWS = 60_000
_NICENESS = 5


def _compact(folder: Path, order: Json) -> bool:
    from ...capture import watched
    from ...capture.compaction import journal_entries
    from ...capture.compaction.compact import Allowance, compact
    from ...capture.compaction.logs import Wanted
    from ...capture.format import journal
    from ...capture.format.folder import PROCESSES
    from ...capture.reading import listing

    for partial in (folder / PROCESSES).glob(".*"):  # left behind by a helper that was killed
        partial.unlink()
    scans = watched.parse((entry for entry in journal.read(folder) if entry["type"] == "segments"), 0)
    wanted = Wanted(scans.inodes(), list(journal_entries.starts_by_pid(listing.names(folder))))
    for name in order["filled"]:
        with contextlib.suppress(FileNotFoundError):
            compact(folder / PROCESSES / name, clock.now(), Allowance(order["dead_rows"], order["detail"]), wanted)
    return True


def _judge(folder: Path, order: Json, free: float) -> Json:
    from ...analyze.analysis import Analysis
    from ...analyze.verdicts.deaths import times_of_deaths
    from ...capture.reading.reader import read
    from ...capture.scope import Scope
    from ...report import metrics

    rows = headroom.rows_within(free, _MOST_ROWS)
    scope = Scope(most_rows=rows, name_frames=order["name_frames"], bytes_for_names=headroom.for_names(free, rows))
    analysis = Analysis(read(folder, scope))
    leaks = [
        {
            "key": repr(metrics.series_of(leak)),
            "line": metrics.line_about(leak),
            "pids": leak.pids,
            "wants_a_walk": bool(leak.held_by and leak.held_by.reason in ("no-look", "too-late", "idle")),
            "lacks_names": not order["name_frames"] and any("+0x" in frame.function for frame in leak.stack),
        }
        for leak in metrics.leaks_of(analysis)[: metrics.MOST_LEAKS]
    ]
    return {
        "metrics": metrics.exposition(analysis).decode(),
        "profile": base64.b64encode(metrics.leak_profile(analysis)).decode(),
        "leaks": leaks,
        "deaths": times_of_deaths(analysis.capture),
        "seconds": time.process_time(),
        "naming_seconds": os.times().children_user + os.times().children_system,
    }


def main() -> None:
    order = json.load(sys.stdin)
    folder = Path(order["folder"])
    os.nice(_NICENESS)
    gc.disable()  # the helper makes few cycles, and exits soon
    try:
        headroom.stay_clear()
        if "compact" in order:
            print(json.dumps({"compact": _compact(folder, order["compact"])}), flush=True)
        if "judge" in order:
            print(json.dumps({"judge": _judge(folder, order["judge"], order["free"])}), flush=True)
    except Exception as error:
        print(json.dumps({"error": repr(error)[:200]}), flush=True)
        raise
    os._exit(0)
