"""Reproduces scikit-learn-contrib/imbalanced-learn#990."""

import os
import time

import numpy as np
from imblearn.over_sampling import SMOTENC
from sklearn.preprocessing import OneHotEncoder

IS_FIXED = "FIXED" in os.environ
ROWS = 5000


def load_payments(month):
    rng = np.random.default_rng(month)
    is_regular = rng.random(ROWS) < 0.5
    merchant = np.where(is_regular, rng.integers(0, 20, ROWS), rng.integers(20, 100_000, ROWS))
    features = np.empty((ROWS, 5), dtype=object)
    features[:, :3] = rng.normal(size=(ROWS, 3))
    features[:, 3] = rng.choice(["web", "app", "store"], ROWS)
    features[:, 4] = [f"shop-{number}" for number in merchant]
    return features, (rng.random(ROWS) < 0.2).astype(int)


def balance(features, is_fraud):
    sampler = SMOTENC(categorical_features=[3, 4], random_state=0)
    if IS_FIXED:
        sampler.set_params(categorical_encoder=OneHotEncoder(min_frequency=10, handle_unknown="ignore"))
    return sampler.fit_resample(features, is_fraud)


def main():
    for month in range(5):
        features, is_fraud = load_payments(month)
        time.sleep(0.7)
        features, is_fraud = balance(features, is_fraud)
        print(month, features.shape, is_fraud.mean())
        time.sleep(0.7)


main()
