"""A trial's start on `local`, on a small image and on one with many more files and bytes."""

import io
import json
import tarfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.harbor_peer import time_local, write_project
from fhbuild.records.values import seconds_between
from tests.registry import BASE_TAR, Registry

ROUNDS = 3
EXTRA_FILES = 50_000
EXTRA_FILE_BYTES = 20_000


def _write_ballast(path: Path) -> None:
    content = bytes(range(250)) * (EXTRA_FILE_BYTES // 250)
    with tarfile.open(path, "w") as archive:
        for index in range(EXTRA_FILES):
            member = tarfile.TarInfo(f"app/{index // 100}/{index}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def _start_seconds(project: Path) -> float:
    """The median, from a try's record to the start of its agent."""

    def start_of(record: Path) -> float:
        completion = json.loads(record.with_name("completion.json").read_text())
        return seconds_between(json.loads(record.read_text())["created_at"], completion["agent_started_at"])

    return median(map(start_of, project.glob("*/*/trials/*/try.json")))


def measure(folder: Path) -> Iterator[tuple[str, str]]:
    """The images go to a cache of their own, so each is pulled once, and none is left behind."""
    _write_ballast(folder / "ballast.tar")
    images = {"small": [BASE_TAR], "large": [BASE_TAR, folder / "ballast.tar"]}
    with Registry() as registry:
        env = registry.env | {"XDG_CACHE_HOME": str(folder / "cache")}
        for name, layers in images.items():
            registry.add(f"local/{name}:1", *layers, WorkingDir="/app")
            for project in (folder / name, folder / f"{name}-first"):
                write_project(project, f"local/{name}:1")
        first = {name: time_local(folder / f"{name}-first", env) for name in images}
        rounds = [{name: time_local(folder / name, env) for name in images} for _ in range(ROUNDS)]
    for name, layers in images.items():
        label = f"{sum(layer.stat().st_size for layer in layers) / 1e6:,.0f} MB image"
        yield f"{label}: a trial's start", f"{_start_seconds(folder / name) * 1000:.0f} ms"
        yield f"{label}: ten trials", f"{median(each[name] for each in rounds):.2f} s"
        yield f"{label}: the same, with the pull", f"{first[name]:.1f} s"
