"""Harbor alone against `fhbuild report runtime=docker`: ten trivial trials, two at a time, under the same settings.

Run `python -m benchmarks.harbor_peer` from the root, as root, after .ci/install-docker.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from fhbuild.store.cache import user_cache
from fhbuild.worker.external.runners import QUIET, VERSIONS
from tests.docker_engine import BASE_IMAGE, Engine

TRIALS = 10
AT_ONCE = 2
WORK = "touch /tmp/done"
CALL = (
    r"""curl -sH "Authorization: Bearer $FH_API_KEY" $FH_BASE_URL/chat/completions -d "{\"model\": \"$FH_MODEL\"}" """
)
FHBUILD = Path(sys.executable).with_name("fhbuild")
HARBOR = user_cache() / f"runners/harbor-{VERSIONS['harbor']}/venv/bin/harbor"


def write_project(folder: Path) -> None:
    """Harbor's oracle and our harness run the same command. Ours also calls the model, or its pass would not count."""
    files = {"conf/harness/trivial.yaml": json.dumps({"name": "trivial", "version": "1", "run": f"{CALL}; {WORK}"})}
    for index in range(TRIALS):
        settings = f'[environment]\ndocker_image = "{BASE_IMAGE}"\ncpus = 1\nmemory_mb = 256\n'
        task = {
            "task.toml": f'[task]\nname = "peer/t{index}"\n{settings}',
            "instruction.md": f"{WORK}\n",
            "environment/Dockerfile": f"FROM {BASE_IMAGE}\n",
            "solution/solve.sh": f"#!/bin/bash\n{WORK}\n",
            "tests/test.sh": "#!/bin/bash\ntest -e /tmp/done; echo $((1 - $?)) > /logs/verifier/reward.txt\n",
        }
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
    passes = sum(path.read_text().strip() == "1" for path in out.rglob("reward.txt"))
    assert passes == TRIALS, f"{passes} of {TRIALS} trials passed"
    return seconds


def time_fhbuild(engine: Engine, folder: Path, stop_grace: int | None) -> float:
    """The checkpoint is made first and not timed, as Harbor's installation is not."""
    out = Path(tempfile.mkdtemp(dir=folder))
    words = ["harness=trivial", "tasks.path=tasks", "runtime=docker", f"jobs={AT_ONCE}", f"out={out}"]
    words += [] if stop_grace is None else [f"runtime.stop_grace_seconds={stop_grace}"]
    _run(engine, folder, FHBUILD, "checkpoint", *words)
    return _timed(engine, folder, out, FHBUILD, "report", *words)


def time_harbor(engine: Engine, folder: Path, stop_grace: int | None) -> float:
    """Uses the Harbor that `time_fhbuild` installs."""
    out = Path(tempfile.mkdtemp(dir=folder))
    words = [HARBOR, "run", "-p", "tasks", "-a", "oracle", "-n", AT_ONCE, "-o", out, "-y"]
    if stop_grace is not None:
        (folder / "grace.json").write_text(json.dumps({"services": {"main": {"stop_grace_period": f"{stop_grace}s"}}}))
        words += ["--extra-docker-compose", "grace.json"]
    return _timed(engine, folder, out, *words)


def measure(repeats: int = 3, stop_graces: tuple[int | None, ...] = (None, 0)) -> dict[str, dict[str, float]]:
    """Medians of alternating runs, with Docker's own stop grace (10 s) and with none."""
    figures = {}
    with Engine() as engine, tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_project(folder)
        for grace in stop_graces:
            pairs = [(time_fhbuild(engine, folder, grace), time_harbor(engine, folder, grace)) for _ in range(repeats)]
            ours, theirs = map(statistics.median, zip(*pairs, strict=True))
            figures["default_stop_grace" if grace is None else f"stop_grace_{grace}"] = {
                "fhbuild_seconds": round(ours, 1),
                "harbor_seconds": round(theirs, 1),
                "overhead_percent": round(100 * (ours / theirs - 1), 1),
            }
    return figures


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
