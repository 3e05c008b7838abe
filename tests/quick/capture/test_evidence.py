"""A file that was cut short is said to be damaged."""

import os
import shutil

import pytest
from leakblame.capture.format import chunks, header
from support.harness import Report, cli


@pytest.fixture
def copy(leaky, tmp_path):
    """A copy of a capture, and its process's file."""
    shutil.copytree(leaky.folder, tmp_path / "copy")
    return tmp_path / "copy", max(tmp_path.glob("copy/processes/*.lb"), key=lambda path: path.stat().st_size)


def ends_of_chunks(path):
    with open(path, "rb") as file:
        return [chunk.end for chunk in chunks.walk(file.fileno(), header.read(path).first_chunk)]


@pytest.mark.parametrize("is_padded", [False, True])
def test_a_file_that_has_lost_its_tail_is_damaged(copy, is_padded):
    folder, file = copy
    size, ends = file.stat().st_size, ends_of_chunks(file)
    for kept in (ends[-1] - 1000, ends[-2], ends[len(ends) // 2], header.BYTES, 1000):
        os.truncate(file, kept)
        os.truncate(file, size if is_padded else kept)
        assert "damaged" in Report(folder).blind_spots(), kept
    done = cli("check", folder)
    assert done.returncode == 3 and "damaged" in done.stdout + done.stderr


def test_a_file_that_has_lost_only_its_spare_end_is_whole(copy):
    folder, file = copy
    os.truncate(file, ends_of_chunks(file)[-1] + chunks.HEAD_BYTES)
    assert Report(folder).one("leak") and not Report(folder).blind_spots()


def test_damaged_counts_of_folded_processes_get_a_warning(copy):
    folder, _ = copy
    assert not Report(folder).warns("folded.json")
    (folder / "folded.json").write_text('{"programs": [')
    assert Report(folder).warns("folded.json is damaged")
