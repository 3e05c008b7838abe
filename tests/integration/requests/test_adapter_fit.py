"""An adapter changes nothing on a version that it does not know. The libraries here are stand-ins, a few lines long."""

import sys

import pytest
from quick.requests.test_adapter_fit import SGLANG, sglang, write
from support.harness import python, target


@pytest.mark.parametrize(
    ("method", "reason"),
    [
        ("def _handle_batch_output(self, recv_obj): yield", "kind: generator function"),
        ("async def _handle_batch_output(self, recv_obj): yield", "async generator function"),
        ("def _handle_batch_output(self, recv_obj, more): pass", "takes (self, recv_obj, more)"),
        ("def _handle_batch_output(self, recv_obj, *, more=0): pass", "takes (self, recv_obj, *, more)"),
        ("def _handle_batch_output(self, socket): pass", "takes (self, socket)"),
        ("def _handle_batch_output(self): pass", "takes (self)"),
        ("@staticmethod\n def _handle_batch_output(self, recv_obj): pass", "has no method _handle_batch_output"),
        ("pass", "has no method _handle_batch_output"),
    ],
)
def test_one_method_that_does_not_fit_keeps_the_whole_adapter_out(record, tmp_path, method, reason):
    modules = SGLANG if "yield" in method else SGLANG[::-1]
    report = record(python("patched.py", *modules), env=sglang(tmp_path, method))
    assert (report.done.stdout.split(), report.done.stderr) == ([], "")
    assert report.warns("tokenizer_manager does not know this version") and report.warns(reason)


@pytest.mark.parametrize("way", ["rpc", "numbered-rpc", "passed-on", "ray"])
def test_vllms_ids_and_steps_reach_the_workers_output_thread(record, tmp_path, way):
    source = (target("vllm_stand_in.py")).read_text()
    names = "engine.output_processor", "executor.multiproc_executor", "executor.ray_utils", "worker.worker_base"
    env = write(tmp_path / "stand-in", {f"vllm.v1.{name}": source for name in names}) | {"WAY": way}
    code = "import vllm.v1.worker.worker_base as stand_in; stand_in.serve()"
    report = record([sys.executable, "-c", code], "--exact", env=env)
    leak = report.one("leak", kind="heap")
    assert report.json["runs"][0]["requests"] == {"POST /score": 300} and not report.warns("adapter")
    assert (leak["site"]["function"], leak["label"]) == ("get_output", "POST /score")
    assert leak["bytes_per_request"] == pytest.approx(5000, rel=0.05)
    assert leak["requests"] and set(leak["requests"]) <= {f"score-r{number}" for number in range(300)}


def test_ray_serve_reads_a_status_by_number_or_by_name(record, tmp_path):
    replica = """
        import contextlib, types
        class Replica:
            @contextlib.contextmanager
            def _wrap_request(self, request_metadata): yield lambda status: None
        def serve():
            for status in ("200", "OK", "404", "INTERNAL", "NOT_FOUND", "499", "CANCELLED"):
                with Replica()._wrap_request(types.SimpleNamespace(request_id=status)) as tell:
                    tell(status)
    """
    env = write(tmp_path / "stand-in", {"ray.serve._private.replica": replica})
    report = record([sys.executable, "-c", "import ray.serve._private.replica as r; r.serve()"], "--exact", env=env)
    assert report.capture.requests["outcome"].tolist() == [1, 1, 2, 2, 2, 3, 3]
