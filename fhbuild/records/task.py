"""A task folder in Harbor's format."""

import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from attrs import field, fields_dict, frozen

from fhbuild.errors import ConfigError
from fhbuild.records.convert import Mismatch, structure

NetworkMode = Literal["public", "no-network", "allowlist"]
TASK_ID = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]*/[A-Za-z0-9_][A-Za-z0-9_.-]*")
MAX_DEPTH = 32
_SIZE = re.compile(r"(\d+(?:\.\d*)?) *([GMK])(?:I?B)?", re.IGNORECASE)
_MB_IN = {"G": 1024, "M": 1, "K": 1 / 1024}


@frozen(kw_only=True)
class Environment:
    docker_image: str | None = None
    build_timeout_sec: float = 600.0
    cpus: float | None = None
    memory_mb: int | None = None
    storage_mb: int | None = None
    gpus: int | None = None
    os: str = "linux"
    workdir: str | None = None
    env: dict[str, str] = field(factory=dict)
    network_mode: NetworkMode | None = None
    allow_internet: bool | None = None
    allowed_hosts: tuple[str, ...] = ()
    healthcheck: dict[str, Any] | None = None


@frozen(kw_only=True)
class AgentPhase:
    timeout_sec: float | None = None
    user: str | None = None
    network_mode: NetworkMode | None = None
    allowed_hosts: tuple[str, ...] = ()


@frozen(kw_only=True)
class VerifierPhase:
    timeout_sec: float = 600.0
    user: str | None = None
    env: dict[str, str] = field(factory=dict)
    network_mode: NetworkMode | None = None
    allowed_hosts: tuple[str, ...] = ()
    environment_mode: Literal["shared", "separate"] | None = None
    environment: Environment | None = None
    collect: tuple[dict[str, Any], ...] = ()


@frozen(kw_only=True)
class Solution:
    env: dict[str, str] = field(factory=dict)


@frozen(kw_only=True)
class Task:
    id: str
    folder: Path
    environment: Environment = Environment()
    agent: AgentPhase = AgentPhase()
    verifier: VerifierPhase = VerifierPhase()
    solution: Solution = Solution()
    artifacts: tuple[Any, ...] = ()
    steps: tuple[Any, ...] = ()

    @property
    def has_separate_verifier(self) -> bool:
        return self.verifier.environment_mode == "separate" or self.verifier.environment is not None

    def network_mode(self, phase: AgentPhase | VerifierPhase) -> NetworkMode:
        closed = self.environment.allow_internet is False
        return phase.network_mode or self.environment.network_mode or ("no-network" if closed else "public")


_KNOWN_KEYS = {
    "": {
        *("schema_version", "version", "source", "multi_step_reward_strategy", "task", "metadata"),
        *("environment", "agent", "verifier", "solution", "artifacts", "steps"),
    },
    "task": {"name", "version", "description", "authors", "keywords"},
    "environment": {*fields_dict(Environment), "memory", "storage", "gpu_types", "tpu", "mcp_servers", "skills_dir"},
    "healthcheck": {"command", "interval_sec", "timeout_sec", "start_period_sec", "start_interval_sec", "retries"},
    "agent": set(fields_dict(AgentPhase)),
    "verifier": set(fields_dict(VerifierPhase)),
    "collect": {"command", "service", "timeout_sec", "user"},
    "solution": set(fields_dict(Solution)),
    "artifacts": {"source", "destination", "exclude", "service"},
    "steps": {"name", "agent", "verifier", "min_reward", "healthcheck", "artifacts"},
}
"""Harbor 0.22's, by the last name of their table."""


def read_task_table(folder: Path) -> dict[str, Any]:
    path = folder / "task.toml"
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        _check_depth(table, MAX_DEPTH)
    except RecursionError:
        raise ConfigError(f"{path} nests more than {MAX_DEPTH} deep; flatten it") from None
    except (OSError, ValueError) as error:
        raise ConfigError(f"{path} cannot be read ({error}); it must be TOML, saved as UTF-8") from None
    return table


def _check_depth(value: object, levels: int) -> None:
    if isinstance(value, dict | list):
        if not levels:
            raise RecursionError
        for inner in value.values() if isinstance(value, dict) else value:
            _check_depth(inner, levels - 1)


def task_id(folder: Path, table: dict[str, Any]) -> str:
    """`[task] name`, else `local/<folder name>`."""
    about = table.get("task")
    name = str((about.get("name") if isinstance(about, dict) else None) or folder.name)
    return name if "/" in name else f"local/{name}"


def read_task(folder: Path) -> Task:
    table = read_task_table(folder)
    name = task_id(folder, table)
    if not TASK_ID.fullmatch(name):
        raise ConfigError(f'{folder / "task.toml"}: {name!r} is not a task id; set [task] name = "suite/name"')
    try:
        _respell(table)
        return structure({**table, "id": name, "folder": folder}, Task)
    except Mismatch as error:
        raise ConfigError(f"{folder / 'task.toml'}: {error}") from None


def _tables(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    """`table` and the tables within it whose keys Harbor defines, each by its dotted name."""
    yield prefix, table
    for key, value in table.items():
        for inner in value if isinstance(value, list) else [value]:
            if key and key in _KNOWN_KEYS and isinstance(inner, dict):
                yield from _tables(inner, f"{prefix}{key}.")


def _respell(table: dict[str, Any]) -> None:
    """Turn the other spellings that Harbor reads into ours: `memory = "2G"`, `storage = "10G"`, `user = 1000`."""
    for prefix, settings in _tables(table):
        if type(settings.get("user")) is int:
            settings["user"] = str(settings["user"])
        for key in ("memory", "storage") if prefix.endswith("environment.") else ():
            if key in settings:
                size = _SIZE.fullmatch(str(settings[key]).strip())
                if not size:
                    raise Mismatch(f'{prefix}{key} is {settings[key]!r}; give a size such as "2G", or set {key}_mb')
                megabytes = int(float(size[1]) * _MB_IN[size[2].upper()])
                if settings.setdefault(f"{key}_mb", megabytes) != megabytes:
                    raise Mismatch(f"{prefix}{key} and {key}_mb give different sizes; keep one")


def unknown_keys(folder: Path) -> list[str]:
    """The keys of a task.toml that no runner reads, such as `agent.timeout_secs`."""
    found = (
        f"{prefix}{key}"
        for prefix, settings in _tables(read_task_table(folder))
        for key in settings
        if key not in _KNOWN_KEYS[prefix[:-1].rpartition(".")[2]]
    )
    return list(dict.fromkeys(found))
