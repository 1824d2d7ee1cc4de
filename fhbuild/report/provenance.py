"""What was run, and what else was run beside it."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

from fhbuild.formatting import NOT_RECORDED, dollars, joined, moment, plural, shortened
from fhbuild.records.manifest import Manifest
from fhbuild.records.results import Candidate
from fhbuild.report import metrics
from fhbuild.report.links import Links
from fhbuild.report.tasks import outcome, task_name
from fhbuild.report.view import Block, Facts, Heading, Labels, Row, Section, Table, Text

_MOST_TRIES = 100
Replicate = tuple[str, Candidate | None]
"""A sibling's folder name, and its scores unless it has none yet."""


def egress_label(policy: dict[str, Any] | None) -> str:
    if not policy:
        return NOT_RECORDED
    hosts = policy.get("allowed_hosts")
    return joined(
        policy.get("mode"), isinstance(hosts, list) and policy.get("mode") != "open" and plural(len(hosts), "host")
    )


def _without_machine_path(repo: object) -> object:
    return f"Local clone {PurePath(repo).name}" if isinstance(repo, str) and repo.startswith(("/", "file:")) else repo


def _facts(candidate: Candidate, manifest: Manifest | None) -> Facts:
    run, built = candidate.run, candidate.run.provisioning
    units = {"cpus": "vCPU", "memory_mib": "MiB", "disk_size_gib": "GiB disk"}
    resources = (f"{built[key]} {unit}" for key, unit in units.items() if built.get(key))
    always = {
        "Run id": run.run_id,
        "Golden checkpoint": run.checkpoint
        if run.checkpoint and len(run.checkpoints) < 2
        else ", ".join(run.checkpoints),
        "Model": f"None, priced as {run.model}" if run.rehearsal else run.model,
        "Provider": run.provider,
        "Runtime": joined(manifest and manifest.runtime.kind, *resources),
        "Topology": run.topology,
        "Egress": egress_label(run.egress_policy),
        "Prices": joined(candidate.price_table, candidate.prices_overridden and "overridden"),
        "Started": moment(run.started_at),
    }
    if_known = {
        "Harness repo": _without_machine_path(built.get("harness_repo")),
        "Harness commit": built.get("harness_commit"),
        "Harbor": built.get("harbor_version") or built.get("harbor_pin"),
        "Pier": built.get("pier_version") or built.get("pier_pin"),
        "DeepSWE corpus": built.get("deep_swe_commit"),
    }
    values = always | {name: value for name, value in if_known.items() if value}
    unknown = Text(NOT_RECORDED, tone="muted")
    return Facts([(name, shortened(str(value), 200) if value else unknown) for name, value in values.items()])


def _replicates(replicates: Sequence[Replicate]) -> list[Block]:
    unscored = [Text("Not scored yet", tone="muted"), "", "", ""]
    rows = [Row([name, *(metrics.row_entries(scores) if scores else unscored)]) for name, scores in replicates]
    return [Heading("Other replicates"), Table(["Run", *metrics.COLUMNS], rows, figures=range(1, 5))] if rows else []


def _earlier_tries(candidate: Candidate, links: Links) -> list[Block]:
    tries = candidate.earlier_tries
    if not tries:
        return []
    rows = [
        Row(
            [
                Text(task_name(each.id, each.attempt), href=links.trial(each.evidence)),
                outcome(each.status),
                Text(each.reason, tone="code"),
                dollars(each.spent_usd, "Usage not recorded"),
            ]
        )
        for each in tries[:_MOST_TRIES]
    ]
    if len(tries) > _MOST_TRIES:
        rows.append(Row([f"{len(tries) - _MOST_TRIES} more in candidate.json"], "heading"))
    spent = dollars(candidate.earlier_tries_spent_usd, "")
    labels = Labels(["In no score", *([f"{spent} spent"] if spent else [])])
    return [Heading("Earlier tries"), labels, Table(["Task", "Result", "Reason", "Spent"], rows, figures=[3])]


def reproducibility(
    candidate: Candidate, manifest: Manifest | None, replicates: Sequence[Replicate], links: Links
) -> Section:
    blocks = [_facts(candidate, manifest), *_replicates(replicates), *_earlier_tries(candidate, links)]
    return Section("reproducibility", "Reproducibility", blocks)
