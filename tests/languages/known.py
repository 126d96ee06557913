"""Runs, sleeps and collects garbage at known places. It imports only what is built into the interpreter."""

import _thread
import gc
import posix
import time


def compute(seconds: float) -> None:
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        for _ in range(20_000): _ = _ * _ % 7  # spins


def größe(seconds: float) -> float:
    compute(seconds)  # calls
    return seconds


def through_c(seconds: float) -> None:
    sorted([seconds], key=größe)


def doze(seconds: float) -> None:
    time.sleep(seconds)  # sleeps


def bystander() -> None:
    """Wants the GIL back after each short sleep."""
    while True:
        time.sleep(0.01)  # yields


def sleeper() -> None:
    doze(1000)


def tidy(heap: list[list[int]], seconds: float) -> None:
    """Allocates until the interpreter collects by itself, which takes long with this heap."""
    gc.set_threshold(100, 1, 1)
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        heap[:] = [[number] for number in range(20_000)]


def main() -> None:
    _thread.start_new_thread(sleeper, ())
    posix.close(posix.open("ready", posix.O_CREAT))
    while not posix.access("go", posix.F_OK):
        time.sleep(0.01)
    _thread.start_new_thread(bystander, ())
    through_c(1.0)
    doze(0.1)
    tidy([], 0.7)
    posix.close(posix.open("done", posix.O_CREAT))
    time.sleep(1000)


main()
