"""Reproduces h5py/h5py#1975."""

import time

import h5py
import numpy as np

SAMPLES = 2000


def write_archive(path):
    with h5py.File(path, "w") as archive:
        archive.create_dataset("spectra", data=np.random.default_rng(0).normal(size=(SAMPLES, 64)))


def mean_energy(archive):
    total = 0.0
    for row in range(SAMPLES):
        spectrum = archive["spectra"][row]
        total += float(spectrum @ spectrum)
    return total / SAMPLES


def main():
    write_archive("survey.h5")
    with h5py.File("survey.h5", "r") as archive:
        for _ in range(55):
            energy = mean_energy(archive)
            time.sleep(0.1)
    print(energy)


main()
