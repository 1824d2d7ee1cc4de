"""The real graph, queue and estimates under Runta's quota, with each published run's durations replayed."""

import io
import os
import shutil
import time
from contextlib import redirect_stdout
from pathlib import Path
from statistics import mean
from unittest.mock import patch

from benchmarks.inputs import workspace
from benchmarks.timing import command, once
from fhbuild import api
from fhbuild.records.tries import Poll, Progress
from fhbuild.runtimes.pool import Runtimes
from fhbuild.runtimes.runta import RuntaRuntime
from fhbuild.scoring.baselines import read_baselines
from fhbuild.store.archive import pack

SCALE = 1 / 500


class Replay(RuntaRuntime):
    """Runta's slots, and a clock in place of the service."""

    def __init__(self, durations: dict[str, float], evidence: Path) -> None:
        super().__init__(evidence.parent)
        self.poll_seconds, self.durations, self.ends, self.first = 0.005, durations, {}, None
        self.archive = evidence.with_suffix(".tar.gz")
        self.sha256 = pack(evidence, self.archive)

    def check(self, manifest, secret): ...

    def send(self, spec, orders): ...

    def has_checkpoint(self, manifest):
        return True

    def allowed_hosts(self, manifest):
        return ()

    def launch(self, spec, orders, secret):
        now = time.monotonic()
        if spec.task.id in self.durations:
            self.first = self.first or now
        self.ends[spec.record.name] = now + self.durations.get(spec.task.id, 0) * SCALE
        return True

    def poll(self, spec):
        return Poll(
            state="done" if time.monotonic() > self.ends[spec.record.name] else "running", progress=Progress(turns=1)
        )

    def fetch(self, spec, archive):
        shutil.copyfile(self.archive, archive)
        return self.sha256

    def remove(self, spec):
        self.last = time.monotonic()


def measure(folder: Path) -> dict[str, str]:
    os.chdir(folder)
    once(command("fhbuild", "trials", *workspace(folder, 1), "out=seed"), folder)
    [seed] = folder.glob("seed/*/trials/*")
    evidence = shutil.copytree(seed, folder / "evidence", ignore=shutil.ignore_patterns("trial.json"))
    words = ["experiment=frontier-v1", "runtime.endpoint=http://127.0.0.1:9", "jobs=auto", "budget.usd=1000"]
    [variant] = api.variants(*words)
    baselines, speedups, excesses = read_baselines(variant.benchmark), [], []
    for replayed in baselines:
        durations = {cell.id: cell.duration_seconds for cell in replayed.task_details}
        runtime, others = Replay(durations, evidence), [each for each in baselines if each is not replayed]
        with (
            patch.object(Runtimes, "_make", return_value=runtime),
            patch("fhbuild.scoring.baselines.read_baselines", return_value=others),
            redirect_stdout(io.StringIO()),
        ):
            api.run("trials", *words, f"out={replayed.name}")
        wall, total = (runtime.last - runtime.first) / SCALE, sum(durations.values())
        speedups.append(total / wall)
        excesses.append(wall / max(total / runtime.slots(variant.manifest), *durations.values()) - 1)
    return {
        "faster than sequential": f"{mean(speedups):.2f}× ({min(speedups):.2f} to {max(speedups):.2f})",
        "over the lower bound": f"{mean(excesses):.1%} ({min(excesses):.1%} to {max(excesses):.1%})",
    }
