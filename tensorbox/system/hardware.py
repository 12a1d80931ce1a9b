"""The GPUs and cores that this process uses."""

import os


def use_gpus(numbers: str | int | None) -> None:
    """Hide all other GPUs from a runtime that has not started yet. None changes nothing."""
    if numbers is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = str(numbers)


def cores() -> int:
    """Those that this process may use, which can be fewer than the machine has."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return allowed or 1
