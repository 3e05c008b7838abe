"""What holds the memory, in real processes. Most fix the interval, so that each of their many leaks is surely one."""

import json
import subprocess

import pytest
from quick.holders.test_holders import KILLED, PATHS, holder, holding, waiting_server
from support.harness import (
    ALLOCATORS,
    Report,
    assert_refused,
    attached,
    build,
    cli,
    descendants,
    environment,
    python,
    run_command,
    shim_alone,
    started,
    target,
    wait_for,
)


@pytest.mark.needs("allocators")
@pytest.mark.parametrize(
    "env",
    [{"PYTHONMALLOC": "malloc"}, {"PYTHONMALLOC": "debug"}, *({"LD_PRELOAD": one} for one in ALLOCATORS.values())],
    ids=lambda env: next(iter(env.values())),
)
def test_under_other_allocators(record, env):
    report = holding(record, "in_an_instance", "as_an_address", env=env)
    assert {holder(one) for one in report.all("leak")} == {PATHS["in_an_instance"], PATHS["as_an_address"]}


def test_one_buffer_one_table_and_a_list_for_each_user(record):
    report = holding(record, "in_one_buffer", "in_a_table", "in_a_list_for_each_user", env={"PAUSE": 0.004})
    assert {holder(one) for one in report.all("leak")} == {
        ("holding.service.log", "bytearray"),
        ("holding.TABLE[…]", "list"),
        ("holding.BY_USER[…][…]", "list"),
    }


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("in_the_items_of_a_limited_cache", "holding.history_of[…]"),
        ("in_a_limited_deque_and_further_off", "holding.service.slotted.rows[…]"),
        ("in_a_limited_deque_with_a_missed_decref", "holding.RECENT[…]"),
        ("in_a_limited_deque_for_each_user", "holding.RECENT_BY_USER[…]"),
        ("in_one_buffer_of_a_limited_cache", "holding.buffer_of"),
    ],
)
def test_a_limit_that_bounds_nothing_clears_nothing(record, name, path):
    assert holding(record, name).one("leak")["held_by"]["path"].startswith(path)


def test_garbage_is_a_leak_only_if_the_collector_is_off(record):
    waiting = holding(record, "in_cycles", "collector_slow", "killed", status=KILLED, env={"PAUSE": 0.005})
    waiting.assert_none("leak")
    assert waiting.one("bounded", reason="garbage")["held_by"]["status"] == "garbage"
    leak = holding(record, "in_cycles", "collector_off", "killed", status=KILLED, env={"PAUSE": 0.005}).one("leak")
    assert leak["held_by"]["status"] == "garbage" and "gc.enable()" in leak["advice"]


def test_a_full_cache_is_no_leak_on_a_few_samples(tmp_path):
    """With no recorder, the only walk is at the exit."""
    command = python("holding.py", "in_a_cache_that_just_fills")
    subprocess.run(command, env=environment(shim_alone(tmp_path, 36 << 10, walks=True)), check=True)
    wait_for(lambda: Report(tmp_path).capture.walks)
    report = Report(tmp_path)
    report.assert_none("leak")
    assert 600 in [one["held_by"]["items"] for one in report.json["findings"] if one["held_by"]], repr(report)


def test_a_line_of_mostly_garbage_leaks_only_if_what_it_keeps_goes_on_growing(record):
    def run(name):
        return holding(record, name, "collector_slow", "killed", status=KILLED, env={"PAUSE": 0.005})

    run("in_cycles_after_a_warm_up").assert_none("leak")
    leak = run("in_cycles_and_a_list").one("leak")
    assert leak["held_by"]["path"].startswith("holding.KEPT[…]")
    assert leak["bytes_per_request"] == pytest.approx(100_000 / 3, rel=0.25)


def test_garbage_that_was_still_in_use_at_a_collection_is_no_leak(record):
    with_a_queue = "in_cycles_after_a_wait", "collector_slow"
    holding(record, *with_a_queue, env={"PAUSE": 0.005}).assert_none("leak")
    holding(record, *with_a_queue, "killed", status=KILLED, env={"PAUSE": 0.005}).assert_none("leak")


@pytest.mark.parametrize("pause", [0.003, 0.006])
def test_the_newest_result_does_not_speak_for_the_garbage_that_comes_after_a_walk(record, pause):
    words = "in_cycles_of_which_the_newest_is_kept", "in_a_list", "collector_slow", "killed"
    assert holder(holding(record, *words, status=KILLED, env={"PAUSE": pause}).one("leak"))[0] == "holding.KEPT[…]"


