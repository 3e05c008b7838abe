"""Incidents 1, 3 and 5 on the real Triton.

A BLS call that raises no longer leaks by itself, so incident 1's fault is planted: the model keeps the exception.
"""

import contextlib
import os
import signal
import subprocess
import threading
import time

import pytest
from support import guest
from support.harness import (
    KIB,
    MIB,
    Report,
    assert_measures,
    attached,
    cli,
    command_of,
    descendants,
    kill_tree,
    line_of,
    run_command,
    wait_for,
)
from support.servers import inference, triton
from support.traffic import free_port, send, serving

MODEL = "triton/model.py"


@pytest.fixture
def server(tmp_path):
    regions = set()

    @contextlib.contextmanager
    def server(*models, capture="capture", **options):
        port = free_port()
        command, env = triton(tmp_path / f"triton-{port}", port, *models)
        folder = capture and tmp_path / capture
        with serving(command, port, folder=folder, env=env, ready="/v2/health/ready", stderr=-3, **options) as process:
            process.stubs = [pid for pid in descendants(process.pid) if command_of(pid)[0].endswith("_stub")]
            regions.update(command_of(pid)[2] for pid in process.stubs)
            yield port, process

    yield server
    for region in regions:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(f"/dev/shm/{region}")


def traffic(model, order, count=600, size=16):
    requests = [inference(model, f"req-{at}", "ok" if at % 5 else order, size) for at in range(count)]
    return requests, {f"req-{at}" for at in range(0, count, 5)}


def test_incident_1_kept_exceptions_fill_the_region_and_a_kill_leaves_it(server, tmp_path):
    requests, guilty = traffic("caller", "hoard", size=64 * KIB)
    with server("caller", "plain") as (port, recorder):
        send(port, requests, clients=4)
        for pid in descendants(recorder.pid)[::-1]:
            if "triton" in command_of(pid)[0]:
                os.kill(pid, signal.SIGKILL)
        recorder.wait()
    report = Report(tmp_path / "capture")
    leak = report.one("leak", kind="shm")
    assert (leak["label"], leak["outcome"], leak["site"]["line"]) == ("caller", "error", line_of(MODEL, "execute"))
    assert leak["bytes"] == pytest.approx(len(guilty) * 66 * KIB, rel=0.05)
    assert len(leak["requests"]) == 100 and set(leak["requests"]) <= guilty
    assert leak["held_by"]["path"] == "1.model.KEPT[…]" and "with_traceback(None)" in leak["advice"]
    (region,) = leak["facts"]["segments"]
    assert region.startswith("/dev/shm/triton_python_backend_shm_region_")
    orphans = {orphan["facts"]["segments"][0]: orphan for orphan in report.all("orphan")}
    assert len(orphans) == 2 and orphans[region]["bytes"] == os.path.getsize(region)
    assert "Made by tritonserver" in orphans[region]["details"][0] and "SIGKILL" in orphans[region]["details"][0]
    report.assert_explained()
    cli("shm", "--clean", "--min-age", "0", "--name", os.path.basename(region))
    assert not os.path.exists(region)


@pytest.mark.parametrize("order", ["ok", "raise"])
def test_healthy_triton_gets_no_verdict(server, tmp_path, order):
    with server("caller", "plain") as (port, _):
        send(
            port,
            [inference("caller", f"r{at}", "ok" if at % 5 else order, 1 + at * 7919 % 90_000) for at in range(2000)],
            4,
        )
    report = Report(tmp_path / "capture")
    report.assert_none("retention", "orphan", "limit", "worker-died")
    # This Triton never frees the error object of a failed request, some 500 bytes.
    own_bug = [("TRITONSERVER_ErrorNew", "error")] * (order == "raise")
    assert [(leak["site"]["function"], leak["outcome"]) for leak in report.all("leak")] in ([], own_bug)
    report.assert_explained()
    assert report.json["runs"][0]["requests"] == {"caller": 2000, "plain": 2000}
    assert not report.json["warnings"]


@pytest.mark.parametrize("model", ["plain", "caller", "batched", "decoupled", "awaited"])
def test_a_leak_in_a_stub_has_tritons_ids(server, tmp_path, model):
    requests, guilty = traffic(model, "keep")
    with server(*{model, "plain"}) as (port, _):
        assert {response.status for response in send(port, requests, clients=4)} == {200}
    report = Report(tmp_path / "capture")
    leak = report.one("leak")
    assert (leak["label"], leak["site"]["line"]) == (model.replace("caller", "plain"), line_of(MODEL, "triton heap"))
    assert_measures(leak, "bytes_per_request", 80_000, 0.15)
    assert len(guilty & set(leak["requests"])) >= 20
    assert leak["attribution"] == ("batch" if model == "batched" else "direct")
    assert model == "batched" or set(leak["requests"]) <= guilty
    (in_server,) = [
        at for at, one in enumerate(report.capture.processes) if one.name == "tritonserver" and one.requests
    ]
    mine = report.capture.requests[report.capture.requests["process"] == in_server]
    assert b"req-599" in mine["id"] and (mine["outcome"] == 1).all()


