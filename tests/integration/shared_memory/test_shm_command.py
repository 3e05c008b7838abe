"""`leakblame shm`, on a folder of its own."""

import contextlib
import json
import os
import subprocess
from pathlib import Path

import pytest
from support.harness import LEAKBLAME, assert_refused, cli, python, started

OWN_PIDS = ["unshare", "--pid", "--fork", "--mount-proc"]
WITHOUT_ROOTS_POWERS = ["setpriv", "--bounding-set=-lease,-sys_ptrace", "--inh-caps=-all"]


@pytest.fixture
def folder(shm_name):
    folder = Path("/dev/shm", shm_name)
    folder.mkdir()
    for name in ("open", "map", "left-a", "left-b"):
        (folder / name).write_bytes(b"x" * 8192)
    with contextlib.ExitStack() as holders:
        for how in ("open", "map"):
            holder = holders.enter_context(started(python("holder.py", how, folder / how), stdin=-1, stdout=-1))
            holder.stdout.readline()
        yield folder


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_it_lists_holders_and_orphans(folder):
    listed = {entry["name"]: entry for entry in json.loads(cli("shm", "--dir", folder, "--json").stdout)}
    assert {name: (entry["bytes"], len(entry["holders"]), entry["orphan"]) for name, entry in listed.items()} == {
        "open": (8192, 1, False),
        "map": (8192, 1, False),
        "left-a": (8192, 0, True),
        "left-b": (8192, 0, True),
    }


def test_cleaning_spares_the_young_the_held_and_the_unmatched(folder, tmp_path):
    (tmp_path / "precious").write_text("x")
    (folder / "link").symlink_to(tmp_path / "precious")
    for options in (["--min-age", "60"], ["--min-age", "0", "--dry-run"]):
        assert cli("shm", "--dir", folder, "--clean", *options).returncode == 0
        assert len(names(folder)) == 5
    cli("shm", "--dir", folder, "--clean", "--min-age", "0", "--name", "*-a")
    assert names(folder) == ["left-b", "link", "map", "open"]
    cli("shm", "--dir", folder, "--clean", "--min-age", "0", "--force")
    assert names(folder) == ["link", "map", "open"] and (tmp_path / "precious").exists()


@pytest.mark.root
def test_holders_in_another_pid_namespace_are_not_missed(folder):
    subprocess.run([*OWN_PIDS, *LEAKBLAME, "shm", "--dir", folder, "--clean", "--min-age", "0"], check=True)
    assert names(folder) == ["map", "open"]


@pytest.mark.root
def test_when_a_holder_could_be_hidden_nothing_goes_without_force(folder):
    for path in folder.iterdir():
        os.chown(path, 65534, -1)
    command = [*OWN_PIDS, *WITHOUT_ROOTS_POWERS, *LEAKBLAME, "shm", "--dir", folder, "--clean", "--min-age", "0"]
    assert_refused(subprocess.run(command, capture_output=True, text=True), "another PID namespace", "--force")
    assert len(names(folder)) == 4
    subprocess.run([*command, "--force", "--name", "left-*"], check=True)
    assert names(folder) == ["map", "open"]


def test_a_missing_folder_gets_one_line(tmp_path):
    assert_refused(cli("shm", "--dir", tmp_path / "missing"), "--dir")
