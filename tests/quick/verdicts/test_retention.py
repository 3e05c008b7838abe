"""Memory that is freed and not given back."""

import pytest
from support.harness import (
    MIB,
    build,
    line_of,
)


def resident_at_end(report):
    samples = report.capture.watched.samples
    samples = (
        samples[samples["pid"] == report.capture.processes[-1].pid] if report.capture.processes[-1].forked else samples
    )
    return samples["anonymous"][samples["time"] < report.analysis.serving.tree_stop - 0.1][-1]


def test_glibc_keeps_what_small_blocks_pin_until_it_is_trimmed(record):
    report = record([build("fragments.c"), "pinned"], "--exact")
    found = report.one("retention")
    assert found["bytes"] == pytest.approx(200 * MIB, rel=0.05)
    assert (found["facts"]["allocator"], found["site"]["line"]) == ("glibc", line_of("fragments.c", "pin"))
    assert "malloc_trim(0)" in found["advice"]
    report.assert_none("leak")
    report.assert_explained()
    advised = record([build("fragments.c"), "trimmed"])
    advised.assert_healthy()
    assert resident_at_end(advised) < resident_at_end(report) / 5


def test_memory_that_is_in_use_is_not_retention(record):
    report = record([build("fragments.c"), "kept"])
    report.assert_healthy()
    assert report.json["accounting"]["parts"]["heap"] == pytest.approx(200 * MIB, rel=0.15)
