"""One trial: make the task's environment, run the harness, verify, and keep the logs."""

import asyncio
import os
from contextlib import ExitStack, suppress
from functools import partial

from fhbuild.checkpoint import harness, variables
from fhbuild.gateway.transcript import FileChange
from fhbuild.runners.builtin import kept, views
from fhbuild.runners.builtin.changes import Snapshot
from fhbuild.runners.builtin.checks import check_task, verifier_variables
from fhbuild.runners.builtin.collect import (
    MAX_FILES,
    Copier,
    artifacts_of,
    hand_over,
    inside,
    keep_artifacts,
    make_folder,
    put,
)
from fhbuild.runners.builtin.hooks import collectors_of, healthcheck_of
from fhbuild.runners.builtin.places import Place
from fhbuild.runners.builtin.recipe import recipes_of
from fhbuild.runners.builtin.result import Result, TrialError, read_rewards
from fhbuild.runners.disk import DiskWatch, bytes_used
from fhbuild.runners.inspection import shadowed_modules
from fhbuild.runners.trial import Trial
from fhbuild.sandbox import Room, Sandbox
from fhbuild.sandbox.ids import enter_user_namespace
from fhbuild.sandbox.image import ImageRoot
from fhbuild.store.files import remove_tree, write_json

SOLUTION = "/solution"


async def run(trial: Trial) -> int:
    check_task(trial.task, trial.spec.manifest)
    os.umask(0o022)  # What we put in a root must be readable by its other users.
    attempt = _Attempt(trial)
    if any(recipe.has_image for recipe in attempt.recipes):
        enter_user_namespace()
    watching = asyncio.create_task(attempt.disk.watch())
    try:
        await attempt.play()
    except TrialError as failure:
        attempt.result.fail(failure)
    except asyncio.CancelledError:
        attempt.result.fail(TrialError("CancelledError", "the trial was ended from outside"))
        raise
    finally:
        watching.cancel()
        attempt.finish()
    return attempt.status


