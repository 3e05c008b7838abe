"""The same requests, as each server, proxy and container runtime writes them."""

import copy
import gzip
import itertools
import json
from datetime import datetime, timezone

import numpy as np
import pytest
from leakblame import LeakblameError
from leakblame.capture.format.layout import Outcome
from leakblame.capture.request_logs import labels, lines, tally
from leakblame.capture.request_logs.requests import add_requests
from support.harness import assert_refused, cli

pytestmark = pytest.mark.xdist_group("logs")
COUNT, SECONDS, PATHS = 200, 20, ("/café", "/embed")


class Request:
    def __init__(self, number, start):
        self.id, self.path, self.status = f"r-{number}", PATHS[number % 2], 500 if number % 10 == 1 else 200
        self.start = start + number * SECONDS / COUNT
        self.end = self.start + 0.025

    def at(self, pattern="%Y-%m-%dT%H:%M:%S.%fZ", is_start=False):
        return datetime.fromtimestamp(self.start if is_start else self.end, timezone.utc).strftime(pattern)

    def local(self, pattern):
        return datetime.fromtimestamp(self.end).strftime(pattern)


def uvicorn(one):
    return f'INFO:     10.0.0.1:5000 - "POST {one.path} HTTP/1.1" {one.status} OK'


def common(one):
    return f'10.0.0.1 - - [{one.at("%d/%b/%Y:%H:%M:%S +0000")}] "POST {one.path} HTTP/1.1" {one.status} 5 "-" "curl"'


def as_json(**fields):
    return json.dumps(fields, ensure_ascii=False)


def plain_json(one):
    return as_json(time=one.at(), method="POST", path=one.path, status=one.status, request_id=one.id, duration_ms=25)


FORMS = {
    "docker": lambda one: [
        as_json(log=f"{line}\n", stream="stdout", time=one.at()) for line in ("INFO: a cache miss", uvicorn(one))
    ],
    "docker around json": lambda one: [as_json(log=plain_json(one) + "\n", stream="stdout", time=one.at())],
    "cri": lambda one: [f"{one.at()} stdout P {uvicorn(one)[:30]}", f"{one.at()} stdout F {uvicorn(one)[30:]}"],
    "kubectl": lambda one: [f"[pod/web-1/app] {one.at()} {line}" for line in (plain_json(one), "Traceback: none")],
    "google cloud": lambda one: [
        as_json(timestamp=one.at(), severity="INFO", textPayload="a cache miss", insertId="a"),
        as_json(
            timestamp=one.at(),
            resource={"type": "cloud_run_revision", "labels": {"service_name": "web"}},
            httpRequest={
                "requestMethod": "POST",
                "requestUrl": f"https://web.example{one.path}?a=1",
                "status": one.status,
                "latency": "0.025s",
            },
        ),
    ],
    "traefik": lambda one: [
        as_json(
            DownstreamStatus=one.status,
            Duration=25_000_000,
            RequestMethod="POST",
            RequestPath=one.path,
            StartUTC=one.at(is_start=True),
            level="info",
            msg="",
            time=one.at("%Y-%m-%dT%H:%M:%SZ"),
        )
    ],
    "caddy": lambda one: [
        as_json(level="info", ts=one.end, logger="tls", msg="cleaning storage"),
        as_json(
            ts=one.end,
            logger="http.log.access.log0",
            msg="handled request",
            request={"method": "POST", "uri": one.path, "headers": {"X-Request-Id": [one.id]}},
            duration=0.025,
            status=one.status,
        ),
    ],
    "logfmt": lambda one: [
        f'ts={one.at()} level=info msg="it is \\"done\\"" method=POST path={one.path} status={one.status} took=25ms'
    ],
    "pairs": lambda one: [
        as_json(time=one.at(is_start=True), event="request_started", request_id=one.id, method="POST", path=one.path),
        as_json(time=one.at(), event="request_finished", request_id=one.id, status=one.status),
    ],
    "pairs with no id": lambda one: [
        f"time={one.at(is_start=True)} msg=started method=POST path={one.path}",
        f"time={one.at()} msg=completed method=POST path={one.path} status={one.status}",
    ],
    "envoy": lambda one: [
        f'[{one.at(is_start=True)}] "POST {one.path} HTTP/1.1" {one.status} - 10 20 25 24 "-" "curl" "{one.id}" '
        '"web" "10.0.0.2:80"'
    ],
    "envoy, flushed late": lambda one: [f"{Request(0, one.end + 2).at()} {FORMS['envoy'](one)[0]}"],
    "google's load balancer": lambda one: [
        as_json(
            timestamp=one.at(is_start=True),
            resource={"type": "http_load_balancer"},
            httpRequest={"requestMethod": "POST", "requestUrl": one.path, "status": one.status, "latency": "0.025s"},
        )
    ],
    "alb": lambda one: [
        f"https {one.at()} app/web/1 10.0.0.1:1 10.0.0.2:80 0.000 0.025 0.000 {one.status} {one.status} 34 366 "
        f'"POST https://web.example:443{one.path} HTTP/1.1" "curl" - -'
    ],
    "uvicorn": lambda one: [f"{one.local('%Y-%m-%d %H:%M:%S,%f')[:-3]} {uvicorn(one)}"],
    "gin": lambda one: [
        f'[GIN] {one.local("%Y/%m/%d - %H:%M:%S")} | {one.status} |     25ms |  10.0.0.1 | POST     "{one.path}"'
    ],
    "steps with the same id": lambda one: [
        as_json(time=one.at(is_start=True), event="inference done", request_id=one.id, duration_ms=4, path=one.path),
        plain_json(one),
    ],
    "the application's pairs between": lambda one: [
        f"{one.at()} {line}" for line in ("INFO:app:embedding batch model=minilm size=8", uvicorn(one))
    ],
    "the application's json between": lambda one: [
        f"{one.at()} {line}" for line in (as_json(timestamp=one.at(), event="a miss", model="minilm"), uvicorn(one))
    ],
    "each request in two forms": lambda one: [plain_json(one), common(one)],
    "outgoing calls": lambda one: [
        f"{one.at()} {line}" for line in ('DEBUG http://store:6333 "PUT /points HTTP/1.1" 200 45', uvicorn(one))
    ],
    "no route on failures": lambda one: [
        as_json(
            time=one.at(),
            method="POST",
            route=one.path if one.status == 200 else None,
            path=one.path,
            status="completed" if one.status == 200 else "failed",
        )
    ],
    "single quotes": lambda one: [f"timestamp='{one.at()}' method='POST' path='{one.path}' status={one.status}"],
    "a json line on top": lambda one: [as_json(time=one.at(), msg="up")] * (one.id == "r-0") + [common(one)],
}
IN_WHOLE_SECONDS = "gin", "a json line on top"


