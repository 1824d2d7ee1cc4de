"""The Conditions not matched section: each thing that keeps a run from its rank among the published results."""

from fhbuild.formatting import plural
from fhbuild.report.glossary import label
from fhbuild.report.inputs import ReportInput
from fhbuild.report.view import Row, Section, Table, Text


def in_brief(report: ReportInput) -> str:
    """Which conditions, in a few words."""
    found = report.comparability
    if report.candidate.departures:
        return plural(len(report.candidate.departures), "departure")
    if found is None:
        return ""
    # Without a control most rules are unknown for that reason alone.
    states = ("broken", "unknown") if report.contrast else ("broken",)
    rules = [rule.key.replace("_", " ") for rule in found.rules if rule.state in states]
    return ", ".join(["the control" if report.contrast else "no control", *rules] if found.obstacles else rules)


def section(report: ReportInput) -> Section | None:
    found, departures = report.comparability, report.candidate.departures
    if not report.standing.meets_baselines:
        return None
    if departures:
        head = label("Unranked", "Departure from the benchmark's rules")
        table = Table([head], [Row([each]) for each in departures], kind="prose")
    elif found and not found.comparable and not report.board:
        rows = [Row([Text("The run and its control", "broken"), obstacle]) for obstacle in found.obstacles]
        rows += [Row([Text(rule.title, rule.state), rule.detail]) for rule in found.rules if rule.state != "held"]
        table = Table([label("Rules", "Rule"), "Why"], rows, kind="prose")
    else:
        return None
    return Section("conditions", "Conditions not matched", [table])
