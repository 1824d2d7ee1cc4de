"""Whole commands, on inputs of the usual size and far beyond it."""

import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.inputs import finished_sweep, upstream_run, workspace
from benchmarks.timing import ROOT, command, once, timed
from fhbuild.store.files import remove_tree
from tests import tiny
from tests.conftest import Project

Rows = Iterator[tuple[str, object]]
RELEASED = "10f42d6"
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
    others = {"verify": [f"evidence={archive}"], "compare": ["control=twin"]}
    tiny.write_harness(Project(folder), "twin")
    once(command("fhbuild", "compare", *words, *others["compare"]), folder)
    for target in ("manifest", "plan", "status", "normalize", "compare", "export", "verify", "review", "prune"):
        yield target, timed(command("fhbuild", target, *words, *others.get(target, [])), folder, runs=3)
    yield from _lookups(folder, words, words, words, runs=3)


def _lookups(folder: Path, words: list[str], sound: list[str], one_variant: list[str], *, runs: int) -> Rows:
    """The targets that work on what is there, each through every door. The shell is opened, and left at once."""
    once(command("fhbuild", "check", *sound), folder)
    targets = {"plan": words, "ls": [], "results": [], "logs": words, "explain": words, "check": sound}
    for target, own in (targets | {"shell": [*one_variant, "tasks.only=t01"], "init": []}).items():
        yield target, "; ".join(f"{door} {timed(command(door, target, *own), folder, runs=runs)}" for door in DOORS)


def first(folder: Path) -> Rows:
    """Beside the first release, on evidence that both can use in full: it kept no transcripts."""
    os.chdir(folder)
    words = finished_sweep(folder, 22, 5, 62, 4, "transcripts=false")
    (folder / "released").mkdir()
    once(["sh", "-c", f"git -C '{ROOT}' archive {RELEASED} fhbuild conf | tar -x -C released"], folder)
    once(["cp", "-al", "runs", "for-the-release"], folder)
    code = "import sys; sys.path[0] = 'released'; from fhbuild.build.cli import main; sys.exit(main())"
    yield "today", timed(command("fhbuild", "report", *words), folder, runs=1)
    yield RELEASED, timed([sys.executable, "-c", code, "report", *words, "out=for-the-release"], folder, runs=1)


def sweep(folder: Path) -> Rows:
    os.chdir(folder)
    words = finished_sweep(folder, harnesses=22, models=5, tasks=62, attempts=4)
    yield "first scores and reports", timed(command("fhbuild", "report", *words), folder, runs=1)
    trial = min(folder.glob("runs/*/trials/tiny-t07@2"))
    for door in DOORS:
        report = command(door, "report", *words)
        yield f"nothing to do, {door}", timed(report, folder, runs=3)
        rerun = timed(report, folder, runs=3, before=lambda: shutil.rmtree(trial))
        yield f"one trial rerun, to a fresh overview, {door}", rerun
    sound = [*words, "tasks.only=[t1*,t2*,t3*,t4*,t5*]"]  # The sweep's failures come from t00.
    yield from _lookups(folder, words, sound, [words[0], "harness=harness-0", "provider.model=model-1"], runs=1)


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
