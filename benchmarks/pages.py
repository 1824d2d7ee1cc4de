"""How long a long trial's pages take to draw, and to open in Chromium."""

import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from playwright.sync_api import sync_playwright

from benchmarks.inputs import workspace
from benchmarks.timing import command, once, timed
from benchmarks.transcripts import write_long_try
from fhbuild.report.render.pdf import QUIET_FLAGS, find_chromium

PAINTED = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"


def opening_seconds(pages: list[Path], runs: int) -> list[float]:
    """For each page, the median time from asking for it until it is loaded and painted."""
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=find_chromium(), args=list(QUIET_FLAGS)).new_page()

        def opened(page: Path) -> float:
            tab.goto("about:blank")
            began = time.perf_counter()
            tab.goto(page.as_uri())
            tab.evaluate(PAINTED)
            return time.perf_counter() - began

        return [median(opened(page) for _ in range(runs)) for page in pages]


def _drawn(folder: Path, trials: int, calls: int, last_bytes: int, runs: int) -> Iterator[tuple[str, object]]:
    words = workspace(folder, trials)
    once(command("fhbuild", "trials", *words), folder)
    for index, each in enumerate(sorted(folder.glob("runs/*/trials/*"))):
        write_long_try(each, calls, last_bytes, has_clock=index % 2 == 1)
    once(command("fhbuild", "report", *words), folder)
    [report] = folder.glob("runs/*/report")
    what = f"{trials} × {calls:,} calls"
    redrawn = timed(command("fhbuild", "report", *words), folder, runs=runs, before=lambda: shutil.rmtree(report))
    yield f"{what}: explained and drawn", redrawn
    trial = report / "trials/tiny-t00.html"
    index_seconds, trial_seconds = opening_seconds([report / "index.html", trial], runs)
    yield f"{what}: the report opens", f"{index_seconds:.2f} s"
    yield f"{what}: a trial's page opens", f"{trial_seconds:.2f} s, {trial.stat().st_size / 1e6:.1f} MB"


def measure(folder: Path, trials: int = 30, most_calls: int = 5000, runs: int = 3) -> Iterator[tuple[str, object]]:
    os.chdir(folder)
    yield from _drawn(folder / "many", trials, 200, 10**6, runs)
    yield from _drawn(folder / "long", 1, most_calls, 3 * 10**6, runs)
