"""A server that had traffic, of which no request was marked."""

import re

from ...capture.model import Capture, Process

_KNOWN_SERVERS = re.compile(
    r"\b(gunicorn|uvicorn|hypercorn|granian|daphne|waitress|uwsgi|sanic|runserver|vllm|sglang|tritonserver|bentoml"
    r"|mlserver|llama-server|ollama|tensorflow_model_server|nginx|node)\b"
)
_MANY_CONNECTIONS = 50
"""The connections that make a program a server, if it is not a known one.
Any program may have a few among its own processes."""


def _is_a_server(process: Process) -> bool:
    words = " ".join(word.rpartition("/")[2] for word in (process.executable, *process.command[:4]))
    return process.connections >= (1 if _KNOWN_SERVERS.search(words) else _MANY_CONNECTIONS)


def unmarked_server(capture: Capture) -> Process | None:
    if capture.outside_requests is not None or any(one.first_request < capture.end for one in capture.processes):
        return None
    return max(filter(_is_a_server, capture.processes), key=lambda one: one.connections, default=None)
