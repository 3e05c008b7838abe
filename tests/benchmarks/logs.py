"""The memory and time of `report --requests`, on logs of up to 1 GiB whose every request is within the capture."""

import json
import sys

from support.harness import LEAKBLAME, MIB, record

from .measures import measured, row


def json_line(at, number):
    fields = {"ts": round(at, 4), "method": "GET", "path": f"/a/{number}", "status": 200, "duration_ms": 3}
    return json.dumps(fields | {"id": f"r{number}"})


def short_line(at, number):
    return f"{at:.4f},/{'abcdefghij'[number % 10]},200" if number else "time,path,status"


FORMS = {"JSON Lines": json_line, "CSV of short lines": short_line}


def main(scratch, mebibytes="1023"):
    leaking = "import time\nkept = []\nfor _ in range(2000): kept.append(bytearray(30000)); time.sleep(0.002)"
    capture = record(scratch / "capture", [sys.executable, "-c", leaking]).capture
    report = [*LEAKBLAME, "report", capture.path]
    row("", "lines", "peak", "seconds")
    seconds, peak = measured(report)
    row("no log", 0, f"{peak / MIB:.0f} MiB", f"{seconds:.0f}")
    for name, line in FORMS.items():
        most, size, lines = int(mebibytes) * MIB, 0, 0
        with open(scratch / "log", "w") as log:
            while size < most:
                size += log.write(line(capture.manifest.started_at + capture.end * size / most, lines) + "\n")
                lines += 1
        seconds, peak = measured([*report, "--requests", scratch / "log"])
        row(f"{name}, {size / MIB:.0f} MiB", f"{lines:,}", f"{peak / MIB:.0f} MiB", f"{seconds:.0f}")
