"""rare_route.py COMMON RARE: each of 400 requests keeps COMMON bytes, and each of 8 to another route keeps RARE."""

import sys

import leakblame

COMMON, RARE = map(int, sys.argv[1:])
results, reports = [], []

for number in range(400):
    with leakblame.request(f"req-{number}", "common"):
        if COMMON:
            results.append(bytes(COMMON))
    if number % 50 == 25:
        with leakblame.request(f"rare-{number}", "rare"):
            reports.append(bytes(RARE))  # planted: rare