@pytest.fixture
def requests(healthy):
    return [Request(number, healthy.capture.manifest.started_at + 2) for number in range(COUNT)]


@pytest.fixture
def read(healthy, tmp_path):
    def read(content, label_field=None):
        (tmp_path / "log").write_bytes(content)
        capture = copy.copy(healthy.capture)
        capture.labels, capture.warnings, capture.end = [], [], SECONDS + 5
        capture.requests = capture.requests[:0]  # as if the server had marked none
        add_requests(capture, tmp_path / "log", label_field)
        return capture

    return read


def written(form, requests):
    return "".join(f"{line}\n" for one in requests for line in form(one)).encode()


def assert_has(capture, requests, tolerance=0.002):
    found = capture.outside_requests
    assert [capture.labels[label] for label in found["label"]] == [f"POST {one.path}" for one in requests]
    assert list(found["outcome"] == Outcome.ERROR) == [one.status == 500 for one in requests]
    assert np.allclose(found["ended"], [one.end - capture.manifest.started_at for one in requests], atol=tolerance)
    assert not capture.warnings and capture.request_log.requests == len(requests)


@pytest.mark.parametrize("name", FORMS)
def test_each_form_gives_the_same_requests(read, requests, name):
    assert_has(read(written(FORMS[name], requests)), requests, 1 if name in IN_WHOLE_SECONDS else 0.002)


@pytest.mark.parametrize("name", FORMS)
def test_each_form_gives_them_in_batches_too(read, requests, name, monkeypatch):
    monkeypatch.setattr(lines, "LINES_IN_A_BATCH", 168)
    assert_has(read(written(FORMS[name], requests)), requests, 1 if name in IN_WHOLE_SECONDS else 0.002)


def test_very_many_requests_are_counted_exactly_and_not_kept(read, requests, monkeypatch):
    monkeypatch.setattr(lines, "LINES_IN_A_BATCH", 41)
    monkeypatch.setattr(tally, "MOST_REQUESTS", 60)
    capture = read(written(FORMS["caddy"], requests))
    found = capture.outside_requests
    assert len(found) <= 60 and capture.request_log.requests == COUNT and "none is named" in capture.warnings[0]
    assert np.bincount(found["label"], found["count"]).tolist() == [COUNT / 2] * 2
    assert found["count"][found["outcome"] == Outcome.ERROR].sum() == COUNT / 10


def test_a_log_over_the_limit_is_refused_by_its_size(read, healthy, tmp_path, monkeypatch):
    with open(tmp_path / "sparse", "w") as file:
        file.truncate(lines.LARGEST + 1)
    assert_refused(cli("report", healthy.folder, "--requests", tmp_path / "sparse"), "over 1 GiB")
    monkeypatch.setattr(lines, "LARGEST", 50_000)
    with pytest.raises(LeakblameError, match="over 1 GiB"):
        read(gzip.compress(b"a line\n" * 10_000))


