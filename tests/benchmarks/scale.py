"""scale: `report --html` on real captures of 500,000 and 5 million rows, and the page in Chromium."""

import os
import shutil
import subprocess
import time

from harness import LEAKBLAME, MIB, build, run_command
from playwright.sync_api import sync_playwright

from .measures import row


def main(scratch):
    took = []
    for requests in (100_000, 1_000_000):
        folder, page = scratch / str(requests), scratch / "page.html"
        subprocess.run(run_command(folder, [build("bench/many.c"), str(requests)], "--exact"), check=True)
        began = time.perf_counter()
        report = subprocess.Popen([*LEAKBLAME, "report", folder, "--html", page], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(report.pid, 0)
        assert status == 0
        took.append(time.perf_counter() - began)
        with sync_playwright() as driver:
            tab = driver.chromium.launch(
                executable_path=shutil.which("chromium"), chromium_sandbox=os.geteuid() != 0
            ).new_page()
            began = time.perf_counter()
            tab.goto(page.as_uri())
            tab.wait_for_selector("g.frame")
            shown = f"page {page.stat().st_size / 1e6:.1f} MB, opens in {time.perf_counter() - began:.2f} s"
        row(
            f"{requests * 5:,} rows, {requests:,} requests",
            f"{took[-1]:.1f} s, {usage.ru_maxrss * 1024 / MIB:.0f} MiB",
            shown,
        )
    row("ten times the data", f"{took[1] / took[0]:.1f}× the time")
