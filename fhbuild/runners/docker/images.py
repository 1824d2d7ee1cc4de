"""A task's images: pulled or built before the runner starts, and recorded by digest."""

import asyncio
import json
from collections.abc import Iterator
from pathlib import Path

from attrs import frozen

from fhbuild.errors import SetupError
from fhbuild.gateway.policy import apt_hosts
from fhbuild.records.identity import digest
from fhbuild.records.manifest import Manifest, generic_image
from fhbuild.records.task import Environment, Task, read_task
from fhbuild.runners.adapter.compose import MAIN, task_services
from fhbuild.runners.adapter.plan import TRY_LABEL
from fhbuild.runners.docker.container import PRINT_APT_SOURCES
from fhbuild.runners.docker.engine import attempt, docker, running
from fhbuild.runners.inspection import require_programs
from fhbuild.store.content import folder_digest
from fhbuild.store.files import log_tail


@frozen
class Need:
    """An image by name, or with no name one to build from `context`."""

    context: Path
    service: str
    image: str | None
    seconds: float


def contexts(task: Task) -> dict[Path, Environment]:
    found = {task.folder / "environment": task.environment}
    has_own_tests = [(task.folder / "steps" / step["name"] / "tests").exists() for step in task.steps] or [False]
    if task.has_separate_verifier and not all(has_own_tests):  # The runner builds a step's own.
        found[task.folder / "tests"] = task.verifier.environment or task.environment
    return found


def _needs(manifest: Manifest, task: Task) -> Iterator[Need]:
    """All but what a task's own Compose file builds, which is left to the runner."""
    for context, environment in contexts(task).items():
        services, seconds = task_services(context), environment.build_timeout_sec
        for name, service in services.items():
            if "build" not in service and "$" not in str(service.get("image", "$")):
                yield Need(context, name, service["image"], seconds)
        if not {"image", "build"} & services.get(MAIN, {}).keys():
            fallback = None if (context / "Dockerfile").exists() else generic_image(manifest)
            yield Need(context, MAIN, environment.docker_image or fallback, seconds)


async def prepare(manifest: Manifest, task: Task, name: str | None, log: Path) -> tuple[dict[str, str], list[str]]:
    """The main images by their folder's name, and every image's digest. With no try's `name`, builds are kept."""
    mains, digests = {}, []
    for need in _needs(manifest, task):
        image = need.image or await _build(need, generic_image(manifest), name, log)
        digests.append(await _digest(need, image, log))
        if need.service == MAIN:
            mains[need.context.name] = image
    return mains, list(dict.fromkeys(digests))


def fetch_images(manifest: Manifest, task: Task, log: Path) -> list[str]:
    """Make the task's images on a machine that is about to lose its network. Gives the hosts of their apt."""
    mains, _ = asyncio.run(prepare(manifest, task, None, log))
    wanted = set(mains.values()) if "apt" in manifest.egress.registries else set()
    look = ("run", "--rm", "--network=none", "--entrypoint=sh")
    return apt_hosts("\n".join(attempt(*look, image, "-c", PRINT_APT_SOURCES) or "" for image in wanted))


def require_bash(image: str, name: str) -> None:
    """For a separate verifier's image, before the agent of the try `name` starts."""
    try:
        docker("run", "--rm", "--network=none", f"--label={TRY_LABEL}={name}", "--entrypoint=bash", image, "-c", ":")
    except SetupError as error:
        if "executable file not found" in str(error):
            require_programs("of the task's verifier", lambda path: False, None)


def pull_all(manifest: Manifest, checkpoint: Path, log: Path) -> None:
    for reference in manifest.tasks:
        for need in _needs(manifest, read_task(reference.path or checkpoint / "corpus" / reference.id)):
            if need.image:
                asyncio.run(_digest(need, need.image, log))


async def _digest(need: Need, image: str, log: Path) -> str:
    """An image that is already here is used as it is, as the runners do."""
    inspect = ("image", "inspect", "--", image)
    found = attempt(*inspect)
    if found is None:
        fix = "check its name and `docker login`; tasks that name no image use runtime.image"
        await _finish(["pull", "--", image], need.seconds, log, f"the image {image} cannot be pulled", fix)
        found = docker(*inspect)
    [details] = json.loads(found)
    source = need.image or f"{need.context.name}/Dockerfile"
    return str(min(details.get("RepoDigests") or [f"{source}@{details['Id']}"]))


async def _build(need: Need, generic: str, name: str | None, log: Path) -> str:
    kept = f"fhbuild-task:{digest([folder_digest(need.context), generic])[:16]}"
    if attempt("image", "inspect", kept):
        return kept
    tag = f"{name}-{need.context.name}".lower() if name else kept
    options = ["--force-rm", "--tag", tag, "--build-arg", f"FH_IMAGE={generic}"]
    if name:
        options += ["--label", f"{TRY_LABEL}={name}"]
    if attempt("buildx", "version") is None:
        options.append("--no-cache")  # The old builder's cache is images, which another try may be removing.
    problem = f"the task's {need.context.name}/Dockerfile cannot be built"
    await _finish(["build", *options, str(need.context)], need.seconds, log, problem, f"see {log.name}")
    return tag


async def _finish(words: list[str], seconds: float, log: Path, problem: str, fix: str) -> None:
    async with running(words, log) as process:
        try:
            status = await asyncio.wait_for(process.wait(), seconds)
        except TimeoutError:
            raise SetupError(f"{problem} within the task's {seconds:g} s; run `docker {words[0]}` yourself") from None
    if status:
        raise SetupError(f"{problem} ({log_tail(log)}); {fix}")
