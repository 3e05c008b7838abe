"""Leaks and their look-alikes in Python."""

import sys

import pytest
from support.harness import KIB, MIB, cli, line_of, python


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


@pytest.mark.parametrize("variable", [{"PYTHONMALLOC": "malloc"}, {"PYTHONDEVMODE": "1"}])
def test_other_python_allocators_count_nothing_twice(record, variable):
    leak = record(python("service.py", 2000), "--exact", env=variable).one("leak")
    assert leak["bytes"] == pytest.approx(150 * 2000, rel=0.03)
