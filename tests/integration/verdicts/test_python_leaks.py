"""Leaks and their look-alikes in Python."""

import sys

from support import environments
import pytest
from support.harness import KIB, MIB, cli, functions, line_of, python


@pytest.mark.parametrize("version", environments.PYTHONS)
def test_small_objects_name_their_own_line_in_a_python_that_lacks_leakblame(record, version):
    command = python("workloads.py", "small_objects", 3000, interpreter=environments.python(version))
    report = record(command)
    leak = report.one("leak")
    assert (leak["kind"], leak["label"]) == ("python", "small_objects")
    assert leak["site"]["line"] == line_of("workloads.py", "small objects")
    assert functions(leak) == ["<module>", "serve", "small_objects"]
    assert leak["requests"]
    assert not report.json["warnings"]


@pytest.mark.parametrize("version", environments.PYTHONS)
def test_python_and_native_frames_are_merged_in_order(record, version):
    command = python("workloads.py", "through_native_code", 1000, interpreter=environments.python(version))
    stack = record(command).one("leak")["stack"]
    names = [frame["function"] for frame in stack]
    in_libc = [at for at, frame in enumerate(stack) if "bsearch" in frame["function"] and frame["language"] == "native"]
    assert names.index("through_native_code") < in_libc[0] < names.index("key")
    assert stack[names.index("through_native_code")]["line"] == line_of("workloads.py", "native call")
    assert stack[names.index("key")]["line"] == line_of("workloads.py", "callback")


def test_exact_mode_agrees_with_tracemalloc(record):
    traced = record(python("workloads.py", "small_objects", 1000, "tracemalloc"), "--exact")
    leak = record(python("workloads.py", "small_objects", 1000), "--exact").one("leak")
    assert leak["bytes"] == pytest.approx(int(traced.done.stdout), rel=0.05)


def test_two_kib_a_request_comes_first_beside_500_mib_of_weights(record):
    report = record(python("workloads.py", "two_kib", 30_000, "weights"))
    first = report.json["findings"][0]
    assert (first["verdict"], first["site"]["line"]) == ("leak", line_of("workloads.py", "two KiB"))
    assert first["bytes_per_request"] == pytest.approx(2 * KIB, rel=0.2)
    assert report.one("bounded", reason="start-up")["bytes"] == pytest.approx(500 * MIB, rel=0.03)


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


def test_a_background_thread_leaks_per_second(record):
    leak = record(python("workloads.py", "nothing", 2000, "background")).one("leak")
    assert leak["site"]["line"] == line_of("workloads.py", "background")
    assert (leak["label"], leak["bytes_per_request"], leak["requests"]) == (None, None, [])
    assert leak["bytes_per_second"] == pytest.approx(2e6, rel=0.2)


@pytest.mark.parametrize("mode", [(), ("--exact",)], ids=["sampled", "exact"])
@pytest.mark.parametrize(
    "name",
    [
        "nothing",
        "lazy_warm_up",
        "evicting_cache",
        "cache_that_stops",
        "cyclic_garbage",
        "freed_by_later_request",
        "freed_by_another_thread",
        "ctypes_buffers",
    ],
)
def test_a_look_alike_is_not_a_leak(record, name, mode):
    report = record(python("workloads.py", name, 3000), *mode)
    report.assert_none("leak")
    assert report.json["runs"][0]["requests"] == {name: 3000}


def test_a_full_cache_is_called_bounded_with_its_size(record):
    report = record(python("workloads.py", "evicting_cache", 3000), "--exact")
    assert report.all("bounded", reason="evicts")[0]["bytes"] == pytest.approx(300 * 20_000, rel=0.05)


def test_undecided_growth_gets_no_all_clear(record):
    filling = record(python("workloads.py", "cache_still_filling", 3000), "--exact")
    assert filling.one("undecided", reason="concave")["bytes"] == pytest.approx(30 * 3000**0.5 * 10_000, rel=0.02)
    text = cli("report", filling.folder).stdout
    assert "what is undecided may be one" in text and "No leak was found" not in text
    full = record(python("workloads.py", "cache_that_stops", 3000), "--exact")
    assert "No leak was found. One of" in cli("report", full.folder).stdout


def test_a_small_leak_that_may_be_warm_up_gets_no_all_clear(record):
    kept = record(python("uneven.py", "keep"), "--exact")
    doubt = kept.one("undecided", reason="maybe-warming")
    assert doubt["site"]["line"] == line_of("uneven.py", "uneven")
    assert doubt["bytes"] == pytest.approx(36 * sys.getsizeof(bytes(700)), rel=0.1)
    assert "No leak was found" not in cli("report", kept.folder).stdout
    dropped = record(python("uneven.py", "drop"), "--exact")
    assert "No leak was found. One of" in cli("report", dropped.folder).stdout


def test_names_in_cpythons_attribute_cache_are_no_leak_and_more_than_it_holds_are(record):
    cached = record(python("workloads.py", "fresh_attribute_names", 300), "--exact")
    cached.assert_none("leak")
    assert cached.one("undecided", reason="maybe-names")["bytes"] == pytest.approx(300 * sys.getsizeof("append"), 0.1)
    lost = record(python("workloads.py", "lost_names", 5000), "--exact").one("leak")
    assert lost["site"]["line"] == line_of("workloads.py", "lost names")
    assert lost["bytes_per_request"] == pytest.approx(sys.getsizeof("append"), rel=0.05)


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


@pytest.mark.parametrize("variable", [{"PYTHONMALLOC": "malloc"}, {"PYTHONDEVMODE": "1"}])
def test_other_python_allocators_count_nothing_twice(record, variable):
    leak = record(python("service.py", 2000), "--exact", env=variable).one("leak")
    assert leak["bytes"] == pytest.approx(150 * 2000, rel=0.03)
