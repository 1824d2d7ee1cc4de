"""Whole processes, timed side by side."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

BIN = Path(sys.executable).parent
ROOT = Path(__file__).resolve().parent.parent
FLOOR = [sys.executable, "-c", "import hydra, doit, cattrs, pygal"]
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}


@dataclass
class Timing:
    seconds: float
    peak_mb: float
    floor_seconds: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s = {self.seconds / self.floor_seconds:.1f} F, {self.peak_mb:.0f} MB"


def command(door: str, target: str, *overrides: str) -> list:
    if door == "api":
        return [sys.executable, "-c", "import sys; from fhbuild import api; api.run(*sys.argv[1:])", target, *overrides]
    return [BIN / door, target, *overrides]


def once(words: list, folder: Path) -> tuple[float, float]:
    """Wall seconds, and the peak memory in MB of the largest process that it waited for."""
    began = time.perf_counter()
    process = subprocess.Popen(words, cwd=folder, env=ENVIRONMENT, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - began
    process.returncode = status
    if status:
        raise RuntimeError(f"{words} failed")
    return seconds, usage.ru_maxrss / 1024


def timed(words: list, folder: Path, *, runs: int = 7, before=lambda: None) -> Timing:
    """The median of `runs`, each beside a run of the floor F. `before` is not timed."""
    floors, samples = [], []
    for _ in range(runs):
        before()
        floors.append(once(FLOOR, folder)[0])
        samples.append(once(words, folder))
    return Timing(median(seconds for seconds, _ in samples), max(peak for _, peak in samples), median(floors))
