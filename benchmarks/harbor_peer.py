"""Harbor alone against fhbuild, on Docker and on `local`: ten trivial trials, two at a time."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.timing import once
from fhbuild.checkpoint.runners import QUIET
from fhbuild.records.manifest import RUNNER_VERSIONS
from fhbuild.store.cache import user_cache
from tests.docker_engine import BASE_IMAGE, Engine

TRIALS = 10
AT_ONCE = 2
WORK = "touch /tmp/done"
CALL = (
    r"""curl -sH "Authorization: Bearer $FH_API_KEY" $FH_BASE_URL/chat/completions -d "{\"model\": \"$FH_MODEL\"}" """
)
WORDS = ("harness=trivial", f"jobs={AT_ONCE}")
FHBUILD = Path(sys.executable).with_name("fhbuild")
HARBOR = user_cache() / f"runners/harbor-{RUNNER_VERSIONS['harbor']}/venv/bin/harbor"


def write_project(folder: Path) -> None:
    """Harbor's oracle and our harness run the same command. Ours also calls the model, or its pass would not count."""
    files = {"conf/harness/trivial.yaml": json.dumps({"name": "trivial", "version": "1", "run": f"{CALL}; {WORK}"})}
    for index in range(TRIALS):
        settings = "[environment]\ncpus = 1\nmemory_mb = 256\n"
        task = {
            "task.toml": f'[task]\nname = "peer/t{index}"\n{settings}',
            "instruction.md": f"{WORK}\n",
            "solution/solve.sh": f"#!/bin/bash\n{WORK}\n",
            "tests/test.sh": "#!/bin/bash\ntest -e /tmp/done; echo $((1 - $?)) > /logs/verifier/reward.txt\n",
        }
        files |= {f"local-tasks/t{index}/{name}": text for name, text in task.items()}
        task["task.toml"] += f'docker_image = "{BASE_IMAGE}"\n'
        task["environment/Dockerfile"] = f"FROM {BASE_IMAGE}\n"
        files |= {f"tasks/t{index}/{name}": text for name, text in task.items()}
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def _run(engine: Engine, folder: Path, *words: object) -> float:
    began = time.perf_counter()
    environment = os.environ | engine.env | QUIET
    subprocess.run([*map(str, words)], cwd=folder, env=environment, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - began


def _timed(engine: Engine, folder: Path, out: Path, *words: object) -> float:
    with engine.inside():
        seconds = _run(engine, folder, *words)
    _require_passes(out)
    return seconds


def _require_passes(out: Path) -> None:
    passes = sum(path.read_text().strip() == "1" for path in out.rglob("reward.txt"))
    assert passes == TRIALS, f"{passes} of {TRIALS} trials passed"


def time_fhbuild(engine: Engine, folder: Path, stop_grace: int | None) -> float:
    """The checkpoint is made first and not timed, as Harbor's installation is not."""
    out = Path(tempfile.mkdtemp(dir=folder))
    words = [*WORDS, "tasks.path=tasks", "runtime=docker", f"out={out}"]
    words += [] if stop_grace is None else [f"runtime.stop_grace_seconds={stop_grace}"]
    _run(engine, folder, FHBUILD, "checkpoint", *words)
    return _timed(engine, folder, out, FHBUILD, "report", *words)


def time_local(folder: Path) -> float:
    """Its checkpoint is timed too."""
    out = Path(tempfile.mkdtemp(dir=folder))
    seconds, _ = once([FHBUILD, "report", *WORDS, "tasks.path=local-tasks", f"out={out}"], folder)
    _require_passes(out)
    return seconds


def time_harbor(engine: Engine, folder: Path, stop_grace: int | None) -> float:
    """Uses the Harbor that `time_fhbuild` installs."""
    out = Path(tempfile.mkdtemp(dir=folder))
    words = [HARBOR, "run", "-p", "tasks", "-a", "oracle", "-n", AT_ONCE, "-o", out, "-y"]
    if stop_grace is not None:
        (folder / "grace.json").write_text(json.dumps({"services": {"main": {"stop_grace_period": f"{stop_grace}s"}}}))
        words += ["--extra-docker-compose", "grace.json"]
    return _timed(engine, folder, out, *words)


def measure(folder: Path) -> Iterator[tuple[str, str]]:
    """Medians of three alternating runs, with no stop grace and with Docker's own 10 s."""
    write_project(folder)
    with Engine() as engine:
        for name, grace in (("no stop grace", 0), ("Docker's stop grace", None)):
            rounds = [
                (time_fhbuild(engine, folder, grace), time_harbor(engine, folder, grace), time_local(folder))
                for _ in range(3)
            ]
            docker, harbor, local = map(statistics.median, zip(*rounds, strict=True))
            yield f"{name}: Harbor alone", f"{harbor:.1f} s"
            yield f"{name}: runtime=docker", f"{docker:.1f} s, {docker / harbor - 1:+.0%}"
            yield f"{name}: runtime=local", f"{local:.2f} s, {harbor / local:.1f}× faster"
