"""The Reproducibility section: what was run, and what else was run beside it."""

from collections.abc import Sequence
from typing import Any

from fhbuild.formatting import NOT_RECORDED, dollars, joined, moment, plural, shortened
from fhbuild.records.manifest import Manifest
from fhbuild.records.results import Candidate
from fhbuild.report import metrics
from fhbuild.report.cells import status_text, task_name
from fhbuild.report.glossary import label
from fhbuild.report.inputs import Replicate, ReportInput
from fhbuild.report.links import Links
from fhbuild.report.variant_names import without_machine_path
from fhbuild.report.view import Block, Facts, Heading, Labels, Row, Section, Table, Text, heading_row, present

_MOST_TRIES = 100


def egress_label(policy: dict[str, Any] | None) -> str:
    if not policy:
        return NOT_RECORDED
    hosts = policy.get("allowed_hosts")
    return joined(
        policy.get("mode"), isinstance(hosts, list) and policy.get("mode") != "open" and plural(len(hosts), "host")
    )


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
        "Harness repo": without_machine_path(built.get("harness_repo")),
        "Harness commit": built.get("harness_commit"),
        "Harbor": built.get("harbor_version") or built.get("harbor_pin"),
        "Pier": built.get("pier_version") or built.get("pier_pin"),
        "Network": ", ".join(run.networks),
        "Root file system": ", ".join(sorted(set(run.root_file_systems.values()))),
        "Translator": ", ".join(run.translators),
        "DeepSWE corpus": built.get("deep_swe_commit"),
    }
    values = always | {name: value for name, value in if_known.items() if value}
    unknown = Text(NOT_RECORDED, tone="muted")
    return Facts([(name, shortened(str(value), 200) if value else unknown) for name, value in values.items()])


def _replicates(candidate: Candidate, replicates: Sequence[Replicate]) -> list[Block]:
    unscored = [Text("Not scored yet", tone="muted"), "", "", ""]
    rows = [Row([name, *(metrics.row_entries(scores) if scores else unscored)]) for name, scores in replicates]
    table = Table(["Run", *metrics.COLUMNS[candidate.scoring]], rows, figures=range(1, 5))
    return [Heading("Other replicates"), table] if rows else []


def _earlier_tries(candidate: Candidate, links: Links) -> list[Block]:
    tries = candidate.earlier_tries
    if not tries:
        return []
    rows = [
        Row(
            [
                Text(task_name(each.id, each.attempt), href=links.trial(each.evidence)),
                status_text(each.status),
                Text(each.reason, tone="code"),
                dollars(each.spent_usd, "Unknown"),
            ]
        )
        for each in tries[:_MOST_TRIES]
    ]
    if len(tries) > _MOST_TRIES:
        rows.append(heading_row(f"{len(tries) - _MOST_TRIES} more in candidate.json"))
    spent = dollars(candidate.earlier_tries_spent_usd, "")
    labels = Labels(present([label("Earlier tries", "In no score"), spent and label("Observed", f"{spent} spent")]))
    return [Heading("Earlier tries"), labels, Table(["Task", "Result", "Reason", "Spent"], rows, figures=[3])]


def section(report: ReportInput) -> Section:
    candidate = report.candidate
    others = [*_replicates(candidate, report.replicates), *_earlier_tries(candidate, report.links)]
    return Section("reproducibility", "Reproducibility", [_facts(candidate, report.manifest), *others])
