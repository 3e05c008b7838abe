"""Reproduces lightgbm-org/LightGBM#2404."""

import os
import time

import lightgbm as lgb
import numpy as np
import pandas as pd

IS_FIXED = "FIXED" in os.environ
ROWS = 1_000_000
generator = np.random.default_rng(0)


def load_clicks():
    columns = {f"rate_{number}": generator.random(ROWS, dtype=np.float32) for number in range(50)}
    columns["channel"] = generator.integers(0, 500, ROWS)
    if IS_FIXED:
        columns["channel"] = columns["channel"].astype(np.float32)
    return pd.DataFrame(columns, copy=False)


def main():
    clicks = load_clicks()
    converted = (clicks["rate_0"] + clicks["rate_1"] > 1.2).to_numpy()
    time.sleep(2)
    parameters = {"objective": "binary", "num_threads": 1, "verbose": -1, "max_bin": 63, "force_col_wise": True}
    model = lgb.train(parameters, lgb.Dataset(clicks, label=converted), num_boost_round=25)
    model.save_model("model.txt")
    time.sleep(2)


main()
