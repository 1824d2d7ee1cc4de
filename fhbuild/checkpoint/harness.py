"""The harness's command and variables, the same under every runner."""

import math
import re
import shlex
from collections.abc import Mapping

from fhbuild.checkpoint.shield import note_command
from fhbuild.checkpoint.toolchain import PREFIX, toolchain_variables
from fhbuild.harness import dimension_variables
from fhbuild.records.manifest import Manifest

__all__ = [
    "INSTRUCTION",
    "LOGS",
    "OTHER_COMMANDS",
    "OWN_COMMANDS",
    "PREFIX",
    "harness_command",
    "harness_variables",
    "prelude",
    "service_command",
]

INSTRUCTION = "/opt/fh-instruction.md"
LOGS = "/logs/agent"
OWN_COMMANDS = ".commands/own"
OTHER_COMMANDS = ".commands/other"
"""Those of the harness's dependencies. They come last on PATH, so that they hide nothing of the task's."""
_PATH = f'export PATH="{PREFIX}/{OWN_COMMANDS}:$PATH:{PREFIX}/{OTHER_COMMANDS}"'
_REFERENCE = re.compile(r"\$(?:(FH_\w+)|\{(FH_\w+)\})")


def harness_variables(manifest: Manifest, gateway: Mapping[str, str]) -> dict[str, str]:
    harness = manifest.harness
    ours = {"FH_INSTRUCTION": INSTRUCTION, "FH_LOGS": LOGS, **toolchain_variables(harness), **gateway}
    ours |= {"FH_PROVIDER": manifest.provider.name, **dimension_variables(harness)}
    return ours | {
        name: _REFERENCE.sub(lambda found: ours.get(found[1] or found[2], found[0]), value)
        for name, value in harness.env.items()
    }


def prelude(manifest: Manifest) -> str:
    """For bash, before any command of the harness's: puts its commands on PATH and shields its interpreters."""
    return f"{_PATH}; {note_command([*manifest.harness.env, *manifest.harness.secrets])}"


def harness_command(manifest: Manifest) -> str:
    """The harness's `run`, for bash."""
    return f"{prelude(manifest)}\n{manifest.harness.run}"


def service_command(manifest: Manifest) -> str | None:
    """For bash. Starts a runtime-service, which may stay in the foreground, and succeeds once that is healthy."""
    topology = manifest.topology
    if topology.kind != "runtime-service":
        return None
    seconds = math.ceil(topology.health_timeout_seconds)
    return f"""{prelude(manifest)}
set -m
bash -c {shlex.quote(topology.start or "")} </dev/null >>{LOGS}/service.log 2>&1 &
service=$!
set +m
until timeout -s KILL {seconds} bash -c {shlex.quote(topology.health_check or "")} </dev/null >>{LOGS}/health.log 2>&1
do
    if ! kill -0 $service 2>/dev/null && ! wait $service; then
        echo "topology.start failed; see agent/service.log"; exit 1
    elif [ $SECONDS -gt {seconds} ]; then
        echo "topology.health_check did not pass in {seconds} s; see agent/health.log"; exit 1
    fi
    sleep 0.1
done
"""
