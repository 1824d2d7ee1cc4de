"""Trials in namespaces on this machine, under the built-in runner. Nothing needs to be installed."""

import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

from attrs import evolve

from fhbuild import checkpoint, sandbox
from fhbuild.checkpoint import registries
from fhbuild.checkpoint.toolchain import host_interpreters, is_complete
from fhbuild.errors import ConfigError, SetupError
from fhbuild.records.manifest import Manifest, TaskRef
from fhbuild.records.task import read_task
from fhbuild.records.tries import Orders, Secrets, WorkerSpec
from fhbuild.runners.builtin.checks import OWN_AGENTS, check_task
from fhbuild.runners.builtin.provisions import PROVISIONS, Provisions
from fhbuild.runners.builtin.recipe import Recipe, docker_cause, recipes_of
from fhbuild.runtimes.host import HostRuntime
from fhbuild.sandbox.host import programs_digest
from fhbuild.sandbox.ids import remove_with_ids, require_ids
from fhbuild.store.files import write_json
from fhbuild.store.locks import lock
from fhbuild.worker.folder import WorkerFolder

if TYPE_CHECKING:
    from fhbuild.runners.builtin.images.supply import ImageSupply

IMAGES_AT_ONCE = 3
DIGEST_SECONDS = 5.0
"""For how long a digest of the host's programs serves the trials that are launched."""


