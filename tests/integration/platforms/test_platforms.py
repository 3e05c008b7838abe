"""Today's interpreters, runtimes, libraries and sandboxes get right answers."""

import json
import re
import shlex
import signal
import subprocess
import sys

import pytest
from leakblame.capture.format import journal
from support import environments
from support.harness import (
    LAUNCHER,
    MIB,
    Report,
    attached,
    build,
    cli,
    environment,
    functions,
    line_of,
    on_newest_glibc,
    python,
    run_command,
    started,
    target,
    wait_for,
)


@pytest.mark.parametrize("version", ["3.14", "3.15"])
def test_pythonmalloc_mimalloc(tmp_path, version):
    def record(fate):
        """The variable is set for leakblame too, whose own Python may not know that allocator."""
        command = python("large_objects.py", fate, interpreter=environments.python(version))
        words = [LAUNCHER, "run", "--no-report", "-o", tmp_path / fate, "--", *command]
        subprocess.run(words, env=environment({"PYTHONMALLOC": "mimalloc"}), check=True)
        return Report(tmp_path / fate)

    report = record("leak")
    leak = report.one("leak")
    assert (leak["kind"], leak["site"]["line"]) == ("python", line_of("large_objects.py", "large"))
    assert leak["bytes_per_request"] == pytest.approx(100_000, rel=0.1)
    assert report.blind_spots() == [] and report.json["accounting"]["parts"]["mmap"] < 5 * MIB
    healthy = record("free")
    assert cli("check", healthy.folder).returncode == 0, repr(healthy)


@pytest.mark.parametrize("version", ["3.13", "3.14.0", "3.14", "3.15"])
def test_automatic_collections_tell_a_leak_from_garbage(record, version):
    interpreter = environments.python(version)
    leak = record(python("collected.py", "leak", interpreter=interpreter), status=137).one("leak")
    assert leak["site"]["line"] == line_of("collected.py", "collected")
    assert "No full garbage collection" not in leak["advice"]
    garbage = record(python("collected.py", "garbage", interpreter=interpreter), status=137)
    garbage.assert_none("leak")
    assert garbage.all("bounded", reason="garbage"), repr(garbage)


@pytest.fixture(scope="module")
def java_8(tmp_path_factory):
    tools, classes = environments.conda("java8") / "bin", tmp_path_factory.mktemp("classes")
    subprocess.run([tools / "javac", "-d", classes, target("Heap.java")], check=True)
    return tools / "java", classes


@pytest.mark.needs("javac")
@pytest.mark.parametrize(
    ("collector", "options"),
    [("Z", []), ("Shenandoah", []), ("Shenandoah", ["busy"]), ("G1 on 8", []), ("G1 on 8", ["busy"])],
)
def test_a_jvms_concurrent_collectors(record, java_8, collector, options):
    java = java_8[0] if collector == "G1 on 8" else "java"
    size = "64m" if collector == "G1 on 8" else "128m"
    command = [java, f"-Xmx{size}", f"-XX:+Use{collector.split()[0]}GC", "-cp", java_8[1], "Heap", *options]
    # G1 leaves the old generation alone until late, so its few collections must all be seen.
    report = record([*command, "leak", *["paced"] * (collector == "G1 on 8" and "busy" in options)])
    assert 4e6 < report.one("leak", kind="jvm")["bytes"] < 45e6
    assert report.json["accounting"]["parts"]["shm"] == 0
    report.assert_explained()
    healthy = record(command)
    healthy.assert_healthy()
    healthy.one("bounded", kind="jvm")


@pytest.mark.needs("javac")
def test_zgc_left_to_itself_hides_what_is_live_and_gets_no_all_clear(record, java_8):
    report = record(["java", "-Xmx128m", "-XX:+UseZGC", "-cp", java_8[1], "Heap", "busy", "leak"])
    assert not report.all("bounded", kind="jvm") and cli("check", report.folder).returncode in (1, 3)


@pytest.mark.needs("javac")
def test_a_jvm_that_survives_sigquit_is_judged_to_its_end(tmp_path, java_8):
    command = run_command(tmp_path, ["java", "-Xmx256m", "-XX:+UseSerialGC", "-cp", java_8[1], "Heap", "leak"])
    with started(command, stdout=subprocess.PIPE) as run:
        wait_for(
            lambda: (
                (tmp_path / journal.NAME).exists()
                and any(one.get("jvm") for one in journal.read(tmp_path) if one["type"] == "sample")
            )
        )
        run.send_signal(signal.SIGQUIT)
        assert "Full thread dump" in run.communicate()[0]
    assert Report(tmp_path).one("leak", kind="jvm")["bytes"] > 20e6


@pytest.mark.needs("npm")
def test_node_has_names(record):
    report = record(
        ["node", "-e", "globalThis.kept = Array.from({length: 200}, () => Buffer.alloc(100000))"], "--exact"
    )
    assert any("node::" in frame.function for frame in report.capture.stacks.frames) and not report.warns("no names")


def test_a_program_whose_segments_lie_apart_has_names(record):
    program = build("native.c", "-no-pie", "-Wl,-z,max-page-size=0x200000,-z,separate-code")
    assert functions(record([program, "malloc", 300, 1000], "--exact").one("leak")) == ["main", "allocate"]


