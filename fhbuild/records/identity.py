"""The three ids. They are the same on every machine and in every release: paid evidence is filed under them."""

import hashlib
import json

from fhbuild.records.convert import significant
from fhbuild.records.manifest import Manifest, TaskRef


def digest(value: object) -> str:
    """SHA-256 of plain values, whatever the order of their keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def variant_id(manifest: Manifest) -> str:
    return digest(significant(manifest))[:12]


def checkpoint_inputs(manifest: Manifest) -> dict[str, object]:
    harness = significant(manifest.harness)
    frozen_in = ("name", "version", "agent", "repo", "commit", "source", "toolchain", "install")
    return {
        "harness": {key: harness[key] for key in frozen_in if key in harness},
        "runtime": significant(manifest.runtime),
        "corpora": significant(manifest.corpora),
        "mirrors": significant(manifest.verifier.mirrors),
        # Only a Runta checkpoint holds a stub under the key's name; elsewhere providers share one.
        "secret_name": manifest.provider.secret_name if manifest.runtime.kind == "runta" else None,
    }


def checkpoint_key(manifest: Manifest) -> str:
    return digest(checkpoint_inputs(manifest))[:16]


def conditions(manifest: Manifest) -> dict[str, object]:
    """What every trial of a variant runs under. Variants with equal conditions share their trials."""
    parts = ("harness", "provider", "runtime", "topology", "egress", "limits", "verifier", "replicate")
    found = {name: value for name, value in significant(manifest).items() if name in parts}
    if manifest.limits.trial_usd is not None:
        # A cap in dollars ends a trial sooner at higher prices.
        found["prices"] = significant(manifest.benchmark.prices.rates_for(manifest.provider.model))
    return found


def conditions_key(manifest: Manifest) -> str:
    return digest(conditions(manifest))[:16]


def trial_key(conditions_key: str, task: TaskRef, attempt: int) -> str:
    return hashlib.sha256(f"{conditions_key} {task.id} {task.sha256} {attempt}".encode()).hexdigest()[:20]


def work_conditions_key(manifest: Manifest) -> str:
    """As `conditions_key`, without what reaches only the verifier."""
    return digest({name: value for name, value in conditions(manifest).items() if name != "verifier"})[:16]


def work_and_grade_keys(manifest: Manifest, task_id: str, parts: tuple[str, str], attempt: int) -> tuple[str, str]:
    """A trial's two halves, each by its own inputs. `parts` are the digests of the task's."""
    work = digest([work_conditions_key(manifest), task_id, parts[0], attempt])[:20]
    return work, digest([significant(manifest.verifier), parts[1]])[:20]