class _Attempt:
    def __init__(self, trial: Trial) -> None:
        self.trial, self.task, self.manifest = trial, trial.task, trial.spec.manifest
        self.recipes = recipes_of(trial.task, self.manifest)
        self.result = Result(trial)
        self.log = self.result.folder / "trial.log"
        trial.scratch.chmod(0o700)
        self.views = views.Views(trial)
        self.disk = DiskWatch(trial, self._bytes_used, [trial.scratch])
        self.roots = ExitStack()
        self.places: list[Place] = []
        self.status = 0

    async def play(self) -> None:
        self.trial.enter("setup")
        with self.result.timing("environment_setup"):
            # A separate verifier's root too: if its image is at fault, no agent is paid for.
            for recipe in self.recipes:
                self.places.append(Place(self.trial, recipe, self.log, self.roots))
                await self.places[-1].make()
        place, verifiers = self.places[0], self.places[-1]
        agents_view, verifiers_view = self.views.of_agent(place.root), self.views.of_verifier(verifiers.root)
        if self.trial.restore_from and place.pristine:
            fresh = Snapshot(place.root)
            base = kept.restore(self.trial.restore_from, place.root, place.pristine.difference())
            self.trial.note_bases(base, place.base)
            self._note_modules(place, fresh.file_changes(fresh.difference()))
        rooms = [agents_view]
        if verifiers is place:
            # The verifier's room is outside the agent's: it sees the agent's services, and they cannot see it.
            rooms.insert(0, [*verifiers_view, self.views.prefix(place.root)])
        async with place.open(rooms) as sandbox:
            if self.trial.purpose == "shell":
                self.status = await self._shell(place, sandbox)
                return
            await self._work(place, sandbox)
            if verifiers is place:
                await self._verify(place, sandbox.rooms[0])
        if verifiers is not place:
            artifacts = artifacts_of(self.task, place.workdir)
            hand_over(artifacts, place.root.path, verifiers.root.path, self.disk.cap_mb << 20)
            async with verifiers.open([verifiers_view]) as sandbox:
                await verifiers.start(sandbox.rooms[0])
                await self._verify(verifiers, sandbox.rooms[0])
        self.result.rewards = read_rewards(self.views.verifier_logs)

    async def _set_up(self, place: Place, sandbox: Sandbox) -> dict[str, str]:
        """Start the services that the agent expects, and return its variables."""
        trial, room = self.trial, sandbox.rooms[-1]
        given = place.variables() | variables.resolve(self.task.environment.env)
        await place.start(room)
        if healthcheck := healthcheck_of(self.task):
            await healthcheck.wait(partial(place.run, room))
        if self.manifest.harness.run:
            given |= harness.harness_variables(self.manifest, trial.gateway.environment(*sandbox.address))
            given |= trial.harness_secrets
            await self._start_service(place, room, given)
        self._offer_solution(place)
        return given

    async def _shell(self, place: Place, sandbox: Sandbox) -> int:
        given = await self._set_up(place, sandbox) | {"TERM": os.environ.get("TERM", "dumb")}
        self.trial.enter("agent")
        script = f"{harness.prelude(self.manifest)}\nexec bash --norc"
        return await sandbox.rooms[-1].interact(script, given, place.workdir, self.task.agent.user)

    async def _work(self, place: Place, sandbox: Sandbox) -> None:
        """The agent's part, unless its kept work stands in for that, and then the task's collectors."""
        trial, room = self.trial, sandbox.rooms[-1]
        if trial.purpose == "regrade" and place.pristine:
            trial.enter("verifier")
        else:
            with self.result.timing("agent_setup"):
                given = await self._set_up(place, sandbox)
                before = Snapshot(place.root, remembers=trial.gateway.transcript.keeps)
            trial.enter("agent")
            with self.result.timing("agent_execution"):
                await self._run_agent(place, room, given)
            await self._check_disk()
            trial.enter("verifier")
            has_services = await room.has_services()
            await asyncio.to_thread(self._record_work, place, before, has_services)
        for collector in collectors_of(self.task):
            await place.run(room, collector.command, collector.timeout_sec, collector.user)

    async def _start_service(self, place: Place, room: Room, given: dict[str, str]) -> None:
        if service := harness.service_command(self.manifest):
            seconds = 2 * self.manifest.topology.health_timeout_seconds + 10
            if await room.run(service, given, place.workdir, self.log, seconds, user=self.task.agent.user) != 0:
                raise TrialError("HealthcheckError", "the topology's service did not become healthy; see trial.log")

    def _offer_solution(self, place: Place) -> None:
        """The oracle finds it in /solution. A rehearsal carries it there itself, which only root could do unaided."""
        user = (self.task.agent.user or place.root.rules.user or "root").partition(":")[0]
        if self.manifest.harness.agent == "oracle":
            if not (self.task.folder / "solution/solve.sh").exists():
                raise TrialError("FileNotFoundError", "the task has no solution/solve.sh")
            put(self.task.folder / "solution", place.root.path, SOLUTION)
            views.make_runnable(make_folder(place.root.path, SOLUTION) / "solve.sh")
        elif self.manifest.harness.run and self.manifest.provider.is_rehearsal and user not in ("root", "0"):
            make_folder(place.root.path, SOLUTION, 0o777)

    async def _run_agent(self, place: Place, room: Room, given: dict[str, str]) -> None:
        agent, seconds, logs = self.manifest.harness.agent, self.trial.agent_seconds, self.result.folder / "agent"
        if agent == "nop":
            return
        if agent == "oracle":
            command, log = f"{SOLUTION}/solve.sh", logs / "oracle.txt"
            given = given | {"DEBIAN_FRONTEND": "noninteractive"} | variables.resolve(self.task.solution.env)
        else:
            command, log = harness.harness_command(self.manifest), logs / "harness.log"
        user, timer = self.task.agent.user, self.trial.gateway.relay.clock.after
        status = await room.run(command, given, place.workdir, log, seconds, user=user, role="agent", timer=timer)
        if status is None:
            self.result.fail(TrialError("AgentTimeoutError", f"Agent execution timed out after {seconds} seconds"))
        elif status and agent == "oracle":
            (logs / "exit-code.txt").write_text(str(status))
        elif status:
            self.result.fail(TrialError("NonZeroAgentExitCodeError", f"the harness ended with status {status}"))

    def _record_work(self, place: Place, before: Snapshot, has_services: bool) -> None:
        trial, difference = self.trial, before.difference()
        changes = before.file_changes(difference)
        trial.gateway.transcript.record_changes(changes)
        self._note_modules(place, changes)
        if trial.keep_in:
            whole = place.pristine.difference() if place.pristine else difference
            trial.not_kept = kept.keep(place.root, place.base, whole, trial.keep_in)
            if has_services:
                trial.not_kept = "a service was still running"
            elif isinstance(place.root, ImageRoot) and place.root.has_shared_memory():
                trial.not_kept = "it left files in /dev/shm"

    def _note_modules(self, place: Place, changes: list[FileChange]) -> None:
        verifiers, added = self.places[-1], [each.path for each in changes if each.change == "added"]
        if verifiers is not place:
            handed = tuple(f"{each.source.rstrip('/')}/" for each in artifacts_of(self.task, place.workdir))
            added = [path for path in added if f"{path}/".startswith(handed)]
        seen = {**verifiers.root.rules.variables, **self._verifier_variables(verifiers)}
        self.trial.observations += shadowed_modules(self.task, added, verifiers.workdir, seen)

    def _verifier_variables(self, place: Place) -> dict[str, str]:
        common = place.variables() if place.image else views.VERIFIER_VARIABLES | place.variables(views.VERIFIER_HOME)
        return common | verifier_variables(self.task, self.manifest, self.trial.verifier_secrets)

    async def _verify(self, place: Place, room: Room) -> None:
        given, seconds = self._verifier_variables(place), self.task.verifier.timeout_sec
        log, user = self.result.folder / "verifier/test-stdout.txt", self.task.verifier.user
        with self.result.timing("verifier"):
            status = await room.run("/tests/test.sh", given, place.workdir, log, seconds, user=user)
        await self._check_disk()
        if status is None:
            raise TrialError("VerifierTimeoutError", f"Verifier execution timed out after {seconds} seconds")

    def _bytes_used(self) -> int:
        return bytes_used(self.trial.scratch) + sum(place.unnamed_bytes() for place in self.places)

    async def _check_disk(self) -> None:
        if abort := await self.disk.check():
            raise TrialError("CancelledError", abort.detail)

    def finish(self) -> None:
        """Keep the logs, and write the result once the scratch files have made room for it."""
        self.trial.enter("collect")
        folder, copier, artifacts = self.result.folder, Copier(self.manifest.limits.log_mb << 20), []
        with self.roots:
            copier.copy(self.views.verifier_logs, folder / "verifier")
            copier.copy(self.views.planted, folder / "planted")
            for place in self.places[:1]:
                with suppress(OSError):  # The agent may have closed them.
                    place.root.path.chmod(0o755)
                    if logs := inside(place.root.path, "/logs"):
                        logs.chmod(0o755)
                if self.trial.purpose != "regrade":  # The worker adds the logs of the try that did the work.
                    copier.copy(inside(place.root.written, harness.LOGS), folder / "agent")
                declared = artifacts_of(self.task, place.workdir)
                artifacts = keep_artifacts(declared, place.root.path, folder / "artifacts", copier)
        for leftover in self.trial.scratch.glob("*/"):
            remove_tree(leftover)
        remove_tree(folder / "artifacts/manifest.json")
        write_json(folder / "artifacts/manifest.json", artifacts)
        if copier.is_cut:
            (folder / "cut.txt").write_text(f"Logs and artifacts were cut, at limits.log_mb or {MAX_FILES} files.\n")
        self.result.write()
