"""Incident 2 on the real TorchServe. Its cause was never found, so a leak is planted in the handler."""

from support.harness import Report, assert_measures, attached, line_of
from support.servers import torchserve
from support.traffic import send


def predict(port, channel, clients=4):
    """The IDs that TorchServe gave those that were not `ok`."""
    responses = send(port, [("POST", "/predictions/demo", order) for order in channel], clients)
    assert [response.status for response in responses] == [503 if order == "fail" else 200 for order in channel]
    return {
        response.getheader("x-request-id") for response, order in zip(responses, channel, strict=True) if order != "ok"
    }


def test_incident_2_the_worker_the_jvm_and_the_logs_are_told_apart(tmp_path):
    with torchserve(tmp_path / "server", tmp_path / "capture") as (port, _):
        guilty = predict(port, ["keep", "ok", "ok", "ok"] * 500)
    report = Report(tmp_path / "capture")
    leak = report.one("leak")
    assert (leak["label"], leak["site"]["line"]) == ("demo", line_of("handler.py", "handler"))
    assert_measures(leak, "bytes_per_request", 10_000, 0.15)
    assert len(leak["requests"]) >= 20 and set(leak["requests"]) <= guilty
    logs = report.one("bounded", kind="page-cache")
    assert "reclaimable" in logs["summary"] and 1000 < logs["bytes_per_request"] < 10_000
    (jvm,) = [one for one in report.json["findings"] if one["kind"] == "jvm"]
    assert jvm["verdict"] != "leak" and jvm["pid"] != leak["pid"]
    report.assert_none("worker-died", "orphan")
    report.assert_explained()


def test_healthy_torchserve_in_the_foreground_with_batches(tmp_path):
    with torchserve(tmp_path / "server", tmp_path / "capture", batch_size=4, foreground=True) as (port, _):
        predict(port, ["ok"] * 4000, clients=8)
    report = Report(tmp_path / "capture")
    report.assert_healthy()
    report.assert_explained()
    assert report.json["runs"][0]["requests"] == {"demo": 4000}
    assert (report.capture.steps.table["count"] > 1).any()


def test_attaching_reaches_a_running_worker_and_sees_failures(tmp_path):
    with torchserve(tmp_path / "server", foreground=True) as (port, _):
        worker = int(send(port, [("POST", "/predictions/demo", "ok")])[0].body)
        with attached(worker, tmp_path / "capture"):
            predict(port, ["fail", "ok", "ok", "ok"] * 300)
        predict(port, ["ok"])
    leak = Report(tmp_path / "capture").one("leak")
    assert (leak["label"], leak["outcome"], leak["site"]["line"]) == ("demo", "error", line_of("handler.py", "handler"))
