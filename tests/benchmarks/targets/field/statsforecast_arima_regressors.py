"""Reproduces Nixtla/statsforecast#1006."""

import os
import time

import numpy as np
from statsforecast.models import AutoARIMA

IS_FIXED = "FIXED" in os.environ
HOURS, HORIZON = 6000, 24
generator = np.random.default_rng(0)
if IS_FIXED:
    numpy_svd = np.linalg.svd
    np.linalg.svd = lambda matrix, full_matrices=False, **options: numpy_svd(matrix, full_matrices, **options)


def load_site():
    weather = generator.normal(size=(HOURS + HORIZON, 2))
    demand = 50 + weather[:HOURS] @ [3.0, -1.5] + generator.normal(size=HOURS)
    return demand, weather


def forecast_site():
    demand, weather = load_site()
    model = AutoARIMA(max_p=1, max_q=1, start_p=1, start_q=1, seasonal=False)
    model.fit(demand, X=weather[:HOURS])
    return model.predict(HORIZON, X=weather[HOURS:])["mean"]


for site in range(3):
    time.sleep(1.5)
    print(site, forecast_site().mean())
time.sleep(1.5)
