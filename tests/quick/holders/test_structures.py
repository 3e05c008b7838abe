"""One cause is one finding, with a holder that letting go of would free it, and a fix that the user can make."""

import shutil
import sys
from collections import Counter

import numpy as np
import pytest
from leakblame.analyze.holders.containers import Tree
from leakblame.analyze.holders.describing import describe
from leakblame.analyze.holders.proofs import Proof, Proofs
from leakblame.capture.format import header
from leakblame.capture.format.layout import Fate
from leakblame.capture.symbols.python_stores import lines_of
from leakblame.record.heap_walks import on_request
from leakblame.report.sentences.holders import cycle
from support.graph_oracle import try_graph
from support.harness import MIB, Report, as_a_library, cli, line_of, python, run_command, started

FINE = "--sample", "16K"
LEFT = 160 * 60_000
PATHS = {
    "in_a_namespace": ("structures.app.state.timings[…]", []),
    "in_a_module": ("plugins.loaded[…]", []),
    "under_literal_keys": ('structures.settings["audit"]["entries"][…]', []),
    "under_a_users_key": ('structures.by_tenant[…]["orders"][…]', []),
    "in_two_indexes": ("structures.by_user[…]", ["structures.by_time[…]"]),
    "also_in_native_code": ("structures.pinned[…]", ["<native code>"]),
    "in_a_value_that_keeps_its_key": ("structures.about_itself[…]", []),
    "in_a_value_whose_key_is_kept": ("structures.sessions[…]", []),
    "in_finished_tasks": ("structures.finished[…]", []),
}


@pytest.fixture
def library(tmp_path):
    """The variables under which `import tracing` finds an installed library."""
    folder = tmp_path / "site-packages"
    return as_a_library("tracing_library.py", folder, "tracing")


def test_each_structure_has_one_holder(record, interpreter):
    names = [*PATHS, "a_client_each", "behind_a_callback"]
    report = record(python("structures.py", *names, interpreter=interpreter), *FINE)
    leaks = {one["label"]: one for one in report.all("leak")}
    assert sorted(one["label"] for one in report.all("leak")) == sorted(names), repr(report)
    held_by = {name: one["held_by"] for name, one in leaks.items()}
    assert {name: (held_by[name]["path"], held_by[name]["also"]) for name in PATHS} == PATHS
    assert not [path for path in report.folder.rglob("*") if path.is_file() and b"my_password" in path.read_bytes()]

    freed = {name: one["freed_bytes"] for name, one in held_by.items()}
    assert freed.pop("also_in_native_code") is None
    assert freed == pytest.approx(dict.fromkeys(freed, LEFT), rel=0.25)
    assert held_by["in_a_namespace"]["stored_at"]["line"] == line_of("structures.py", "stores a timing")
    assert "structures.by_time[…] must let go too" in leaks["in_two_indexes"]["advice"]
    assert "refer to their own keys" in held_by["in_a_value_that_keeps_its_key"]["remark"]
    assert held_by["behind_a_callback"]["path"].endswith("on_done>].__self__.done[…]")
    assert held_by["in_finished_tasks"]["item_type"] == "Task"

    client = held_by["a_client_each"]
    assert client["path"] in ("<threads running Client.send>", "<threads running send>")
    assert (client["items"], client["item_type"], client["also"]) == (160, "Client", ["atexit"])
    assert client["stored_at"]["line"] == line_of("structures.py", "starts a thread")
    assert client["made_at"]["line"] == line_of("structures.py", "makes a client")
    assert "each leaves a Client, with its thread" in leaks["a_client_each"]["summary"]
    assert leaks["a_client_each"]["advice"].endswith("Share one Client, or close each.")


def test_a_stale_pointer_into_a_chain_does_not_take_its_older_links(record):
    assert (
        record(python("structures.py", "in_a_native_chain"), *FINE).one("leak")["held_by"]["path"]
        == "structures.newest"
    )


