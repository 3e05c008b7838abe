"""The roles that mappings are given, in real processes."""

import subprocess

from leakblame.record.watching import resident_pages
from support.harness import MIB, python, started


def test_what_an_arena_gains_after_a_fork_is_mallocs(tmp_path):
    with started(python("inherited_arena.py"), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as one:
        pieces = resident_pages.measure(int(one.stdout.readline()), str(tmp_path))["pieces"]
    assert sum(size for role, _, _, size, _ in pieces if role == "malloc") > 38 * MIB
