"""Reproduces static-frame/static-frame#224."""

import time

import numpy as np
import static_frame as sf

ROWS, SENSORS = 20_000, 40


def load_readings():
    values = np.random.default_rng(0).normal(size=(ROWS, SENSORS))
    return sf.Frame(values)


def drop_worst_row(readings, sensor):
    deviation = np.abs(readings[sensor].values)
    return readings.loc[deviation < deviation.max()]


def main():
    readings = load_readings()
    for step in range(120):
        readings = drop_worst_row(readings, step % SENSORS)
        time.sleep(0.08)
    print(readings.shape)


main()
