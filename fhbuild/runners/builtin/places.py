"""Where a trial's commands run: a root for each of its task's environments, and sandboxes on it."""

import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

from fhbuild.checkpoint import registries, variables
from fhbuild.checkpoint.toolchain import host_interpreters
from fhbuild.errors import SetupError
from fhbuild.gateway.policy import APT_SOURCES
from fhbuild.runners.builtin.changes import Snapshot
from fhbuild.runners.builtin.collect import inside, make_folder, put
from fhbuild.runners.builtin.hooks import ENTRYPOINT_SECONDS, entrypoint_script
from fhbuild.runners.builtin.images.cache import ImageCache
from fhbuild.runners.builtin.provisions import PROVISIONS, Provisions
from fhbuild.runners.builtin.recipe import CONTEXT, Recipe
from fhbuild.runners.builtin.result import TrialError
from fhbuild.runners.disk import unnamed_bytes
from fhbuild.runners.inspection import require_programs
from fhbuild.runners.trial import Trial
from fhbuild.sandbox import SYSTEM_PATH, Caps, HostRoot, Mount, Room, RootFS, Sandbox
from fhbuild.sandbox.handle import memory_folder_mb
from fhbuild.sandbox.image import Image, ImageRoot
from fhbuild.store.files import log_tail, read_record


class Place:
    """One environment of a task. `closing` removes its root."""

    def __init__(self, trial: Trial, recipe: Recipe, log: Path, closing: ExitStack) -> None:
        self._trial, self._recipe, self._log = trial, recipe, log
        self.is_agents = recipe.context.name == "environment"
        limits = trial.spec.manifest.limits
        cpus = recipe.environment.cpus if recipe.has_image else None
        self._caps = Caps(memory_mb=limits.memory_mb_for(recipe.environment), processes=limits.processes, cpus=cpus)
        path = trial.scratch.with_name(PROVISIONS)
        provisions = read_record(path, Provisions) if path.exists() else Provisions()
        folder = trial.scratch / ("agent" if self.is_agents else "verifier")
        self._network: str | None = None
        self.image: Image | None = None
        self.root: RootFS
        self.pristine: Snapshot | None = None
        """From before the task's own commands ran, if it has any. They may write something else each time."""
        if recipe.has_image:
            if provisions.problem or recipe.context.name not in provisions.images:
                raise SetupError(provisions.problem or f"{trial.task.id} needs an image; use runtime=local or docker")
            cache = ImageCache()
            self.image = closing.enter_context(cache.using(provisions.images[recipe.context.name]))
            self.root = root = ImageRoot(folder, self.image, cache.system_calls(), memory_folder_mb(self._caps))
            closing.callback(root.remove)
            require_programs(self.image.name, root.has, trial.spec.manifest.harness if self.is_agents else None)
            trial.image_digests += {self.image.digest} - set(trial.image_digests)
            trial.gateway.allow_apt(self._apt_sources())
        else:
            private = [*provisions.private, trial.scratch.parent, trial.checkpoint]
            self.root = HostRoot(folder, private, host_interpreters(trial.checkpoint))
            closing.callback(self.root.remove)
            trial.host_programs = trial.host_programs or provisions.host_programs
        if self.is_agents:
            trial.root_fs = "image" if self.image else "host"
        self.base = self.image.digest if self.image else "the host's programs"
        self.workdir = recipe.workdir or (self.image and self.image.workdir) or "/"

    def _apt_sources(self) -> str:
        names = (path.relative_to(self.root.path) for each in APT_SOURCES for path in self.root.path.glob(each))
        files = filter(None, (inside(self.root.path, str(name)) for name in names))
        return "\n".join(path.read_text(errors="replace") for path in files if path.is_file())

    async def make(self) -> None:
        """Put the task's starting files in the root."""
        recipe, root = self._recipe, self.root.path
        make_folder(root, self.workdir)
        for folder in ("/logs/agent", "/logs/artifacts"):
            make_folder(root, folder, 0o777)
        if recipe.copies_context and self.is_agents:
            put(recipe.context, root, self.workdir)
        if self.is_agents and (recipe.steps or self._has_services or self._trial.restore_from):
            self.pristine = Snapshot(self.root)
        if recipe.steps:
            await self._run_steps()

    @property
    def _has_services(self) -> bool:
        return bool(self._recipe.environment.healthcheck or (self.image and self.image.entrypoint))

    async def _run_steps(self) -> None:
        recipe = self._recipe
        seconds = recipe.environment.build_timeout_sec
        async with self.open([[Mount(recipe.context, CONTEXT)]]) as sandbox:
            given = self._common_variables() | {"PATH": SYSTEM_PATH}
            status = await sandbox.rooms[0].run("\n".join(["set -e", *recipe.steps]), given, "/", self._log, seconds)
        if status is None:
            raise TrialError("EnvironmentStartTimeoutError", f"the Dockerfile ran for {seconds} s")
        if status:
            raise TrialError("RuntimeError", f"a step of the Dockerfile ended with status {status}; see trial.log")

    @asynccontextmanager
    async def open(self, rooms: Sequence[Sequence[Mount]]) -> AsyncIterator[Sandbox]:
        trial = self._trial
        async with Sandbox(self.root, rooms, caps=self._caps, log_bytes=trial.spec.manifest.limits.log_mb << 20) as box:
            trial.limits_enforced |= box.limits_enforced | {"log_size": "truncation", "disk": "polling"}
            await trial.gateway.serve(box.listener)
            await trial.gateway.attach(box.network)
            self._network = os.readlink(f"/proc/self/fd/{box.network}")
            try:
                yield box
            finally:
                self._network = None

    def unnamed_bytes(self) -> int:
        """Of the files that its processes hold open after deleting them."""
        return unnamed_bytes(self._network) if self._network else 0

    def _common_variables(self) -> dict[str, str]:
        return registries.public_variables(self._trial.spec.manifest.egress.registries) | self._recipe.variables

    def variables(self, home: str = "/root") -> dict[str, str]:
        """Those that every command has, besides an image's own. On the host's programs, pip installs in `home`."""
        common = self._common_variables()
        return common if self.image else common | {"PATH": f"{common.get('PATH', SYSTEM_PATH)}:{home}/.local/bin"}

    async def run(self, room: Room, script: str, seconds: float, user: str | None = None) -> int | None:
        """Run a command of the task's own, with its output in trial.log."""
        given = self.variables() | variables.resolve(self._recipe.environment.env, self._overrides())
        return await room.run(script, given, self.workdir, self._log, seconds, user=user, role="environment")

    def _overrides(self) -> Mapping[str, str]:
        return {} if self.is_agents else self._trial.spec.manifest.verifier.env

    async def start(self, room: Room) -> None:
        """Start the image's ENTRYPOINT. Under Harbor the container lives only as long as that does."""
        if not (self.image and self.image.entrypoint):
            return
        if await self.run(room, entrypoint_script(self.image.entrypoint), 2 * ENTRYPOINT_SECONDS):
            said = log_tail(self._log) or "it printed nothing"
            raise SetupError(f'the ENTRYPOINT of {self.image.name} ended ({said}); it must go on to `exec "$@"`')
