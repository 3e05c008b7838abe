"""scale: `report --html` on real captures of 500,000 and 5 million rows, and the page in Chromium."""

import os
import shutil
import subprocess
import time

from playwright.sync_api import sync_playwright
from support.harness import LEAKBLAME, MIB, build, run_command

from .measures import measured, row


def main(scratch):
    took = []
    for requests in (100_000, 1_000_000):
        folder, page = scratch / str(requests), scratch / "page.html"
        subprocess.run(run_command(folder, [build("many.c"), str(requests)], "--exact"), check=True)
        seconds, peak = measured([*LEAKBLAME, "report", folder, "--html", page])
        took.append(seconds)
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
            f"{took[-1]:.1f} s, {peak / MIB:.0f} MiB",
            shown,
        )
    row("ten times the data", f"{took[1] / took[0]:.1f}× the time")
