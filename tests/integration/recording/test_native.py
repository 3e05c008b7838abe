"""C++ and other allocators, with leaks that are known to the byte."""

import pytest
from support.harness import ALLOCATORS, build, line_of


@pytest.mark.needs("allocators")
@pytest.mark.parametrize("allocator", [None, *ALLOCATORS])
def test_new_and_delete_are_counted_once_over_each_allocator(record, allocator):
    throws = allocator != "mimalloc"  # which aborts instead, with the shim or without
    report = record(
        [build("operators.cpp"), *["calm"] * (not throws)], "--exact", env={"LD_PRELOAD": ALLOCATORS.get(allocator, "")}
    )
    leak = report.one("leak")
    assert leak["bytes_per_request"] == pytest.approx(4000, rel=0.01)
    assert "serving::Pool<char>::take" in leak["site"]["function"]
    assert leak["site"]["line"] == line_of("operators.cpp", "new")
    assert (allocator or "libc") in report.capture.processes[0].allocator
    assert [failed["bytes"] for failed in report.json["failed_allocations"]] == [8 << 50] * throws


@pytest.mark.needs("allocators")
@pytest.mark.parametrize(("allocator", "way"), [*((name, "malloc") for name in ALLOCATORS), ("jemalloc", "mallocx")])
def test_a_linked_allocator_is_recorded_and_its_own_mappings_are_no_leak(record, allocator, way):
    program = build("native.c", "-Wl,--no-as-needed", f"-l:{ALLOCATORS[allocator]}")
    assert record([program, way, 2000, 8192], "--exact").one("leak")["bytes"] == pytest.approx(2000 * 8192, rel=0.01)
    record([program, way, 2000, 8192, "free"], "--exact").assert_healthy()
