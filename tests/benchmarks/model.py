"""model [FIRST_SEED [COUNT]]: simulated servers, plain and with structure. Tune on seeds under 100,000, and judge on
others."""

from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from support import simulator, structured


def scores(kind, first, count):
    with ProcessPoolExecutor() as pool:
        return sum(pool.map(kind.score, range(int(first), int(first) + int(count)), chunksize=50), Counter())


def main(scratch, first=1_000_000, count=10_000):
    for name, kind, many in (("Plain", simulator, int(count)), ("With structure", structured, int(count) // 2)):
        counts = scores(kind, first, many)
        print(name)
        for title, (part, whole) in kind.SHARES.items():
            print(f"  {title}: {counts[part]:,} of {counts[whole]:,} ({counts[part] / counts[whole]:.2%})", flush=True)
