"""A capture, and all that is made from it, holds only what docs/safety.md lists."""

import contextlib
import gzip
import itertools
import json
import os
import subprocess
import time
import zlib

import pandas as pd
import pytest
from leakblame.capture.format import header, journal
from support.harness import (
    Report,
    build,
    cli,
    environment,
    python,
    read_if_there,
    run_command,
    shim_alone,
    started,
    wait_for,
)
from support.traffic import ask, connect, free_port, send, serving

MARK = "zqmark"
ARGUMENTS = [
    *(MARK, "--api-key", "first", MARK, f"--api-keys={MARK}", f"-p{MARK}", f"-{MARK}", f"--{MARK.upper()}"),
    *("-H", f"Authorization: Bearer {MARK}", "--config", f'{{"api_key": "{MARK}"}}', f"user:{MARK}", f"KEY={MARK}"),
    *("--model", f"https://{MARK}@example.test/a", f"postgresql://user:ab/{MARK}@db", "--set", f"password: {MARK}"),
    *("--port", MARK, f"-Dkey={MARK}", f"{MARK}.py"),
]
NAMES = [MARK + "".join(letters) for letters in itertools.product("abcdef", repeat=2)]


def requests():
    headers, body = {"Authorization": MARK, "Cookie": MARK, "tracestate": MARK}, json.dumps({MARK: MARK})
    preflight = {"Origin": "http://a", "Access-Control-Request-Method": "POST"}
    for name in NAMES * 5:
        for path in (f"/users/{name}", f"/users/{name}@example.test", f"/strip/{name}", f"/tenant-{name}1/embed"):
            yield "POST", f"{path}?{MARK}={MARK}", body, headers
        yield from (("POST", f"/{start}/{MARK}", body) for start in ("reset", "missing"))
        yield from (("POST", path) for path in (f"/root/{name}/users/a", f"/deep/{name}/files/{name}"))
        yield "OPTIONS", f"/preflight/{MARK}", None, preflight
    yield "POST", f"/users/{MARK}/"
    yield MARK.upper(), "/users/a"
    yield "POST", f"/v2/models/{MARK}/infer?fails=1", body, headers


def unpacked(path):
    if path.suffix == ".parquet":
        return pd.read_parquet(path).to_csv().encode()
    content = path.read_bytes()
    for unpack in (gzip.decompress, zlib.decompress):
        with contextlib.suppress(OSError, zlib.error):
            return unpack(content)
    return content


def outputs(capture, folder):
    """All that the commands print or write, into `folder`."""
    commands = [["report", "--html", "page.html"], ["report", "--json"], ["requests"], ["flamegraph", "-o", "a.svg"]]
    commands += [["export", "--format", one, "-o", one] for one in ("pprof", "speedscope", "folded", "perfetto")]
    for number, (name, *options) in enumerate([*commands, ["export", "--format", "parquet", "-o", "tables"]]):
        done = cli(name, capture, *options, cwd=folder)
        assert done.returncode == 0, done.stderr
        (folder / f"printed-{number}").write_text(done.stdout + done.stderr)


