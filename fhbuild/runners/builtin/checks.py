"""What the built-in runner asks of a task. The controller checks it too, so this imports nothing of the gateway."""

from fhbuild.checkpoint import mirrors, variables
from fhbuild.errors import ConfigError
from fhbuild.formatting import needing_docker
from fhbuild.records.manifest import Manifest
from fhbuild.records.task import Task
from fhbuild.runners.builtin.collect import artifacts_of
from fhbuild.runners.builtin.hooks import collectors_of, healthcheck_of
from fhbuild.runners.builtin.recipe import docker_cause, recipes_of
from fhbuild.store.content import read_text

OWN_AGENTS = ("oracle", "nop")
"""Those of Harbor's agents that this runner has too."""


def check_task(task: Task, manifest: Manifest) -> None:
    """Refuse now whatever would stop a trial of it, perhaps after the agent was paid for."""
    if cause := docker_cause(task):
        raise ConfigError(needing_docker({task.id: cause}))
    recipes = recipes_of(task, manifest)
    read_text(task.folder / "instruction.md")
    if not (task.has_separate_verifier and recipes[-1].has_image):
        read_text(task.folder / "tests/test.sh")
    artifacts_of(task, "/")
    collectors_of(task)
    healthcheck_of(task)
    try:
        variables.resolve(task.environment.env)
        verifier_variables(task, manifest, dict.fromkeys(manifest.verifier.secrets, ""))
        if manifest.harness.agent == "oracle":
            variables.resolve(task.solution.env)
    except ConfigError as error:
        raise ConfigError(f"{task.id}: {error}") from None


def verifier_variables(task: Task, manifest: Manifest, secrets: dict[str, str]) -> dict[str, str]:
    declared = (task.verifier.environment or task.environment).env | task.verifier.env
    resolved = variables.resolve(declared, manifest.verifier.env | secrets)
    return resolved | mirrors.verifier_variables(manifest) | secrets
