"""Starts servers and sends them HTTP requests."""

import contextlib
import http.client
import itertools
import os
import re
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

from support.harness import ROOT, ending_strays, run_command, started, target, wait_for


def free_port():
    """Each of pytest's workers has ports of its own, as a slow server takes its port long after this."""
    workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    while True:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        if port // 2 % workers == worker % workers:  # Linux offers odd ones first
            return port


def ask(connection, method, path, body=None, headers=None):
    connection.request(method, path, body, headers or {})
    response = connection.getresponse()
    response.body = response.read()
    return response


def connect(port):
    return contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120))


def send(port, requests, clients=1):
    """Each request is the arguments of `ask`. Each client keeps its connection alive.

    Client n starts with request n, then takes whichever is next. With fixed shares, a server that favours some
    connections would reorder the traffic, and a leak planted evenly would stop before the end.
    """
    responses = [None] * len(requests)
    following = itertools.count(clients)

    def client(number):
        with connect(port) as connection:
            while number < len(requests):
                responses[number] = ask(connection, *requests[number])
                number = next(following)

    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(client, range(clients)))
    return responses


def read_or_leave(port, path, id, leaves):
    """One that leaves reads a line of the body first."""
    with connect(port) as connection:
        connection.request("GET", path, headers={"X-Request-ID": id, "Connection": "close"})
        with connection.getresponse() as response:
            assert response.status == 200
            return response.readline() if leaves else response.read()


def is_up(port, path=None):
    with contextlib.suppress(OSError, http.client.HTTPException), connect(port) as connection:
        connection.connect()
        return path is None or ask(connection, "GET", path).status == 200
    return False


@contextlib.contextmanager
def serving(command, port, *, folder=None, options=(), ready=None, env=None, **more):
    """Under `leakblame run` if there is a folder. It is stopped with SIGTERM.

    It runs in the folder of the target that a word such as `module:app` names, or else among the servers' targets."""
    modules = [found[1] for word in command if (found := re.match(r"(\w+):\w", str(word)))]
    apps = [path for module in modules for path in ROOT.glob(f"tests/**/targets/{module}.py")]
    beside_the_app = [*apps, target("frameworks.py")][0].parent
    command = run_command(folder, command, *options) if folder else command
    more = {"cwd": beside_the_app, "stdout": subprocess.DEVNULL} | more
    with started(command, env, **more) as server:
        wait_for(lambda: server.poll() is not None or is_up(port, ready), 180)
        assert server.poll() is None
        yield server
        with ending_strays(server.pid):
            server.terminate()
            server.wait(120)


@contextlib.contextmanager
def redis_server(port):
    with started(["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""], stdout=subprocess.DEVNULL):
        wait_for(lambda: is_up(port))
        yield


def numbered(count, leaky_path, healthy_path, every=10):
    """One request in `every` asks to leak. Their IDs are the second value."""
    requests = [
        (
            "GET",
            f"{healthy_path if number % 3 == 1 else leaky_path}/{number}"
            f"?leak={int(number % every == 0 and number % 3 != 1)}",
            None,
            {"X-Request-ID": f"req-{number}"},
        )
        for number in range(count)
    ]
    return requests, {headers["X-Request-ID"] for _, path, _, headers in requests if path.endswith("=1")}
