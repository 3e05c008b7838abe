"""ASGI and WSGI servers, with no change to their code."""

import itertools
import sys

import pytest
from leakblame.analyze.analysis import Analysis
from support.harness import Report, assert_measures, cli, line_of
from support.traffic import free_port, numbered, send, serving


def uvicorn(port, *options):
    return [sys.executable, "-m", "uvicorn", "asgi_app:app", "--port", port, "--log-level", "warning", *options]


def gunicorn(port, app, *options):
    """On a busy machine a client can be idle for over the 2 s after which gunicorn closes its connection."""
    options = "--log-level", "warning", "--keep-alive", "120", *options
    return [sys.executable, "-m", "gunicorn", "-b", f"127.0.0.1:{port}", *options, app]


def check(report, label, guilty, line):
    report.assert_adds_up()
    leak = report.one("leak")
    assert (leak["label"], leak["attribution"], leak["site"]["line"]) == (label, "direct", line)
    assert len(leak["requests"]) >= 10
    assert set(leak["requests"]) <= guilty
    report.assert_none("worker-died", "retention", "orphan")
    report.assert_explained()
    return leak


@pytest.mark.needs("fastapi", "httptools", "uvicorn", "uvloop")
@pytest.mark.parametrize(
    ("route", "options"),
    [
        ("task", ("--loop", "asyncio", "--http", "h11")),
        ("task", ("--loop", "uvloop", "--http", "httptools", "--workers", "2")),
        *((route, ()) for route in ("sync", "to_thread", "executor", "stream", "floats", "failing")),
    ],
)
def test_with_32_in_flight_only_those_that_leaked_are_named(tmp_path, route, options):
    port, (requests, guilty) = free_port(), numbered(3000, f"/{route}", "/health")
    # Each connection starts with a large upload, whose context asyncio keeps for the connection's parser.
    uploads = [("POST", "/upload", bytes(1_000_000), {"X-Request-ID": "upload"})] * 32
    sampling = ("--sample", "2K") if route == "floats" else ()  # floats name no request: the list's few blocks must
    with serving(uvicorn(port, *options), port, folder=tmp_path, options=sampling, ready="/pid"):
        send(port, uploads + requests, clients=32)
    line = line_of("asgi_app.py", "floats" if route == "floats" else "asgi")
    leak = check(Report(tmp_path), f"GET /{route}/{{number}}", guilty, line)
    assert leak["outcome"] == ("error" if route == "failing" else None)
    if route != "floats":
        assert_measures(leak, "bytes_per_request", 50_005, 0.15)


@pytest.mark.needs("django", "flask", "gevent", "gunicorn")
@pytest.mark.parametrize(
    ("route", "options"),
    [
        ("plain", ("-w", "2")),
        ("stream", ("--threads", "8", "--preload")),
        ("plain", ("-k", "gevent")),
        ("stream", ("-k", "gevent_pywsgi")),
        ("plain", None),
        ("stream", None),
    ],
    ids=["sync", "threads", "gevent", "pywsgi", "flask", "flask-stream"],
)
def test_wsgi(tmp_path, route, options):
    port, (requests, guilty) = free_port(), numbered(1500, f"/{route}", "/health")
    flask = [sys.executable, "-m", "flask", "--app", "wsgi_app", "run", "--port", port]
    command = gunicorn(port, "wsgi_app:app", *options) if options else flask
    with serving(command, port, folder=tmp_path, ready="/pid", stderr=-3):
        assert {response.status for response in send(port, requests, clients=8)} == {200}
    check(Report(tmp_path), f"GET /{route}/{{number}}", guilty, line_of("wsgi_app.py", "wsgi"))


@pytest.mark.needs("flask", "gunicorn")
def test_a_healthy_server_whose_workers_are_recycled_gets_no_verdict(tmp_path):
    port, (requests, _) = free_port(), numbered(3000, "/health", "/health")
    command = gunicorn(port, "wsgi_app:app", "-w", "2", "--max-requests", "500")
    with serving(command, port, folder=tmp_path, ready="/pid"):
        send(port, requests, clients=4)
    report = Report(tmp_path)
    report.assert_healthy()
    assert len(report.json["processes"]) > 5


@pytest.mark.needs("fastapi", "uvicorn")
def test_an_id_comes_from_traceparent_or_is_generated(tmp_path):
    port, trace = free_port(), "4bf92f3577b34da6a3ce929d0e0e4736"
    requests = [("GET", "/task/1?leak=1", None, {"traceparent": f"00-{trace}-00f067aa0ba902b7-01"})]
    with serving(uvicorn(port), port, folder=tmp_path, options=("--sample", "1K"), ready="/pid") as server:
        send(port, [("GET", "/task/1?leak=1")] * 50 + requests + [("GET", "/nowhere/1")])
    report = Report(tmp_path)
    ids = report.one("leak")["requests"]
    assert trace in ids and len(set(ids)) >= 50 and server.returncode == 143
    assert report.json["runs"][0]["requests"]["GET (unmatched)"] == 1


@pytest.mark.needs("fastapi", "uvicorn")
def test_our_own_table_of_labels_is_no_finding(tmp_path):
    """With no framework to give a route, each slug is a label, and is remembered."""
    port, slugs = free_port(), ("".join(letters) for letters in itertools.permutations("abcdefg"))
    command = [sys.executable, "-m", "uvicorn", "empty:app", "--port", port, "--lifespan", "off"]
    with serving(command, port, folder=tmp_path, options=("--exact",), stderr=-3):
        send(port, [("GET", f"/users/{slug}/embed") for slug in itertools.islice(slugs, 900)])
    Report(tmp_path).assert_none("leak", "undecided")


@pytest.mark.needs("fastapi", "onnx", "onnxruntime", "uvicorn")
def test_the_demo_prints_the_route_the_line_and_the_requests(tmp_path):
    done = cli("demo", "-o", tmp_path)
    assert done.returncode == 0, done.stderr
    for text in ("LEAK", "in POST /embed, only when the request fails", "in remember", "worst requests: req-"):
        assert text in done.stdout
    assert "remember (server.py:" in (tmp_path / "flamegraph.svg").read_text()
    report = Report(tmp_path)
    leak = report.one("leak")
    assert leak["bytes"] == pytest.approx(leak["facts"]["failed_requests"] * 128 * 1024, rel=0.35)
    assert len(leak["pids"]) == 2 and "held by    leakblame.demo.server.rejected[…]" in done.stdout
    report.assert_none("retention", "worker-died", "orphan")
    # Loading the model leaves much free. That is start-up's, even if a busy recorder did not sample its end.
    watched, ready = report.capture.watched, report.analysis.serving.tree_first
    watched.samples = watched.samples[(watched.samples["time"] < ready / 2) | (watched.samples["time"] > ready)]
    assert "retention" not in [one.verdict for one in Analysis(report.capture).findings]
    report.assert_explained()
