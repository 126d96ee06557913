"""A neighbour: it computes for 25 ms, six times a second."""

import time

while True:
    end_s = time.monotonic() + 0.025
    while time.monotonic() < end_s:
        sum(range(1000))
    time.sleep(0.14)
