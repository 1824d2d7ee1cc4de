"""From a trial to the adapter's plan."""

import json
import os
from pathlib import Path
from typing import Any

from fhbuild.checkpoint import harness, mirrors, registries, variables
from fhbuild.records.manifest import Manifest, generic_image
from fhbuild.records.task import Task
from fhbuild.runners.adapter.plan import OVERLAY_VARIABLE, AdapterPlan
from fhbuild.runners.docker.leftovers import runner_folder
from fhbuild.runners.docker.networks import LOOPBACK
from fhbuild.runners.trial import Trial

_AGENT_VARIABLES = {
    "FH_BASE_URL": ("OPENAI_BASE_URL", "OPENAI_API_BASE", "KIMI_MODEL_BASE_URL"),
    "FH_MESSAGES_BASE_URL": ("ANTHROPIC_BASE_URL",),
    "FH_API_KEY": ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "MSWEA_API_KEY", "KIMI_MODEL_API_KEY"),
}
"""Where the runners' own agents look for the gateway's address and stub."""
_TAKE_NO_ROUTE = ("claude-code", "kimi-code")
_NO_LIMIT_SECONDS = 365 * 86400.0
_CALL_NO_MODEL = ("oracle", "nop")


def model_argument(manifest: Manifest) -> str:
    """To a runner's own agent, the gateway is one more OpenAI-style server."""
    agent, provider = manifest.harness.agent, manifest.provider
    if agent is None:
        return provider.model
    return provider.wire_model if agent in _TAKE_NO_ROUTE else f"openai/{provider.wire_model}"


def verifier_templates(task: Task) -> dict[str, str]:
    """The verifier's ${NAME} values, which `verifier.env` fills in where a runner would use the host's variables."""
    own = task.verifier.environment.env if task.verifier.environment else {}
    return {name: text for name, text in (own | task.verifier.env).items() if text.startswith("${")}


def mirror_window(trial: Trial) -> Path:
    """Mounted from the start, since a verifier may share the agent's container, but filled only for the verifier."""
    return runner_folder(trial.spec.record.name) / "mirrors"


def make_plan(trial: Trial, port: int, main_images: dict[str, str]) -> AdapterPlan:
    manifest, name = trial.spec.manifest, trial.spec.record.name
    instruction = runner_folder(name) / "instruction"
    instruction.touch()
    instruction.chmod(0o644)
    mirror_window(trial).mkdir()
    mirror_window(trial).chmod(0o755)
    window = [_read_only(mirror_window(trial), mirrors.MIRRORS)] if manifest.verifier.mirrors else []
    mounts = [_read_only(trial.checkpoint / "prefix", harness.PREFIX), _read_only(instruction, harness.INSTRUCTION)]
    common = _common_service(manifest)
    variables.resolve(trial.task.environment.env)  # Raises if it names one of the host's.
    filled_in = variables.resolve(verifier_templates(trial.task), manifest.verifier.env | trial.verifier_secrets)
    has_frozen_agent = manifest.harness.agent and manifest.harness.install
    return AdapterPlan(
        name=name,
        purpose=trial.purpose,
        task=trial.spec.task.name,
        scratch=str(runner_folder(name)),
        images=main_images,
        generic_image=generic_image(manifest),
        agent_service={"volumes": [*common["volumes"], *mounts, *window]},
        verifier_service={"volumes": [*common["volumes"], *window]},
        common_service=common,
        processes=manifest.limits.processes,
        memory_mb=manifest.limits.memory_mb,
        harness=manifest.harness.name,
        version=manifest.harness.version,
        command=harness.harness_command(manifest) if manifest.harness.run else None,
        instruction=str(instruction),
        frozen_prelude=harness.prelude(manifest) if has_frozen_agent else None,
        agent_options={key: _option(value) for key, value in manifest.harness.agent_options.items()},
        agent_env=_agent_variables(manifest, trial.gateway.environment(LOOPBACK, port)),
        agent_seconds=_agent_seconds(trial),
        served_model=manifest.provider.wire_model,
        service=harness.service_command(manifest),
        verifier_env=filled_in | mirrors.verifier_variables(manifest) | trial.verifier_secrets,
        harness_secrets=trial.harness_secrets,
        secret_values=[value for value in (*trial.harness_secrets.values(), *trial.verifier_secrets.values()) if value],
    )


def _agent_seconds(trial: Trial) -> float | None:
    if trial.purpose != "trial":
        return _NO_LIMIT_SECONDS
    has_limit_by_step = trial.task.steps and not trial.spec.manifest.limits.agent_timeout_seconds
    return None if has_limit_by_step else trial.agent_seconds


def _common_service(manifest: Manifest) -> dict[str, Any]:
    overlay = os.environ.get(OVERLAY_VARIABLE)
    extra = json.loads(Path(overlay).read_bytes())["services"]["main"] if overlay else {}
    grace = manifest.runtime.stop_grace_seconds
    return {
        "environment": registries.public_variables(manifest.egress.registries) | extra.get("environment", {}),
        "volumes": extra.get("volumes", []),
        **({} if grace is None else {"stop_grace_period": f"{grace}s"}),
    }


def _read_only(source: Path, target: str) -> dict[str, object]:
    return {"type": "bind", "source": str(source.resolve()), "target": str(target), "read_only": True}


def _agent_variables(manifest: Manifest, gateway: dict[str, str]) -> dict[str, str]:
    if manifest.harness.agent in _CALL_NO_MODEL:
        return {}
    if manifest.harness.agent:
        gateway |= {alias: gateway[name] for name, aliases in _AGENT_VARIABLES.items() for alias in aliases}
    return harness.harness_variables(manifest, gateway)


def _option(text: str) -> object:
    """As the runners read `--ak`."""
    try:
        return json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
    except ValueError:
        return text
