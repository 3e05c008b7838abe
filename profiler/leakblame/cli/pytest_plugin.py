"""The pytest plugin: a marker and a fixture that fail a test whose repeated call leaks."""

import gc
import inspect
import io
import tempfile
from collections.abc import Callable
from pathlib import Path

import pytest

from ..errors import LeakblameError
from ..inside.request import request
from ..sizes import parse_size
from . import pytest_capture


def _assert_no_leak(
    function: Callable[[], object], calls: int = 400, max_leak_per_call: int | str | None = None
) -> None:
    __tracebackhide__ = True
    from rich.console import Console

    from ..analyze.analysis import Analysis
    from ..analyze.compare.gate import check
    from ..capture.reading.reader import read
    from ..record.attaching.own_process import recording
    from ..report import document, terminal
    from ..report.sentences import limits

    if inspect.iscoroutinefunction(function):
        pytest.fail(
            "leakblame cannot repeat a coroutine. Pass lambda: asyncio.run(...) to assert_no_leak.", pytrace=False
        )
    label, text = getattr(function, "__name__", "call"), io.StringIO()
    with tempfile.TemporaryDirectory(prefix="leakblame-") as folder:
        try:
            budget = None if max_leak_per_call is None else parse_size(str(max_leak_per_call))
            function()  # imports and first use
            flush_telemetry = pytest_capture.telemetry_flusher()
            flush_telemetry()
            gc.collect()  # what earlier tests left would be freed later, and hide as much growth
            with pytest_capture.rewinding() as rewind, recording(Path(folder), interval=1):
                for number in range(calls):
                    with request(f"call-{number}", label):
                        function()
                        rewind()
                        if number == calls - 1:
                            flush_telemetry()
                gc.collect()
            analysis = Analysis(read(Path(folder)))
        except LeakblameError as error:
            raise pytest.fail.Exception(f"leakblame: {error}", pytrace=False) from None
        judgement, describer = check(analysis, budget), document.Describer([analysis])
        for finding in judgement.findings:
            terminal.finding(Console(file=text), describer.finding(finding))
    if judgement.status:
        verdict = "leaks" if judgement.status == 1 else "cannot be judged; raise `calls`"
        pytest.fail(
            f"{label} {verdict}: {limits.ground(judgement, analysis, budget)}.\n\n{text.getvalue()}", pytrace=False
        )


@pytest.fixture
def assert_no_leak() -> Callable[..., None]:
    """assert_no_leak(function, calls=400, max_leak_per_call=None) calls it repeatedly, and fails if it leaks."""
    return _assert_no_leak


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "no_leak(calls=400, max_leak_per_call=None): repeat the test, and fail if it leaks"
    )


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> bool | None:
    if not (marker := pyfuncitem.get_closest_marker("no_leak")):
        return None
    test = pyfuncitem.obj
    arguments = {
        name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters if name in pyfuncitem.funcargs
    }

    def repeated() -> None:
        test(**arguments)

    repeated.__name__ = pyfuncitem.name
    _assert_no_leak(test if inspect.iscoroutinefunction(test) else repeated, *marker.args, **marker.kwargs)
    return True
