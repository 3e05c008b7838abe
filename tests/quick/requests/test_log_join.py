"""`report --requests` on a capture that has the log's IDs: what marks out the guilty requests."""

import functools
import json

import pytest
from leakblame import LeakblameError
from leakblame.capture.request_logs import join
from leakblame.capture.scope import Scope
from leakblame.report.sentences import overview
from support.harness import Report, cli, python, record

pytestmark = pytest.mark.xdist_group("log_join")
ACME_AND_MAX = [{"field": "tenant", "is": "acme"}, {"field": "pooling", "is": "max"}]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    @functools.cache
    def recorded(case):
        folder = tmp_path_factory.mktemp(case)
        record(folder / "capture", python("tenants.py", case, folder / "log"))
        return folder / "capture", folder / "log", [*map(json.loads, (folder / "log").read_text().splitlines())]

    return recorded


def saved(path, lines):
    path.write_text("".join(f"{line if isinstance(line, str) else json.dumps(line)}\n" for line in lines))
    return path


def without(rows, *names):
    return [{name: value for name, value in row.items() if name not in names} for row in rows]


def test_the_report_says_it_and_no_value_of_the_log_enters_the_capture(run):
    capture, log, _ = run("tenant")
    printed = cli("report", capture, "--requests", log, "--log-label", "Tenant", "--html", log.with_name("page")).stdout
    assert 'in POST /embed, only when tenant is "acme" and pooling is "max"' in printed
    assert "By tenant: acme 100%." in printed and "gave 2,000 requests" in printed
    assert not any(b"globex" in file.read_bytes() for file in capture.rglob("*") if file.is_file())
    assert "only when tenant is" in log.with_name("page").read_text()


@pytest.mark.parametrize("spell", [int, "{:.3E}".format, lambda number: f"{number:,}".replace(",", "\u202f")])
def test_a_threshold(run, tmp_path, spell):
    capture, _, rows = run("tokens")
    rows = [row | {"tokens": spell(row["tokens"])} if "tokens" in row else row for row in rows]
    leak = Report(capture, saved(tmp_path / "log", rows)).one("leak")
    assert leak["facts"]["when"] == [{"field": "tokens", "above": 4000}]
    assert leak["summary"].endswith("in POST /embed, when tokens is above 4,000")


@pytest.mark.parametrize("left_out", [(), ("path", "status"), ("time",)])
@pytest.mark.parametrize("case", ["all", "failures"])
def test_no_condition_repeats_the_label_or_the_outcome(run, tmp_path, case, left_out):
    capture, _, rows = run(case)
    leak = Report(capture, saved(tmp_path / "log", without(rows, *left_out))).one("leak")
    assert leak["facts"]["when"] == [] and leak["facts"]["log"]["guilty"] > 200


def test_what_changed_with_time_does_not_mark_out_the_requests_of_a_late_leak(run):
    assert Report(*run("late")[:2]).one("leak")["facts"]["when"] == []


def test_a_peak(run):
    peak = Report(*run("peak")[:2]).json["peaks"][0]
    assert (peak["when"], peak["log"]["guilty"]) == ([{"field": "pooling", "is": "cls"}], 7)
    assert peak["details"][0].endswith('That happens only when pooling is "cls".')


@pytest.mark.parametrize(
    ("name", "spelling"),
    [
        ("authorization", "Bearer {}"),
        ("hfToken", "{}"),
        ("client", "sk-proj-{}0123456789abcdef"),
        ("request", "POST /embed?api_key={} HTTP/1.1"),
        ("userPrompt", "{}"),
        ("input.value", "{}"),
        ("note", "{}'s own words \ud83d"),
        ("user", "{}@example.com"),
        ("headers", [["authorization", "{}"]]),
    ],
)
def test_credentials_and_what_a_client_wrote_are_compared_and_never_shown(run, tmp_path, name, spelling):
    capture, _, rows = run("tenant")
    rows = [row | {name: json.loads(json.dumps(spelling).replace("{}", row.get("tenant", "")))} for row in rows]
    rows = without(rows, "tenant", "prompt", *{"authorization"} - {name})
    report = Report(capture, saved(tmp_path / "log", rows))
    assert report.one("leak")["facts"]["when"][0]["is"] == "***" and "acme" not in json.dumps(report.json["findings"])


def test_a_field_on_which_a_requests_attempts_differ_is_left_out(run, tmp_path):
    capture, _, rows = run("tenant")
    retried = [row | {"device": "cpu"} for row in rows if row.get("tenant") == "acme"]
    log = saved(tmp_path / "log", [*(row | {"device": "gpu"} for row in rows), *retried])
    assert Report(capture, log).one("leak")["facts"]["when"] == ACME_AND_MAX


