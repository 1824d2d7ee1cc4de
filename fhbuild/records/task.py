"""A task folder in Harbor's format."""

import re
import tomllib
from pathlib import Path
from typing import Any, Literal

from attrs import field, frozen

from fhbuild.errors import ConfigError
from fhbuild.records.convert import Mismatch, structure

NetworkMode = Literal["public", "no-network", "allowlist"]
TASK_ID = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]*/[A-Za-z0-9_][A-Za-z0-9_.-]*")


@frozen(kw_only=True)
class Environment:
    docker_image: str | None = None
    build_timeout_sec: float = 600.0
    cpus: float | None = None
    memory_mb: int | None = None
    workdir: str | None = None
    env: dict[str, str] = field(factory=dict)
    network_mode: NetworkMode | None = None
    allow_internet: bool | None = None
    allowed_hosts: tuple[str, ...] = ()
    healthcheck: dict[str, Any] | None = None


@frozen(kw_only=True)
class AgentPhase:
    timeout_sec: float | None = None
    network_mode: NetworkMode | None = None
    allowed_hosts: tuple[str, ...] = ()


@frozen(kw_only=True)
class VerifierPhase:
    timeout_sec: float = 600.0
    env: dict[str, str] = field(factory=dict)
    network_mode: NetworkMode | None = None
    allowed_hosts: tuple[str, ...] = ()
    environment_mode: Literal["shared", "separate"] | None = None
    environment: Environment | None = None
    collect: tuple[dict[str, Any], ...] = ()


@frozen(kw_only=True)
class Task:
    id: str
    folder: Path
    environment: Environment = Environment()
    agent: AgentPhase = AgentPhase()
    verifier: VerifierPhase = VerifierPhase()
    artifacts: tuple[Any, ...] = ()
    steps: tuple[Any, ...] = ()

    @property
    def has_separate_verifier(self) -> bool:
        return self.verifier.environment_mode == "separate" or self.verifier.environment is not None

    def network_mode(self, phase: AgentPhase | VerifierPhase) -> NetworkMode:
        closed = self.environment.allow_internet is False
        return phase.network_mode or self.environment.network_mode or ("no-network" if closed else "public")


def read_task_table(folder: Path) -> dict[str, Any]:
    path = folder / "task.toml"
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise ConfigError(f"{path} cannot be read ({error}); it must be TOML, saved as UTF-8") from None


def read_task(folder: Path) -> Task:
    """Its id is `[task] name`, else `local/<folder name>`."""
    table = read_task_table(folder)
    about = table.get("task")
    name = about.get("name") if isinstance(about, dict) else None
    task_id = str(name or folder.name)
    task_id = task_id if "/" in task_id else f"local/{task_id}"
    if not TASK_ID.fullmatch(task_id):
        raise ConfigError(f'{folder / "task.toml"}: {task_id!r} is not a task id; set [task] name = "suite/name"')
    try:
        return structure({**table, "id": task_id, "folder": folder}, Task)
    except Mismatch as error:
        raise ConfigError(f"{folder / 'task.toml'}: {error}") from None
