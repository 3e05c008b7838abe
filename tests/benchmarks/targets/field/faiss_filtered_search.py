"""Reproduces facebookresearch/faiss#2996."""

import time

import faiss
import numpy as np

rng = np.random.default_rng(0)
catalogue = rng.random((60_000, 32), dtype=np.float32)
regions = rng.integers(0, 4, len(catalogue))
index = faiss.IndexFlatL2(32)
index.add(catalogue)


def recommend(profile, region):
    in_stock = np.flatnonzero(regions == region)
    selector = faiss.IDSelectorBatch(in_stock)
    params = faiss.SearchParameters(sel=selector)
    _, items = index.search(profile, 10, params=params)
    return items[0]


shown = 0
for visit in range(400):
    shown += len(recommend(rng.random((1, 32), dtype=np.float32), visit % 4))
    time.sleep(0.022)
print(shown, "items shown")
