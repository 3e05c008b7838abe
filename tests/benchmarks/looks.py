"""looks [PART...]: what heap walks cost. The parts are large_heap, pause, load and share."""

import http.client
import sys
import threading
import time
from typing import NamedTuple

from leakblame.capture.format import journal
from leakblame.capture.format.layout import WalkState
from leakblame.record.heap_walks import on_request
from leakblame.record.heap_walks.channel import Channel
from leakblame.record.watching.process_files import Images
from support.harness import python, run_command, started
from support.traffic import ask, connect, free_port, serving

from .measures import cpu_seconds, row, spread

SERVERS = {
    "threads": ["gunicorn", "-k", "gthread", "--threads", "8", "-b", "127.0.0.1:{port}", "walked_server:wsgi"],
    "gevent": ["gunicorn", "-k", "gevent", "-b", "127.0.0.1:{port}", "walked_server:wsgi"],
    "uvloop": ["uvicorn", "--loop", "uvloop", "--port", "{port}", "--no-access-log", "walked_server:asgi"],
}
CLIENTS = 4


class Outcome(NamedTuple):
    answered: int
    served: int
    failed: int


class Load:
    """Clients that open a new connection every 20 requests, so that heap walks fall on accepts and closes too."""

    def __init__(self, port, pause=0.0):
        self.port, self.pause, self.statuses, self.is_over = port, pause, [], False
        self.clients = [threading.Thread(target=self.client) for _ in range(CLIENTS)]

    def client(self):
        while not self.is_over:
            try:
                with connect(self.port) as connection:
                    for _ in range(20):
                        self.statuses.append(ask(connection, "GET", "/").status)
                        time.sleep(self.pause)
            except (OSError, http.client.HTTPException):
                self.statuses.append(0)

    def __enter__(self):
        for client in self.clients:
            client.start()
        return self

    def __exit__(self, *_):
        self.is_over = True
        for client in self.clients:
            client.join()


def serve(folder, server):
    port = free_port()
    command = [sys.executable, "-m", *(word.format(port=port) for word in SERVERS[server])]
    return port, serving(command, port, folder=folder, ready="/", stderr=-3)


def busiest(folder):
    images = Images(folder)
    images.refresh()
    pid = max(images.pids(), key=lambda pid: images.header(pid).requests)
    return pid, Channel(images.path(pid))


def walk(folder):
    """The head of the heap walk that the busiest process made. The recorder may have started another since."""
    pid, channel = busiest(folder)
    asked = time.monotonic_ns()
    assert on_request.walk(pid, channel, recorder=on_request.capture_folder.read_manifest(folder).recorder) is None
    ended = [head for head in channel.heads() if head.state != WalkState.RUNNING and head.ended > asked]
    return max(ended, key=lambda head: head.began)


def under_load(scratch, server, count):
    port, running = serve(scratch / server, server)
    with running, Load(port) as load:
        answered = sum(walk(scratch / server).state == WalkState.DONE for _ in range(count))
    return Outcome(answered, len(load.statuses), sum(status != 200 for status in load.statuses))


def of_heap(folder, *words):
    with started(run_command(folder, python("large_heap.py", *words)), stdin=-1, stdout=-1) as server:
        resident = int(server.stdout.readline())
        heads = [walk(folder) for _ in range(5)]
        server.communicate()
    return resident, heads


def large_heap(scratch):
    _, heads = of_heap(scratch / "objects", "objects")
    row("objects and blocks reached", f"{heads[-1].reached:,}")
    row("from the pause to the answer", spread([(one.ended - one.began) / 1e9 for one in heads], " s"))
    row("the copy's own memory", spread([one.own_bytes / 2**20 for one in heads], " MiB", 0))


def pause(scratch):
    for kind in ("objects", "arrays"):
        resident, heads = of_heap(scratch / f"pause-{kind}", kind)
        each = [one.pause / 1e6 / (resident / 2**30) for one in heads]
        row(f"pause, {resident / 2**30:.1f} GiB of {kind}", spread(each, " ms a GiB", 1))


def load(scratch):
    for server in SERVERS:
        outcome = under_load(scratch, server, 500)
        row(server, f"{outcome.answered} of 500 walks", f"{outcome.served:,} requests", f"{outcome.failed} failed")


def share(scratch, seconds=600):
    """A server that leaks all the while, with the heap walks that the recorder asks for by itself, and the last."""
    port, running = serve(scratch / "share", "uvloop")
    with running:
        with Load(port, pause=0.01):
            time.sleep(seconds)
        own = cpu_seconds(busiest(scratch / "share")[0])
    made = [entry for entry in journal.read(scratch / "share") if entry["type"] == "look"]
    spent = sum(entry["cpu"] + 3 * entry["pause"] for entry in made) / 1e9
    row(f"{len(made)} walks in {seconds} s", f"{spent / seconds:.2%} of a core", f"the server took {own / seconds:.0%}")


def main(scratch, *parts):
    for part in parts or ("large_heap", "pause", "load", "share"):
        globals()[part](scratch)
