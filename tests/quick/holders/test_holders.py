"""What holds the memory, in real processes."""

import signal

import pytest
from support.harness import (
    Report,
    assert_refused,
    cli,
    line_of,
    python,
    run_command,
    started,
)

PATHS = {
    "in_a_list": ("holding.KEPT[…]", "list"),
    "in_a_dict": ("holding.BY_KEY[…]", "dict"),
    "in_a_class": ("holding.Registry.entries[…]", "list"),
    "in_an_instance": ("holding.service.samples[…]", "list"),
    "in_a_slot": ("holding.service.slotted.rows[…]", "list"),
    "in_a_state": ("holding.service.state.history[…]", "list"),
    "in_a_closure": ("holding.in_a_closure.<closure seen>[…]", "list"),
    "in_a_default": ("holding.in_a_default.<default seen>[…]", "list"),
    "in_a_cache": ("holding.in_a_cache[…]", "lru_cache"),
    "in_a_thread": ("<thread holding.worker>.done[…]", "list"),
    "in_a_task": ("<task holding.batcher>.pending[…]", "list"),
    "in_a_queue": ("holding.WAITING.queue[…]", "deque"),
    "in_a_thread_local": ("holding.LOCAL.scratch[…]", "list"),
    "in_saved_exceptions": ("holding.ERRORS[…]", "list"),
    "in_log_records": ("logging.getLogger(…).handlers[…].buffer[…]", "list"),
    "as_an_address": ("holding.ADDRESSES[…]", "list"),
    "in_mappings": ("holding.MAPPINGS[…]", "list"),
}
DEFINED_HERE = list(PATHS)[:11]
WITHOUT_A_COUNT = {
    "in_a_linked_list": ("holding.service.newest", "Box"),
    "in_waiting_tasks": ("<task holding.waits>", "Task"),
    "in_one_exception": ("holding.SHARED_ERROR.__traceback__", "traceback"),
}
LOST = {"without_a_free": None, "without_a_decref": "bytearray", "behind_a_missed_decref": "Box"}
REQUESTS, SIZE = 300, 100_000
KILLED = 128 + signal.SIGKILL


def holding(record, *names, options=("--sample", "16K"), interpreter=None, env=None, **more):
    command = python("holding.py", *names, **{"interpreter": interpreter} if interpreter else {})
    return record(command, *options, env={"REQUESTS": REQUESTS} | (env or {}), **more)


def holder(finding):
    return finding["held_by"]["path"], finding["held_by"]["container"]


def test_each_kind_of_holder(record, interpreter):
    names = [*PATHS, *WITHOUT_A_COUNT, *LOST, "in_a_limited_cache", "in_a_limited_deque"]
    report = holding(record, *names, "frozen", interpreter=interpreter, env={"REQUESTS": 150})
    held_by = {one["label"]: one["held_by"] for one in report.all("leak")}
    assert len(report.all("leak")) == len(held_by), repr(report)
    assert {name: (one["path"], one["container"]) for name, one in held_by.items() if one["status"] == "held"} == (
        PATHS | WITHOUT_A_COUNT
    )
    assert {name: one["type"] for name, one in held_by.items() if one["status"] == "lost"} == LOST
    assert {held_by[name]["items"] for name in PATHS} == {150}
    for name in DEFINED_HERE:
        assert held_by[name]["defined_at"]["line"] == line_of("holding.py", name)
    limited = {holder(one): one["held_by"]["max_items"] for one in report.all("bounded", reason="limited")}
    assert limited == {("holding.in_a_limited_cache[…]", "lru_cache"): 10_000, ("holding.RECENT[…]", "deque"): 10_000}


def test_the_terminal_and_the_tables_name_it(record):
    report = holding(record, "in_a_list", options=[])
    lines = cli("report", report.folder).stdout.splitlines()
    defined = line_of("holding.py", "in_a_list")
    remark = f"a list of {REQUESTS} items of type tuple, defined at holding.py:{defined}"
    assert f"      held by    holding.KEPT[…]   {remark}" in lines
    assert f"      made at    holding.py:{line_of('holding.py', 'payload')} in payload" in lines
    capture = report.open()
    assert capture.findings.loc[0, ["holder_status", "held_by", "holder_items"]].tolist() == [
        "held",
        "holding.KEPT[…]",
        300,
    ]
    assert capture.allocations.groupby("held_by", observed=True)["bytes"].sum().idxmax() == "holding.KEPT[…]"


