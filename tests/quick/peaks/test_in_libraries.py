"""When a library takes or keeps the memory, the report says which, where in it, and what it offers."""

import re

import pytest
from support.harness import MIB, as_a_library, assert_measures, line_of, python


@pytest.fixture
def run(record, tmp_path):
    env = as_a_library("forecasting_library.py", tmp_path / "installed", "forecasting")
    return lambda case, *options: record(python("forecasts.py", case), *options, env=env)


def at(mark):
    return f"forecasting.py:{line_of('forecasting_library.py', mark)}"


def test_a_peak_inside_one_call_is_shared_out_among_the_librarys_lines_and_is_no_backlog(run):
    peak = run("one_fit").json["peaks"][0]
    assert (peak["cause"], peak["sites"][0]["site"]["line"]) == ("job", line_of("forecasts.py", "fit"))
    first = peak["details"].index(f"Beneath forecasts.py:{line_of('forecasts.py', 'fit')}, fake-forecasting 1.4 took:")
    assert re.match(rf" 64\.\d MiB  in 2 blocks at {at('smoothing')} ", peak["details"][first + 1])
    assert at("scratch") in peak["details"][first + 2]
    assert peak["advice"].endswith("fit() takes low_memory=.") and "fewer" not in peak["advice"]


def test_many_large_blocks_of_the_users_own_are_counted_and_no_library_is_named(run):
    peak = run("chunks").json["peaks"][0]
    counted = re.search(r"About (\d+) large blocks from one line were alive at once", " ".join(peak["details"]))
    assert int(counted[1]) == pytest.approx(80, abs=4)
    assert "forecasting" not in " ".join([*peak["details"], peak["advice"]])


def test_one_cycles_garbage_is_one_finding_of_its_full_height_and_its_peak_is_no_load(run):
    report = run("failures")
    first, peak = report.json["findings"][0], report.json["peaks"][0]
    assert first == report.one("bounded", reason="garbage") and first["bytes"] == pytest.approx(120 * MIB, rel=0.1)
    assert f"{at('closes')}" in first["summary"] and "fake-forecasting 1.4. Try its newest" in first["advice"]
    assert peak["cause"] == "garbage" and peak["extra_bytes"] == pytest.approx(120 * MIB, rel=0.1)
    report.assert_healthy()


def test_what_is_freed_at_once_is_not_garbage_although_its_line_makes_some(run):
    report = run("scratch_beside_garbage")
    assert report.one("bounded", reason="garbage")["bytes"] == pytest.approx(55 * MIB, rel=0.15)
    assert report.json["peaks"][0]["cause"] == "job"


def test_timers_are_put_down_to_the_line_that_starts_them(run):
    leak = run("timers", "--sample", "2K").one("leak")
    assert f"Each timer that {at('timer')} starts" in leak["advice"]
    assert leak["held_by"]["package"] == "fake-forecasting 1.4"


def test_every_line_that_starts_many_timers_is_named_and_one_waiting_task_is_not(run):
    leak = run("timers_beside_a_task", "--sample", "2K").one("leak")
    held_by = leak["held_by"]
    assert held_by["path"] == "forecasts.loop._scheduled[…]"
    lines = sorted(one["line"] for one in (held_by["stored_at"], *held_by["also_stored_at"]))
    assert lines == [line_of("forecasting_library.py", mark) for mark in ("timer", "expiry")]
    assert at("timer") in leak["advice"] and at("expiry") in leak["advice"]


def test_tasks_that_pile_up_are_the_holder_of_what_their_timers_keep(run):
    held_by = run("tasks_with_large_contexts", "--sample", "2K").one("leak")["held_by"]
    assert held_by["path"] == "<task forecasts.wait_with>"


def test_a_library_is_blamed_for_what_it_gives_the_standard_library_to_keep(run):
    held_by = run("loggers").one("leak")["held_by"]
    assert "loggerDict" in held_by["path"] and held_by["package"] == "fake-forecasting 1.4"


def test_all_that_a_pile_of_hung_requests_holds_is_one_finding(run):
    assert_measures(run("hangs").one("leak"), "bytes_per_request", 25_000, 0.15)
