"""Has a signal arrive in each place where the adapters drop errors, and prints what the caller got.

With the argument `fault`, the same exception is raised in those places with no signal.
"""

import asyncio
import functools
import json
import signal
import sys
import types

from _leakblame import asgi, native, patching, routes


class Timeout(Exception):
    pass


def plain(number, frame):
    raise Timeout


def replaces_itself(*arguments):
    signal.signal(signal.SIGALRM, signal.SIG_IGN)
    plain(None, None)


class Worker:
    def stop(self, reason, number, frame):
        raise Timeout


def disturb(*ignored):
    if sys.argv[1] == "fault":
        raise Timeout
    signal.raise_signal(signal.SIGALRM)


class Disturbing:
    path = headers = property(disturb)


def bracketed(before, after):
    library = types.SimpleNamespace(__name__="library", work=lambda: "done")
    patching.bracket(library, "work", before, after)
    library.work()


def label():
    type("Exchange", (routes.Exchange,), {"label": disturb})("GET", "/", None, None).end()


def route():
    async def app(scope):
        scope["route"] = Disturbing()

    asyncio.run(asgi.serve(bool, app, {"type": "http", "method": "GET", "path": "/", "headers": []}))


PLACES = {
    "before": lambda: bracketed(disturb, lambda *ignored: None),
    "after": lambda: bracketed(lambda: None, disturb),
    "label": label,
    "route": route,
    "headers": lambda: routes.offer_id_of(Disturbing()),
}
raised = dict.fromkeys(PLACES, 0)
for handler in (plain, replaces_itself, functools.partial(Worker().stop, "too slow")):
    for name, place in PLACES.items():
        signal.signal(signal.SIGALRM, handler)
        try:
            place()
        except Timeout:
            raised[name] += 1
print(json.dumps({"raised": raised, "open": native.in_flight()}))
