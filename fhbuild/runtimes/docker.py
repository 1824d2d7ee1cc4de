"""Trials in containers of this machine's Docker engine, under real Harbor and Pier."""

import shutil
from contextlib import suppress
from pathlib import Path

from attrs import evolve

from fhbuild.checkpoint import corpus, registries, runners, toolchain
from fhbuild.errors import SetupError, TransportError
from fhbuild.records.manifest import Manifest
from fhbuild.records.tries import WorkerSpec
from fhbuild.runners.docker import engine, images
from fhbuild.runners.docker.leftovers import ALL_GONE, remove_leftovers
from fhbuild.runtimes.host import HostRuntime


class DockerRuntime(HostRuntime):
    poll_seconds = 0.05

    def __init__(self, state: Path) -> None:
        super().__init__(state)
        self._has_engine = False

    def check(self, manifest: Manifest, secret: str | None) -> None:
        from fhbuild import checkpoint

        if not self._has_engine:
            _check_engine()
            self._has_engine = True
        checkpoint.check(manifest)
        if super().has_checkpoint(manifest):
            corpus.require_tasks(manifest, self.checkpoint_folder(manifest) / "corpus")

    def has_checkpoint(self, manifest: Manifest) -> bool:
        has_runners = all(runners.is_installed(runner, manifest) for runner in runners.needed(manifest))
        is_built = has_runners and super().has_checkpoint(manifest)
        return is_built and toolchain.is_complete(self.checkpoint_folder(manifest), on_images=False)

    def build_checkpoint(self, manifest: Manifest, secret: str | None, log: Path) -> None:
        from fhbuild.checkpoint import provision

        folder = self.checkpoint_folder(manifest)
        if super().has_checkpoint(manifest):
            runners.install(manifest, log)  # The user's cache was emptied; the harness stays as it was frozen.
            provision.complete(manifest, folder, log, on_images=False)
        else:
            provision.build(manifest, folder, log)
        if manifest.runtime.prepull:
            images.pull_all(manifest, folder, log)

    def allowed_hosts(self, manifest: Manifest) -> tuple[str, ...]:
        """Containers are given this machine's pip and npm settings. Each try reads apt's from its own image."""
        clients = tuple(client for client in manifest.egress.registries if client != "apt")
        return registries.allowed_hosts(evolve(manifest.egress, registries=clients))

    def fetch(self, spec: WorkerSpec, archive: Path) -> str | None:
        with suppress(TransportError):  # A dead worker's agent may still be writing to its logs.
            self._remove_leftovers(spec)
        return super().fetch(spec, archive)

    def remove(self, spec: WorkerSpec) -> None:
        self._remove_leftovers(spec)
        super().remove(spec)

    def _remove_leftovers(self, spec: WorkerSpec) -> None:
        folder = self.worker_folder(spec)
        if (folder.path / ALL_GONE).exists():
            return
        try:
            remove_leftovers(spec.record.name, folder.evidence)
        except SetupError as error:
            raise TransportError(f"the containers of {spec.record.name} remain ({error}); run this again") from None


def _check_engine() -> None:
    if not shutil.which("docker"):
        raise SetupError("runtime=docker needs the `docker` command; install Docker Engine, or use runtime=local")
    try:
        engine.docker("version", "--format", "{{.Server.Version}}")
    except SetupError as error:
        raise SetupError(f"runtime=docker has no engine ({error}); start Docker, and join its group") from None
    if engine.attempt("compose", "version") is None:
        raise SetupError("runtime=docker needs `docker compose`; install Docker's Compose plugin")
