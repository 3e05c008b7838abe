"""The shim's list of CUDA calls, held against the toolkit's own headers by the compiler."""

import re
import subprocess

import pytest
from support.harness import ROOT, target

LISTED = (ROOT / "preload/cuda/cuda.h").read_text()


@pytest.mark.needs("nvcc")
def test_signatures_suffixes_and_cupti_numbers(tmp_path):
    driver = re.findall(r"X\((cu[A-Z]\w+), (\w+), (\d+)\)", LISTED)
    runtime = re.findall(r"X\((cuda\w+), (\w+)\)", LISTED)
    assert (len(driver), len(runtime)) == (34, 16)
    lines = [f"static_assert(CUPTI_DRIVER_TRACE_CBID_{name} == {number});" for name, _, number in driver]
    for name, action, *_ in driver + runtime:
        base = re.sub("_v2$|_ptsz$", "", name)
        lines.append(f"static_assert(fits({base}, {action}));")
        # The header turns a base name into the version in use today, which must be one of ours.
        known = " || ".join(
            f'named(TEXT({base}), "{other}")' for other, *_ in driver + runtime if other.startswith(base)
        )
        lines.append(f"static_assert({known});")
    (tmp_path / "listed.h").write_text("\n".join(lines))
    for stream in ("legacy", "per-thread"):
        options = [f"-I{tmp_path}", f"--default-stream={stream}", "-std=c++17", "-c", "-o", tmp_path / "object"]
        done = subprocess.run(["nvcc", *options, target("signatures.cpp")], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
