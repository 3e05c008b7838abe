"""The last moment of a killed process. The capture is real; a stand-in for the cgroup is written into its journal."""

import json
import shutil

import pytest
from leakblame.capture.format import journal
from support.harness import MIB, Report, line_of, python, record

LIMIT = 96 * MIB  # a little under what is sampled, since a sample and a cgroup never quite agree
pytestmark = pytest.mark.xdist_group("killed")


@pytest.fixture(scope="module")
def killed(tmp_path_factory):
    return record(tmp_path_factory.mktemp("killed") / "capture", python("filling_late.py"), status=137)


def cgroup(use, kills):
    counts = {"oom_kills": kills, "ooms": kills, "high": None, "throttles": 0}
    return {"limit": LIMIT, "use": use, "peak": LIMIT, "page_cache": 0, "shared": 0, "kernel": 0, **counts}


def as_an_oom_kill(report, folder, is_stalled):
    """No snapshot comes once the block is being filled. If the recorder `is_stalled`, as near a limit, its one sample
    since then is stamped after the death."""
    filling, entries = int(report.done.stdout), list(journal.read(report.folder))
    ends = [entry for entry in entries if entry["type"] == "ended"]
    last = [entry for entry in entries if entry["type"] == "sample" and entry["processes"]][-1]
    died = max(entry["time"] for entry in ends)
    last["time"] = died + 500_000_000 if is_stalled else last["time"]
    entries = [*(entry for entry in entries if entry["time"] < filling), last]
    for entry in entries:
        if entry["type"] == "sample":
            entry["cgroup"] = cgroup(LIMIT if entry is last else 16 * MIB, kills=entry["time"] > died)
    after = last | {"time": died + 600_000_000, "processes": [], "cgroup": cgroup(MIB, kills=1)}
    shutil.copytree(report.folder, folder)
    (folder / journal.NAME).write_text("".join(json.dumps(entry) + "\n" for entry in [*entries, *ends, after]))
    return Report(folder)


@pytest.mark.parametrize("is_stalled", [False, True])
def test_a_block_that_was_filled_since_it_was_measured_counts_once(killed, tmp_path, is_stalled):
    limit = as_an_oom_kill(killed, tmp_path / "capture", is_stalled).one("limit")
    assert 256 * MIB < limit["facts"]["least_limit_bytes"] <= 336 * MIB


def test_a_sample_that_is_stamped_after_a_death_is_no_second_peak(killed, tmp_path):
    peaks = as_an_oom_kill(killed, tmp_path / "capture", is_stalled=True).json["peaks"]
    (peak,) = [one for one in peaks if one["bytes"] > 64 * MIB]
    assert (peak["ran_out"], peak["bytes"]) == (True, LIMIT)
    assert peak["sites"][0]["site"]["line"] == line_of("filling_late.py", "block")