class LocalRuntime(HostRuntime):
    def __init__(self, state: Path) -> None:
        super().__init__(state)
        self._has_namespaces = False
        self._checked: set[tuple[TaskRef, str]] = set()
        self._private = {Path.cwd(), state.parent}
        self._recipes: dict[tuple[TaskRef, str | None], list[Recipe]] = {}
        self._provided: dict[tuple[TaskRef, Path, str | None], Provisions] = {}
        self._supplies: dict[Path, ImageSupply] = {}
        self._programs, self._programs_expire = "", 0.0

    def check(self, manifest: Manifest, secret: str | None) -> None:
        _require_builtin_runner(manifest)
        checkpoint.check(manifest)
        self._check_tasks(manifest)
        if not self._has_namespaces:
            sandbox.require_namespaces()
            self._has_namespaces = True

    def _folder(self, manifest: Manifest, task: TaskRef) -> Path:
        return task.path or self.checkpoint_folder(manifest) / "corpus" / task.id

    def _check_tasks(self, manifest: Manifest) -> None:
        if manifest.corpora and self._is_frozen(manifest):
            from fhbuild.checkpoint.corpus import require_tasks

            require_tasks(manifest, self.checkpoint_folder(manifest) / "corpus")
        for task in manifest.tasks:
            folder = self._folder(manifest, task)
            checked = task, repr((manifest.verifier, manifest.runtime.image))
            if checked not in self._checked and folder.is_dir():
                found = evolve(read_task(folder), id=task.id)
                if not docker_cause(found):  # Such a task is left out.
                    check_task(found, manifest)
                    if self._image_recipes(manifest, task):
                        require_ids()
                self._checked.add(checked)
                self._private |= {folder, folder.parent}

    def _image_recipes(self, manifest: Manifest, task: TaskRef) -> list[Recipe]:
        key = task, manifest.runtime.image
        if key not in self._recipes:
            recipes = recipes_of(read_task(self._folder(manifest, task)), manifest)
            self._recipes[key] = [recipe for recipe in recipes if recipe.has_image]
        return self._recipes[key]

    def refusal(self, manifest: Manifest, task: TaskRef) -> str | None:
        """None too for a task that has yet to be fetched."""
        folder = self._folder(manifest, task)
        return docker_cause(read_task(folder)) if folder.is_dir() else None

    def _is_frozen(self, manifest: Manifest) -> bool:
        """One that borrows the host's Python is lost with it."""
        folder = self.checkpoint_folder(manifest)
        return super().has_checkpoint(manifest) and all(each.executable.exists() for each in host_interpreters(folder))

    def has_checkpoint(self, manifest: Manifest) -> bool:
        return self._is_frozen(manifest) and is_complete(self.checkpoint_folder(manifest), on_images=False)

    def build_checkpoint(self, manifest: Manifest, secret: str | None, log: Path) -> None:
        from fhbuild.checkpoint import provision

        if not self._is_frozen(manifest):
            provision.build(manifest, self.checkpoint_folder(manifest), log)
        provision.complete(manifest, self.checkpoint_folder(manifest), log, on_images=False)
        self._check_tasks(manifest)

    def prepare_tasks(self, manifest: Manifest, tasks: Sequence[TaskRef], say: Callable[[str], None]) -> None:
        """Make their images. One that cannot be made stops only its own task's tries."""
        on_images = [task for task in tasks if self._image_recipes(manifest, task)]
        if not on_images:
            return
        self.complete_checkpoint(manifest, on_images, say)
        with ThreadPoolExecutor(IMAGES_AT_ONCE) as pool:
            made = pool.map(lambda task: self._provide(manifest, task, say), on_images)
            for problem in dict.fromkeys(each.problem for each in made if each.problem):
                say(f"WARNING: {problem}")

    def complete_checkpoint(self, manifest: Manifest, tasks: Sequence[TaskRef], say: Callable[[str], None]) -> None:
        """Give the checkpoint a Python of its own, if it borrows the host's and one of these tasks has an image."""
        from fhbuild.checkpoint import provision

        folder = self.checkpoint_folder(manifest)
        recipes = (recipe for task in tasks for recipe in self._image_recipes(manifest, task))
        on_images = any(recipe.context.name == "environment" for recipe in recipes)
        with lock(self.state, f"checkpoint-{folder.name}"):
            if not is_complete(folder, on_images=on_images):
                say(f"checkpoint {folder.name}: building {manifest.harness.name} with a Python that runs in images")
                log = self.state / "logs" / f"checkpoint-{folder.name}.log"
                provision.complete(manifest, folder, log, on_images=on_images)

    def _provide(self, manifest: Manifest, task: TaskRef, say: Callable[[str], None]) -> Provisions:
        folder, recipes = self.checkpoint_folder(manifest), self._image_recipes(manifest, task)
        key = task, folder, manifest.runtime.image
        if recipes and key not in self._provided:
            from fhbuild.runners.builtin.images.supply import ImageSupply

            supply = self._supplies.setdefault(folder, ImageSupply(folder, self.state / "logs", self._private, say))
            try:
                self._provided[key] = Provisions(images=supply.make(task, recipes, manifest))
            except SetupError as error:
                self._provided[key] = Provisions(problem=str(error))
        return self._provided.get(key, Provisions())

    def _host_programs(self) -> str:
        if time.monotonic() > self._programs_expire:
            self._programs, self._programs_expire = programs_digest(), time.monotonic() + DIGEST_SECONDS
        return self._programs

    def allowed_hosts(self, manifest: Manifest) -> tuple[str, ...]:
        return registries.allowed_hosts(manifest.egress)

    def launch(self, spec: WorkerSpec, orders: Orders, secrets: Secrets) -> bool:
        provided = self._provide(spec.manifest, spec.task, lambda line: None)
        provisions = evolve(provided, private=tuple(sorted(self._private)), host_programs=self._host_programs())
        write_json(self.worker_folder(spec).path / PROVISIONS, provisions)
        return super().launch(spec, orders, secrets)

    def fetch(self, spec: WorkerSpec, archive: Path) -> str | None:
        _clear_scratch(self.worker_folder(spec).path)  # A killed worker's, which may have filled the disk.
        return super().fetch(spec, archive)

    def remove(self, spec: WorkerSpec) -> None:
        _clear_scratch(self.worker_folder(spec).path)
        super().remove(spec)

    def prune(self, keep_checkpoints: Collection[str], keep_tries: Collection[str]) -> list[str]:
        removed = []
        for scratch in sorted(self.state.glob("workers/*/scratch")):
            if scratch.with_name(PROVISIONS).exists() and WorkerFolder(scratch.parent).poll().state != "running":
                _clear_scratch(scratch.parent)
                removed.append(f"the scratch files of {scratch.parent.name}")
        return removed + super().prune(keep_checkpoints, keep_tries)

    def prune_images(self) -> list[str]:
        from fhbuild.runners.builtin.images import supply

        return supply.prune()


def _clear_scratch(worker: Path) -> None:
    for folder in worker.glob("scratch/*/"):
        sandbox.release(folder)
    remove_with_ids(worker / "scratch")


def _require_builtin_runner(manifest: Manifest) -> None:
    agent, runtime = manifest.harness.agent, manifest.runtime
    unmet = {
        f"harness.agent ({agent}) is an agent of Harbor's or Pier's": agent not in (None, *OWN_AGENTS),
        f"runtime.runner={runtime.runner} runs containers": not runtime.uses_builtin_runner,
    }
    if cause := next((cause for cause, holds in unmet.items() if holds), None):
        raise ConfigError(f"{cause}, which runtime=local cannot run; add runtime=docker")
