"""Reproduces pandas-dev/pandas#43877."""

import time

import numpy as np
import pandas as pd

CHANNELS = ["temperature", "pressure", "humidity", "wind", "rain"]
generator = np.random.default_rng(0)


def read_batch(rows):
    return pd.DataFrame({channel: generator.normal(size=rows) for channel in CHANNELS})


def publish(batch):
    payload = batch.to_json()
    with open("latest.json", "w") as file:
        file.write(payload)
    return len(payload)


def main():
    written = 0
    for _ in range(200):
        written += publish(read_batch(20_000))
        time.sleep(0.03)
    print(written, "characters published")


main()
