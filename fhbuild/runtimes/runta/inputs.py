"""What is sent into a runtime for each step of `guest`. Paths in the records are changed to where things land."""

from pathlib import Path

from attrs import evolve

from fhbuild.checkpoint.git import clone
from fhbuild.records.manifest import Manifest
from fhbuild.records.tries import Orders, WorkerSpec
from fhbuild.runtimes.runta import layout
from fhbuild.runtimes.runta.bundle import code_digest, copy_code
from fhbuild.store.content import copy_task
from fhbuild.store.files import write_json
from fhbuild.store.source import copy_source
from fhbuild.worker.folder import WorkerFolder


def provisioning_inputs(manifest: Manifest, folder: Path, log: Path) -> None:
    """The harness is cloned here, where git has the user's credentials, so that none goes to Runta."""
    harness, tasks = manifest.harness, list(manifest.tasks)
    copy_code(folder / "code")
    if harness.repo and harness.commit:
        clone(harness.repo, harness.commit, folder / "clone", log)
    elif harness.source:
        copy_source(harness.source, folder / "source")
        harness = evolve(harness, source=harness.source.copied_to(Path(layout.INPUTS, "source")))
    for index, task in enumerate(tasks):
        if task.path and manifest.runtime.prepull:
            copy_task(task, folder / "tasks" / task.id)
            tasks[index] = evolve(task, path=Path(layout.INPUTS, "tasks", task.id))
    write_json(folder / "manifest.json", evolve(manifest, harness=harness, tasks=tuple(tasks)))


def try_inputs(spec: WorkerSpec, orders: Orders, frozen_code: str | None, folder: Path) -> None:
    if frozen_code != code_digest():  # fhbuild was upgraded since the checkpoint was made.
        copy_code(folder / "code")
    WorkerFolder(folder / "try").prepare(evolve(spec, checkpoint=Path(layout.CHECKPOINT)), orders)
