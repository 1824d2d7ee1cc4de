"""Makes the images that tasks need, each once, and removes those that nothing needs."""

import fcntl
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from attrs import evolve

from fhbuild.checkpoint import conda, registries
from fhbuild.errors import SetupError
from fhbuild.formatting import duration, last_line, shortened
from fhbuild.records.convert import json_line
from fhbuild.records.identity import digest
from fhbuild.records.manifest import Manifest, TaskRef, generic_image
from fhbuild.runners.builtin.collect import put
from fhbuild.runners.builtin.images.buildah import Job
from fhbuild.runners.builtin.images.cache import ImageCache
from fhbuild.runners.builtin.recipe import Recipe, base_images
from fhbuild.sandbox.ids import remove_with_ids
from fhbuild.sandbox.seccomp import compile_filter
from fhbuild.store.content import copy_task, folder_digest
from fhbuild.store.files import log_tail, remove_tree, write_atomically

TOOLS = ["buildah>=1.43,<2", "netavark", "libseccomp"]
PROGRESS_SECONDS = 15.0
PULL_FIX = "check its name, the network and `docker login`"
_STORAGE_LOCK = "storage"
"""Shared by all that make images, and held alone to remove them."""


class ImageSupply:
    """For one checkpoint's tasks, which claims each image. `say` shows a line of progress."""

    def __init__(self, checkpoint: Path, logs: Path, private: Collection[Path], say: Callable[[str], None]) -> None:
        self._checkpoint, self._logs, self._private, self._say = checkpoint, logs, private, say
        self._cache = ImageCache()
        self._unpulled: dict[str, str] = {}
        """Why, by name. Many tasks may share an image, and a pull can be slow to fail."""

    def make(self, task: TaskRef, recipes: Sequence[Recipe], manifest: Manifest) -> dict[str, str]:
        """Put a task's images in the cache, and return their keys by their folder's name. Raises SetupError."""
        self.install_tools()
        keys = {}
        with self._cache.locked(_STORAGE_LOCK, fcntl.LOCK_SH), _work_folder(self._cache) as copy:
            if any(recipe.builds for recipe in recipes):  # From the files that a trial gets, under any umask.
                if task.path:
                    copy_task(task, copy / "task")
                for recipe in (recipe for recipe in recipes if recipe.builds):
                    name = recipe.context.name
                    put(copy / "task" / name if task.path else recipe.context, copy, name)
            for recipe in recipes:
                name = recipe.context.name
                own = evolve(recipe, context=copy / name)
                keys[name] = self._pull(recipe.pulls) if recipe.pulls else self._build(own, task.id, manifest)
        return keys

    def install_tools(self) -> None:
        cache, log = self._cache, self._logs / "buildah.log"
        with cache.locked("tools"):
            if not cache.filter.exists():
                self._say(f"images: fetching buildah from {conda.CHANNEL}, once")
                self._logs.mkdir(parents=True, exist_ok=True)
                remove_tree(cache.tools)
                try:
                    conda.create(TOOLS, cache.tools, log)
                except SetupError:
                    fix = f"check the network, and see {log}; or add runtime=docker"
                    raise SetupError(f"buildah cannot be installed from {conda.CHANNEL}; {fix}") from None
                library, profile = cache.tools / "lib/libseccomp.so.2", cache.tools / "share/containers/seccomp.json"
                write_atomically(cache.filter, compile_filter(library, profile), durable=True)

    @contextmanager
    def _making(self, key: str) -> Iterator[bool]:
        """Whether the caller is to make this image. If another command is making it, wait for that."""
        with self._cache.locked(f"making-{key}"):
            yield self._cache.find(key) is None
            self._cache.claim(key, self._checkpoint)

    def _pull(self, name: str) -> str:
        key = digest(["pull", name])[:20]
        with self._making(key) as is_missing:
            if is_missing and name not in self._unpulled:
                job = _job("pull", self._cache, self._logs / f"image-{key}.log")
                if problem := self._run(evolve(job, key=key, name=name), "pulling"):
                    self._unpulled[name] = problem
            if is_missing and name in self._unpulled:
                raise SetupError(f"the image {name} cannot be pulled ({self._unpulled[name]}); {PULL_FIX}")
        return key

    def _build(self, recipe: Recipe, task_id: str, manifest: Manifest) -> str:
        bases = base_images(recipe.context / "Dockerfile", generic_image(manifest))
        key, name = digest(["build", folder_digest(recipe.context), bases])[:20], f"{recipe.context.name}/Dockerfile"
        with self._making(key) as is_missing:
            if not is_missing:
                return key
            unpulled = []
            for base in bases:
                try:
                    self._pull(base)
                except SetupError as error:  # It may be for a stage that is never built.
                    unpulled.append(error)
            job = _job("build", self._cache, self._logs / f"image-{key}.log")
            job = evolve(
                job,
                key=key,
                name=f"{task_id}'s {name}",
                context=recipe.context,
                seconds=recipe.environment.build_timeout_sec,
                manifest=evolve(manifest, tasks=()),
                allowed_hosts=registries.allowed_hosts(manifest.egress),
                private=tuple(self._private),
            )
            if problem := self._run(job, "building"):
                raise unpulled[0] if unpulled else SetupError(f"{job.name} cannot be built ({problem}); see {job.log}")
        return key

    def _run(self, job: Job, doing: str) -> str | None:
        began = time.monotonic()
        self._say(f"image {job.name}: {doing}")

        def show_progress() -> None:
            self._say(f"image {job.name}: {duration(time.monotonic() - began)}, {shortened(log_tail(job.log), 100)}")

        problem = _run(job, show_progress)
        if not problem:
            self._say(f"image {job.name}: ready in {duration(time.monotonic() - began)}")
        return problem


