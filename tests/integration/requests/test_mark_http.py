"""--mark-http: requests that are found in a server's own reads and writes."""

import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from leakblame.record.environment import HTTP_SHIM, SHIM
from support import llm
from support.harness import ROOT, Report, assert_measures, build, line_of, target, wait_for
from support.traffic import free_port, numbered, read_or_leave, send, serving

FLAG = ("--mark-http",)
SECRET = b"hunter2"
PIPELINED = [
    b"GET /users/42/embed?key=%s HTTP/1.1\r\nAuthorization: %s\r\nx-request-id:  first \r\n\r\n" % (SECRET, SECRET),
    b"HEAD /head HTTP/1.1\r\ntraceparent: 00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01\r\n\r\n",
    b"POST /v1/models/resnet50:predict HTTP/1.1\r\nContent-Length: 25\r\n\r\nGET /%s HTTP/1.1\r\n\r\n" % SECRET,
    b"POST /chunked HTTP/1.1\r\nExpect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n0\r\n\r\n",
    b"GET /missing/%s HTTP/1.1\r\n\r\n" % SECRET,
    b"GET /file/%s HTTP/1.1\r\n\r\n" % (b"x" * 1000),
    b"GET /close HTTP/1.0\r\n\r\n",
]


def exchange(port, sent):
    with socket.create_connection(("127.0.0.1", port), 60) as connection:
        connection.sendall(sent)
        return connection.makefile("rb").read()


def test_framing_is_followed_and_no_byte_is_changed_or_kept(tmp_path):
    answers = []
    for folder in (None, tmp_path):
        with serving([build("http_threads.c"), port := free_port()], port, folder=folder, options=FLAG):
            answers.append(exchange(port, b"".join(PIPELINED)))
    assert answers[0] == answers[1] and answers[0].count(b" 200 OK") == 6
    requests = Report(tmp_path).open().requests.sort_values("began")
    assert list(requests["label"]) == [
        *("GET /users/{id}/embed", "HEAD /head", "POST /v1/models/resnet50:predict", "POST /chunked"),
        *("GET (unmatched)", "GET /file/{id}", "GET /close"),
    ]
    assert list(requests["outcome"]) == ["ok"] * 4 + ["error", "ok", "ok"]
    assert list(requests["id"][:2]) == ["first", "4bf92f3577b34da6a3ce929d0e0e4736"]
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and SECRET in path.read_bytes()]


def test_a_thread_for_each_connection(tmp_path):
    port, (requests, guilty) = free_port(), numbered(1500, "/work", "/health")
    with serving([build("http_threads.c"), port], port, folder=tmp_path, options=FLAG):
        send(port, requests, clients=8)
    leak = Report(tmp_path).one("leak")
    assert (leak["label"], leak["attribution"]) == ("GET /work/{id}", "direct")
    assert leak["site"]["line"] == line_of("http_threads.c", "http")
    assert len(leak["requests"]) >= 20 and set(leak["requests"]) <= guilty
    assert_measures(leak, "bytes_per_request", 50_000, 0.2)


@pytest.mark.needs("npm")
@pytest.mark.parametrize("route", ["now", "later"])
def test_nodes_event_loop(tmp_path, route):
    port, (requests, guilty) = free_port(), numbered(3000, f"/{route}", "/health")
    with serving(["node", target("http_loop.js"), port], port, folder=tmp_path, options=FLAG):
        send(port, requests, clients=16)
    report = Report(tmp_path)
    leak = report.json["findings"][0]
    assert (leak["verdict"], leak["label"]) == ("leak", f"GET /{route}/{{id}}")
    assert leak["held_by"]["status"] == "unknown"
    assert report.json["runs"][0]["requests"] == {f"GET /{route}/{{id}}": 2000, "GET /health/{id}": 1000}
    assert set(leak["requests"]) <= guilty and (route == "later" or len(leak["requests"]) >= 20)
    assert_measures(leak, "bytes_per_request", 50_000, 0.2)


@pytest.mark.needs("npm")
@pytest.mark.parametrize("server", ["threads", "node"])
def test_a_client_that_leaves(tmp_path, server):
    port, command = free_port(), ["node", target("http_loop.js")] if server == "node" else [build("http_threads.c")]
    with serving([*command, port], port, folder=tmp_path, options=FLAG), ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: read_or_leave(port, "/endless", str(number), leaves=True), range(20)))
        wait_for(lambda: Report(tmp_path).json["runs"][0]["requests"] == {"GET /endless": 20})
    assert set(Report(tmp_path).open().requests["outcome"]) == {"aborted"}


