"""Shared memory in a capture."""

import sys

import pytest
from support import environments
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
