"""Programs with no Python, whose leaks are known to the byte."""

import subprocess

import pytest
from support.harness import build, functions, line_of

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


def test_the_header_links_and_runs_without_the_shim():
    assert subprocess.check_output([build("native.c"), "malloc", "5", "64"]) == b"served\n"
