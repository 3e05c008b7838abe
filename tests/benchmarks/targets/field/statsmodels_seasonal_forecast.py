"""Reproduces statsmodels/statsmodels#6034."""

import os
import time

import numpy as np
from statsmodels.tsa.statespace.sarimax import SARIMAX

IS_FIXED = "FIXED" in os.environ
HOURS = 7000


def load_demand(site):
    daily = np.sin(np.arange(HOURS) * 2 * np.pi / 24)
    return daily + np.random.default_rng(site).normal(scale=0.5, size=HOURS)


def forecast_next_day(demand):
    model = SARIMAX(demand, order=(1, 0, 0), seasonal_order=(1, 0, 0, 24))
    options = {"disp": False, "maxiter": 5}
    if IS_FIXED:
        options["low_memory"] = True
    results = model.fit(**options)
    return results.forecast(24)


def main():
    time.sleep(2)
    for site in range(2):
        print(site, forecast_next_day(load_demand(site)).max())
        time.sleep(2)


main()
