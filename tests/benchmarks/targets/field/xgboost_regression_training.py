"""Reproduces dmlc/xgboost#9342."""

import os
import time

import numpy as np
import xgboost as xgb

IS_FIXED = "FIXED" in os.environ
rng = np.random.default_rng(0)
PARAMS = {"tree_method": "hist", "max_depth": 18, "eta": 0.3, "nthread": 1}
if IS_FIXED:
    PARAMS["max_cached_hist_node"] = 64


def load_store(rows):
    features = rng.normal(size=(rows, 40)).astype(np.float32)
    sales = features[:, :10].sum(axis=1) + rng.normal(size=rows)
    return xgb.DMatrix(features, label=sales)


def fit_store(store):
    booster = xgb.train(PARAMS, load_store(6000), num_boost_round=3)
    booster.save_model(f"store{store}.ubj")


for store in range(5):
    fit_store(store)
    time.sleep(0.7)
