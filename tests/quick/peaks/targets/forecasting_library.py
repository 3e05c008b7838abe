"""Installed as `forecasting` by the tests: a library that takes memory at lines of its own."""

import asyncio
import logging
import time

MIB = 1 << 20
_generated = {}
exec(compile("def widen(size): return bytearray(b'x') * size", "<forecasting internals>", "exec"), _generated)


def _smooth():
    return [_generated["widen"](32 * MIB) for _ in range(2)]  # planted: smoothing


def fit(series, alpha=1, low_memory=False):
    states = _smooth()
    scratch = [bytearray(b"x") * MIB for _ in range(24)]  # planted: scratch
    time.sleep(0.3)
    while scratch:
        scratch.pop()
        time.sleep(0.02)
    return len(states)


def solve(scratch_bytes):
    state = [bytearray(b"x") * (MIB // 4)]
    state.append(state)
    if scratch_bytes:
        scratch = bytearray(b"x") * scratch_bytes
        time.sleep(0.5)
        del scratch


def watch(request):
    asyncio.get_running_loop().call_later(600, print, request)  # planted: timer


def expire(request):
    asyncio.get_running_loop().call_later(900, print, request)  # planted: expiry


def log_for(job):
    logging.getLogger(f"forecasting-{job}".ljust(10_000))


def answer(handler):
    failure = None
    try:
        handler()
    except ValueError as error:
        failure = error  # planted: closes
    return bool(failure)
