"""The shim's fast paths give what the plain ones would."""

import numpy as np
import pytest
from support import environments
from support.harness import build, python


def stacks_by_size(report, sizes):
    rows = report.capture.rows
    return [set(rows["stack"][rows["size"] == size].tolist()) for size in sizes]


@pytest.mark.parametrize("flags", [(), ("-O2", "-fomit-frame-pointer"), ("-O2", "-DPADDED")])
def test_stacks_that_start_alike_are_told_apart(record, flags):
    found = stacks_by_size(record([build("paths.c", *flags)], "--exact"), range(1000, 1064))
    assert {len(stacks) for stacks in found} == {1} and len(set.union(*found)) == 64


@pytest.mark.parametrize("version", ["3.9", "3.11", "3.14"])
def test_code_at_a_reused_address_has_its_own_file(record, version):
    capture = record(python("made_code.py", interpreter=environments.python(version)), "--exact").capture
    rows = capture.rows[(capture.rows["size"] >= 70_000) & (capture.rows["size"] < 72_100)]
    made = [
        (int(size) // 1000 - 70, frame.file)
        for size, stack in rows[["size", "stack"]]
        for frame in capture.stacks.path(stack)
        if frame.file.startswith("made-")
    ]
    assert len(made) == 300 and set(made) == {(kind, f"made-{kind}.py") for kind in range(3)}


@pytest.mark.parametrize("version", ["3.9", "3.15", "3.14t"])
def test_odd_asgi_scopes_are_marked_and_nothing_of_them_is_kept(record, version):
    report = record(python("exchanges.py", interpreter=environments.python(version)), "--sample", "4K")
    assert abs(float(report.done.stdout)) < 0.5
    labels = {"/own": 1, "/traced": 1, "/short": 1, "(unmatched)": 1, "/{id}": 3}
    assert report.json["runs"][0]["requests"] == {f"GET {label}": 1501 * count for label, count in labels.items()}
    if not version.endswith("t"):  # whose blocks are tied to no request
        requests = report.capture.requests
        first = requests[np.argsort(requests["began"])[:7]]
        assert first["id"].tolist() == [b"own", b"a" * 32, *[b""] * 5]
        assert first["outcome"].tolist() == [1, 1, 1, 2, 2, 2, 1]
