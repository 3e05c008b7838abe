"""Leaks in Python, and their healthy look-alikes."""

import pytest
from leakblame.analyze.analysis import Analysis
from leakblame.capture.format.layout import Shape
from leakblame.report import document
from support.harness import KIB, functions, line_of, python


def test_small_objects_name_their_own_line(record, interpreter):
    command = python("workloads.py", "small_objects", 3000, interpreter=interpreter)
    report = record(command)
    leak = report.one("leak")
    assert (leak["kind"], leak["label"]) == ("python", "small_objects")
    assert leak["site"]["line"] == line_of("workloads.py", "small objects")
    assert functions(leak) == ["<module>", "serve", "small_objects"]
    assert leak["requests"]
    assert not report.json["warnings"]


def test_python_and_native_frames_are_merged_in_order(record, interpreter):
    command = python("workloads.py", "through_native_code", 1000, interpreter=interpreter)
    stack = record(command).one("leak")["stack"]
    names = [frame["function"] for frame in stack]
    in_libc = [at for at, frame in enumerate(stack) if "bsearch" in frame["function"] and frame["language"] == "native"]
    assert names.index("through_native_code") < in_libc[0] < names.index("key")
    assert stack[names.index("through_native_code")]["line"] == line_of("workloads.py", "native call")
    assert stack[names.index("key")]["line"] == line_of("workloads.py", "callback")


def test_a_list_that_only_grows_is_found_and_no_request_is_named(record):
    leak = record(python("workloads.py", "growing_list", 5000)).one("leak")
    assert leak["site"]["line"] == line_of("workloads.py", "list")
    assert leak["bytes_per_request"] == pytest.approx(400, rel=0.2)
    assert leak["requests"] == []


def test_mappings_leak_only_if_they_are_touched(record):
    leak = record(python("workloads.py", "mappings", 400)).one("leak")
    assert (leak["kind"], leak["site"]["line"]) == ("mmap", line_of("workloads.py", "mapping"))
    assert leak["bytes_per_request"] == pytest.approx(64 * KIB, rel=0.05)
    assert not record(python("workloads.py", "untouched_mappings", 400)).all("leak", kind="mmap")


def test_a_full_cache_is_called_bounded_with_its_size(record):
    report = record(python("workloads.py", "evicting_cache", 3000), "--exact")
    assert report.all("bounded", reason="evicts")[0]["bytes"] == pytest.approx(300 * 20_000, rel=0.05)


def test_a_run_that_is_too_short_is_undecided(record):
    report = record(python("workloads.py", "mappings", 8))
    assert report.one("undecided", kind="mmap")["reason"] == "young"
    report.assert_none("leak")


@pytest.mark.parametrize("form", ["decorated", "generator", "coroutine", "async_with"])
def test_each_form_of_marking_names_the_requests_that_leaked(record, form):
    leak = record(python("marking.py", form), "--exact").one("leak")
    assert leak["label"] == form
    assert set(leak["requests"]) == {f"req-{number}" for number in range(0, 400, 4)}
    assert leak["bytes"] == pytest.approx(100 * 5000, rel=0.02)


@pytest.mark.parametrize("allocator", ["pymalloc", "malloc"])
def test_dead_tuples_in_cpythons_free_list_are_no_leak(record, interpreter, allocator):
    command = python("free_list.py", "dropped", 1500, interpreter=interpreter)
    report = record(command, "--exact", env={"PYTHONMALLOC": allocator})
    assert not report.all("leak") and not report.all("undecided"), report


def test_live_tuples_are_a_leak_though_as_few_as_a_free_list_keeps(record):
    leak = record(python("free_list.py", "kept", 1500), "--exact").one("leak")
    assert leak["site"]["line"] == line_of("free_list.py", "letters")


def test_more_tuples_than_the_free_list_keeps_are_a_leak_though_a_walk_saw_them_dead(record):
    report = record(python("free_list.py", "kept", 10_000))
    assert report.one("leak")["held_by"]["path"] == "free_list.KEPT[…]"
    # A stand-in for a run whose only heap walks came before the leak began.
    for walk in report.capture.walks:
        walk.hops = [hop if hop.parent else hop._replace(shape=Shape.FREE_LIST) for hop in walk.hops]
    (leak,) = [one for one in document.build([Analysis(report.capture)])["findings"] if one["verdict"] == "leak"]
    assert (leak["site"]["line"], leak["held_by"]["reason"]) == (line_of("free_list.py", "letters"), "free-list")
