"""Whole processes, timed side by side."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import median

BIN = Path(sys.executable).parent
ROOT = Path(__file__).resolve().parent.parent
FLOOR = [sys.executable, "-c", "import hydra, doit, cattrs, pygal"]
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
# A process of its own, since a child's peak memory starts at its parent's.
STOPWATCH = """
import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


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
    said = subprocess.check_output([sys.executable, "-S", "-c", STOPWATCH, *words], cwd=folder, env=ENVIRONMENT)
    seconds, kilobytes = map(float, said.split())
    return seconds, kilobytes / 1024


def timed(words: list, folder: Path, *, runs: int = 7, before=lambda: None) -> Timing:
    """The median of `runs`, each beside a run of the floor F. `before` is not timed."""
    floors, samples = [], []
    for _ in range(runs):
        before()
        floors.append(once(FLOOR, folder)[0])
        samples.append(once(words, folder))
    return Timing(median(seconds for seconds, _ in samples), max(peak for _, peak in samples), median(floors))
