"""The recorder's own children are never taken for the server's."""

import os

import pytest
from leakblame.linux import procfs
from leakblame.record.watching.process_tree import Tree
from support.harness import started


@pytest.mark.parametrize("reading", ["pids", "stat"])
def test_a_helper_that_is_dismissed_during_a_refresh_is_not_a_member(monkeypatch, reading):
    tree, read = Tree(os.getpid()), getattr(procfs, reading)
    with started(["sleep", "60"]) as server, started(["sleep", "60"]) as helper:
        tree.helpers.add(helper.pid)

        def read_and_dismiss(*pid):
            found = read(*pid)
            if pid in ((), (helper.pid,)):
                helper.kill()
                helper.wait()
                tree.helpers.discard(helper.pid)
            return found

        with monkeypatch.context() as patch:
            patch.setattr(procfs, reading, read_and_dismiss)
            joined = tree.refresh().keys() | tree.members.keys()
    assert server.pid in joined and helper.pid not in joined
