"""Memory that is freed and not given back, and advice that works."""

import re
import subprocess
import sys

import pytest
from quick.verdicts.test_retention import resident_at_end
from support import environments
from support.harness import (
    ALLOCATORS,
    LEAKBLAME,
    MIB,
    Report,
    build,
    cli,
    line_of,
    on_newest_glibc,
    python,
    run_command,
    target,
)


@pytest.mark.parametrize("how", ["parting", "halting"])
def test_what_goes_back_on_the_way_out_was_retained(record, how):
    report = record([build("fragments.c"), how], "--exact")
    assert report.one("retention")["bytes"] == pytest.approx(200 * MIB, rel=0.05)
    assert report.json["accounting"]["parts"]["allocator"] == pytest.approx(200 * MIB, rel=0.05)


def test_what_was_free_only_briefly_was_not_retained(record):
    record([build("fragments.c"), "brief"], "--exact").assert_none("retention")


# The recorder as it is late in a long run: its credit is spent, and the next snapshot in turn is far off.
LATE_RECORDER = """
from leakblame.cli.main import main
from leakblame.record.watching.pacing import Job
run = Job.run
def run_and_defer(job):
    run(job)
    if job._work.__name__ == "_snapshot":
        job._credit, job._reserve, job.due = -1, min(job._reserve, {reserve}), job.due + 600
Job.run = run_and_defer
main()
"""


def record_late(folder, reserve):
    words = run_command(folder, [build("fragments.c"), "pinned", "4"], "--exact")[len(LEAKBLAME) :]
    subprocess.run([sys.executable, "-c", LATE_RECORDER.format(reserve=reserve), *words], check=True)
    return Report(folder).json["accounting"]


def test_the_ledger_follows_a_free_that_leaves_resident_memory_as_it_was(tmp_path):
    assert record_late(tmp_path, reserve=1)["parts"]["allocator"] == pytest.approx(200 * MIB, rel=0.05)


def test_a_ledger_that_is_old_says_so(tmp_path):
    assert record_late(tmp_path, reserve=-1)["age_seconds"] >= 3
    assert "before the end." in cli("report", tmp_path).stdout


@pytest.mark.needs("allocators")
@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_what_an_allocator_maps_before_the_shim_starts_is_in_the_ledger(record, allocator):
    accounting = record(python("arenas.py"), env={"LD_PRELOAD": ALLOCATORS[allocator]}).json["accounting"]
    assert abs(accounting["unexplained_bytes"]) < MIB / 2, accounting


@pytest.mark.needs("allocators")
@pytest.mark.parametrize(("allocator", "seconds"), [("jemalloc", 25), ("tcmalloc", 2)])
def test_another_allocator_is_named_and_its_setting_works(record, allocator, seconds):
    preload = {"LD_PRELOAD": ALLOCATORS[allocator]}
    report = record([build("fragments.c"), "pinned"], env=preload)
    found = report.one("retention")
    assert found["facts"]["allocator"] == allocator
    report.assert_explained()
    setting = dict([re.search(r"([A-Z_]+)=([\w:]+)", found["advice"]).groups()])
    advised = record([build("fragments.c"), "pinned", seconds], env=preload | setting)
    advised.assert_healthy()
    assert resident_at_end(advised) < resident_at_end(report) / 4


HOARDING_MIMALLOC = {"LD_PRELOAD": ALLOCATORS["mimalloc"], "MIMALLOC_DECOMMIT_DELAY": 100_000}
FORKED_ADVICE = [
    # The allocator, then what the advice names: a function to call, or variables to set.
    ({}, "malloc_trim", {}),
    ({}, None, {"MALLOC_MMAP_THRESHOLD_": "131072", "MALLOC_ARENA_MAX": "1"}),
    ({}, None, {"LD_PRELOAD": "libjemalloc.so.2", "MALLOC_CONF": "dirty_decay_ms:0,muzzy_decay_ms:0"}),
    ({"LD_PRELOAD": ALLOCATORS["jemalloc"]}, None, {"MALLOC_CONF": "dirty_decay_ms:0,muzzy_decay_ms:0"}),
    ({"LD_PRELOAD": ALLOCATORS["tcmalloc"]}, None, {"TCMALLOC_AGGRESSIVE_DECOMMIT": "true"}),
    ({"LD_PRELOAD": ALLOCATORS["tcmalloc"]}, "MallocExtension_ReleaseFreeMemory", {}),
    (HOARDING_MIMALLOC, None, {"MIMALLOC_DECOMMIT_DELAY": "0"}),
    (HOARDING_MIMALLOC, "mi_collect", {}),
]


