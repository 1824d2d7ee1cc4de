"""What the worker tells the adapter."""

from dataclasses import dataclass, field
from typing import Any

LINK_VARIABLE = "FHBUILD_LINK"
"""Holds the descriptor of a socket to the worker."""
OVERLAY_VARIABLE = "FHBUILD_COMPOSE_OVERLAY"
"""Names a Compose file, in JSON, whose `main` has volumes and variables for every container: Runta's certificates."""
TRY_LABEL = "fhbuild.try"
"""Marks every container and image that a try makes; its value is the try's name."""
REFUSAL = "refused: "
"""Starts the last line of a runner that would not begin the trial."""
DEFAULT_WORKDIR = "/app"


@dataclass(frozen=True, kw_only=True)
class AdapterPlan:
    name: str
    purpose: str
    """trial, regrade or shell. Only a trial runs the harness."""
    task: str
    scratch: str
    images: dict[str, str]
    """By the folder of the task that each stands for. The runner builds any other."""
    generic_image: str
    agent_service: dict[str, Any]
    verifier_service: dict[str, Any]
    """Compose settings of the two main containers."""
    common_service: dict[str, Any]
    """Compose settings of every container."""
    processes: int
    memory_mb: int | None
    harness: str
    version: str
    command: str | None
    """None for a runner's own agent."""
    instruction: str
    """The file on this machine that the harness sees as FH_INSTRUCTION."""
    frozen_prelude: str | None
    """For a runner's own agent whose install is in the checkpoint: the bash that must come before its commands."""
    agent_options: dict[str, Any]
    agent_env: dict[str, str]
    agent_seconds: float | None
    """None leaves the limit to the task."""
    served_model: str
    service: str | None
    """Starts a runtime-service, and ends once it is healthy."""
    verifier_env: dict[str, str] = field(repr=False)
    harness_secrets: dict[str, str] = field(repr=False)
    secret_values: list[str] = field(repr=False)
    """A variable that holds one of these is kept off command lines."""