def test_tls_and_http_2_are_passed_over_with_one_warning(tmp_path):
    with serving([build("http_threads.c"), port := free_port()], port, folder=tmp_path, options=FLAG):
        for opening in (b"\x16\x03\x01 /close\r\n\r\n", b"PRI * HTTP/2.0\r\n /close\r\n\r\n") * 2:
            assert b"200 OK" in exchange(port, opening)
        exchange(port, PIPELINED[-1])
    report = Report(tmp_path)
    assert ["TLS or HTTP/2" in warning for warning in report.json["warnings"]] == [True]
    assert report.json["runs"][0]["requests"] == {"GET /close": 1}


@pytest.mark.needs("fastapi", "flask", "gunicorn", "uvicorn")
@pytest.mark.parametrize(
    ("server", "route"),
    [("uvicorn asgi_app:app --port {}", "task"), ("gunicorn wsgi_app:app --threads 4 -b 127.0.0.1:{}", "plain")],
)
def test_it_leaves_a_server_that_has_an_adapter_to_that(tmp_path, server, route):
    port, (requests, guilty) = free_port(), numbered(900, f"/{route}", "/health")
    with serving([sys.executable, "-m", *server.format(port).split()], port, folder=tmp_path, options=FLAG, stderr=-3):
        send(port, requests, clients=4)
    report = Report(tmp_path)
    assert report.json["runs"][0]["requests"] == {f"GET /{route}/{{number}}": 600, "GET /health/{number}": 300}
    leak = report.one("leak")
    assert leak["attribution"] == "direct" and set(leak["requests"]) <= guilty
    assert_measures(leak, "bytes_per_request", 50_000, 0.25)


@pytest.mark.parametrize(("count", "warns"), [(1, False), (60, True)])
def test_without_the_flag_a_server_with_traffic_gets_a_warning(tmp_path, count, warns):
    with serving([build("http_threads.c"), port := free_port()], port, folder=tmp_path):
        for _ in range(count):
            exchange(port, PIPELINED[-1])
    assert Report(tmp_path).warns("--mark-http") == warns


def test_without_the_flag_no_read_or_write_is_wrapped():
    def wraps(library):
        exported = subprocess.check_output(["nm", "-D", "--defined-only", "-j", library], text=True).split()
        return {"read", "write", "recv", "send", "close", "epoll_wait"} & set(exported)

    assert (len(wraps(SHIM)), len(wraps(HTTP_SHIM))) == (0, 6)


@pytest.mark.needs("g++")
def test_the_parser_is_fuzzed_under_the_sanitizers(tmp_path):
    flags = ["-O1", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-Wall", "-Wextra", "-Werror"]
    source = f"-I{ROOT / 'preload'}"
    subprocess.run(["gcc", *flags, source, target("fuzz_http.c"), "-o", tmp_path / "fuzz"], check=True)
    ended, refused = map(int, subprocess.check_output(["setarch", "-R", tmp_path / "fuzz", "100000"]).split())
    assert ended > 100_000 and refused > 10_000


def llama_server(folder, *options, count=1000):
    command = llm.llama_server(port := free_port(), *options)
    with serving(command, port, folder=folder, options=FLAG, ready="/health", stderr=-3):
        ids = llm.load(port, count, clients=4)
    report = Report(folder)
    counted = report.json["runs"][0]["requests"]
    assert counted["POST /v1/chat/completions"] == sum(id.startswith("chat") for id in ids)
    assert counted["POST /v1/chat/completions"] + counted["POST /v1/completions"] == count
    return report, {one["facts"].get("known_cause"): one for one in report.json["findings"]}


@pytest.mark.heavy
@pytest.mark.parametrize("count", [200, 1000])
def test_llama_servers_prompt_cache_is_a_cache(tmp_path, count):
    report, causes = llama_server(tmp_path, count=count)
    report.assert_healthy()
    assert causes["llama-prompt-cache"]["verdict"] == "bounded"
    assert "--cache-ram" in causes["llama-prompt-cache"]["advice"]
    assert "aborted" in set(report.open().requests["outcome"])


@pytest.mark.heavy
def test_llama_servers_advice_works(tmp_path):
    report, causes = llama_server(tmp_path, "--cache-ram", 0, "--log-disable")
    report.assert_healthy()
    assert not {"llama-prompt-cache", "llama-log"} & set(causes)
