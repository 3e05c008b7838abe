"""Shared memory in a capture."""

import os
import sys

from support import environments
import pytest
from support.harness import KIB, MIB, line_of, python


@pytest.mark.parametrize("way", ["posix", "direct", "unlinked", "memfd", "system_v", "growing", "torch_tensors"])
def test_segments_that_pile_up_or_grow_are_a_leak(record, shm_name, way):
    interpreter = environments.server("torchserve") if way == "torch_tensors" else sys.executable
    leak = record(python("segments.py", way, shm_name, interpreter=interpreter)).one("leak", kind="shm")
    assert (leak["label"], leak["site"]["line"]) == (way, line_of("segments.py", way))
    assert leak["bytes_per_request"] == pytest.approx(64 * KIB, rel=0.05)
    assert way != "torch_tensors" or leak["held_by"]["path"] == "segments.KEPT[…]"
    assert leak["requests"][0].startswith("req-")
    healthy = record(python("segments.py", way, f"{shm_name}-b", "healthy", interpreter=interpreter))
    assert not healthy.all("leak", kind="shm") and not healthy.all("orphan")


def test_a_segment_that_five_processes_map_counts_once(record, shm_name):
    report = record(python("segments.py", "shared_by_five", shm_name))
    assert max(entry.parts["shm"] for entry in report.analysis.ledger.entries) == 40 * MIB
    assert [len(segment.users) for segment in report.capture.segments if shm_name in segment.name] == [6]
    report.assert_healthy()
    report.assert_explained()


def test_a_killed_creator_leaves_an_orphan(record, shm_name):
    orphan = record(python("segments.py", "killed_creator", shm_name)).one("orphan")
    assert (orphan["bytes"], orphan["facts"]) == (3 * MIB, {"segments": [f"/dev/shm/{shm_name}"], "signal": 9})
    assert orphan["site"]["line"] == line_of("segments.py", "orphan")
    assert os.path.exists(f"/dev/shm/{shm_name}")
    record(python("segments.py", "killed_creator", f"{shm_name}-b", "healthy")).assert_none("orphan")
