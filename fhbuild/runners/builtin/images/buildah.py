"""Runs buildah, as `python -m` with one Job on standard input: it needs a process in a user namespace of its own."""

import asyncio
import json
import os
import re
import resource
import shlex
import subprocess
import sys
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from attrs import evolve, frozen

from fhbuild.errors import FhbuildError, SetupError
from fhbuild.gateway.egress import build_egress
from fhbuild.records.convert import structure
from fhbuild.records.manifest import Manifest, generic_image
from fhbuild.runners.builtin.images.cache import ImageCache
from fhbuild.runners.builtin.images.registries import (
    DOCKER_HUB,
    Registries,
    registry_of,
    settings_folders,
    stored_logins,
)
from fhbuild.sandbox import HostRoot, Mount, Sandbox
from fhbuild.sandbox.ids import enter_user_namespace
from fhbuild.sandbox.image import Image
from fhbuild.store.files import log_tail, remove_tree

LOG_BYTES = 64 << 20
MAX_OPEN_FILES = 1 << 20
ALL_CAPABILITIES = tuple(range(64))
_ACTING_USER = "1"
_STORAGE, _WORK, _CONTEXT = "/var/lib/containers", "/run/fh-build", "/run/fh-context"
"""Where a build sees them."""


@frozen(kw_only=True)
class Job:
    action: Literal["pull", "build", "clean"]
    work: Path
    """An empty folder, on the cache's disk."""
    log: Path
    key: str = ""
    name: str = ""
    """The image to pull, or what to call the one that is built."""
    context: Path | None = None
    seconds: float = 0.0
    manifest: Manifest | None = None
    allowed_hosts: tuple[str, ...] = ()
    private: tuple[Path, ...] = ()