@pytest.mark.needs("go")
@pytest.mark.parametrize("flags", [[], ["-ldflags=-s -w"], ["-buildmode=pie", "-ldflags=-s -w"]])
def test_go_frames_above_a_cgo_call(record, tmp_path, flags):
    subprocess.run(["go", "build", *flags, "-o", tmp_path / "cgo", target("cgo.go")], check=True)
    allocations = record([tmp_path / "cgo"], "--exact").open().allocations.query("size == 20000 and died.isna()")
    assert len(allocations) == 200
    assert set(zip(allocations.function, allocations.line, strict=True)) == {
        ("main.main.func1", line_of("cgo.go", "cgo"))
    }


@pytest.mark.needs("rustc")
@pytest.mark.skipif(sys.version_info < (3, 11), reason="the demangler needs Python 3.11")
def test_rusts_v0_names(record, tmp_path):
    subprocess.run(["rustc", "-Csymbol-mangling-version=v0", "-o", tmp_path / "pool", target("pool.rs")], check=True)
    leak = record([tmp_path / "pool"], "--exact").one("leak")
    assert leak["site"]["function"] == "<pool::serving::Pool<u32>>::take"


def measured_twice_more(folder):
    def count():
        return sum(entry["type"] == "snapshot" for entry in journal.read(folder))

    before = count()
    wait_for(lambda: count() >= before + 2)


def parts_of(program, name, folder):
    with started(run_command(folder, [program, name]), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as run:
        run.stdout.readline()
        measured_twice_more(folder)
        run.communicate("\n")
    report = Report(folder)
    report.assert_explained()
    return report.json["accounting"]["parts"]


def test_thread_stacks_under_the_newest_glibc(tmp_path):
    glibc = environments.newest_libraries()
    version = re.search(
        r"version (\d+)\.(\d+)", subprocess.check_output([glibc / "ld-linux-x86-64.so.2", "--version"], text=True)
    )
    assert tuple(map(int, version.groups())) >= (2, 42)
    program = build("parts.c", *on_newest_glibc())
    assert parts_of(program, "stacks", tmp_path)["stacks"] == pytest.approx(100 * MIB, rel=0.05)


def test_memory_that_the_server_keeps_from_its_children_is_the_servers(tmp_path):
    parts = parts_of(build("parts.c"), "unforked", tmp_path)
    assert parts["mmap"] == pytest.approx(100 * MIB, rel=0.01) and parts["leakblame"] < 2 * MIB


def test_after_an_attach_a_mapping_that_adjoins_static_data_is_not_static_data(tmp_path):
    # Started through the loader, the program has no heap right above it.
    command = ["/lib64/ld-linux-x86-64.so.2", build("parts.c", "-no-pie"), "above-bss"]
    with started(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        assert server.stdout.readline() == "ready\n"
        with attached(server.pid, tmp_path, "--watch-only"):
            measured_twice_more(tmp_path)
    assert Report(tmp_path).json["accounting"]["parts"]["static"] == pytest.approx(8 * MIB, abs=MIB)


@pytest.mark.parametrize("crowded", [lambda at, last: at == last, lambda at, last: at < last, lambda at, last: at == 1])
def test_the_ledger_keeps_to_one_total(leaky, crowded):
    """The real capture, as if its cgroup had 2 GiB of page cache and a stranger had come or gone."""
    report = Report(leaky.folder)
    snapshots, cgroup = report.capture.watched.snapshots, report.capture.watched.cgroup[0].copy()
    cgroup["use"], cgroup["page_cache"], cgroup["kernel"] = 2100 * MIB, 2048 * MIB, MIB
    last = max(at for at, one in enumerate(snapshots) if one.time <= Report(leaky.folder).analysis.ledger.last.time)
    snapshots[:] = [one._replace(cgroup=cgroup, others=int(crowded(at, last))) for at, one in enumerate(snapshots)]
    assert len({entry.source for entry in report.analysis.ledger.entries}) == 1
    assert abs(report.json["accounting"]["growth"]["page_cache"]) < 20 * MIB


@pytest.mark.needs("runsc")
@pytest.mark.root
def test_under_gvisor(tmp_path):
    """The real sandbox. It writes to an overlay, so the report is made inside."""
    commands = [
        run_command("/tmp/capture", python("large_objects.py", "leak")),
        [LAUNCHER, "report", "--json", "/tmp/capture"],
        [LAUNCHER, "doctor"],
    ]
    script = " && ".join(shlex.join(map(str, command)) for command in commands)
    sandbox = ["runsc", "--network=none", "--ignore-cgroups", f"--root={tmp_path}", "do", "sh", "-c", script]
    done = subprocess.run(sandbox, capture_output=True, text=True, timeout=280)
    assert done.returncode == 0, done.stdout + done.stderr
    report, end = json.JSONDecoder().raw_decode(done.stdout)
    leak, accounting = report["findings"][0], report["accounting"]
    assert (leak["verdict"], leak["site"]["line"]) == ("leak", line_of("large_objects.py", "large"))
    assert leak["bytes_per_request"] == pytest.approx(100_000, rel=0.1)
    assert accounting["parts"]["heap"] > 50 * MIB and abs(accounting["unexplained_bytes"]) < 10 * MIB
    assert not report["runs"][0]["coverage"]["blind_spots"] and "as under gVisor" in done.stdout[end:]
