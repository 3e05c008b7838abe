"""The pytest plugin: markers and fixtures that fail a test whose repeated call leaks, or whose call holds too much."""

import gc
import inspect
import io
import tempfile
from collections.abc import Callable
from pathlib import Path

import pytest

from ..errors import LeakblameError
from ..inside.request import request
from ..sizes import format_size, parse_size
from . import pytest_capture

_SAMPLES_IN_A_BUDGET = 10_000
"""This many samples measure a peak of small blocks to 1%."""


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


def _assert_max_peak(function: Callable[[], object], size: int | str) -> None:
    __tracebackhide__ = True
    from rich.console import Console

    from ..analyze.analysis import Analysis
    from ..capture.reading.reader import read
    from ..record.attaching.own_process import recording
    from ..report import document, terminal

    if inspect.iscoroutinefunction(function):
        pytest.fail(
            "leakblame cannot call a coroutine. Pass lambda: asyncio.run(...) to assert_max_peak.", pytrace=False
        )
    label, text = getattr(function, "__name__", "call"), io.StringIO()
    with tempfile.TemporaryDirectory(prefix="leakblame-") as folder:
        try:
            budget = parse_size(str(size))
            with recording(Path(folder), interval=max(budget // _SAMPLES_IN_A_BUDGET, 1)), request("call", label):
                function()
            analysis = Analysis(read(Path(folder)))
        except LeakblameError as error:
            raise pytest.fail.Exception(f"leakblame: {error}", pytrace=False) from None
        # What other threads made for it is in the tree's peak, but not in its own.
        peaks = [one for one in analysis.peaks_of() if one.cause]
        own = [one.most for one in analysis.own_peaks if one.device is None]
        held = max([0, *own, *(one.extra_bytes for one in peaks)])
        for peak in [one for one in peaks if one.extra_bytes > held / 2][:1]:
            terminal.peak(Console(file=text), document.Describer([analysis]).peak(peak, analysis))
    if held > budget:
        said = f"{label} held {format_size(held)} at once, which is over {format_size(budget)}."
        pytest.fail(f"{said}\n\n{text.getvalue()}", pytrace=False)


@pytest.fixture
def assert_max_peak() -> Callable[..., None]:
    """assert_max_peak(function, size) calls it once, and fails if it held more than that at any moment."""
    return _assert_max_peak


@pytest.fixture
def assert_no_leak() -> Callable[..., None]:
    """assert_no_leak(function, calls=400, max_leak_per_call=None) calls it repeatedly, and fails if it leaks."""
    return _assert_no_leak


_CHECKS: dict[str, Callable[..., None]] = {"max_peak": _assert_max_peak, "no_leak": _assert_no_leak}


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "no_leak(calls=400, max_leak_per_call=None): repeat the test, and fail if it leaks"
    )
    config.addinivalue_line("markers", "max_peak(size): fail if the test holds more memory than this at any moment")


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> bool | None:
    markers = {check: pyfuncitem.get_closest_marker(name) for name, check in _CHECKS.items()}
    if not any(markers.values()):
        return None
    test = pyfuncitem.obj
    arguments = {
        name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters if name in pyfuncitem.funcargs
    }

    def repeated() -> None:
        test(**arguments)

    repeated.__name__ = pyfuncitem.name
    for check, marker in markers.items():
        if marker:
            check(test if inspect.iscoroutinefunction(test) else repeated, *marker.args, **marker.kwargs)
    return True
