"""A host that runs out of memory, a sidecar and memory.high, on a real kernel."""

import pytest
from support import guest
from support.harness import LAUNCHER, MIB, Report, build, cli, target

pytestmark = [pytest.mark.xdist_group("cgroups"), pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guest")
    env = {"GROWER": build("grower.c"), "LEAKBLAME": LAUNCHER}
    printed = guest.run(folder, [f"sh {target('cgroups.sh')}"], env, mebibytes=512)
    assert (folder / "under").exists(), printed
    return folder


def test_a_kill_by_the_hosts_oom_killer_is_not_blamed_on_the_limit(folder):
    limit = Report(folder / "host").one("limit")
    assert "killed when the host ran out of memory" in limit["summary"]
    assert "Its own 8.0 GiB limit was not reached" in " ".join(limit["details"])
    assert (limit["facts"]["at_own_limit"], limit["facts"]["least_limit_bytes"]) == (False, None)


def test_a_sidecar_sees_its_targets_limit_and_its_oom_kill(folder):
    report = Report(folder / "sidecar")
    assert "killed at its 64.0 MiB memory limit" in report.one("limit")["summary"]
    assert report.json["accounting"]["limit_bytes"] == 64 * MIB


def test_a_server_that_is_held_back_at_memory_high(folder):
    report = Report(folder / "high")
    limit = report.one("limit")
    assert (limit["reason"], limit["facts"]["limit_bytes"]) == ("throttled", 100 * MIB)
    assert cli("check", report.folder).returncode == 1


def test_memory_high_is_named_and_is_no_finding_for_a_server_under_it(folder):
    report = Report(folder / "under")
    report.assert_none("limit")
    assert report.json["accounting"]["high_bytes"] == 100 * MIB
    assert "with memory.high at 100 MiB" in cli("report", report.folder).stdout
    assert "throttled (memory.high) at 100 MiB" in (folder / "doctor").read_text()
