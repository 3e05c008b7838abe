"""sensitivity [RUNS]: 256 bytes a request on the MiniLM server, with no flags and 20,000 requests. Then no leak."""

import sys

from support import environments
from support.harness import Report
from support.traffic import free_port, send, serving


def main(scratch, runs=3):
    for number, leaked in enumerate([256] * int(runs) + [0]):
        port, folder, env = free_port(), scratch / str(number), {"MODEL": environments.minilm(), "LEAK": leaked}
        command = [sys.executable, "-m", "uvicorn", "minilm:app", "--port", port, "--log-level", "error"]
        with serving(command, port, folder=folder, env=env):
            send(port, [("POST", "/embed", b"the quick brown fox " * 4)] * 20_000, 4)
        report = Report(folder)
        found = [f"{leak['summary']} at line {leak['site']['line']}" for leak in report.all("leak")]
        print(
            f"planted {leaked} B, interval {report.capture.processes[0].interval >> 10} KiB:",
            found or "no leak",
            flush=True,
        )
