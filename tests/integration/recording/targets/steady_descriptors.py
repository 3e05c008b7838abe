"""Rises to 400 descriptors in ten steps. At each step it closes and reopens the highest forty many times."""

import os

for _ in range(10):
    for _ in range(30):
        opened = [os.eventfd(0) for _ in range(40)]
        for descriptor in opened:
            os.close(descriptor)
    for _ in range(40):
        os.eventfd(0)
