"""Each known cause is recognised in the real library, and its advice is applied."""

import sys

import pytest
from leakblame.analyze.known_causes import BY_NAME
from leakblame.report.sentences.known_causes import ADVICE
from leakblame.sizes import format_size
from support import environments
from support.harness import MIB, Report, cli, line_of, python, run_command, started

FINE = "--sample", "16K"
KEPT = "libraries_holding.KEPT[…]"


@pytest.fixture
def run(record):
    def run(*words, server=None, library=None, env=None):
        interpreter = environments.server(server) if server else sys.executable
        path = {"PYTHONPATH": environments.library(library)} if library else {}
        return record(python("libraries_holding.py", *words, interpreter=interpreter), *FINE, env=path | (env or {}))

    return run


def with_cause(report, name):
    return [one for one in report.json["findings"] if one["facts"].get("known_cause") == name]


def growth(report):
    return sum(one["bytes"] for one in report.all("leak") + report.all("retention"))


def assert_cured(report, name, by):
    """What is still kept is a twentieth at most."""
    (finding,) = with_cause(report, name)
    freed = finding["verdict"] == "leak" and (finding["held_by"] or {}).get("freed_bytes")
    assert finding["advice"] == (f"Letting go would free {format_size(freed)}. " if freed else "") + ADVICE[name]
    assert not with_cause(by, name) and growth(by) < finding["bytes"] / 20, repr(by)
    return finding


def test_every_cause_has_advice():
    assert set(ADVICE) == set(BY_NAME)


@pytest.mark.parametrize(
    ("name", "cause"), [("in_saved_exceptions", "kept-traceback"), ("in_one_exception", "reraised-exception")]
)
def test_tracebacks(record, name, cause):
    assert_cured(record(python("holding.py", name), *FINE), cause, by=record(python("holding.py", name, "fixed")))


def test_names_that_python_3_12_6_interns(record):
    old, new = (
        python("structures.py", "in_interned_names", interpreter=environments.python(one)) for one in ("3.12.6", "3.12")
    )
    report = record(old, *FINE)
    for cured in ([*old, "fixed"], new):
        assert_cured(report, "interned-strings", by=record(cured, *FINE))


def test_a_view_of_a_large_array(run):
    assert assert_cured(run("view"), "array-view", by=run("view", "fixed"))["held_by"]["path"] == KEPT
    whole = run("arrays").one("leak")
    assert whole["held_by"]["path"] == KEPT and "known_cause" not in whole["facts"]


def test_an_autograd_graph(run):
    kept, fixed, summed, plain = (
        run(*words, server="torchserve") for words in (["graph"], ["graph", "fixed"], ["summed_graph"], ["tensors"])
    )
    assert assert_cured(kept, "autograd-graph", by=fixed)["held_by"]["path"] == KEPT
    assert with_cause(summed, "autograd-graph")[0]["held_by"]["path"] == "libraries_holding.total"
    assert plain.one("leak")["held_by"]["path"] == KEPT and not with_cause(plain, "autograd-graph")


def test_segments_from_a_worker_are_blamed_on_the_process_that_keeps_them(run):
    report = run("batches", server="torchserve")
    leak = report.one("leak")
    assert (leak["kind"], leak["pid"], leak["held_by"]["path"]) == ("shm", report.capture.watched.command_pid, KEPT)
    assert leak["site"]["line"] == line_of("libraries_holding.py", "batch")
    assert leak["advice"].endswith(ADVICE["torch-shared-cache"]) and leak["facts"]["also_kept"]["heap"]
    assert not run("batches", "fixed", server="torchserve").all("leak", kind="shm")


