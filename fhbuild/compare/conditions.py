"""What a run was made under, as dotted keys, so that two runs' differences can be named."""

import json
from typing import Any

from fhbuild.compare.sides import Side
from fhbuild.formatting import shortened
from fhbuild.records.comparison import Difference
from fhbuild.records.convert import portable
from fhbuild.records.diff import flattened
from fhbuild.records.identity import conditions, digest
from fhbuild.records.manifest import Manifest

Conditions = dict[str, Any]
RESOURCES = ("runtime.cpus", "runtime.memory_mib", "runtime.disk_size_gib")
_SECTIONS = ("provider", "runtime", "topology", "egress", "limits", "verifier", "corpora")
_PROVISIONED = (*RESOURCES, "runtime.harbor_version", "runtime.pier_version")
_OBSERVED = ("network", "root_fs")
"""Known from the tries, so a side with none lacks them."""
_MAX_SHOWN = 80


def configured(manifest: Manifest) -> Conditions:
    """All that a control has to share. Which variable holds the key changes nothing for a trial."""
    found = flattened({name: portable(getattr(manifest, name)) for name in _SECTIONS})
    found.pop("provider.secret_name", None)
    return found | {
        "tasks": [task.id for task in manifest.tasks],
        "tasks.content": {task.id: task.sha256 for task in manifest.tasks},
        "limits.trial_usd.prices": conditions(manifest).get("prices"),
    }


def conditions_digest(manifest: Manifest) -> str:
    return digest(configured(manifest))


def recorded(side: Side) -> Conditions:
    """A key that the side does not record is absent."""
    found: Conditions = {"tasks": sorted({cell.id for cell in side.all_cells})}
    if side.run:
        facts = side.run.candidate.run
        policy = facts.egress_policy or {}
        hosts = policy.get("allowed_hosts")
        found |= {key: facts.provisioning.get(key.partition(".")[2]) for key in _PROVISIONED} | {
            "provider.name": facts.provider,
            "provider.model": facts.model,
            "topology.kind": facts.topology,
            "network": list(facts.networks) or None,
            "root_fs": facts.root_file_systems or None,
            "egress.mode": policy.get("mode"),
            "egress.allowed_hosts": sorted(map(str, hosts)) if isinstance(hosts, list) else None,
        }
    found |= configured(side.manifest) if side.manifest else {}
    if not all(found.get(key) for key in RESOURCES):
        # No size of machine was asked for, so the trials had whatever the host has.
        machines = {
            ", ".join(f"{key} {value}" for key, value in sorted(trial.hardware.items()))
            for trial in side.trials(side.all_cells)
        }
        found["hardware"] = sorted(filter(None, machines)) or None
    return {key: value for key, value in found.items() if value is not None}


def differences(candidate: Conditions, control: Conditions, *, are_complete: bool) -> list[Difference]:
    """In two manifests an absent key is unset. Elsewhere it is unknown, which is no difference."""
    keys = candidate.keys() | control.keys() if are_complete else candidate.keys() & control.keys()
    found = []
    for key in sorted(keys):
        ours, theirs = candidate.get(key), control.get(key)
        if key in _OBSERVED and not (ours and theirs):
            continue
        if key in ("tasks.content", "root_fs") and ours and theirs:
            edited = [task for task, sha256 in ours.items() if theirs.get(task, sha256) != sha256]
            ours, theirs = ([f"{task}@{side[task][:8]}" for task in edited] for side in (ours, theirs))
        if ours != theirs:
            found.append(Difference(key=key, candidate=shown(ours, theirs), control=shown(theirs, ours)))
    return found


def shown(value: object, other: object = None) -> str:
    """Briefly, and of a list only what the other lacks."""
    if isinstance(value, list) and isinstance(other, list):
        shared = {repr(item) for item in other}
        own = [shown(item) for item in value if repr(item) not in shared]
        return ", ".join(own[:3]) + (f" and {len(own) - 3} more" if len(own) > 3 else "") or "(none)"
    text = "unset" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return shortened(text, _MAX_SHOWN)
