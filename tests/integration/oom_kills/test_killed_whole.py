"""Under memory.oom.group and pids.max, in a guest: nothing of ours costs the server its life, or a task slot."""

import sys

import pytest
from support import guest
from support.harness import LEAKBLAME, Report, build, run_command

pytestmark = [pytest.mark.xdist_group("killed whole"), pytest.mark.timeout(900)]
TRACING = "/sys/kernel/tracing"
# This shell is the server. Once its neighbour has come to wait, it takes nearly all that the limit allows.
SQUEEZE = """
mkfifo /run/$0.pipe; mkdir /run/$0; "$@" 2> /run/out/$0.said &
until grep -q wait_for_partner /proc/$!/wchan; do kill -0 $! || exit; sleep 3; done
echo "$0 asks for $(cat /proc/$!/oom_score_adj)"
for step in $(seq 60); do head -c 4M /dev/zero >> /dev/shm/$0; done
echo "$0 survived"; wait $!; echo "$0 gave $?"
"""
FIRST_TO_BE_KILLED = """
open("/proc/self/oom_score_adj", "w").write("1000")
held = b"1" * (30 << 20)
open("/run/other.pipe")
"""


def squeezed(name, command):
    return guest.limited(name, "256M", ["sh", "-c", SQUEEZE, name, *command], whole=True) + f"; rm /dev/shm/{name}"


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    folder, server = tmp_path_factory.mktemp("guest"), [build("hungry.c"), "crowded"]

    def traced(name, whole=False):
        run = guest.limited(name, "320M", run_command(f"/run/{name}", server), whole)
        return f": > {TRACING}/trace; {run}; cat {TRACING}/trace > /run/out/{name}.trace"

    confined = ["sh", "-c", 'echo 20 > /sys/fs/cgroup/slots/pids.max; exec "$@"', "sh"]
    lines = [
        "echo +pids > /sys/fs/cgroup/cgroup.subtree_control",
        f"mount -t tracefs tracing {TRACING}; echo 1 > {TRACING}/events/oom/oom_score_adj_update/enable",
        traced("whole", whole=True),
        traced("apart"),
        guest.limited("slots", "320M", [*confined, *run_command("/run/slots", server)]),
        squeezed("reader", [*LEAKBLAME, "export", "/run/whole", "--format", "folded", "-o", "/run/reader.pipe"]),
        squeezed("other", [sys.executable, "-c", FIRST_TO_BE_KILLED]),
    ]
    return folder, guest.run(folder, lines)


def test_a_copy_asks_to_be_killed_first_only_where_it_would_die_alone(ran):
    folder, printed = ran
    for name in ("whole", "apart"):
        assert Report(folder / name).one("leak")["held_by"]["status"] == "lost", printed
    assert "oom_score_adj" not in (folder / "whole.trace").read_text()
    assert "comm=leakblame-look oom_score_adj=1000" in (folder / "apart.trace").read_text()


def test_a_reader_leaves_when_the_server_needs_its_memory(ran):
    folder, printed = ran
    assert all(line in printed for line in ("reader asks for 0", "reader survived", "reader gave 2")), printed
    assert "So as not to cause an OOM kill" in (folder / "reader.said").read_text()
    assert "other asks for 1000" in printed and "other survived" not in printed


def test_no_walk_is_made_near_pids_max(ran):
    report = Report(ran[0] / "slots")
    assert report.one("leak")["held_by"]["reason"] == "few-tasks" and not list(report.folder.rglob("*.look*"))
