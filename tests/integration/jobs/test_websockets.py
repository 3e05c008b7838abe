"""Each WebSocket connection is a request, under every ASGI server."""

import contextlib
import sys

import pytest
from support.harness import Report, attached, line_of, wait_for, wait_until_hooked
from support.traffic import free_port, serving

pytestmark = pytest.mark.needs("granian", "gunicorn", "hypercorn", "uvicorn", "websockets")
SERVERS = {
    **{
        f"uvicorn-{library}": f"uvicorn --port {{}} --lifespan off --ws {library}"
        for library in ("websockets", "websockets-sansio", "wsproto")
    },
    "hypercorn": "hypercorn -b 127.0.0.1:{}",
    "granian": "granian --interface asginl --port {}",
    "gunicorn": "gunicorn -k asgi --asgi-lifespan off -b 127.0.0.1:{}",
}


def command(server, port):
    return [sys.executable, "-m", *SERVERS[server].format(port).split(), "sockets_app:bare"]


@contextlib.contextmanager
def visit(port, id, text, path="/listen"):
    from websockets.sync.client import connect

    headers = {"X-Request-ID": id}
    with connect(f"ws://127.0.0.1:{port}{path}", additional_headers=headers, proxy=None, open_timeout=120) as socket:
        socket.send(text)
        socket.recv(120)
        yield


def traffic(port, folder):
    from websockets.exceptions import ConnectionClosed, InvalidStatus

    for number in range(200):
        with visit(port, f"call-{number}", "drop" if number % 3 else "keep"):
            pass
    with pytest.raises(InvalidStatus), visit(port, "lost", "", "/alice"):
        pass
    with pytest.raises(ConnectionClosed), visit(port, "bad", "fail"):
        pass
    wait_for(lambda: sum(Report(folder).analysis.requests_by_label.values()) >= 202)


def check(report):
    leak = report.one("leak")
    assert (leak["label"], leak["site"]["line"]) == ("WEBSOCKET /listen", line_of("sockets_app.py", "websocket"))
    assert len(leak["requests"]) > 40 and set(leak["requests"]) <= {f"call-{number}" for number in range(0, 200, 3)}
    assert report.json["runs"][0]["requests"] == {"WEBSOCKET /listen": 201, "WEBSOCKET /{id}": 1}
    assert sum(one.error[-1] for process in report.capture.processes for one in process.counts.values()) == 2


@pytest.mark.parametrize("server", SERVERS)
def test_connections_are_marked(tmp_path, server):
    port = free_port()
    with serving(command(server, port), port, folder=tmp_path, stderr=-3):
        traffic(port, tmp_path)
    check(Report(tmp_path))


@pytest.mark.parametrize("server", ["uvicorn-websockets-sansio", "hypercorn", "gunicorn"])
def test_an_attach_marks_them_too_and_one_that_outlasts_it_goes_on(tmp_path, server):
    port = free_port()
    with serving(command(server, port), port, stderr=-3) as process, contextlib.ExitStack() as later:
        later.enter_context(visit(port, "before", "drop"))
        with attached(process.pid, tmp_path, "--tree"):
            wait_until_hooked(process.pid, tmp_path)
            traffic(port, tmp_path)
            later.enter_context(visit(port, "during", "drop"))
        later.enter_context(visit(port, "after", "drop"))
    check(Report(tmp_path))


def test_connections_that_hold_memory_while_they_are_open_are_no_leak(tmp_path):
    port = free_port()
    with serving(command("uvicorn-wsproto", port), port, folder=tmp_path, stderr=-3), contextlib.ExitStack() as stack:
        for number in range(300):
            with visit(port, f"brief-{number}", "drop"):
                stack.enter_context(visit(port, f"lasting-{number}", "drop"))
    Report(tmp_path).assert_healthy()
