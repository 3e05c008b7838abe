"""Clients that leave, under each server. Routes have a slug in them, which must not become a label."""

import contextlib
import string
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import environments, needs
from support.harness import Report, line_of, python
from support.traffic import free_port, read_or_leave, serving

LETTERS = str.maketrans(string.digits, "abcdefghij")
SERVERS = {
    "uvicorn": "uvicorn --port {port} streaming:{app}",
    "gunicorn": "gunicorn -b 127.0.0.1:{port} --threads 4 streaming:{app}",
    "gunicorn-pywsgi": "gunicorn -b 127.0.0.1:{port} -k gevent_pywsgi streaming:{app}",
    "gunicorn-asgi": "gunicorn -b 127.0.0.1:{port} -k asgi --asgi-disconnect-grace-period 0 streaming:{app}",
    "hypercorn": "hypercorn -b 127.0.0.1:{port} streaming:{app}_app()",
    # granian 2.0's worker misses about one stop signal in ten, recorded or not.
    "granian": "granian --port {port} --interface asgi --workers-kill-timeout 5 streaming:{app}",
    "granian-wsgi": "granian --port {port} --interface wsgi --blocking-threads 4 streaming:{app}",
    "flask": "flask --app streaming:{app} run --port {port}",
    "own": "streaming {app} {port}",
}


@pytest.mark.needs(*needs.WEB_SERVERS)
@pytest.mark.parametrize(
    ("server", "app"),
    [
        *((server, "fastapi") for server in ("uvicorn", "gunicorn-asgi", "hypercorn", "granian")),
        *((server, "flask") for server in ("gunicorn-pywsgi", "granian-wsgi", "flask")),
        ("gunicorn", "django_wsgi"),
        ("uvicorn", "django_asgi"),
        *(("own", app) for app in ("runserver", "aiohttp_server", "tornado_server")),
    ],
)
@pytest.mark.parametrize("release", ["newest", pytest.param("oldest", marks=pytest.mark.heavy)])
def test_http(tmp_path, server, app, release):
    # The oldest gunicorn has no ASGI worker, and the oldest Django streams on for ever to a client that has left.
    port, is_old = free_port(), release == "oldest" and server != "gunicorn-asgi" and app != "django_asgi"

    def call(number):
        name = ("staying-" if number % 5 else "leaving-") + str(number).translate(LETTERS)
        read_or_leave(port, f"/users/{name}/stream", f"req-{number}", leaves=not number % 5)

    command = [
        environments.server("web-oldest") if is_old else sys.executable,
        "-m",
        *SERVERS[server].format(port=port, app=app).split(),
    ]
    with serving(command, port, folder=tmp_path, stderr=-3), ThreadPoolExecutor(4) as pool:
        list(pool.map(call, range(500)))
    report = Report(tmp_path)
    leak, label = (
        report.one("leak"),
        "GET /users/{name:path}/stream" if app == "fastapi" else "GET /users/{name}/stream",
    )
    assert (leak["label"], leak["outcome"], leak["attribution"]) == (label, "aborted", "direct")
    assert leak["site"]["line"] == line_of("streaming.py", "aborted")
    assert leak["facts"]["aborted_requests"] == pytest.approx(100, abs=4)
    assert list(report.json["runs"][0]["requests"]) == [label]
    assert len(leak["requests"]) >= 20 and set(leak["requests"]) <= {f"req-{number}" for number in range(0, 500, 5)}
    assert not report.warns("adapter")


@pytest.mark.needs("grpcio")
@pytest.mark.parametrize(("name", "release"), [("grpc", None), ("grpc_aio", None), ("grpc_aio", "grpcio==1.68.1")])
def test_grpc_tells_a_cancelled_call_from_one_that_the_server_aborts(tmp_path, name, release):
    import grpc

    port, env = free_port(), {"PYTHONPATH": environments.library(release)} if release else {}
    with (
        serving(python("frameworks.py", name, port), port, folder=tmp_path, env=env),
        grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        for _ in range(5):
            stream = channel.unary_stream("/Model/Endless")(b"")
            next(stream)
            stream.cancel()
        for message in (b"refuse", b"0") * 20:
            with contextlib.suppress(grpc.RpcError):
                channel.unary_unary("/Model/Unary")(message)
    requests = Report(tmp_path).open().requests
    outcomes = requests.groupby(["label", "outcome"], observed=True).size().to_dict()
    assert outcomes == {("/Model/Endless", "aborted"): 5, ("/Model/Unary", "error"): 20, ("/Model/Unary", "ok"): 20}
