"""Harbor alone against fhbuild, on Docker and on `local`: ten trivial trials on one image, two at a time."""

import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from benchmarks.timing import BIN, ENVIRONMENT
from fhbuild.checkpoint.runners import QUIET
from fhbuild.records.manifest import RUNNER_VERSIONS
from fhbuild.store.cache import user_cache
from tests.docker_engine import BASE_IMAGE, Engine
from tests.registry import Registry

TRIALS = 10
AT_ONCE = 2
ROUNDS = 3
WORK = "touch /tmp/done"
CALL = (
    r"""curl -sH "Authorization: Bearer $FH_API_KEY" $FH_BASE_URL/chat/completions -d "{\"model\": \"$FH_MODEL\"}" """
)
HARBOR = user_cache() / f"runners/harbor-{RUNNER_VERSIONS['harbor']}/venv/bin/harbor"


def write_project(folder: Path, image: str) -> None:
    """Harbor's oracle and our harness run the same command. Ours also calls the model, or its pass would not count."""
    files = {"conf/harness/trivial.yaml": json.dumps({"name": "trivial", "version": "1", "run": f"{CALL}; {WORK}"})}
    for index in range(TRIALS):
        settings = f'[environment]\ncpus = 1\nmemory_mb = 256\ndocker_image = "{image}"\n'
        task = {
            "task.toml": f'[task]\nname = "peer/t{index}"\n{settings}',
            "instruction.md": f"{WORK}\n",
            "environment/Dockerfile": f"FROM {image}\n",
            "solution/solve.sh": f"#!/bin/bash\n{WORK}\n",
            "tests/test.sh": "#!/bin/bash\ntest -e /tmp/done; echo $((1 - $?)) > /logs/verifier/reward.txt\n",
        }
        files |= {f"tasks/t{index}/{name}": text for name, text in task.items()}
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def _run(folder: Path, env: Mapping[str, str], *words: object) -> float:
    began = time.perf_counter()
    subprocess.run([*map(str, words)], cwd=folder, env={**ENVIRONMENT, **env}, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - began


def _require_passes(out: Path) -> None:
    passes = sum(path.read_text().strip() == "1" for path in out.rglob("reward.txt"))
    assert passes == TRIALS, f"{passes} of {TRIALS} trials passed"


def _words(out: Path) -> list[str]:
    return ["harness=trivial", "tasks.path=tasks", f"jobs={AT_ONCE}", f"out={out}"]


def time_local(folder: Path, env: Mapping[str, str]) -> float:
    """Its checkpoint is timed too. So is the pull, in the first run on an image."""
    out = Path(tempfile.mkdtemp(dir=folder))
    seconds = _run(folder, env, BIN / "fhbuild", "report", *_words(out))
    _require_passes(out)
    return seconds


def time_docker(engine: Engine, folder: Path) -> float:
    """The checkpoint is made first and not timed, as Harbor's installation is not."""
    out = Path(tempfile.mkdtemp(dir=folder))
    words = [*_words(out), *engine.overrides]
    _run(folder, engine.env, BIN / "fhbuild", "checkpoint", *words)
    with engine.inside():
        seconds = _run(folder, engine.env, BIN / "fhbuild", "report", *words)
    _require_passes(out)
    return seconds


def time_harbor(engine: Engine, folder: Path) -> float:
    """Uses the Harbor that `time_docker` installs."""
    out = Path(tempfile.mkdtemp(dir=folder))
    (folder / "grace.yaml").write_text("services: {main: {stop_grace_period: 0s}}\n")
    options = ["-p", "tasks", "-a", "oracle", "-n", AT_ONCE, "-o", out, "-y", "--extra-docker-compose", "grace.yaml"]
    with engine.inside():
        seconds = _run(folder, engine.env | QUIET, HARBOR, "run", *options)
    _require_passes(out)
    return seconds


def measure(folder: Path) -> Iterator[tuple[str, str]]:
    """Medians of alternating runs, with no stop grace. All three have the image before they are timed."""
    write_project(folder, BASE_IMAGE)
    with Engine() as engine, Registry() as registry:
        time_local(folder, registry.env)
        rounds = [
            (time_docker(engine, folder), time_harbor(engine, folder), time_local(folder, registry.env))
            for _ in range(ROUNDS)
        ]
    docker, harbor, local = map(statistics.median, zip(*rounds, strict=True))
    yield "Harbor alone", f"{harbor:.1f} s"
    yield "runtime=docker", f"{docker:.1f} s, {docker / harbor - 1:+.0%}"
    yield "runtime=local", f"{local:.2f} s, {harbor / local:.1f}× faster"
