"""The roles that mappings are given, in real processes."""

import ctypes
import mmap
import os
import subprocess

import numpy as np
import pytest
from leakblame.analyze.tables.pages import Pages
from leakblame.capture.watched import PIECE
from leakblame.record.watching import resident_pages
from support.harness import MIB, build, python, started


def test_what_an_arena_gains_after_a_fork_is_mallocs(tmp_path):
    with started(python("inherited_arena.py"), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as one:
        pieces = resident_pages.measure(int(one.stdout.readline()), str(tmp_path))["pieces"]
    assert sum(size for role, _, _, size, _ in pieces if role == "malloc") > 38 * MIB


def test_a_full_block_is_told_from_the_sparse_ones_beside_it(tmp_path):
    with mmap.mmap(-1, 128 * MIB, mmap.MAP_PRIVATE) as merged:
        merged.madvise(mmap.MADV_NOHUGEPAGE)
        merged.write(bytes(64 * MIB))
        for at in range(64 * MIB, 128 * MIB, 64 * mmap.PAGESIZE):
            merged[at] = 1
        start = ctypes.addressof(ctypes.c_char.from_buffer(merged))
        pieces = resident_pages.measure(os.getpid(), str(tmp_path))["pieces"]
    pages = Pages(np.array(list(map(tuple, pieces)), PIECE))
    resident = pages.mapped(np.array([start, start + 64 * MIB]), np.full(2, 64 * MIB))
    assert resident == pytest.approx([64 * MIB, MIB], rel=0.05)


def test_a_mapping_that_grows_while_it_is_read_counts_once(tmp_path):
    with started([build("ever_longer_mapping.c")], stdout=subprocess.PIPE) as one:
        one.stdout.readline()
        assert {resident_pages.measure(one.pid, str(tmp_path))["anonymous"] // MIB for _ in range(100)} == {128}
