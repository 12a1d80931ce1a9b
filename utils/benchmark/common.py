"""Running a release of TensorBox in a process of its own, and printing tables."""

import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil

CHECKOUT = Path(__file__).parents[2]

Row = dict[str, Any]


def start(*words: object, checkout: Path = CHECKOUT, **options: Any) -> psutil.Popen:
    """Start Python with that checkout's TensorBox. An older one may have its own `.venv`."""
    own = checkout / ".venv/bin/python"
    python = own if checkout != CHECKOUT and own.exists() else sys.executable
    environment = os.environ | options.pop("env", {}) | {"PYTHONPATH": str(checkout)}
    command = [str(word) for word in (python, "-P", *words)]
    return psutil.Popen(command, env=environment, text=True, **options)


def tensorbox(*words: object, log: Path, checkout: Path = CHECKOUT) -> Row:
    """Run a command to its end, and return its wall time, its CPU time and its peak memory."""
    began, before, peak = time.monotonic(), os.times(), 0
    with log.open("a") as file:
        outputs = {"stdout": file, "stderr": subprocess.STDOUT}
        process = start("-m", "tensorbox", *words, checkout=checkout, **outputs)
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.2)
    if process.returncode:
        sys.exit(f"{log.read_text()[-2000:]}\n`tensorbox {words[0]}` failed; see {log}.")
    cpu = sum(os.times()[2:4]) - sum(before[2:4])
    return {"seconds": time.monotonic() - began, "core_seconds": cpu, "peak_gb": peak / 1e9}


def print_table(rows: Sequence[Mapping[str, object]]) -> None:
    """In Markdown."""

    def cell(value: object) -> str:
        digits = 3 if isinstance(value, float) and abs(value) < 10 else 0
        return f"{value:.{digits}f}" if isinstance(value, float) else str(value)

    for cells in [rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)]:
        print(f"| {' | '.join(map(cell, cells))} |")
