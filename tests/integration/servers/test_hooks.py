"""Each server's documented hooks are handed the same things bare, under `run`, under `attach` and after it."""

import contextlib
import json
import sys
import tempfile

import pytest
from support import environments, needs, servers
from support.harness import Report, attached, descendants, python, wait_for
from support.traffic import free_port, send, serving

JSON = {"Content-Type": "application/json"}


def over_http(port, *request):
    return lambda: send(port, [request or ("GET", "/seen")])[0].body


@contextlib.contextmanager
def plain(name, scratch, capture):
    import grpc

    port = free_port()
    with serving(python("hooks.py", name, port), port, folder=capture, stderr=-3) as server:
        if not name.startswith("grpc"):
            yield server.pid, over_http(port)
            return
        with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
            yield server.pid, lambda: channel.unary_unary("/Hooks/Seen")(b"")


@contextlib.contextmanager
def gunicorn(name, scratch, capture):
    port = free_port()
    options = ["-c", "python:hooks", "-b", f"127.0.0.1:{port}", "-k", name.partition("-")[2], "--log-level=error"]
    with serving([sys.executable, "-m", "gunicorn", *options, "hooks:flask_app()"], port, folder=capture) as server:
        yield server.pid, over_http(port)


@contextlib.contextmanager
def triton(name, scratch, capture):
    port = free_port()
    command, env = servers.triton(scratch, port, "seen")
    with serving(command, port, folder=capture, env=env, ready="/v2/health/ready", stderr=-3) as server:
        yield server.pid, over_http(port, *servers.inference("seen", "id", "ok"))


@contextlib.contextmanager
def torchserve(name, scratch, capture):
    with servers.torchserve(scratch, capture, foreground=True) as (port, _):
        worker = int(over_http(port, "POST", "/predictions/demo", "ok")())
        yield worker, over_http(port, "POST", "/predictions/demo", "seen")


@contextlib.contextmanager
def litserve(name, scratch, capture):
    port = free_port()
    command = python("hooks_litserve.py", port, interpreter=environments.server("litserve"))
    with serving(command, port, folder=capture, ready="/health", stderr=-3) as server:
        yield server.pid, over_http(port, "POST", "/predict", "{}", JSON)


@contextlib.contextmanager
def bentoml(name, scratch, capture):
    port, tool = free_port(), environments.server("bentoml").with_name("bentoml")
    command = [tool, "serve", "bentoml_app:Model", "--host", "127.0.0.1", "--port", port]
    with serving(command, port, folder=capture, ready="/readyz", env={"BENTOML_HOME": scratch}) as server:
        yield server.pid, over_http(port, "POST", "/seen", "{}", JSON)


@contextlib.contextmanager
def ray(name, scratch, capture):
    port = free_port()
    with tempfile.TemporaryDirectory() as short:  # Ray's sockets need a short path
        command = python("ray_app.py", port, short, interpreter=environments.server("ray"))
        with serving(command, port, folder=capture, ready="/single", stderr=-3) as server:
            yield server.pid, over_http(port)


SERVERS = {
    **dict.fromkeys(["gunicorn-sync", "gunicorn-gthread", "gunicorn-gevent"], gunicorn),
    **dict.fromkeys(["flask", "uvicorn", "aiohttp", "tornado", "grpc", "grpc_aio"], plain),
    **{start.__name__: start for start in (triton, torchserve, litserve, bentoml, ray)},
}


def seen_by_all_hooks(ask):
    """The first answer lacks the hooks that come after it."""
    ask()
    return json.loads(ask())


def marked(capture):
    return sum(Report(capture).json["runs"][0]["requests"].values())


@pytest.mark.needs(*needs.WEB_SERVERS)
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.heavy] * (name in ("bentoml", "ray"))) for name in SERVERS]
)
def test_hooks_cannot_tell(tmp_path, name):
    with SERVERS[name](name, tmp_path / "bare", None) as (pid, ask):
        bare = seen_by_all_hooks(ask)
        assert len(json.dumps(bare)) > 100, bare
        with attached(pid, tmp_path / "attach", "--tree"):

            def is_marked():
                assert seen_by_all_hooks(ask) == bare
                # A grpc.aio server that is already built is out of an attach's reach.
                return name == "grpc_aio" or marked(tmp_path / "attach") >= 4

            wait_for(lambda: len(list(tmp_path.glob("attach/processes/*.lb"))) > min(len(descendants(pid)), 1))
            wait_for(is_marked)
        assert seen_by_all_hooks(ask) == bare
    with SERVERS[name](name, tmp_path / "recorded", tmp_path / "run") as (_, ask):
        assert seen_by_all_hooks(ask) == bare
    assert marked(tmp_path / "run") >= 2
    assert not Report(tmp_path / "run").warns("adapter") and not Report(tmp_path / "attach").warns("adapter")
