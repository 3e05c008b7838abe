"""A request that comes with no ID takes the one that the server makes, and exported spans are a request log."""

import pytest
from leakblame.capture.request_logs.requests import add_requests
from support.harness import Report, python
from support.traffic import free_port, send, serving

pytestmark = pytest.mark.needs("fastapi", "opentelemetry-instrumentation-fastapi", "opentelemetry-sdk", "uvicorn")
REQUESTS = [("GET", f"/embed?tenant={tenant}") for tenant in ("acme", "globex", "initech")] * 150


def test_the_ids_are_those_of_the_traces_and_the_spans_say_what_marks_them_out(tmp_path):
    port, folder, spans = free_port(), tmp_path / "capture", tmp_path / "spans"
    with (
        spans.open("w") as out,
        serving(python("traced.py", port, "spans"), port, folder=folder, stdout=out, stderr=-3),
    ):
        send(port, REQUESTS)
    leak = Report(folder, spans).one("leak")
    assert leak["facts"]["when"] == [{"field": "query.tenant", "is": "acme"}]
    text = spans.read_text()
    assert len(leak["requests"]) > 50 and all(f'"trace_id": "0x{id}"' in text for id in leak["requests"])
    # For a server that marks nothing, each request's own span is one request.
    capture = Report(folder).capture
    capture.requests = capture.requests[:0]
    add_requests(capture, spans)
    assert [capture.labels[at] for at in capture.outside_requests["label"]] == ["GET /embed"] * len(REQUESTS)


def test_the_ids_are_those_that_the_clients_were_told(tmp_path):
    port = free_port()
    with serving(python("traced.py", port, "header"), port, folder=tmp_path, stderr=-3):
        told = {response.getheader("X-Request-ID") for response in send(port, REQUESTS)[::3]}
    named = Report(tmp_path).one("leak")["requests"]
    assert len(named) > 50 and set(named) <= told
