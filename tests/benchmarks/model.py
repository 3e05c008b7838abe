"""model [FIRST_SEED [COUNT]]: simulated servers. Tune on seeds under 100,000, and judge on others."""

from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from support import simulator


def main(scratch, first=1_000_000, count=10_000):
    with ProcessPoolExecutor() as pool:
        counts = sum(pool.map(simulator.score, range(int(first), int(first) + int(count)), chunksize=50), Counter())
    for title, (part, whole) in simulator.SHARES.items():
        print(f"{title}: {counts[part]:,} of {counts[whole]:,} ({counts[part] / counts[whole]:.2%})")
