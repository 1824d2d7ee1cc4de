"""The Compose file that is laid over a runner's and a task's own."""

import json
from pathlib import Path
from typing import Any

import yaml

from fhbuild.errors import SetupError
from fhbuild.runners.adapter.plan import TRY_LABEL, AdapterPlan

COMPOSE_FILE = "docker-compose.yaml"
MAIN = "main"
_OWN_NETWORKING = (
    *("networks", "ports", "expose", "hostname", "domainname", "mac_address", "extra_hosts", "links"),
    *("external_links", "dns", "dns_search", "dns_opt"),
)
"""Settings that the holder of a service's network has in its place, or that concern this machine alone."""
# Like the runners' `sleep infinity` it ignores SIGTERM, but it also reaps orphans, which count as processes.
_KEEP_ALIVE = ["sh", "-c", "while :; do sleep 86400; done"]


def task_document(context: Path) -> dict[str, Any]:
    """The task's own Compose file in `context`. With no file, it has no services."""
    path = context / COMPOSE_FILE
    if not path.exists():
        return {"services": {}}
    try:
        document: dict[str, Any] = yaml.safe_load(path.read_bytes())
        document["services"] = {name: dict(service or {}) for name, service in document["services"].items()}
    except (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError):
        raise SetupError(f"{path} cannot be read; it must be plain YAML with a `services` table") from None
    if "include" in document:
        raise SetupError(f"{path} has `include`, which would hide services from the egress policy; list them in it")
    return document


def task_services(context: Path) -> dict[str, dict[str, Any]]:
    return dict(task_document(context)["services"])


def overlay(
    plan: AdapterPlan, context: Path, holders: dict[str, str], main: dict[str, Any], *, builds_main: bool
) -> str:
    """Puts each service in the network that `holders` names for it, where the gateway is the only way out."""
    declared = task_services(context)
    labels = {TRY_LABEL: plan.name}
    lines = ["services:"]
    for name, service in {MAIN: {}, **declared}.items():
        settings = {"network_mode": f"container:{holders[name]}", "labels": labels, **plan.common_service}
        if "container_name" in service:  # Tries that run at once would fight over it. It still resolves.
            settings["container_name"] = f"{plan.name}-{context.name}-{name}"
        if "build" in service or (name == MAIN and builds_main and "image" not in service):
            # Under a name of the task's choice, the build would replace a user's image of that name.
            settings |= {"build": {"labels": labels}, "image": f"{plan.name}-{context.name}-{name}".lower()}
        if name == MAIN:
            settings |= main if "command" in service else {"command": _KEEP_ALIVE, **main}
        lines.append(f"  {json.dumps(name)}:")
        lines += [
            f"    {key}: {json.dumps(value, ensure_ascii=False).replace('$', '$$')}" for key, value in settings.items()
        ]
        lines += [f"    {key}: !reset null" for key in _OWN_NETWORKING if declared]
    return "\n".join(lines) + "\n"