@contextmanager
def _work_folder(cache: ImageCache) -> Iterator[Path]:
    folder = _new_folder(cache)
    try:
        yield folder
    finally:
        remove_tree(folder)


def _new_folder(cache: ImageCache) -> Path:
    """On the cache's disk. `prune` removes those that a killed command left."""
    (cache.folder / "work").mkdir(exist_ok=True)
    return Path(tempfile.mkdtemp(dir=cache.folder / "work"))


def _job(action: Literal["pull", "build", "clean"], cache: ImageCache, log: Path) -> Job:
    work = _new_folder(cache) / "work"
    work.mkdir()
    log.parent.mkdir(parents=True, exist_ok=True)
    log.write_bytes(b"")
    return Job(action=action, work=work, log=log.absolute())


def _run(job: Job, show_progress: Callable[[], None]) -> str | None:
    """Carry out a job, and return why it failed."""
    command, pipe = [sys.executable, "-P", "-m", Job.__module__], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, text=True) as process:
        given: str | None = json_line(job)
        while True:
            try:
                output = process.communicate(given, PROGRESS_SECONDS)[0]
            except subprocess.TimeoutExpired:
                given = None
                show_progress()
            else:
                return (last_line(output) or "it was stopped") if process.returncode else None


def prune() -> list[str]:
    """Remove the images that no checkpoint of any workspace claims, and describe each. A running build defers it."""
    cache, removed = ImageCache(), []
    if not cache.storage.exists():
        return []
    with suppress(BlockingIOError), cache.locked(_STORAGE_LOCK, fcntl.LOCK_EX | fcntl.LOCK_NB):
        remove_with_ids(cache.folder / "work")
        removed = [f"image {image.name}" for image in cache.forget_unused()]
        if not cache.images():
            remove_with_ids(cache.storage)
        elif (removed or any(cache.storage.glob("overlay-containers/*/userdata"))) and (
            problem := _run(_job("clean", cache, cache.folder / "prune.log"), lambda: None)
        ):
            raise SetupError(f"unused images cannot be removed ({problem}); delete {cache.folder} when no trial runs")
    return removed
