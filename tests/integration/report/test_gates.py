"""`diff`, `check`, fleets, the pytest plugin and memray's files."""

import json
import re
import subprocess
import sys

import pytest
from support.harness import Report, assert_refused, cli, line_of, python, target


def changes(before, after):
    return [one["change"] for one in json.loads(cli("diff", before.folder, after.folder, "--json").stdout)["changes"]]


def test_diff_is_per_request_and_ignores_shifted_lines(record, leaky, healthy, tmp_path):
    (tmp_path / "service.py").write_text("\n" * 7 + (target("service.py")).read_text())
    longer, bigger = (
        record([sys.executable, tmp_path / "service.py", *given], "--exact") for given in ([2000, 3000], [3000])
    )
    assert changes(leaky, longer) == ["same"]
    assert (changes(leaky, bigger), changes(bigger, leaky)) == (["worse"], ["better"])
    assert (changes(leaky, healthy), changes(healthy, leaky), changes(healthy, healthy)) == (["fixed"], ["new"], [])
    assert cli("diff", leaky.folder, healthy.folder).stdout.startswith("FIXED  was 400 B per request")


def test_diff_does_not_call_fixed_what_it_could_not_have_seen(record, leaky):
    assert changes(leaky, record(python("service.py", 2000), "--sample", "16M")) == ["undecided"]


def test_check(record, leaky, healthy):
    def assert_status(status, report, *budget):
        done = cli("check", report.folder, *(["--max-leak-per-request", *budget] if budget else []))
        assert done.returncode == status, done.stdout

    assert_status(1, leaky)
    assert_status(1, leaky, "300")
    assert_status(0, leaky, "0.5 KiB")
    assert_status(0, healthy)
    assert_status(0, healthy, "100")
    assert_status(3, record(python("service.py", 2000, 5)))
    assert_status(3, record(python("service.py", 2000), "--sample", "16M"), "100")
    assert_refused(cli("check", leaky.folder, "--max-leak-per-request", "lots"), "lots")


def test_the_pytest_plugin_fails_a_leak_and_shows_its_line(pytester):
    pytester.makepyfile(
        """
        import functools, pytest
        KEPT = []
        def leaky():
            KEPT.append(bytearray(1000))
        cached = functools.lru_cache(20)(lambda key: bytearray(5000))

        def test_leaky(assert_no_leak):
            assert_no_leak(leaky)
        def test_within_budget(assert_no_leak):
            assert_no_leak(leaky, max_leak_per_call="2K")
        @pytest.mark.no_leak
        def test_cache(tmp_path):
            cached(object())
        @pytest.mark.no_leak(calls=200)
        def test_marked():
            leaky()
        """
    )
    result = pytester.runpytest_subprocess("-rf")
    result.assert_outcomes(passed=2, failed=2)
    result.stdout.fnmatch_lines(
        [
            "*LEAK  1.0 KiB per request*",
            "*:4 in leaky*KEPT.append(bytearray(1000))*",
            "FAILED*test_leaky*",
            "FAILED*test_marked*",
        ]
    )


@pytest.mark.needs("opentelemetry-sdk")
@pytest.mark.parametrize("capture", ["fd", "sys"])
def test_the_plugin_judges_the_users_code_and_not_pytests_or_a_pending_batch(pytester, capture):
    pytester.makepyfile(
        """
        import logging, os, warnings
        from opentelemetry.sdk.trace import TracerProvider, export

        provider, KEPT = TracerProvider(), []
        exporter = export.ConsoleSpanExporter(out=open(os.devnull, "w"), formatter=lambda span: "")
        provider.add_span_processor(export.BatchSpanProcessor(exporter, schedule_delay_millis=600_000))
        tracer = provider.get_tracer("service")

        def chatty():
            with tracer.start_as_current_span("call"):
                logging.getLogger("service").warning("served %s", bytes(200))
                warnings.warn("this is old", DeprecationWarning)
                print("served" * 100)

        def test_healthy(assert_no_leak, caplog):
            assert_no_leak(chatty, max_leak_per_call=100)
            assert "served" in caplog.text
        def test_leaky(assert_no_leak):
            assert_no_leak(lambda: chatty() or KEPT.append(bytearray(1000)), max_leak_per_call=100)
        """
    )
    result = pytester.runpytest_subprocess("-rf", f"--capture={capture}", "--show-capture=no")
    result.assert_outcomes(passed=1, failed=1)
    # Bounds are given if the machine was so busy that the rate seemed to change.
    leaks = {re.sub(r" \(.* to .*\)", "", line) for line in result.outlines if line.startswith("LEAK")}
    assert leaks == {"LEAK  1.0 KiB per request in <lambda>"}


@pytest.mark.needs("memray")
@pytest.mark.parametrize("options", [[], ["--native"]])
def test_a_memray_file_opens(tmp_path, options):
    file = tmp_path / "memray.bin"
    program = python("workloads.py", "nothing", 1, "background")[1:]
    subprocess.run([sys.executable, "-m", "memray", "run", "-q", *options, "-o", file, *map(str, program)], check=True)
    assert Report(file).one("leak")["site"]["line"] == line_of("workloads.py", "background")
    assert cli("flamegraph", file, "-o", tmp_path / "graph.svg").returncode == 0
    assert "background_leak" in (tmp_path / "graph.svg").read_text()


@pytest.mark.needs("memray")
def test_exact_totals_agree_with_memray(record, tmp_path):
    import memray

    program = python("workloads.py", "two_kib", 2000)
    subprocess.run(
        [sys.executable, "-m", "memray", "run", "-q", "-o", tmp_path / "memray.bin", *map(str, program[1:])], check=True
    )
    with memray.FileReader(tmp_path / "memray.bin") as reader:
        theirs = sum(
            one.size
            for one in reader.get_high_watermark_allocation_records()
            if one.stack_trace()[:1] and one.stack_trace()[0][0] == "two_kib"
        )
    ours = record(program, "--exact").open().allocations.query("function == 'two_kib' and survives").bytes.sum()
    assert ours == pytest.approx(theirs, rel=0.01) and ours > 2000 * 2048


def test_check_against_a_baseline_fails_only_for_what_is_new_or_worse(record, leaky, healthy):
    same, bigger = (record(python("service.py", *given), "--exact") for given in ([2000, 3000], [3000]))
    pairs = (same, leaky), (bigger, leaky), (leaky, bigger), (leaky, healthy), (healthy, leaky)
    done = [cli("check", now.folder, "--baseline", before.folder) for now, before in pairs]
    assert [one.returncode for one in done] == [0, 1, 0, 1, 0]
    assert "apart from 1 known finding" in done[0].stdout and "KNOWN LEAK" in done[0].stdout
    assert_refused(cli("check", leaky.folder, "--baseline", "nowhere"), "nowhere")
