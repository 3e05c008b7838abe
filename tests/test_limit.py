"""Real OOM kills at a 128 MiB cgroup v2 limit."""

import guest
import pytest
from harness import MIB, Report, build, functions, run_command

pytestmark = [pytest.mark.xdist_group("guest"), pytest.mark.timeout(600)]
CASES = {
    "start-up": False,
    "leak": False,
    "request": False,
    "modest": False,
    "whole-start-up": True,
    "whole-leak": True,
}


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    folder, program = tmp_path_factory.mktemp("guest"), build("hungry.c")
    lines = [
        guest.limited(name, "128M", run_command(f"/run/{name}", [program, name.removeprefix("whole-")]), whole)
        for name, whole in CASES.items()
    ]
    printed = guest.run(folder, lines)
    assert all((folder / name).exists() for name in CASES), printed
    return {name: Report(folder / name) for name in CASES}


@pytest.mark.parametrize("name", ["start-up", "whole-start-up"])
def test_a_limit_too_low_to_start(reports, name):
    limit = reports[name].one("limit")
    assert (limit["reason"], limit["bytes"], limit["facts"]["limit_bytes"]) == ("start-up", 256 * MIB, 128 * MIB)
    assert functions(limit) == ["main", "take"]
    assert 256 * MIB < limit["facts"]["least_limit_bytes"] <= 384 * MIB
    assert ("recorder was killed too" in " ".join(limit["details"])) == CASES[name]


@pytest.mark.parametrize("name", ["leak", "whole-leak"])
def test_a_leak_that_reached_the_limit(reports, name):
    assert reports[name].one("limit")["reason"] == "leak"
    assert reports[name].one("leak")["bytes_per_request"] == pytest.approx(MIB, rel=0.05)


def test_one_huge_request(reports):
    limit = reports["request"].one("limit")
    assert (limit["reason"], limit["requests"], limit["bytes"]) == ("request", ["req-100"], 200 * MIB)
    reports["request"].assert_none("leak")


def test_a_server_that_fits_is_accounted_for_by_its_cgroup(reports):
    report = reports["modest"]
    report.assert_healthy()
    report.assert_explained()
    assert (report.json["accounting"]["source"], report.json["accounting"]["limit_bytes"]) == ("cgroup", 128 * MIB)