def test_a_log_of_mostly_other_times_is_sampled_within_the_captures(run, tmp_path, monkeypatch):
    capture, _, rows = run("tenant")
    monkeypatch.setattr(join, "_MOST_ROWS", 2000)
    earlier = [{"request_id": f"old-{at}", "time": rows[0]["time"] - 1e4} for at in range(30_000)]
    facts = Report(capture, saved(tmp_path / "log", earlier + rows)).one("leak")["facts"]
    assert facts["when"] == ACME_AND_MAX and facts["log"]["others"] > 1000


def console_span(row):
    stamp = f"2027-01-01T00:00:{row['time'] % 60:09.6f}Z"
    attributes = {"http.route": row["path"], "http.method": "POST", "http.status_code": row["status"]}
    span = {"name": "POST", "context": {"trace_id": f"0x{row['request_id']}"}, "kind": "SpanKind.SERVER"}
    span |= {"parent_id": None, "start_time": stamp, "end_time": stamp, "status": {"status_code": "UNSET"}}
    inner = span | {"kind": "SpanKind.INTERNAL", "parent_id": "0x1", "attributes": without([row], "time", "status")[0]}
    return "\n".join(json.dumps(one, indent=4) for one in (inner, span | {"attributes": attributes}))


def otlp_span(row):
    attributes = [{"key": name, "value": {"stringValue": str(row[name])}} for name in row.keys() - {"request_id"}]
    times = dict.fromkeys(("startTimeUnixNano", "endTimeUnixNano"), str(round(row["time"] * 1e9)))
    return {"traceId": row["request_id"], "name": row["path"], "kind": 2, "attributes": attributes, **times}


NAMES = "time", "request_id", "path", "status", "tenant", "pooling"
FORMS = {
    "csv": lambda rows: ["Export", ";".join(NAMES), *(";".join(str(row.get(n, "")) for n in NAMES) for row in rows)],
    "no times": lambda rows: [",".join(NAMES[1:]), *(",".join(str(row.get(n, "")) for n in NAMES[1:]) for row in rows)],
    "sorted by tenant": lambda rows: sorted(rows, key=lambda row: row.get("tenant", "")),
    "two lines each": lambda rows: [
        line for row in rows for line in (without([row], "status", "pooling")[0], without([row], "tenant", "prompt")[0])
    ],
    "among odd lines": lambda rows: [
        json.dumps({"log": "loading 10%\rloading 100%\n", "time": "2027-01-01T00:00:00Z"}),
        *("{", rows[0] | {"url": "/e?" + "query=" * 1200}, "{", "  'a': 1,", "  }"),
        *(row | {"limit": 1.7976931348623157e308} for row in rows[1:]),
    ],
    "one in four": lambda rows: rows[::4],
    "among many others": lambda rows: [
        one | {"request_id": one["request_id"] + "+" * at} for one in rows for at in range(8)
    ],
    "console spans": lambda rows: map(console_span, rows),
    "otlp": lambda rows: [{"resourceSpans": [{"scopeSpans": [{"spans": [*map(otlp_span, rows * 2)]}]}]}],
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_log_gives_the_same_conditions(run, tmp_path, form):
    capture, _, rows = run("tenant")
    report = Report(capture, saved(tmp_path / "log", FORMS[form](rows)))
    assert report.one("leak")["facts"]["when"] == ACME_AND_MAX
    assert sum(report.json["runs"][0]["requests"].values()) == 2000


def test_the_parameters_of_a_query_are_fields(run, tmp_path):
    capture, _, rows = run("tenant")
    line = '2027-01-01 00:00:00 "POST {path}?tenant={tenant}&pooling={pooling} HTTP/1.1" {status} id={request_id}'
    lines = [line.format_map({"tenant": "", "pooling": ""} | row) for row in rows]
    when = Report(capture, saved(tmp_path / "log", lines)).one("leak")["facts"]["when"]
    assert when == [one | {"field": f"query.{one['field']}"} for one in ACME_AND_MAX]


def test_a_log_label_that_cannot_be_used_is_never_passed_over_in_silence(run, tmp_path):
    capture, log, rows = run("tenant")
    with pytest.raises(LeakblameError, match="has no field 'customer'"):
        Report(capture, log, scope=Scope(log_label="customer"))
    others = saved(tmp_path / "others", [row | {"request_id": f"other-{at}"} for at, row in enumerate(rows)])
    assert Report(capture, others, scope=Scope(log_label="tenant")).warns("--log-label tenant is not applied")
    innocent = saved(tmp_path / "innocent", [row for row in rows if row.get("tenant") == "hooli"])
    (said,) = overview.log_lines(Report(capture, innocent, scope=Scope(log_label="tenant")).json)
    assert said.endswith("nothing is compared or grouped by tenant.")