def test_kept_bls_responses_name_only_the_requests_that_kept_them(server, tmp_path):
    requests = [inference("collector", f"req-{at}", "ok" if at % 3 else "collect") for at in range(600)]
    with server("collector", "plain") as (port, _):
        assert {response.status for response in send(port, requests, clients=4)} == {200}
    leak = Report(tmp_path / "capture").one("leak", kind="shm")
    assert (leak["held_by"]["path"], leak["held_by"]["item_type"]) == ("1.model.KEPT[…]", "InferenceResponse")
    assert len(leak["requests"]) == 100 and {int(id.removeprefix("req-")) % 3 for id in leak["requests"]} == {0}


def test_a_clients_error_text_is_what_it_would_be(server):
    def error(capture):
        with server("plain", capture=capture) as (port, _):
            return send(port, [inference("plain", "req", "raise")])[0].body.replace(str(port).encode(), b"")

    assert b"the callee failed" in error(None) == error("capture")


def test_incident_5_a_killed_stub_is_not_replaced(server, tmp_path):
    with server("trio", stdout=subprocess.PIPE) as (port, recorder):
        send(port, traffic("trio", "ok", 60)[0], clients=3)

        def hang():
            with contextlib.suppress(Exception):
                send(port, [inference("trio", "req-hung", "hang")])

        threading.Thread(target=hang, daemon=True).start()
        victim = int(next(line for line in recorder.stdout if line.startswith("hanging")).split()[1])
        os.kill(victim, signal.SIGKILL)
        time.sleep(1.5)
        died = wait_for(lambda: Report(tmp_path / "capture").all("worker-died"))
        kill_tree(recorder.pid)
    assert [(one["pid"], one["requests"], one["label"]) for one in died] == [(victim, ["req-hung"], "trio")]
    facts = died[0]["facts"]
    assert (facts["signal"], facts["replaced_by"], len(facts["segments"])) == (9, None, 1) and not facts["oom_killed"]


def test_attaching_reaches_a_running_stub(server, tmp_path):
    requests, guilty = traffic("plain", "keep", 1500)
    with server("plain", capture=None) as (port, process):
        with attached(process.pid, tmp_path / "capture", "--tree"):
            wait_for(lambda: len(list(tmp_path.glob("capture/processes/*.lb"))) == 2)
            time.sleep(0.3)
            send(port, requests)
        assert send(port, requests[:1])[0].status == 200
    leak = Report(tmp_path / "capture").one("leak")
    assert (leak["label"], leak["site"]["line"]) == ("plain", line_of(MODEL, "triton heap"))
    assert leak["requests"] and set(leak["requests"]) <= guilty


@pytest.mark.timeout(600)
def test_incident_3_killed_at_start_up(tmp_path):
    """With no GPU the pinned pool is never filled, so a model's 256 MiB start-up allocation stands in for it."""
    command, env = triton(tmp_path / "triton", 8000, "pinned")
    ready = "busybox wget -qO- http://127.0.0.1:8000/v2/health/ready 2>/run/ignored"
    until_ready = ["sh", "-c", f'"$@" & until {ready} || ! kill -0 $!; do sleep 1; done; kill $!; wait', "sh", *command]
    lines = [
        guest.limited("tight", "131072K", run_command("/run/tight", command)),
        guest.limited("roomy", "512M", run_command("/run/roomy", until_ready)),
    ]
    printed = guest.run(tmp_path, lines, env)
    assert (tmp_path / "roomy").exists(), printed
    report = Report(tmp_path / "tight")
    limit = report.one("limit")
    assert (limit["reason"], limit["bytes"], limit["facts"]["limit_bytes"]) == ("start-up", 256 * MIB, 128 * MIB)
    assert limit["site"]["line"] == line_of(MODEL, "pool")
    assert 256 * MIB < limit["facts"]["least_limit_bytes"] <= 512 * MIB
    assert [(one["kind"], one["bytes"]) for one in report.json["failed_allocations"]] == [("pinned", 256 * MIB)]
    Report(tmp_path / "roomy").assert_healthy()
