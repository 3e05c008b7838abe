"""Checks the holders of a random object graph by really letting go of them."""

import json
from typing import NamedTuple

from leakblame.record.heap_walks import on_request
from support.harness import Report, python, run_command, started


class Trial(NamedTuple):
    findings: int
    paths: list[str]
    leaked: int
    freed: int
    claimed: float
    """The `freed_bytes` of the report."""

    @property
    def is_right(self):
        return self.freed >= 0.9 * self.leaked and abs(self.claimed - self.freed) <= 0.15 * self.freed


def try_graph(seed, folder):
    with started(run_command(folder, python("graphs.py", seed)), stdin=-1, stdout=-1) as server:
        assert server.stdout.readline() == "served\n"
        assert not [reason for _, reason in on_request.walk_now(folder) if reason]
        holders = [leak["held_by"] for leak in Report(folder).all("leak")]
        paths = [path for one in holders for path in (one["path"], *one["also"]) if path]
        leaked, freed = map(int, server.communicate(json.dumps(paths))[0].split() or (1, 0))
    return Trial(len(holders), paths, leaked, freed, sum(one["freed_bytes"] or 0 for one in holders))
