"""Drops what pytest and OpenTelemetry keep from each call, which would look like a leak in the code under test."""

import contextlib
import gc
import logging
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

_FLUSH_MILLISECONDS = 5000


def _is_pytests(thing: object) -> bool:
    return type(thing).__module__.startswith("_pytest.")


@contextlib.contextmanager
def rewinding() -> Iterator[Callable[[], None]]:
    """Yields a function that drops the log records, output and warnings that pytest has captured since this began."""
    handlers: list[Any] = [one for one in logging.root.handlers if _is_pytests(one) and hasattr(one, "records")]
    in_memory: list[Any] = [one for one in (sys.stdout, sys.stderr) if _is_pytests(one) and hasattr(one, "getvalue")]
    counts = [(handler, len(handler.records)) for handler in handlers]
    places = [(stream, stream.tell()) for stream in (*in_memory, *(handler.stream for handler in handlers))]
    with warnings.catch_warnings(record=True) as warned:

        def rewind() -> None:
            warned.clear()
            for handler, count in counts:
                del handler.records[count:]
                if all(handler.stream is not stream for stream, _ in places):  # caplog.clear() has replaced it
                    handler.clear()
            for stream, place in places:
                stream.truncate(stream.seek(min(place, stream.tell())))

        yield rewind


def telemetry_flusher() -> Callable[[], None]:
    """Returns a function that makes OpenTelemetry export the spans and log records that it has queued."""
    everything = gc.get_objects() if "opentelemetry.sdk" in sys.modules else []
    kinds = (kind for kind in set(map(type, everything)) if kind.__name__ in ("TracerProvider", "LoggerProvider"))
    wanted = {kind for kind in kinds if kind.__module__.startswith("opentelemetry.sdk.")}
    providers = [one for one in everything if type(one) in wanted]

    def flush() -> None:
        for provider in providers:
            provider.force_flush(_FLUSH_MILLISECONDS)

    return flush