@pytest.mark.needs("allocators")
@pytest.mark.parametrize(("allocator", "function", "settings"), FORKED_ADVICE)
def test_each_piece_of_advice_works_in_a_forked_worker(record, allocator, function, settings):
    # A threshold helps only where blocks are large, and arenas are many only where threads are.
    is_threshold = "MALLOC_ARENA_MAX" in settings
    program = build("threaded_fragments.c" if is_threshold else "fragments.c")
    report = record([program, "pinned"], env=allocator | {"FORKED": 1})
    found = report.one("retention")
    assert found["pid"] != report.capture.watched.command_pid and "background_thread" not in found["advice"]
    assert all(name in found["advice"] for name in [function or "", *map("=".join, settings.items())])
    advised = record([program, function or "pinned"], env=allocator | {"FORKED": 1} | settings)
    advised.assert_healthy()
    assert resident_at_end(advised) < resident_at_end(report) / 4


def test_the_advice_for_todays_mimalloc_works_in_a_forked_worker(record):
    library = environments.newest_libraries() / "libmimalloc.so.3"
    command = [build("fragments.c", *on_newest_glibc(), "-Wl,--no-as-needed", library), "pinned"]
    report = record(command, env={"FORKED": 1})
    assert "MIMALLOC_PURGE_DELAY=0" in report.one("retention")["advice"]
    advised = record(command, env={"FORKED": 1, "MIMALLOC_PURGE_DELAY": 0})
    advised.assert_healthy()
    assert resident_at_end(advised) < resident_at_end(report) / 4


@pytest.mark.needs("allocators")
def test_mimalloc_is_named(record):
    assert (
        record([build("fragments.c"), "pinned"], env=HOARDING_MIMALLOC).one("retention")["facts"]["allocator"]
        == "mimalloc"
    )


@pytest.mark.parametrize("worker", [[], ["forked"]])
def test_cpythons_arenas(record, worker):
    found = record(python("arenas.py", "pinned", *worker)).one("retention")
    assert (found["kind"], found["facts"]["allocator"]) == ("python", "CPython")
    assert found["bytes"] == pytest.approx(200 * MIB, rel=0.15)
    record(python("arenas.py", *worker)).assert_healthy()


@pytest.fixture(params=["onnx", pytest.param("tensorflow", marks=pytest.mark.heavy)])
def reloads(request, tmp_path):
    if request.param == "onnx":
        return python("reloads.py", "onnx", environments.minilm())
    interpreter = environments.server("tensorflow")
    subprocess.run([interpreter, target("save_model.py"), tmp_path / "model"], check=True)
    return python("reloads.py", "tensorflow", tmp_path / "model", interpreter=interpreter)


@pytest.mark.needs("allocators", "huggingface-hub", "onnx", "onnxruntime")
def test_incident_4_load_and_unload_cycles_are_retention_and_the_advice_cures_it(record, reloads):
    # At the default interval, TensorFlow's 180 MiB of live blocks blur the amount by as much as is tolerated below.
    options = ("--sample", "64K") if "tensorflow" in reloads else ()
    report = record(reloads, *options)
    found = report.one("retention")
    assert found["facts"]["cycles"] == 8
    assert not [leak for leak in report.all("leak") if leak["bytes"] > 8 * MIB]
    assert report.json["accounting"]["parts"]["allocator"] == pytest.approx(found["bytes"], rel=0.35)
    report.assert_explained()
    cures = [
        ({"MALLOC_MMAP_THRESHOLD_": "131072", "MALLOC_ARENA_MAX": "1"}, "2"),
        ({"LD_PRELOAD": "libjemalloc.so.2", "MALLOC_CONF": "background_thread:true"}, "25"),
    ]
    for settings, idle in cures:
        assert all(f"{name}={value}" in found["advice"] for name, value in settings.items())
        advised = record([*reloads, idle], *options, env=settings)
        advised.assert_none("retention")
        advised.assert_explained()
        # How much glibc keeps varies from run to run. The known answer is what the cure gives back.
        given_back = resident_at_end(report) - resident_at_end(advised)
        assert given_back > found["bytes"] / 2
        # jemalloc goes on purging after the ledger's last entry, so both of these come from that entry.
        parts = advised.json["accounting"]["parts"]
        in_use = sum(parts[name] for name in ("heap", "python", "mmap", "stacks", "static"))
        assert resident_at_end(report) - in_use == pytest.approx(found["bytes"], rel=0.35)


@pytest.mark.needs("huggingface-hub", "onnx", "onnxruntime")
def test_cycles_that_do_leak_are_a_leak(record, reloads):
    leak = record([*reloads, "leak"]).all("leak")[0]
    assert leak["site"]["line"] == line_of("reloads.py", "reload")
    assert leak["facts"]["bytes_per_cycle"] == pytest.approx(16 * MIB, rel=0.15)
