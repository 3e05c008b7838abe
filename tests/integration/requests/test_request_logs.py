"""`report --requests`: the same log, however it was saved."""

import json
import time
from datetime import datetime, timedelta, timezone

import numpy as np
import pytest
from leakblame import LeakblameError
from support.harness import Report, assert_measures, assert_refused, cli, python, record

pytestmark = pytest.mark.xdist_group("logs")
LABEL = "POST /v1/models/resnet50:predict"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")
    record(folder / "capture", python("unmarked.py", folder / "log.jsonl"))
    return folder / "capture", folder / "log.jsonl", [json.loads(line) for line in (folder / "log.jsonl").open()]


def moment(request, hours=0):
    return datetime.fromtimestamp(request["time"], timezone(timedelta(hours=hours)))


def table(requests, spell, header="time,duration_ms,request_id,method,path,status", separator=",", decimal="."):
    rows = [
        [spell(one), str(one["duration_ms"]).replace(".", decimal), one["request_id"], "POST", one["path"], "200"]
        for one in requests
    ]
    return [separator.join(row) for row in [header.split(","), *rows]]


def test_growth_is_tied_to_a_label_and_marked_as_statistical(run):
    capture, log, requests = run
    assert Report(capture).one("leak")["label"] is None
    leak = json.loads(cli("report", capture, "--requests", log, "--json").stdout)["findings"][0]
    assert (leak["verdict"], leak["label"], leak["attribution"]) == ("leak", LABEL, "statistical")
    assert_measures(leak, "bytes_per_request", 8056, 0.12)
    assert leak["requests"] and set(leak["requests"]) <= {
        one["request_id"] for one in requests if "predict" in one["path"]
    }


FORMS = {
    "iso": lambda log: table(log, lambda one: moment(one).isoformat()),
    "zone": lambda log: table(log, lambda one: moment(one, 5.5).isoformat(" ")),
    "milliseconds": lambda log: table(log, lambda one: str(round(one["time"] * 1000))),
    "headers": lambda log: table(
        log, lambda one: str(one["time"]), "Timestamp,Latency (ms),Request ID,METHOD,URL,Status Code"
    ),
    "tabs": lambda log: table(log, lambda one: moment(one).strftime("%m/%d/%Y %I:%M:%S.%f %p"), separator="\t"),
    "european": lambda log: table(
        log, lambda one: moment(one).strftime("%d.%m.%Y %H:%M:%S,%f"), separator=";", decimal=","
    ),
    "title": lambda log: [
        "Requests, all",
        "",
        *(f"{line}\r\n" for line in table(log, lambda one: str(one["time"]))),
        ",,,,,",
    ],
    "array": lambda log: [json.dumps(log, indent=2)],
    "newest first": lambda log: table(log[::-1], lambda one: str(one["time"])),
}


@pytest.mark.parametrize(
    ("form", "encoding"), [*((form, "utf-8") for form in FORMS), ("iso", "utf-8-sig"), ("iso", "utf-16")]
)
def test_each_spelling_gives_the_same_requests(run, tmp_path, form, encoding):
    capture, log, requests = run
    (tmp_path / "log").write_text("\n".join(FORMS[form](requests)), encoding)
    clean, saved = (
        np.sort(Report(capture, one).capture.outside_requests, order="ended") for one in (log, tmp_path / "log")
    )
    assert len(saved) == len(requests)
    for field in ("id", "label", "outcome"):
        assert (saved[field] == clean[field]).all()
    for field in ("began", "ended"):
        assert np.allclose(saved[field], clean[field], atol=0.001)


def test_an_access_log_with_whole_seconds(run, tmp_path):
    capture, _, requests = run
    lines = [
        f'127.0.0.1 - - [{moment(one, -8):%d/%b/%Y:%H:%M:%S %z}] "POST {one["path"]}?x=1 HTTP/1.1" 200 5'
        for one in requests
    ]
    (tmp_path / "log").write_text("\n".join(lines))
    report = Report(capture, tmp_path / "log")
    assert report.analysis.requests_by_label[LABEL] == sum("predict" in one["path"] for one in requests)
    leak = report.one("leak")
    assert leak["attribution"] == "statistical" and leak["label"] in (LABEL, None) and not leak["requests"]


def test_a_log_from_another_zone_says_so_until_the_zone_is_given(run, tmp_path):
    capture, _, requests = run
    (tmp_path / "log").write_text("\n".join(table(requests, lambda one: f"{moment(one, 9):%Y-%m-%d %H:%M:%S.%f}")))
    done = cli("report", capture, "--requests", tmp_path / "log", env={"TZ": "UTC"})
    assert_refused(done, "does not overlap", "9 h later", "time zone")
    assert LABEL in cli("report", capture, "--requests", tmp_path / "log", env={"TZ": "JST-9"}).stdout


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no column of times"),
        ("id,path\n1,/a", "no column of times"),
        ("time,path\n", "no requests"),
        ("time,path\nsoon,/a", "cannot be read"),
        (f"time,path\n{time.time() - 9e6},/a", "does not overlap"),
    ],
    ids=range(5),
)
def test_a_log_that_cannot_be_used_names_the_cause(run, tmp_path, content, cause):
    (tmp_path / "log").write_text(content)
    with pytest.raises(LeakblameError, match=cause):
        Report(run[0], tmp_path / "log")
