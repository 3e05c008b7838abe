"""An adapter changes nothing on a version that it does not know. The libraries here are stand-ins."""

import sys
import textwrap

import pytest
from support.harness import python

SCHEDULER = """
class Scheduler:
    def run_batch(self, batch): pass
    def process_batch_result(self, batch, result): pass
"""
SGLANG = "sglang.srt.managers.scheduler", "sglang.srt.managers.tokenizer_manager"


def write(folder, modules):
    for name, source in modules.items():
        path = folder / f"{name.replace('.', '/')}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source))
        (folder / name.partition(".")[0] / "__init__.py").touch()
    return {"PYTHONPATH": folder}


def sglang(folder, method):
    manager = f"class TokenizerManager:\n def _send_one_request(self, obj): pass\n {method}"
    return write(folder / "stand-in", dict(zip(SGLANG, (SCHEDULER, manager), strict=True)))


@pytest.mark.parametrize(
    ("method", "call"),
    [
        ("def _handle_batch_output(self, recv_obj): return 42", "manager._handle_batch_output(1)"),
        ("def _handle_batch_output(self, recv_obj): return 42", "manager._handle_batch_output(recv_obj=1)"),
        ("async def _handle_batch_output(self, recv_obj): return 42", "asyncio.run(manager._handle_batch_output(1))"),
        (
            "def _handle_batch_output(self, recv_obj): return 42\n"
            " _handle_batch_output = (lambda f: __import__('functools').wraps(f)(lambda *a, **k: f(*a, **k)))("
            "_handle_batch_output)",
            "manager._handle_batch_output(recv_obj=1)",
        ),
    ],
)
def test_the_wrapper_of_the_methods_own_kind_is_applied(record, tmp_path, method, call):
    code = f"import asyncio, {SGLANG[1]} as m; manager = m.TokenizerManager(); print({call}"
    code += ", manager._handle_batch_output.__code__.co_filename)"
    report = record([sys.executable, "-c", code], env=sglang(tmp_path, method))
    assert report.done.stdout == "42 <leakblame>/made\n" and not report.warns("adapter")


def test_a_bracket_does_not_go_around_a_coroutine(record, tmp_path):
    env = write(tmp_path / "stand-in", {SGLANG[0]: SCHEDULER.replace("def process", "async def process")})
    report = record(python("patched.py", SGLANG[0]), env=env)
    assert not report.done.stdout.split() and report.warns(
        "process_batch_result is of another kind: coroutine function"
    )
