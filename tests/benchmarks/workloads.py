"""What `speed` runs. Each yields its process, and a function that does a burst of work and gives its latencies."""

import contextlib
import os
import socket
import subprocess
import sys
import time
import timeit

from support import environments, servers
from support.harness import build, started, target, wait_for
from support.traffic import ask, connect, free_port, is_up

from .tools import OURS, TOOLS


def loop(wrap, name, *arguments):
    return bursts_of(wrap([sys.executable, target("loops.py"), name, *arguments]))


@contextlib.contextmanager
def bursts_of(command):
    with started(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:

        def burst(count):
            os.write(process.stdin.fileno(), b"%d\n" % count)
            next(line for line in process.stdout if line == "done\n")
            return [0]

        yield process, burst


def crowd(port, count, clients):
    """Asks for / on all connections at once, so that the server seldom sleeps."""
    with contextlib.ExitStack() as stack:
        peers = [stack.enter_context(socket.create_connection(("127.0.0.1", port))) for _ in range(clients)]
        for _ in range(count // clients):
            for peer in peers:
                peer.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
            for peer in peers:
                assert peer.recv(4096).startswith(b"HTTP/1.1 200")
    return [0]


@contextlib.contextmanager
def server(command, port, request, ready, env=None, clients=1):
    with started(
        command, env, cwd=target("serve.py").parent, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        wait_for(lambda: is_up(port, ready), 300)

        def burst(count):
            if clients > 1:
                return crowd(port, count, clients)
            times = []
            with connect(port) as connection:
                for _ in range(count):
                    began = time.perf_counter()
                    assert ask(connection, *request).status == 200
                    times.append(time.perf_counter() - began)
            return times

        yield process, burst
        if "tritonserver" in str(command):  # killed, it would leave its region
            process.terminate()
            process.wait(60)


def uvicorn(wrap, app, request, clients=1):
    port = free_port()
    command = [
        sys.executable,
        target("serve.py"),
        app,
        "--port",
        port,
        "--log-level",
        "error",
        "--lifespan",
        "off",
    ]
    return server(wrap(command), port, request, "/health", {"MODEL": environments.minilm()}, clients)


def gunicorn(wrap):
    port = free_port()
    options = ["-b", f"127.0.0.1:{port}", "-k", "gevent", "--keep-alive", 60]
    return server(wrap([sys.executable, "-m", "gunicorn", "empty:wsgi", *options]), port, ("GET", "/"), "/")


@contextlib.contextmanager
def grpc_server(wrap):
    import grpc  # `gpu` loads this file where only what tests/pack carries is installed

    port = free_port()
    with started(wrap([sys.executable, target("empty.py"), port])) as process:
        wait_for(lambda: is_up(port))
        with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
            call = channel.unary_unary("/empty/Call")
            yield process, lambda count: timeit.repeat(lambda: call(b""), number=1, repeat=count)


def triton(wrap, folder, model):
    port = free_port()
    command, env = servers.triton(folder, port, model)
    env["OPENBLAS_NUM_THREADS"] = 1
    return server(wrap(command), port, servers.inference(model, "id", "ok", 4096), "/v2/health/ready", env)


# How to start one, the size of a burst, the count of bursts, and the tools that can see it.
WORKLOADS = {
    "objects": (lambda wrap, _: loop(wrap, "objects"), 240, 24, TOOLS),
    "malloc": (
        lambda wrap, _: loop(wrap, "malloc", build("malloc.c", "-O2", "-shared", "-fPIC")),
        3_000_000,
        16,
        [name for name in list(TOOLS)[:-2] if name != "ddtrace"],
    ),
    "minilm": (
        lambda wrap, _: uvicorn(wrap, "minilm:app", ("POST", "/embed", b"the quick brown fox " * 4)),
        24,
        30,
        TOOLS,
    ),
    "triton": (lambda wrap, folder: triton(wrap, folder, "dense"), 24, 30, OURS),
    "triton-empty": (lambda wrap, folder: triton(wrap, folder, "plain"), 200, 30, OURS),
    "empty": (lambda wrap, _: uvicorn(wrap, "empty:app", ("GET", "/")), 600, 30, OURS),
    "empty-busy": (lambda wrap, _: uvicorn(wrap, "empty:app", ("GET", "/"), clients=32), 960, 30, OURS),
    "wsgi": (lambda wrap, _: gunicorn(wrap), 200, 30, OURS),
    "grpc": (lambda wrap, _: grpc_server(wrap), 200, 30, OURS),
}