def test_a_stale_pointer_does_not_hold_the_buffer_of_garbage(record):
    words = "in_cycles_with_stale_pointers", "collector_slow", "killed"
    report = holding(record, *words, status=KILLED, env={"PAUSE": 0.005})
    report.assert_none("leak")
    assert report.one("bounded", reason="garbage")["held_by"]["status"] == "garbage"


def test_garbage_that_is_frozen_is_a_leak(record):
    assert (
        "gc.freeze()"
        in holding(record, "in_frozen_cycles", "killed", status=KILLED, env={"PAUSE": 0.005}).one("leak")["advice"]
    )


def test_pointers_inside_an_object_keep_their_blocks(record):
    assert holding(record, "in_a_table_of_pointers").one("leak")["held_by"]["path"].startswith("holding.TABLE[…]")


def test_what_main_kept_is_not_cleared_as_garbage_by_the_last_walk(record):
    leak = holding(record, "in_a_cycle_of_main", env={"PAUSE": 0.005}).one("leak")
    assert leak["held_by"]["path"] == "<thread holding.main>.own.samples[…]"


@pytest.mark.needs("allocators")
@pytest.mark.parametrize("allocator", [None, ALLOCATORS["jemalloc"]])
@pytest.mark.parametrize(("name", "symbol"), [("map", "model::sessions"), ("vector", "answers"), ("list", "newest")])
def test_a_native_global_is_named_by_its_symbol(record, name, symbol, allocator):
    leak = record([build("holding.cpp"), name], "--sample", "4K", env=allocator and {"LD_PRELOAD": allocator}).one(
        "leak"
    )
    assert (leak["held_by"]["status"], leak["held_by"]["path"]) == ("held", symbol)


@pytest.mark.needs("rustc")
def test_a_rust_static_is_named(record, tmp_path):
    subprocess.run(["rustc", "-O", "-o", tmp_path / "holding", target("holding.rs")], check=True)
    assert record([tmp_path / "holding"], "--sample", "8K").one("leak")["held_by"]["path"] == "holding::SESSIONS"


def test_native_blocks_are_lost_only_if_nothing_points_to_them(record):
    assert record([build("holding.cpp"), "lost"], "--sample", "4K").one("leak")["held_by"]["status"] == "lost"
    held_by = record([build("holding.cpp"), "local"], "--sample", "4K").one("leak")["held_by"]
    assert (held_by["status"], held_by["reason"]) == ("unknown", "unnamed")


def test_an_idle_server_walks_on_request(tmp_path):
    with started(
        run_command(tmp_path / "capture", waiting_server("in_a_list"), "--sample", "16K"), stdin=-1, stdout=-1
    ) as server:
        assert server.stdout.readline() == "served\n"
        done = cli("holders", tmp_path / "capture", "--json")
        server.communicate()
    assert not done.stderr and json.loads(done.stdout)["findings"][0]["held_by"]["items"] == 600
    assert_refused(cli("holders", tmp_path / "capture"), "nothing is recording", "leakblame report")


def test_a_cache_is_still_filling_when_its_last_two_walks_had_no_traffic_between_them(tmp_path):
    command = run_command(tmp_path, waiting_server("in_a_limited_cache"), "--sample", "16K")
    with started(command, stdin=-1, stdout=-1) as server:
        assert server.stdout.readline() == "served\n"
        assert [cli("holders", tmp_path).returncode for _ in range(2)] == [0, 0]
        server.communicate()
    report = Report(tmp_path)
    report.assert_none("leak")
    assert report.one("bounded", reason="limited")["held_by"]["items"] == 600


def test_an_attach_walks_before_it_detaches_and_leaves_no_child(tmp_path):
    with started(waiting_server("in_a_list", "attached"), stdin=-1, stdout=-1) as server:
        assert server.stdout.readline() == "ready\n"
        with attached(server.pid, tmp_path / "capture", "--sample", "16K"):
            print(file=server.stdin, flush=True)
            assert server.stdout.readline() == "served\n"
        assert not descendants(server.pid)
    leak = Report(tmp_path / "capture").one("leak")
    assert holder(leak) == PATHS["in_a_list"] and leak["held_by"]["items"] == 600
