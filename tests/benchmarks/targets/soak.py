"""A WSGI app with a cache that turns over and a child a second. It leaks while the file $LEAK_SWITCH exists."""

import collections
import os
import subprocess
import time

SWITCH, LEAKED = os.environ["LEAK_SWITCH"], int(os.environ.get("LEAKED_BYTES", "2000"))
CACHE, KEPT = collections.deque(), []
next_child = 0.0


def remember(body):
    KEPT.append(bytes(LEAKED))  # planted: soak


def app(environ, start_response):
    global next_child
    now, body = time.monotonic(), b"x" * 1000 + os.urandom(8)
    CACHE.append((now, body))
    while CACHE[0][0] < now - 3:
        CACHE.popleft()
    if now >= next_child:
        next_child = now + 2  # there are two workers
        subprocess.run(["sh", "-c", "true"], check=True)
    if environ["PATH_INFO"] == "/embed" and os.path.exists(SWITCH):
        remember(body)
    start_response("200 OK", [("Content-Length", "2")])
    return [b"ok"]
