"""Shared memory in a capture."""

import os

from support.harness import MIB, line_of, python


def test_a_killed_creator_leaves_an_orphan(record, shm_name):
    orphan = record(python("segments.py", "killed_creator", shm_name)).one("orphan")
    assert (orphan["bytes"], orphan["facts"]) == (3 * MIB, {"segments": [f"/dev/shm/{shm_name}"], "signal": 9})
    assert orphan["site"]["line"] == line_of("segments.py", "orphan")
    assert os.path.exists(f"/dev/shm/{shm_name}")
    record(python("segments.py", "killed_creator", f"{shm_name}-b", "healthy")).assert_none("orphan")
