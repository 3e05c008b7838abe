"""Reproduces pydata/xarray#11390."""

import time

import numpy as np
import xarray as xr

rng = np.random.default_rng(0)
DIMS = ("time", "lat", "lon")
weather = xr.Dataset(
    {name: (DIMS, rng.random((120, 360, 720), dtype=np.float32)) for name in ("temperature", "humidity")},
    coords={"time": np.arange(120), "lat": np.linspace(-90, 90, 360), "lon": np.linspace(0, 359.5, 720)},
)
weather["temperature"].encoding["scale_factor"] = 0.01


def export_day(dataset, day):
    plain = dataset.drop_encoding()
    zonal = plain.isel(time=day).mean("lon")
    zonal.to_dataframe().to_csv(f"day{day}.csv")


for day in range(14):
    export_day(weather, day)
    time.sleep(0.65)
