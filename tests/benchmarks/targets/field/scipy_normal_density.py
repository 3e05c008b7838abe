"""Reproduces scipy/scipy#14095."""

import time

import numpy as np
from scipy import stats


def line_profile(wavelengths, centre, width):
    density = stats.norm.pdf(wavelengths[:, None], np.array([centre]), np.array([width]))
    return density.sum() * (wavelengths[1] - wavelengths[0])


def main():
    wavelengths = np.linspace(400, 700, 10_000_000)
    areas = []
    for centre in range(480, 640, 20):
        time.sleep(0.7)
        areas.append(line_profile(wavelengths, float(centre), 25.0))
    time.sleep(0.7)
    print("mean area", np.mean(areas))


main()