def test_onednn(run):
    setting = {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": 0, "LRU_CACHE_CAPACITY": 1}
    report, fixed = (run("convolutions", server="torchserve", env=env) for env in (None, setting))
    report.assert_none("leak")
    cache = next(one for one in with_cause(report, "onednn-cache") if one["verdict"] != "retention")
    assert not with_cause(fixed, "onednn-cache") and cache["reason"] == "limited"


def test_metric_labels(run):
    report, fixed = (run("metric_labels", *more, library="prometheus-client==0.27.0") for more in ([], ["fixed"]))
    assert assert_cured(report, "metric-labels", by=fixed) == report.one("leak")


@pytest.mark.needs("matplotlib")
def test_pyplots_figures(run):
    report, fixed = (run("figures", *more, env={"MPLBACKEND": "agg"}) for more in ([], ["fixed"]))
    assert assert_cured(report, "pyplot-figures", by=fixed) == report.one("leak")


@pytest.mark.needs("matplotlib")
def test_growth_within_one_figure_is_not_blamed_on_unclosed_figures(run):
    report = run("one_figure", env={"MPLBACKEND": "agg"})
    assert "Gcf.figs[" in report.one("leak")["held_by"]["path"] and not with_cause(report, "pyplot-figures")


def test_a_cachetools_cache_that_is_filling(run):
    report = run("limited_cache", library="cachetools==6.2.0")
    report.assert_none("leak")
    assert report.one("bounded", reason="limited")["facts"]["full_bytes"] == pytest.approx(5000 * 100_000, rel=0.3)


@pytest.mark.needs("onnx", "onnxruntime")
def test_onnxruntimes_arena(run):
    assert assert_cured(run("arena"), "onnxruntime-arena", by=run("arena", "fixed"))["bytes"] > 32 * MIB


@pytest.mark.needs("pyarrow")
def test_arrows_allocator(run, folders):
    def after_a_walk(*words, env=None):
        command = run_command(folder := next(folders), python("libraries_holding.py", "arrow_pool", *words))
        with started(command, env, stdin=-1, stdout=-1) as server:
            server.stdout.readline()
            assert not cli("holders", folder).stderr
            server.terminate()
            server.wait(60)
        return Report(folder)

    system = {"ARROW_DEFAULT_MEMORY_POOL": "system", "MALLOC_MMAP_THRESHOLD_": 131072}
    pooled = after_a_walk()
    assert assert_cured(pooled, "arrow-allocator", by=after_a_walk(env=system))["verdict"] == "retention"
    assert pooled.json["footprint"][0]["path"] == "<arrow-allocator>"
    after_a_walk("used").assert_none("retention")
    leak = run("arrow_buffers", env=system).one("leak")
    assert leak["held_by"]["path"] == KEPT and leak["bytes_per_request"] == pytest.approx(200_000, rel=0.25)


@pytest.mark.heavy
def test_polars_allocator(run):
    polars, setting = {"library": "polars==1.23.0"}, {"_RJEM_MALLOC_CONF": "muzzy_decay_ms:0,dirty_decay_ms:0"}
    report, fixed = run("polars_pool", **polars), run("polars_pool", **polars, env=setting)
    assert report.one("retention")["facts"]["known_cause"] == "polars-allocator"
    assert fixed.json["accounting"]["parts"]["mmap"] < report.json["accounting"]["parts"]["mmap"] / 2
    fixed.assert_none("retention")
    run("polars_pool", "used", **polars).assert_none("retention")


@pytest.mark.heavy
def test_spacys_vocabulary(record):
    spacy = environments.with_packages(["spacy==3.8.7", "numpy==2.2.6", "click"], "3.11")
    command = python("libraries_holding.py", "new_words", interpreter=spacy)
    report = record(command, *FINE)
    assert assert_cured(report, "spacy-vocabulary", by=record([*command, "fixed"], *FINE)) == report.one("leak")


@pytest.mark.heavy
def test_jax(run):
    report = run("shapes", server="jax")
    leak = assert_cured(report, "jax-caches", by=run("shapes", "fixed", server="jax"))
    assert leak == report.one("leak") and leak["site"]["line"] == line_of("libraries_holding.py", "jit")
