"""Peaks under attach, through --rolling, on real servers and in the pytest plugin."""

import subprocess
import sys

import pytest
from leakblame.analyze.analysis import Analysis
from leakblame.capture.compaction import archive, folding
from leakblame.capture.opening import open_capture
from leakblame.capture.scope import WHOLE
from leakblame.record.watching import resident_pages
from leakblame.report import sizing
from support.harness import MIB, Report, attached, line_of, python, started
from support.traffic import free_port, send, serving

SIZE = 64 * MIB


def test_under_attach(tmp_path):
    with started(python("spiking.py", "on_cue"), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        server.stdout.readline()
        with attached(server.pid, tmp_path):
            print(file=server.stdin, flush=True)
            server.stdout.readline()
    peak = Report(tmp_path).json["peaks"][0]
    first = peak["requests"][0]
    assert (peak["cause"], first["id"], first["site"]["line"]) == ("request", "HUGE", line_of("spiking.py", "small"))
    assert first["bytes"] == pytest.approx(SIZE, rel=0.1)


def test_an_early_peak_outlasts_compaction_and_the_folding_of_its_process(record):
    report = record(python("outlasting.py"), "--rolling", "8M", "--no-holders")
    files = list((report.folder / "processes").glob("*.lb"))
    assert any(archive.load(path).is_thinned for path in files) and folding.load(report.folder).programs
    in_a_child, in_the_server = report.json["peaks"][:2]
    for peak, id, size in ((in_a_child, "in-a-child", 96 * MIB), (in_the_server, "in-the-server", 64 * MIB)):
        first = peak["requests"][0]
        assert (first["id"], first["site"]["line"]) == (id, line_of("outlasting.py", "spike"))
        assert first["bytes"] == pytest.approx(size, rel=0.1)


@pytest.mark.needs("aiohttp", "fastapi", "flask", "gunicorn", "uvicorn")
@pytest.mark.parametrize("server", ["asgi", "wsgi", "aiohttp"])
def test_a_real_servers_peak_is_related_to_its_content_length(tmp_path, server):
    port, sizes = free_port(), [*range(30_000, 130_000, 2500), 2_000_000]
    uploads = [("POST", "/decode", bytes(size), {"X-Request-ID": f"image-{size}"}) for size in sizes]
    command = [sys.executable, "-m", "gunicorn", "-b", f"127.0.0.1:{port}", "decoding:wsgi()"]
    with serving(
        command if server == "wsgi" else python("decoding.py", server, port),
        port,
        folder=tmp_path,
        options=["--no-holders"],
    ):
        send(port, uploads + uploads[:5])
    report = Report(tmp_path).json
    assert (report["peaks"][0]["cause"], report["peaks"][0]["requests"][0]["id"]) == ("request", "image-2000000")
    own = report["request_peaks"][0]
    assert (own["label"], own["max_body_bytes"]) == ("POST /decode", 2_000_000)
    assert own["times_body"] == pytest.approx(41, rel=0.05)


def test_the_pytest_plugin_fails_a_call_that_holds_too_much(pytester):
    pytester.makepyfile(
        """
        import pytest
        def decode(size):
            return len(b"x" * size)

        def test_large(assert_max_peak):
            assert_max_peak(lambda: decode(64 << 20), "48M")
        @pytest.mark.max_peak("48M")
        def test_one_after_another():
            for _ in range(4):
                decode(32 << 20)
        @pytest.mark.max_peak("1M")
        def test_small_blocks():
            [bytes(400) for _ in range(5000)]
        """
    )
    result = pytester.runpytest_subprocess("-rf")
    result.assert_outcomes(passed=1, failed=2)
    lines = [
        "*held 64.0 MiB at once, which is over 48.0 MiB*",
        "*:3 in decode*",
        "FAILED*test_large*",
        "FAILED*test_small*",
    ]
    result.stdout.fnmatch_lines(lines)


def test_size_counts_what_workers_took_after_the_last_snapshot(record):
    """The real capture, without its later snapshots. They are far apart in a large tree."""
    report = record(python("preloading.py", "collecting", "turns"), "--no-holders")
    capture, rise = open_capture(report.folder, None, WHOLE), report.json["runs"][0]["rise"]
    earlier = sum(one.time < report.analysis.serving.tree_first for one in capture.watched.snapshots)
    del capture.watched.snapshots[earlier + 1 :]
    need = rise["start_bytes"] + 2 * 300_000 * 64 + 2 * 48 * MIB
    for analysis in (report.analysis, Analysis(capture)):
        assert 1.05 * need < sizing.answer(analysis, concurrency=2)["limit_bytes"] < 1.5 * need


def test_a_block_that_comes_or_goes_while_the_pages_are_read_is_not_unexplained(record):
    report = record(python("slow_to_measure.py", SIZE), "--no-holders")
    entries = report.analysis.ledger.entries
    assert max(own["unexplained"] for entry in entries for own in entry.processes.values()) < SIZE / 16
    idle = min(entry.charged - entry.parts["page_cache"] - entry.parts["heap"] for entry in entries)
    limit = sizing.answer(report.analysis, concurrency=4)["limit_bytes"]
    assert idle + 4 * SIZE < limit < 1.15 * (idle + 4.75 * SIZE)


def test_what_a_process_gains_after_its_pages_are_read_or_loses_by_ending(tmp_path):
    script = f"print(); input(); held = b'x' * {SIZE}; print(); input()"
    with started([sys.executable, "-uc", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        before = {process.pid: resident_pages.measure(process.pid, str(tmp_path))["anonymous"]}
        print(file=process.stdin, flush=True)
        process.stdout.readline()
        assert resident_pages.gained_since(before) == pytest.approx(SIZE, rel=0.1)
    assert resident_pages.gained_since(before) == -before[process.pid] < 0


def test_size_does_not_count_on_what_idle_workers_keep(record):
    report = record(python("taking_turns.py", 24 * MIB, 40 * MIB), "--no-holders")
    last = report.analysis.ledger.last
    idle = last.charged - sum(last.parts[name] for name in ("page_cache", "heap", "allocator"))
    need = idle + 4 * (24 + 40) * MIB
    assert need < sizing.answer(report.analysis, concurrency=4)["limit_bytes"] < 1.5 * need