@pytest.mark.needs("fastapi", "pyarrow", "uvicorn")
@pytest.mark.parametrize("kind", ["routed", "bare", "plain"])
def test_a_marker_in_every_source_of_secrets_is_in_no_output(tmp_path, kind):
    port, metrics_port, capture = free_port(), free_port(), tmp_path / "capture"
    options = ["--rolling", "16M", "--sample", "4K", "--listen", metrics_port, *["--mark-http"] * (kind == "plain")]
    command = python("private_app.py", kind, port, *ARGUMENTS)
    with serving(command, port, folder=capture, options=options, env={"TOKEN": MARK}, stderr=subprocess.DEVNULL):
        send(port, list(requests()))
        sent_at = time.time()

        def scrape(path):
            with connect(metrics_port) as connection:
                return ask(connection, "GET", path).body

        wait_for(lambda: float(scrape("/metrics").split()[-1]) > sent_at, 120)
        (tmp_path / "metrics").write_bytes(scrape("/metrics"))
        (tmp_path / "heap").write_bytes(scrape("/debug/pprof/heap"))
    report = Report(capture)
    counted = report.json["runs"][0]["requests"]
    assert counted["POST /users/{name}" if kind == "routed" else "POST /users/{id}"] >= len(NAMES) * 10
    assert sum(counted.values()) == len(list(requests())) and len(counted) < 20
    assert any(one["held_by"]["status"] == "held" for one in report.all("leak")), report
    if kind == "routed":  # the outputs are made alike from any capture
        outputs(capture, tmp_path)
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert [path for path in files if MARK.encode() in unpacked(path).lower()] == []
    assert MARK not in json.dumps(report.json).lower()
    assert [path for path in capture.rglob("*") if path.stat().st_mode & 0o077] == []


@pytest.mark.parametrize(
    ("typed", "recorded"),
    [
        ("python3.11 -u -m uvicorn app.main:api --port 8000 --workers=4", None),
        ("vllm serve org/model-7b --dtype float16 --gpu-memory-utilization 0.9 --max-model-len 32768", None),
        ("python server.py --debug true -n 3", None),
        ("java -Xmx4g -jar server.py", None),
        ("gunicorn --preload app:make() --bind 0.0.0.0:80", None),
        ("curl -u admin:word -pword --pin 1234 --token=word", "curl -u *** -p*** --pin *** --token=***"),
        ("python -c server.py word", "python -c *** ***"),
        ("uvicorn --header Key:word main:app", "uvicorn --header *** main:app"),
        ("python gone.py -m word serve word", "python gone.py -m *** serve ***"),
        ("worker:word/word", "worker"),
        ("java -Ddb.password=word", "java -Ddb.password=***"),
    ],
)
def test_what_is_kept_of_a_command_line(tmp_path, typed, recorded):
    (tmp_path / "server.py").touch()
    env = environment(shim_alone(tmp_path / "capture", 0))
    subprocess.run(typed.split(), executable=build("nothing.c"), env=env, cwd=tmp_path, check=True)
    (file,) = tmp_path.glob("capture/processes/*.lb")
    assert header.read(file).command == (recorded or typed).split()


def test_a_title_is_cut_after_its_role(tmp_path):
    with started(run_command(tmp_path, ["bash", "-c", f"exec -a 'cat: worker {MARK}' cat"]), stdin=-1) as server:
        wait_for(lambda: "cat: worker" in read_if_there(tmp_path / "journal.jsonl"))
        server.communicate()
    assert [one.name for one in Report(tmp_path).capture.processes][-1] == "cat: worker"
    assert not [path for path in tmp_path.rglob("*") if os.path.isfile(path) and MARK.encode() in path.read_bytes()]
    # The watcher may see the title before the shim has started the new program's file.
    exec_time = max(header.read(file).started for file in tmp_path.glob("processes/*.lb"))
    early = [entry | {"time": exec_time - 1000} if entry.get("title") else entry for entry in journal.read(tmp_path)]
    (tmp_path / "journal.jsonl").write_text("".join(json.dumps(entry) + "\n" for entry in early))
    assert [one.name for one in Report(tmp_path).capture.processes] == ["bash", "cat: worker"]


def test_a_title_that_comes_after_its_name_is_seen(tmp_path):
    with started(run_command(tmp_path, python("late_title.py")), stdin=-1) as server:
        wait_for(lambda: '"name":"late"' in read_if_there(tmp_path / "journal.jsonl"))
        os.write(server.stdin.fileno(), b"\n")
        wait_for(lambda: "late: worker" in read_if_there(tmp_path / "journal.jsonl"))
        server.communicate()
    assert [one.name for one in Report(tmp_path).capture.processes] == ["late: worker"]
