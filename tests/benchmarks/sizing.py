"""sizing [SERVER...]: does the limit that `size` gives from 2 requests at once carry 8, where two thirds of it do not?

It boots the guest twice. The libraries are imported beforehand, so that their page cache is charged to no run.
"""

import json
import random
import shlex
import string
import sys
from typing import NamedTuple

from support import guest
from support.harness import MIB, QUIET, cli, python, run_command, target

from .measures import row

LOW, HIGH = 2, 8
REQUESTS = 40  # a multiple of both, as the model waits for a full batch
GENEROUS, GUEST_MEBIBYTES = 2048 * MIB, 3072
PORT, MODEL_PORT = 8000, 8001  # the guest has a network of its own


def image(rng, scale):
    return rng.randbytes(round(400 * scale) * 640 * 3)


def prompt(rng, scale):
    return json.dumps({"tokens": rng.choices(range(8192), k=round(10_000 * scale))}).encode()


def documents(rng, scale):
    words = ["".join(rng.choices(string.ascii_letters, k=rng.randint(2, 10))) for _ in range(2000)]
    return json.dumps({"documents": [" ".join(rng.choices(words, k=500)) for _ in range(round(140 * scale))]}).encode()


_UVICORN = f"-m uvicorn sized_images:app --port {PORT} --log-level warning --loop asyncio --http h11"
_GUNICORN = f"-m gunicorn sized_embeddings:app -b 127.0.0.1:{PORT} --workers {HIGH} --preload --timeout 0"
# Python's arguments, what makes a body, and the suffix of its file.
SERVERS = {
    "fastapi": (_UVICORN, image, "rgb"),
    "gunicorn": (_GUNICORN, prompt, "json"),
    "aiohttp": (f"sized_tagger.py {PORT}", documents, "json"),
}
_WARM_UP = "import leakblame.cli, numpy, fastapi, uvicorn, flask, gunicorn.app.wsgiapp, aiohttp.web"


class Run(NamedTuple):
    server: str
    concurrency: int
    limit: int

    @property
    def name(self):
        return f"{self.server}-{self.concurrency}-{self.limit}"


class Outcome(NamedTuple):
    answered: int
    kills: int
    peak: int

    @property
    def survived(self):
        return self.answered == REQUESTS and not self.kills

    def __str__(self):
        return "survived" if self.survived else f"died ({self.kills} killed, {self.answered} of {REQUESTS} answered)"


def write_bodies(folder, server, concurrency):
    """Their sizes are within a quarter of the mean. The runs that test a limit get others than the run that gave it."""
    _, make, suffix = SERVERS[server]
    rng = random.Random(f"{server} {concurrency}")
    folder.mkdir(parents=True)
    for number in range(REQUESTS):
        (folder / f"{number:02}.{suffix}").write_bytes(make(rng, rng.uniform(0.75, 1.25)))


def script(run):
    """The client stays in the root cgroup."""
    name, out = run.name, f"/run/out/{run.name}"
    recorder = run_command(f"/run/{name}", [sys.executable, *SERVERS[run.server][0].split()])
    noting_its_pid = ["sh", "-c", 'echo $$ > $0; exec "$@"', f"/run/{name}.pid", *recorder]
    client = shlex.join(map(str, python("sized_client.py", PORT, run.concurrency)))
    return [
        f"mkfifo /run/{name}.pid",
        f"{guest.limited(name, str(run.limit), noting_its_pid)} &",
        f"read recorder < /run/{name}.pid",
        f"{client} $recorder {out}.bodies > {out}.answered",
        "kill -TERM $recorder; wait",
        f"cat /sys/fs/cgroup/{name}/memory.events > {out}.events",
        f"cat /sys/fs/cgroup/{name}/memory.peak > {out}.peak",
        f"echo 1 > /sys/fs/cgroup/{name}/cgroup.kill",  # workers whose master was killed would keep the port
    ]


def boot(folder, runs):
    """The outcome of each run. Its capture is left in `folder`, under its name."""
    lines = [f"cd {shlex.quote(str(target('sized_client.py').parent))}", shlex.join([sys.executable, "-c", _WARM_UP])]
    for run in runs:
        write_bodies(folder / f"{run.name}.bodies", run.server, run.concurrency)
        lines += script(run)
    printed = guest.run(folder, lines, QUIET | {"MODEL_PORT": MODEL_PORT}, GUEST_MEBIBYTES)
    outcomes = {}
    for run in runs:
        assert (folder / f"{run.name}.peak").exists(), printed
        answered, events, peak = [(folder / f"{run.name}.{end}").read_text() for end in ("answered", "events", "peak")]
        outcome = Outcome(int(answered), int(dict(map(str.split, events.splitlines()))["oom_kill"]), int(peak))
        assert outcome.survived or outcome.kills, f"{run.name} failed, but by no OOM kill.\n{printed}"
        outcomes[run] = outcome
    return outcomes


def size(capture):
    done = cli("size", capture, "--concurrency", HIGH, "--json")
    assert done.returncode in (0, 3), done.stderr
    return json.loads(done.stdout)["limit_bytes"]


def reason(capture):
    done = cli("report", capture, "--json")
    assert done.stdout, done.stderr
    return (
        ", ".join(one["reason"] for one in json.loads(done.stdout)["findings"] if one["verdict"] == "limit") or "none"
    )


def mebibytes(count):
    return f"{count / MIB:.0f} MiB"


def main(scratch, *names):
    if not set(names) <= set(SERVERS):
        sys.exit(f"Name any of: {', '.join(SERVERS)}")
    recorded = boot(scratch / "low", [Run(name, LOW, GENEROUS) for name in SERVERS if name in names or not names])
    assert all(outcome.survived for outcome in recorded.values()), recorded
    pairs = {
        run: (Run(run.server, HIGH, limit), Run(run.server, HIGH, limit * 2 // 3))
        for run in recorded
        if (limit := size(scratch / "low" / run.name))
    }
    tried = boot(scratch / "high", [run for pair in pairs.values() for run in pair]) if pairs else {}
    right = 0
    for run, low in recorded.items():
        cells = ["size cannot tell"]
        if run in pairs:
            whole, less = pairs[run]
            right += tried[whole].survived and not tried[less].survived
            cells = [f"limit {mebibytes(whole.limit)}", f"peak at {HIGH} {mebibytes(tried[whole].peak)}"]
            for label, one in (("at the limit", whole), ("at two thirds", less)):
                why = f", reason: {reason(scratch / 'high' / one.name)}" if tried[one].kills else ""
                cells.append(f"{label} {tried[one]}{why}")
        row(run.server, f"peak at {LOW} {mebibytes(low.peak)}", *cells)
    row("right", f"{right} of {len(recorded)}")