class _Buildah:
    def __init__(self, job: Job) -> None:
        self.job, self.cache = job, ImageCache()
        tools = self.cache.tools
        self.cache.storage.mkdir(exist_ok=True)
        (job.work / "tmp").mkdir()
        (job.work / "storage.conf").write_text('[storage]\ndriver = "overlay"\n')
        (job.work / "registries.conf").write_text(f'unqualified-search-registries = ["{DOCKER_HUB}"]\n')
        (job.work / "containers.conf").write_text(
            f"[containers]\nseccomp_profile = {json.dumps(str(tools / 'share/containers/seccomp.json'))}\n"
            f'[network]\nnetwork_backend = "netavark"\n'
            f"[engine]\nhelper_binaries_dir = [{json.dumps(str(tools / 'lib/podman'))}]\n"
        )

    def command(self, storage: object, work: object, *words: str) -> tuple[list[str], dict[str, str]]:
        """Its words and variables, for a process that sees the storage and the job's folder at these paths."""
        options = [f"--root={storage}", f"--runroot={work}/run", "--storage-driver=overlay"]
        variables = {
            "CONTAINERS_CONF": f"{work}/containers.conf",
            "CONTAINERS_REGISTRIES_CONF": f"{work}/registries.conf",
            "CONTAINERS_STORAGE_CONF": f"{work}/storage.conf",
            "TMPDIR": f"{work}/tmp",
            "XDG_DATA_HOME": f"{work}/data",
            # It is in a user namespace already. As root too it must act as for a user, and so write nothing in /var.
            "_CONTAINERS_USERNS_CONFIGURED": "done",
            "_CONTAINERS_ROOTLESS_UID": _ACTING_USER,
        }
        return [str(self.cache.tools / "bin/buildah"), *options, *words], variables

    @cached_property
    def _users_variables(self) -> dict[str, str]:
        """The user's own, but that buildah stops at a folder of settings which is named and is not there."""
        variables, work = dict(os.environ), self.job.work
        if not os.path.isdir(variables.get("XDG_RUNTIME_DIR", "")):
            variables["XDG_RUNTIME_DIR"] = str(work)
        if not os.path.isdir(Path(variables.get("XDG_CONFIG_HOME") or Path.home() / ".config", "containers")):
            variables["XDG_CONFIG_HOME"] = str(work)
        if not os.path.exists(Path(variables.get("DOCKER_CONFIG", ""), "config.json")):
            variables.pop("DOCKER_CONFIG", None)
        return variables

    def ask(self, *words: str) -> str:
        """Run a command that runs nothing of a task's, with the user's network, settings and logins."""
        command, variables = self.command(self.cache.storage, self.job.work, *words)
        variables = {**self._users_variables, **variables}
        with self.job.log.open("ab") as log:
            done = subprocess.run(command, env=variables, stdout=subprocess.PIPE, stderr=log, text=True, check=False)
        if done.returncode:
            raise SetupError(log_tail(self.job.log).removeprefix("Error: "))
        return done.stdout.strip()

    def pull(self) -> None:
        registries, work = Registries(), self.job.work
        name = registries.qualified(self.job.name)
        (work / "registries.conf").write_text(registries.text_for(name))
        policies = (folder / "policy.json" for folder in (*settings_folders(), self.cache.tools / "etc/containers"))
        options = [f"--registries-conf-dir={work}/none"]
        options += [f"--signature-policy={next(filter(os.path.exists, policies))}", "--retry=2", "--retry-delay=1s"]
        if logins := stored_logins(name.partition("/")[0]):
            (work / "auth.json").write_text(json.dumps(logins))
            options.append(f"--authfile={work}/auth.json")
        image = self.ask("pull", *options, f"docker://{name}").split()[-1]
        if not (registry_of(self.job.name) or "@" in name):  # A build looks a short name up as Docker Hub's.
            self.ask("tag", image, f"{DOCKER_HUB}/{self.job.name}")
        details = self._inspect(image)
        repository = re.sub(r"(:[\w.-]+)?(@.*)?$", "", self.job.name)
        self._record(details, f"{repository}@{details['FromImageDigest']}")

    async def build(self) -> None:
        job, manifest = self.job, self.job.manifest
        assert manifest and job.context
        open_files = min(resource.getrlimit(resource.RLIMIT_NOFILE)[1], MAX_OPEN_FILES)
        words = ["build", "--pull=never", "--isolation=chroot", "--network=host", "--format=docker"]
        words += [f"--signature-policy={self.cache.tools}/etc/containers/policy.json", f"--iidfile={_WORK}/id"]
        words += [f"--ulimit=nofile={open_files}:{open_files}", f"--build-arg=FH_IMAGE={generic_image(manifest)}"]
        words += ["--cap-add=NET_RAW,AUDIT_WRITE,MKNOD", f"--tag=localhost/fhbuild:{job.key}", "--file=Dockerfile", "."]
        command, variables = self.command(_STORAGE, _WORK, *words)
        variables |= {"XDG_RUNTIME_DIR": _WORK}
        root = HostRoot(job.work.with_name("sandbox"), job.private)
        # buildah needs them to mount. It gives each RUN step a root of its own, and no more than Docker would.
        root.rules = evolve(root.rules, capabilities=ALL_CAPABILITIES, user="root")
        with (root.path / "etc/passwd").open("a") as accounts:  # Its helpers get no $HOME, and look that user's up.
            print(f"buildah:x:{_ACTING_USER}:0::/root:/bin/sh", file=accounts)
        view = [Mount.of_host(self.cache.tools), Mount(job.context, _CONTEXT)]
        view += [Mount(self.cache.storage, _STORAGE, is_writable=True), Mount(job.work, _WORK, is_writable=True)]
        async with (
            build_egress(manifest, job.allowed_hosts, job.log.with_suffix(".egress.jsonl")) as egress,
            Sandbox(root, [view], log_bytes=LOG_BYTES) as sandbox,
        ):
            sandbox.listener.close()
            await egress.attach(sandbox.network)
            status = await sandbox.rooms[0].run(shlex.join(command), variables, _CONTEXT, job.log, job.seconds)
        if status is None:
            raise SetupError(f"it ran for the task's build_timeout_sec, {job.seconds:g} s")
        if status:
            raise SetupError(log_tail(job.log).removeprefix("Error: "))
        details = self._inspect((job.work / "id").read_text().strip().removeprefix("sha256:"))
        self._record(details, f"{job.context.name}/Dockerfile@sha256:{details['FromImageID']}")

    def _inspect(self, image: str) -> Any:
        return json.loads(self.ask("inspect", "--type=image", image))

    def _record(self, details: Any, digest: str) -> None:
        settings = details["OCIv1"].get("config") or {}
        image = Image(
            name=self.job.name,
            id=details["FromImageID"],
            digest=digest,
            layers=tuple(self._layers(details["FromImageID"])),
            variables={name: value for name, _, value in (each.partition("=") for each in settings.get("Env") or ())},
            workdir=settings.get("WorkingDir") or "/",
            user=settings.get("User") or "root",
            entrypoint=tuple(settings.get("Entrypoint") or ()),
        )
        if not image.layers:
            raise SetupError("it has no files")
        self.cache.add(self.job.key, image)

    def _layers(self, image: str) -> list[Path]:
        """The folders of an image's layers. No command of buildah's prints them, so they are read from its lists."""
        images, layers = (
            {each["id"]: each for each in json.loads((self.cache.storage / f"overlay-{kind}/{kind}.json").read_bytes())}
            for kind in ("images", "layers")
        )
        found, layer = [], images[image].get("layer")
        while layer:
            found.append(Path("overlay", layer, "diff"))
            layer = layers[layer].get("parent")
        return found

    def clean(self) -> None:
        """Remove all that no record names, such as what an interrupted build left. Nothing else may be running."""
        kept = {image.id for image in self.cache.images().values()}
        self.ask("rm", "--all")
        for image in set(self.ask("images", "--all", "--quiet", "--no-trunc").replace("sha256:", "").split()) - kept:
            with suppress(SetupError):  # Another is built on it, or it went with the one before.
                self.ask("rmi", "--force", image)


def main() -> None:
    """Prints the cause of a failure, and nothing else."""
    job = structure(json.load(sys.stdin), Job)
    os.umask(0o022)
    try:
        enter_user_namespace()
        buildah = _Buildah(job)
        if job.action == "build":
            asyncio.run(buildah.build())
        elif job.action == "pull":
            buildah.pull()
        else:
            buildah.clean()
    except FhbuildError as error:
        print(error)
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(1)
    finally:
        remove_tree(job.work.parent)


if __name__ == "__main__":
    main()
