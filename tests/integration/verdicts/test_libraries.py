"""Real leaks in released libraries, beside the releases that fixed them."""

import pytest
from support import environments
from support.harness import assert_measures, line_of, python


@pytest.fixture
def run(record):
    def run(release, name, *words):
        command = python("library_leaks.py", name, *words, interpreter=environments.python("3.11"))
        return record(command, env={"PYTHONPATH": environments.library(release)})

    return run


def test_numpy_eye(run):
    leak = run("numpy==2.4.0", "numpy_eye", 20_000).one("leak")
    assert leak["site"]["line"] == line_of("library_leaks.py", "eye")
    assert any(
        "iter_" in frame["function"] for frame in leak["stack"] if "_multiarray_umath" in (frame["module"] or "")
    )
    assert leak["held_by"]["package"].endswith(".so of numpy 2.4.0")
    assert_measures(leak, "bytes_per_request", 2768, 0.1)
    run("numpy==2.4.1", "numpy_eye", 20_000).assert_healthy()


def test_a_tokenizers_cache_that_is_filling_is_named_and_its_advice_works(run):
    report, fixed = (run("tokenizers==0.21.0", "tokenizers_words", 4000, *more) for more in ([], ["fixed"]))
    report.assert_none("leak")
    assert "_resize_cache(0)" in report.one("bounded", reason="limited")["advice"]
    assert not fixed.all("bounded", reason="limited") + fixed.all("leak")


def test_ujson_leaks_only_when_the_write_fails(run):
    leak = run("ujson==5.12.0", "ujson_dump", 20_000).one("leak")
    assert leak["outcome"] == "error"
    assert all(int(id.removeprefix("req-")) % 4 == 0 for id in leak["requests"])
    assert_measures(leak, "bytes_per_request", 20_053 / 4, 0.1)  # the str that holds the JSON text
    run("ujson==5.12.1", "ujson_dump", 20_000).assert_healthy()


def test_the_tokenizers_cache_is_bounded(run):
    report = run("tokenizers==0.20.3", "tokenizers_cache", 30_000)
    report.assert_none("leak")
    cache = report.all("bounded", reason="filled")[0]
    assert cache["bytes"] == pytest.approx(10_000 * 10_599, rel=0.2)
    assert any("tokenizers::models::bpe" in frame["function"] for frame in cache["stack"])
    fixed = run("tokenizers==0.21.0", "tokenizers_cache", 30_000)
    fixed.assert_healthy()
    assert not fixed.all("bounded", reason="filled")
