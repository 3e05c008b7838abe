"""Starts Datadog's profiler without its tracer."""

import ddtrace.profiling.auto  # noqa: F401
