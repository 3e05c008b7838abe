"""Programs with no Python, whose leaks are known to the byte."""

import subprocess

import pytest
from support.harness import ALLOCATORS, build, functions, line_of

HEAP_WAYS = ["malloc", "calloc", "realloc", "reallocarray", "posix_memalign", "aligned_alloc", "memalign", "valloc"]


@pytest.mark.parametrize("way", [*HEAP_WAYS, "mmap", "mremap", "munmap"])
def test_exact_mode_gives_the_planted_bytes_and_nothing_once_they_are_freed(record, way):
    leak = record([build("native.c"), way, 500, 8192], "--exact").one("leak")
    assert leak["bytes"] == pytest.approx(500 * 8192, rel=0.01)
    assert leak["bytes_per_request"] == pytest.approx(8192, rel=0.01)
    assert (leak["kind"], leak["label"]) == ("heap" if way in HEAP_WAYS else "mmap", way)
    record([build("native.c"), way, 500, 8192, "free"], "--exact").assert_healthy()


@pytest.mark.parametrize("flags", [(), ("-no-pie",), ("-O2", "-fno-builtin", "-fomit-frame-pointer")])
def test_native_frames_have_function_file_and_line(record, flags):
    leak = record([build("native.c", *flags), "malloc", 500, 8192], "--exact").one("leak")
    assert functions(leak) == ["main", "allocate"]
    assert leak["stack"][-1]["file"].endswith("native.c")
    assert leak["stack"][-1]["line"] == line_of("native.c", "malloc")
    assert leak["requests"][0].startswith("req-")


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


@pytest.mark.parametrize(("allocator", "way"), [*((name, "malloc") for name in ALLOCATORS), ("jemalloc", "mallocx")])
def test_a_linked_allocator_is_recorded_and_its_own_mappings_are_no_leak(record, allocator, way):
    program = build("native.c", "-Wl,--no-as-needed", f"-l:{ALLOCATORS[allocator]}")
    assert record([program, way, 2000, 8192], "--exact").one("leak")["bytes"] == pytest.approx(2000 * 8192, rel=0.01)
    record([program, way, 2000, 8192, "free"], "--exact").assert_healthy()


def test_the_header_links_and_runs_without_the_shim():
    assert subprocess.check_output([build("native.c"), "malloc", "5", "64"]) == b"served\n"
