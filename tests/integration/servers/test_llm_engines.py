"""The real vLLM and SGLang, on a CPU."""

import pytest
from support import llm
from support.harness import MIB, Report, assert_measures, attached, line_of

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(1200), pytest.mark.xdist_group("engines")]
PLANTED = {
    "api": ("stream", "POST /v1/completions", None, 300_000),
    "engine": ("abort", "POST /v1/completions", "aborted", 400_000),
    "worker": ("chat", "POST /v1/chat/completions", None, 500_000),
}
ENGINES = {
    "vllm": ("vllm_plugin.py", {"engine": "VLLM::EngineCore", "worker": "VLLM::Worker"}),
    "sglang": ("sglang_planted.py", {"engine": "sglang::scheduler", "worker": "sglang::detokenizer"}),
}


def leaks_but_for_vllms_own(report):
    """A busy vLLM really does grow in libzmq, with or without leakblame: see docs/servers/vllm.md."""
    own = [one for one in report.all("leak", label=None) if "/libzmq" in one["site"]["file"] and one["bytes"] < 2 * MIB]
    return [one for one in report.all("leak") if one not in own]


@pytest.mark.parametrize("mode", ["run", "attach"])
@pytest.mark.parametrize("engine", ENGINES)
def test_a_leak_in_each_process_gets_its_line_label_outcome_and_ids(tmp_path, engine, mode):
    (source, titles), folder = ENGINES[engine], tmp_path / "capture"
    with llm.engine(engine, tmp_path, mode == "run" and folder, planted=True) as (port, server):
        if mode == "run":
            ids = llm.load(port, 1000)
        else:
            llm.load(port, 50)
            with attached(server.pid, folder, "--tree"):
                ids = llm.load(port, 1000)
    report = Report(folder)
    found = leaks_but_for_vllms_own(report) if engine == "vllm" else report.all("leak")
    leaks = {one["site"]["line"]: one for one in found}
    assert set(leaks) == {line_of(source, place) for place in PLANTED}, report
    unseen = 16 * (mode == "attach")  # an idle Python takes its adapters in as the first requests come
    counted = report.json["runs"][0]["requests"]
    assert counted["POST /v1/completions"] + counted["POST /v1/chat/completions"] in range(1000 - unseen, 1001)
    names = {one.pid: one.name for one in report.capture.processes}
    for place, (kind, label, outcome, size) in PLANTED.items():
        leak, guilty = leaks[line_of(source, place)], {id for id in ids if id.startswith(kind)}
        assert (leak["label"], leak["outcome"]) == (label, outcome)
        assert place == "api" or names[leak["pid"]] == titles[place]
        assert len(leak["requests"]) >= 20
        assert len(set(leak["requests"]) - guilty) <= len(leak["requests"]) / 20, leak["requests"]
        assert_measures(leak, "bytes_per_request", size * len(guilty) / counted[label], 0.2)
    assert not report.warns("adapter")


def stock(engine, scratch):
    with llm.engine(engine, scratch, scratch / "capture") as (port, _):
        llm.load(port, 2000)
    return Report(scratch / "capture")


def test_stock_vllm_has_no_other_leak_and_onednns_cache_is_named(tmp_path):
    report = stock("vllm", tmp_path)
    assert not leaks_but_for_vllms_own(report), report
    report.assert_none("retention", "orphan", "limit", "worker-died")
    assert any("ONEDNN_PRIMITIVE_CACHE_CAPACITY" in one["advice"] for one in report.all("bounded")), report


def test_stock_sglang_has_no_leak_but_does_leave_a_segment(tmp_path):
    report = stock("sglang", tmp_path)
    report.assert_none("leak", "retention", "limit", "worker-died")
    assert any("sglang_loads" in one["summary"] for one in report.all("orphan"))