def test_an_earlier_proof_stands_when_a_walk_had_no_time_for_one():
    proofs, shared = Proofs(), Proof((0, 1), Fate.FREED)
    proofs.add_walk({0: shared, 1: shared})
    proofs.add_walk({2: Proof((0,), Fate.UNKNOWN), 3: Proof((2,), Fate.UNKNOWN)})
    assert proofs.of(np.array([2, 3])) == [shared, Proof((2,), Fate.UNKNOWN)]
    proofs.add_walk({4: Proof((0,), Fate.FREED)})
    assert proofs.of(np.array([4])) == [Proof((0,), Fate.FREED)]


def test_the_gaps_between_leaked_blocks_are_part_of_the_leak_and_other_free_memory_is_not(record):
    report = record(python("gaps.py"))
    report.assert_none("retention")
    assert report.one("leak")["facts"]["also_kept"] == {"gaps": pytest.approx(1200 * 105_600, rel=0.25)}
    apart = record(python("gaps.py", "at_once"))
    assert apart.one("retention") and "also_kept" not in apart.one("leak", label="work")["facts"]


def test_gaps_somewhat_larger_than_the_leak_are_still_part_of_it(record):
    report = record(python("gaps.py", "wide"))
    report.assert_none("retention")
    assert report.one("leak")["facts"]["also_kept"] == {"gaps": pytest.approx(1200 * 105_600, rel=0.25)}


@pytest.mark.parametrize(("words", "left"), [([], 300 * 240_000), (["two_holders"], 300 * 40_000)])
def test_a_leak_that_slowed_down_has_all_that_its_holder_keeps(record, words, left):
    leak = record(python("slowing.py", *words), *FINE).one("leak")
    assert leak["bytes_per_request"] == pytest.approx(40_000, rel=0.15)
    assert (leak["bytes"], leak["held_by"]["freed_bytes"]) == pytest.approx((left, left), rel=0.15)


def test_a_walk_has_fewer_targets_where_the_capture_has_little_room(record):
    names = ["in_a_namespace", "in_a_module", "in_two_indexes", "in_finished_tasks"]
    report = record(python("structures.py", *names), "--sample", "1K", "--max-size", "8M")
    found = {one["label"]: one["held_by"]["path"] for one in report.all("leak")}
    assert found == {name: PATHS[name][0] for name in names}


def test_a_pool_of_threads_is_no_holder(record):
    record(python("structures.py", "in_a_pool"), *FINE).assert_none("leak")


def test_garbage_names_its_cycle_and_the_line_that_closes_it(tmp_path):
    with started(run_command(tmp_path, python("structures.py", "in_a_cycle"), *FINE), stdin=-1, stdout=-1) as server:
        assert server.stdout.readline() == "served\n"
        list(on_request.walk_now(tmp_path))
        held_by = Report(tmp_path).one("leak")["held_by"]
        server.communicate()
    assert held_by["cycle"] == ["Node", "list", "Node"]
    assert held_by["through"] == "Node.children → list → Node.parent → Node"
    assert held_by["stored_at"]["line"] == line_of("structures.py", "closes the cycle")


def test_a_cycle_has_its_attributes_names_wherever_a_walk_enters_it(tmp_path):
    command = run_command(tmp_path, python("structures.py", "in_a_cycle_of_attributes"), *FINE)
    with started(command, stdin=-1, stdout=-1) as server:
        assert server.stdout.readline() == "served\n"
        list(on_request.walk_now(tmp_path))
        walk = Report(tmp_path).capture.walks[-1]
        server.communicate()
    ends = walk.held["hop"]
    ways = describe(Tree(walk, ends, np.zeros(len(ends))), ends.tolist())
    cycles = Counter(cycle(way.cycle) for way in ways if any(step.type == "Wide" for step in way.cycle))
    assert list(cycles) == ["Wide.itself → Wide"] and cycles.total() > 100


