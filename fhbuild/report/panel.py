"""The harness panel: the four Harness-Bench dimensions, and what changed in them."""

from fhbuild.compare.sides import run_side
from fhbuild.formatting import joined, percent, shortened
from fhbuild.harness import HarnessConfig
from fhbuild.records.comparison import Comparison, ToolCheck
from fhbuild.records.results import ScoredRun
from fhbuild.report.metrics import interval
from fhbuild.report.view import Block, Entry, Facts, Heading, Labels, Row, Section, Table, Text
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
        Text(kind, note=_names(names), tone="warn") for kind, names in differences.items() if names
    ]
    return warnings or [Text("Tools on the wire are as declared", tone="good")]


def side_bars(comparison: Comparison) -> Table:
    rows = []
    for role, side in (("baseline", comparison.control), ("current", comparison.candidate)):
        note = joined(f"{side.passes}/{side.valid}", interval(side.passes, side.valid))
        rate = Text(percent(side.pass_rate, "No valid trial"), note=note, bar=side.pass_rate)
        rows.append(Row([Text(shortened(side.label, 80), note=role), rate], "candidate" if role == "current" else ""))
    return Table(["Side", "Pass rate"], rows, figures=[1], kind="bars")


def badges(comparison: Comparison) -> Text:
    before, after = comparison.control.group_label, comparison.candidate.group_label
    return Text(after if before == after else f"{before} → {after}")


def changes(comparison: Comparison) -> list[Block]:
    lines = [Text(shortened(change, 600), tone="warn") for change in comparison.harness_changes]
    return [Heading("What changed"), Labels(lines)] if lines else []


def harness_section(run: ScoredRun, comparison: Comparison | None) -> Section | None:
    """None unless a side has a harness config."""
    side = run_side(run, None)
    config, check = side.config, tool_check(run.candidate.harness_config, side.trials(side.all_cells))
    if config is None and not (comparison and comparison.control.harness_config):
        return None
    badge = badges(comparison) if comparison else side.summary().group_label
    blocks: list[Block] = [Labels([badge, *_on_the_wire(check)])]
    blocks += [side_bars(comparison)] if comparison else []
    blocks += [_dimensions(config)] if config else []
    return Section("harness", "Harness", blocks + (changes(comparison) if comparison else []))
