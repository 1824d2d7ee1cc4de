"""Whole commands, on inputs of the usual size and far beyond it."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks.inputs import finished_sweep, upstream_run, workspace
from benchmarks.timing import command, once, timed
from fhbuild.store.files import remove_tree

Rows = Iterator[tuple[str, object]]
DOORS = ("fhbuild", "doit", "api")


def _fresh(folder: Path):
    return lambda: remove_tree(folder / "runs")


def local(folder: Path) -> Rows:
    words = [*workspace(folder, 10), "jobs=2"]
    for door in DOORS:
        yield f"ten trivial trials, {door}", timed(command(door, "report", *words), folder, before=_fresh(folder))
    yield "the ten starter tasks", timed(command("doit", "report"), folder, runs=3, before=_fresh(folder))


def score(folder: Path) -> Rows:
    for trials, runs in ((30, 7), (360, 3)):
        home = folder / str(trials)
        workspace(home, 0)
        words = upstream_run(home, trials)
        for door in DOORS:
            yield (
                f"{trials} raw trials, {door}",
                timed(command(door, "report", *words), home, runs=runs, before=_fresh(home)),
            )


def idle(folder: Path) -> Rows:
    words = workspace(folder, 30)
    once(command("fhbuild", "export", *words), folder)
    for door in DOORS:
        yield f"nothing to do, {door}", timed(command(door, "report", *words), folder, runs=15)
    [archive] = folder.glob("runs/**/*.tar.gz")
    others = {"compare": ["control=published/codex"], "verify": [f"evidence={archive}"]}
    for target in ("manifest", "plan", "status", "checkpoint", "trials", "normalize", "export", "verify", "prune"):
        yield target, timed(command("fhbuild", target, *words, *others.get(target, [])), folder, runs=3)


def sweep(folder: Path) -> Rows:
    os.chdir(folder)
    words = finished_sweep(folder, harnesses=22, models=5, tasks=62, attempts=4)
    yield "first scores and reports", timed(command("fhbuild", "report", *words), folder, runs=1)
    yield "plan", timed(command("fhbuild", "plan", *words), folder, runs=3)
    yield "nothing to do", timed(command("fhbuild", "report", *words), folder, runs=3)
    trial = min(folder.glob("runs/*/trials/tiny-t07@2"))
    rerun = timed(command("fhbuild", "report", *words), folder, runs=3, before=lambda: shutil.rmtree(trial))
    yield "one trial rerun, to a fresh overview", rerun


def large(folder: Path) -> Rows:
    for megabytes in (50, 500):
        home = folder / f"log-{megabytes}"
        workspace(home, 0)
        words = upstream_run(home, 1, calls=10 * megabytes, log_bytes=megabytes * 10**6)
        yield f"a log of {megabytes} MB", timed(command("fhbuild", "report", *words), home, runs=3, before=_fresh(home))
    words = workspace(folder, 1)
    for calls in (500, 5000):
        report = command("fhbuild", "report", *words, f"harness.env.CALLS='{calls}'")
        yield f"a trial of {calls} calls", timed(report, folder, runs=1, before=_fresh(folder))
    for megabytes in (100, 1000):
        install = f"harness.install='head -c {megabytes}M /dev/zero > $FH_PREFIX/weights'"
        checkpoint, report = (command("fhbuild", target, *words, install) for target in ("checkpoint", "report"))
        yield f"building a checkpoint of {megabytes} MB", timed(checkpoint, folder, runs=1, before=_fresh(folder))
        yield "one trial restored from it", timed(report, folder, runs=1)