@pytest.mark.parametrize(
    ("statuses", "outcomes"),
    [("200 0 499 503", "ok aborted aborted error"), ("0 1 13 0", "ok aborted error ok")],
    ids=["http", "grpc"],
)
def test_a_client_that_left_is_an_abort(read, requests, statuses, outcomes):
    for one, status in zip(requests, itertools.cycle(statuses.split())):
        one.status = int(status)
    found = read(written(lambda one: [plain_json(one)], requests)).outside_requests["outcome"]
    assert [Outcome(one).name.lower() for one in found[:4]] == outcomes.split()


def test_a_raw_path_keeps_only_its_routes_words(read, requests, monkeypatch):
    monkeypatch.setattr(lines, "LINES_IN_A_BATCH", 41)
    monkeypatch.setattr(labels, "_MOST_UNSETTLED", 60)
    names = ("".join(letters) for letters in itertools.product("abcdef", repeat=3))
    for number, (one, name) in enumerate(zip(requests, names, strict=False)):
        cases = (f"/users/{name}/embed", 200), (f"/to/{name}@a.test", 200), ("/reset/word", 401), ("/word", 404)
        one.path, one.status = cases[number % 4]
    found = read(written(lambda one: [plain_json(one)], requests)).labels
    assert found == ["POST (unmatched)", "POST /to/{id}", "POST /users/{id}/embed", "POST /{id}/{id}"]


@pytest.mark.parametrize(
    ("url", "label"),
    [("api.test/to/a@b.test", "api.test/to/{id}"), ("https://me:word@api.test", "POST /"), ("embed", "embed")],
)
def test_a_url_with_no_leading_slash_is_a_raw_path_too(read, requests, url, label):
    assert read(written(lambda one: [as_json(time=one.at(), method="POST", url=url)], requests)).labels == [label]


def test_appended_json_arrays_are_all_read_and_a_damaged_item_is_named(read, requests):
    halves = [f"[{','.join(map(plain_json, half))}]\n".encode() for half in (requests[:100], requests[100:])]
    assert_has(read(b"".join(halves)), requests)
    assert_has(read(b"".join(halves)[:-30]), requests[:-1])
    with pytest.raises(LeakblameError, match="damaged"):
        read(b"".join(halves).replace(b'"r-50",', b'"r-50"'))


def test_a_quoted_field_of_several_lines_is_whole_in_any_batch(read, requests, monkeypatch):
    monkeypatch.setattr(lines, "LINES_IN_A_BATCH", 41)
    rows = written(lambda one: [f'{one.at()},POST,{one.path},"a', "b,c", f'",{one.status}'], requests)
    assert_has(read(b"time,method,path,prompt,status\n" + rows), requests)


def test_the_calls_of_one_trace_each_keep_their_own_start(read, requests):
    for number, one in enumerate(requests):
        one.id = f"trace-{number // 2}"
    capture = read(written(FORMS["pairs"], requests))
    assert [capture.labels[at] for at in capture.outside_requests["label"]] == [f"POST {one.path}" for one in requests]


def test_a_log_from_a_pipe(healthy):
    requests = [Request(0, healthy.capture.manifest.started_at + number / 100) for number in range(30)]
    log = written(FORMS["caddy"], requests).decode()
    assert "gave 30 requests" in " ".join(
        cli("report", healthy.folder, "--requests", "/dev/stdin", input=log).stdout.split()
    )


def test_gzip_whole_and_still_being_written(read, requests):
    packed = gzip.compress(written(FORMS["caddy"], requests))
    assert_has(read(packed), requests)
    assert_has(read(packed[:-8]), requests)


@pytest.mark.parametrize("name", ["pairs", "uvicorn", "logfmt", "cri"])
def test_a_live_logs_unfinished_line_is_no_record(read, requests, name):
    whole, last = written(FORMS[name], requests[:-2]), written(FORMS[name], requests[-2:-1])
    for cut in (1, 4):  # inside the é, and just after it
        assert_has(read(whole + last[: last.index("é".encode()) + cut]), requests[:-2])


def test_a_label_under_an_unknown_name_is_asked_for(read, requests):
    log = written(lambda one: [as_json(time=one.at(), job={"task": one.path}, status=one.status)], requests)
    assert "--log-label" in read(log).warnings[0]
    for name in ("job.task", "Task"):
        assert read(log, name).labels == list(PATHS)


def test_a_label_after_an_access_line(read, requests):
    assert read(written(lambda one: [f"{common(one)} rt=0.002 tier=A"], requests), "tier").labels == ["A"]


def test_ids_that_repeat_get_a_warning(read, requests):
    assert "repeat an ID" in read(written(lambda one: [plain_json(one)] * 2, requests)).warnings[0]


def test_the_report_says_what_was_understood(healthy, tmp_path):
    requests = [Request(0, healthy.capture.manifest.started_at + number / 100) for number in range(30)]
    (tmp_path / "log").write_bytes(written(FORMS["google cloud"], requests))
    said = " ".join(cli("report", healthy.folder, "--requests", tmp_path / "log").stdout.split())
    assert "30 requests" in said and "httpRequest.requestUrl" in said
    assert_refused(cli("report", healthy.folder, "--requests", tmp_path / "log", "--log-label", "x"), "no field 'x'")