def test_one_holder_is_one_finding_and_two_are_two(record):
    leak = holding(record, "in_one_list_from_many_lines", "in_a_list").one("leak")
    assert holder(leak) == PATHS["in_a_list"] and set(leak["labels"]) == {"in_one_list_from_many_lines", "in_a_list"}
    assert leak["bytes"] == pytest.approx(2 * REQUESTS * SIZE, rel=0.25)
    leaks = holding(record, "in_two_lists_from_one_line").all("leak")
    assert {one["held_by"]["path"]: one["bytes_per_request"] for one in leaks} == pytest.approx(
        {"holding.KEPT[…]": SIZE / 2, "holding.ALSO_KEPT[…]": SIZE / 2}, rel=0.35
    )


def test_a_cache_that_is_filling_is_bounded_at_the_size_that_it_will_reach(record):
    report = holding(record, "in_a_limited_cache")
    report.assert_none("leak", "undecided")
    assert report.one("bounded", reason="limited")["facts"]["full_bytes"] == pytest.approx(10_000 * SIZE, rel=0.3)
    assert not report.warns("would pass")
    assert not holding(record, "in_a_limited_cache", options=["--no-holders"]).all("bounded", reason="limited")


def test_a_container_that_states_a_limit_is_in_doubt_until_it_passes_it(record, interpreter):
    doubts = {"under_a_stated_limit": "FILLING.items", "under_its_own_stated_limit": "FILLING_BY_KEY"}
    leaks = {
        "past_a_stated_limit": "OVERFLOWING.items",
        "under_an_endless_limit": "ENDLESS.items",
        "beside_a_limit_on_something_else": "BATCHER.items",
        "in_growing_items_under_a_stated_limit": "FEW.items",
    }
    report = holding(record, *doubts, *leaks, interpreter=interpreter)
    for found, wanted in ((report.all("undecided", reason="maybe-limited"), doubts), (report.all("leak"), leaks)):
        assert {holder(one)[0] for one in found} == {f"holding.{name}[…]" for name in wanted.values()}, repr(report)
    assert "a list of 300 items (its stated limit is 10,000)" in cli("report", report.folder).stdout


@pytest.mark.parametrize("pause", [0, 0.003], ids=["seen at the exit", "seen while serving"])
def test_harmless_causes_that_share_a_line_do_not_add_up_to_a_leak(record, pause):
    harmless = holding(record, "in_several_harmless_places", "collector_slow", env={"PAUSE": pause})
    harmless.assert_none("leak")
    assert harmless.all("undecided"), repr(harmless)
    leaky = holding(record, "in_a_list_and_harmless_places", "collector_slow", env={"PAUSE": pause})
    assert leaky.one("leak")["bytes"] >= 9 * SIZE


def test_a_kill_finds_an_answer_already_there(record):
    assert (
        holder(holding(record, "in_a_list", "killed", status=KILLED, env={"PAUSE": 0.005}).one("leak"))
        == PATHS["in_a_list"]
    )


def test_no_key_or_value_enters_the_capture(record):
    report = holding(record, "in_a_dict", "in_attributes_named_by_data", env={"TERCES": "drowssap_ym"})
    assert {one["held_by"]["path"] for one in report.all("leak")} == {
        "holding.BY_KEY[…]",
        "holding.Registry.__dict__[…]",
        "holding.service.__dict__[…]",
        "holding.service.state._state[…]",
    }
    assert not [path for path in report.folder.rglob("*") if path.is_file() and b"my_password" in path.read_bytes()]


def waiting_server(*names):
    return python("holding.py", *names, "wait", "killed")


def test_no_holders_makes_no_walk(tmp_path):
    command = run_command(tmp_path / "capture", waiting_server("in_a_list"), "--no-holders", "--sample", "16K")
    with started(command, stdin=-1, stdout=-1) as server:
        server.stdout.readline()
        assert_refused(cli("holders", tmp_path / "capture"), "--no-holders")
        server.communicate()
    held_by = Report(tmp_path / "capture").one("leak")["held_by"]
    assert (held_by["status"], held_by["reason"], held_by["path"]) == ("unknown", "off", None)
    assert not list(tmp_path.rglob("*.look*"))
