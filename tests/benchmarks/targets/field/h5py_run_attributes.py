"""Reproduces h5py/h5py#2771."""

import time

import h5py

SETTINGS = ["gain", "offset", "frequency", "power", "phase", "bias"]


def save_settings(file, step):
    for position, name in enumerate(SETTINGS):
        file.attrs[name] = step * 0.5 + position


def main():
    start = time.monotonic()
    for sweep in range(350):
        with h5py.File("instrument.h5", "w") as file:
            for step in range(100):
                save_settings(file, sweep * 100 + step)
        time.sleep(max(0, start + sweep / 35 - time.monotonic()))
    print("sweeps finished")


main()
