"""`check`, and reports of several replicas."""

import json

import pytest
from leakblame.analyze.compare.known import matches
from support.harness import assert_refused, cli, python


def test_replicas_are_merged_and_the_leaky_ones_named(record, leaky, healthy):
    def merged(*reports):
        findings = json.loads(cli("report", *(one.folder for one in reports), "--json").stdout)["findings"]
        (leak,) = [one for one in findings if one["verdict"] == "leak"]
        return leak["bytes"], leak["bytes_per_request"], leak["details"][0]

    assert merged(leaky, healthy) == (300_000, 400, f"In 1 of 2 replicas ({leaky.folder}).")
    size, rate, where = merged(leaky, record(python("service.py", 2000), "--exact"))
    assert (size, rate) == (600_000, 400) and where.startswith("In all 2 replicas")


@pytest.mark.parametrize(
    ("pattern", "status"),
    [("service.py", 0), ("POST /embed", 0), ("*/serv*.py:*", 0), ("other.py", 1), ("GET *", 1), ("[a-z]", 1)],
)
def test_check_leaves_out_what_it_is_told_to_ignore_and_lists_it(leaky, pattern, status):
    done = cli("check", leaky.folder, "--ignore", pattern)
    assert done.returncode == status
    assert ("KNOWN LEAK  400 B per request" in done.stdout, "matched nothing" in done.stdout) == (not status, status)


def test_a_pattern_is_a_holder_or_a_whole_line_number(leaky):
    (leak,) = [one for one in leaky.analysis.findings if one.verdict == "leak"]
    assert matches(leak.held_by.path, leak) and matches(f"service.py:{leak.site.line}", leak)
    assert not matches(f"service.py:{leak.site.line // 10}", leak)
    assert_refused(cli("check", leaky.folder, "--ignore", ""), "empty")
