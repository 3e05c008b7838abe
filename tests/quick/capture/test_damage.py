"""Captures that were written by another release."""

import json
import shutil
from pathlib import Path

import pytest
from leakblame.capture.format.layout import FORMAT
from support.harness import Report, assert_refused, cli

SAMPLES = Path(__file__).with_name("released")


@pytest.fixture
def sample(tmp_path):
    shutil.unpack_archive(SAMPLES / f"format-{FORMAT}.tar.xz", tmp_path / "sample")
    return tmp_path / "sample"


def test_a_newer_format_is_refused_by_name(sample):
    manifest = sample / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 99}))
    assert_refused(cli("report", sample), "format 99", "Upgrade")


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_capture_of_each_format_opens_whole(tmp_path, version):
    """Each is of targets/everything.c. They are never made again."""
    shutil.unpack_archive(SAMPLES / f"format-{version}.tar.xz", tmp_path)
    report = Report(tmp_path)
    leak = report.one("leak")
    assert (leak["label"], leak["outcome"], leak["bytes"], leak["requests"][0]) == (
        "embed",
        "error",
        100 * 4000,
        "req-0",
    )
    assert (leak["site"]["function"], leak["site"]["source"]) == ("serve", "kept[number] = malloc(4000);")
    assert report.one("worker-died")["facts"]["signal"] == 9 and report.one("orphan")["bytes"] == 1 << 20
    assert report.json["runs"][0]["requests"] == {"embed": 400} and not report.json["warnings"]
    assert report.json["accounting"]["charged_bytes"] > 1 << 20
