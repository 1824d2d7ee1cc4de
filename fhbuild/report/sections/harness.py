"""The Harness section: the four Harness-Bench dimensions that the harness declares."""

from fhbuild.compare.sides import run_side
from fhbuild.formatting import joined, shortened
from fhbuild.harness import HarnessConfig
from fhbuild.records.comparison import ToolCheck
from fhbuild.report.glossary import label
from fhbuild.report.inputs import ReportInput
from fhbuild.report.view import Entry, Facts, Labels, Section, Text
from fhbuild.scoring.tools import tool_check


def _names(names: tuple[str, ...]) -> str:
    return shortened(", ".join(names), 600)


def _dimensions(config: HarnessConfig) -> Facts:
    recovery, tracing = config.state_recovery, config.tracing
    tools = tuple(f"{tool.name}@{tool.version}" if tool.version else tool.name for tool in config.tools_available)
    seed = recovery.replay_seed is not None and f"seed {recovery.replay_seed}"
    limits = joined(f"max retries {recovery.max_retries}", f"max iterations {recovery.max_iterations}", seed)
    semconv = tracing.gen_ai_semconv_version and f"GenAI semconv {tracing.gen_ai_semconv_version}"
    items: list[tuple[str, Entry]] = [
        ("Tools available", _names(tools) or "None declared"),
        ("Permission tier", str(config.permission_tier)),
        ("State and recovery", Text(f"on error: {recovery.on_error}", note=limits)),
        (
            "Tracing",
            Text(f"exporter: {tracing.exporter}", note=joined(f"sample rate {tracing.sample_rate:g}", semconv)),
        ),
    ]
    return Facts(items, "panel")


def _on_the_wire(check: ToolCheck | None) -> list[Entry]:
    if check is None:
        return []
    differences = {"Offered, not declared": check.undeclared, "Declared, never offered": check.never_offered}
    warnings: list[Entry] = [
        label("Declared tools", kind, _names(names), "warn") for kind, names in differences.items() if names
    ]
    return warnings or [label("Declared tools", "Tools on the wire are as declared", tone="good")]


def section(report: ReportInput) -> Section | None:
    side = run_side(report.run, None)
    if side.config is None:
        return None
    check = tool_check(report.candidate.harness_config, side.trials(side.all_cells))
    labels = Labels([label("Model × harness", side.summary().group_label), *_on_the_wire(check)])
    return Section("harness", "Harness", [labels, _dimensions(side.config)])
