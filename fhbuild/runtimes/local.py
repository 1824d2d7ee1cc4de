"""Trials in namespaces on this machine, under the built-in runner. Nothing needs to be installed."""

from pathlib import Path

from fhbuild import checkpoint, sandbox
from fhbuild.checkpoint import registries
from fhbuild.checkpoint.toolchain import host_interpreters
from fhbuild.errors import ConfigError
from fhbuild.records.manifest import Manifest, TaskRef
from fhbuild.records.task import read_task
from fhbuild.records.tries import Orders, Secrets, WorkerSpec
from fhbuild.runners import builtin
from fhbuild.runners.builtin.runner import PRIVATE_FOLDERS
from fhbuild.runtimes.host import HostRuntime
from fhbuild.store.files import write_json


class LocalRuntime(HostRuntime):
    def __init__(self, state: Path) -> None:
        super().__init__(state)
        self._has_namespaces = False
        self._checked: set[tuple[TaskRef, str]] = set()
        self._private = {Path.cwd(), state.parent}

    def check(self, manifest: Manifest, secret: str | None) -> None:
        _require_builtin_runner(manifest)
        checkpoint.check(manifest)
        self._check_tasks(manifest)
        if not self._has_namespaces:
            sandbox.require_namespaces()
            self._has_namespaces = True

    def _check_tasks(self, manifest: Manifest) -> None:
        corpus = self.checkpoint_folder(manifest) / "corpus"
        if manifest.corpora and self.has_checkpoint(manifest):
            from fhbuild.checkpoint.corpus import require_tasks

            require_tasks(manifest, corpus)
        for task in manifest.tasks:
            folder = task.path or corpus / task.id
            checked = task, repr(manifest.verifier.env)
            if checked not in self._checked and folder.is_dir():
                builtin.check_task(read_task(folder), manifest)
                self._checked.add(checked)
                self._private |= {folder, folder.parent}

    def has_checkpoint(self, manifest: Manifest) -> bool:
        """One that borrows the host's Python is lost with it."""
        folder = self.checkpoint_folder(manifest)
        return super().has_checkpoint(manifest) and all(each.executable.exists() for each in host_interpreters(folder))

    def build_checkpoint(self, manifest: Manifest, secret: str | None, log: Path) -> None:
        from fhbuild.checkpoint import provision

        provision.build(manifest, self.checkpoint_folder(manifest), log)
        self._check_tasks(manifest)

    def allowed_hosts(self, manifest: Manifest) -> tuple[str, ...]:
        return registries.allowed_hosts(manifest.egress)

    def launch(self, spec: WorkerSpec, orders: Orders, secrets: Secrets) -> bool:
        write_json(self.worker_folder(spec).path / PRIVATE_FOLDERS, sorted(map(str, self._private)))
        return super().launch(spec, orders, secrets)

    def remove(self, spec: WorkerSpec) -> None:
        for folder in self.worker_folder(spec).path.glob("scratch/*/"):
            sandbox.release(folder)
        super().remove(spec)


def _require_builtin_runner(manifest: Manifest) -> None:
    runtime = manifest.runtime
    unmet = {
        f"harness.agent ({manifest.harness.agent}) is an agent of Harbor's or Pier's": manifest.harness.agent,
        f"runtime.runner={runtime.runner} runs containers": not runtime.uses_builtin_runner,
        f"runtime.image={runtime.image} names an image": runtime.image,
        **{f"the tasks of {corpus.dataset} have images of their own": corpus.dataset for corpus in manifest.corpora},
    }
    if cause := next((cause for cause, holds in unmet.items() if holds), None):
        raise ConfigError(f"{cause}, which runtime=local cannot run; add runtime=docker")