def test_a_librarys_holder_gets_its_release_and_the_users_call(record, library):
    report = record(python("structures.py", "in_a_library", "loaded_anew", "in_a_logger"), *FINE, env=library)
    kept, loaded = (report.one("leak", label=label) for label in ("in_a_library", "loaded_anew"))
    assert (kept["held_by"]["path"], kept["held_by"]["package"]) == ("tracing._spans[…]", "fake-tracing 1.4")
    assert f"your call at structures.py:{line_of('structures.py', 'feeds the library')}" in kept["advice"]
    assert "_spans" not in kept["advice"] and "anew" not in kept["advice"]
    assert "loaded anew" in loaded["advice"] and "_models" not in loaded["advice"]
    assert "Have addHandler called once" in report.one("leak", label="in_a_logger")["advice"]
    shutil.rmtree(library["PYTHONPATH"])
    assert "fake-tracing 1.4" in cli("report", report.folder).stdout


@pytest.mark.parametrize(
    ("words", "path", "site"),
    [
        ([], "<thread tracing.work>.spans[…]", ("tracing_library.py", "makes a span")),
        (["plain"], "<thread unmarked_loop.main>.spans[…]", ("unmarked_loop.py", "calls the library")),
    ],
)
def test_an_unmarked_loop_has_its_holder_and_a_launching_line_is_not_blamed(
    tmp_path, record, library, words, path, site
):
    leak = record(python("unmarked_loop.py", tmp_path / "capture-0", *words), env=library).one("leak")
    assert (leak["held_by"]["path"], leak["site"]["line"]) == (path, line_of(*site))
    assert leak["held_by"]["stored_at"]["function"] == ("main" if words else "work")


def test_the_recorder_can_tell_imports_from_attempts_that_fail(record):
    script = "import sys\nfor name in sys.argv[1:]:\n try: __import__(name)\n except ImportError: pass"
    counts = []
    for names in (["missing"], ["missing"] * 5, ["colorsys", "missing"]):
        (image,) = record([sys.executable, "-c", script, *names]).folder.glob("processes/*.lb")
        counts.append(header.read(image).walks.modules)
    assert counts == [counts[0], counts[0], counts[0] + 1]


def test_the_footprint_names_what_was_loaded_and_says_that_each_worker_has_a_copy(record):
    report = record(python("footprint.py"), *FINE)
    report.assert_none("leak")
    parts = {part["path"]: part for part in report.json["footprint"] if (part["path"] or "").startswith("footprint.")}
    sizes = {"app.model.layers[…]": 24, 'app.indexes["news"]': 12, "first_row": 9, 'app.indexes["shop"]': 4}
    planted = {f"footprint.{name}": 2 * size * MIB for name, size in sizes.items()} | {"footprint.TABLE": 6 * MIB}
    assert {path: part["bytes"] for path, part in parts.items()} == pytest.approx(planted, rel=0.05)
    assert [len(parts[path]["pids"]) for path in planted] == [2, 2, 2, 2, 1]
    printed = cli("report", report.folder).stdout
    assert printed.count("each of 2 processes has its own copy") == 4
    assert "loaded at start-up" not in printed.partition("Not leaks:")[2]
    assert "held by footprint.first_row" in printed


@pytest.mark.parametrize("seed", [2, 9, 30, 45, 1012])
def test_letting_go_of_the_named_holders_frees_a_random_graph(seed, tmp_path):
    trial = try_graph(seed, tmp_path)
    assert trial.is_right and trial.findings == 1, trial


@pytest.mark.parametrize(
    ("line", "stores"),
    [
        ("self.rows.append(1)", True),
        ("rows[key] = 1", True),
        ("state['rows'][key].add(1)", True),
        ("rows.setdefault(key, []).append(1)", True),
        ("heapq.heappush(rows, 1)", True),
        ("rows += [1]", True),
        ("rows = []", False),
        ("other.append(rows)", False),
        ("first = rows[0]", False),
        ("rows.pop()", False),
    ],
)
def test_a_store_is_told_from_other_uses(line, stores):
    assert lines_of("rows", f"def handle():\n    {line}") == [(2, "handle")] * stores
