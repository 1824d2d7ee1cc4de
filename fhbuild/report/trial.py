"""The page of one try: enough to see why it ended as it did, however long it ran."""

from collections import Counter

from fhbuild.formatting import NOT_RECORDED, dollars, elapsed, joined, moment, number, plural, shortened
from fhbuild.records.comparison import REHEARSAL
from fhbuild.records.results import Candidate, ScoredTrial
from fhbuild.report.audit import flag_table
from fhbuild.report.calls import call_section, cost_curve, denied_tools, tool_section
from fhbuild.report.links import Links
from fhbuild.report.tasks import cell_cache, cell_cost, outcome, own_title, task_name
from fhbuild.report.view import Block, Entry, Facts, Heading, Labels, Log, Page, Row, Section, Table, Text

_MOST_HOSTS = 40
_LOG_CHARACTERS = 8000


def _causes(trial: ScoredTrial) -> list[Block]:
    result, exception = trial.result, trial.result.harness_exception or {}
    raised = ": ".join(str(exception[key]) for key in ("exception_type", "exception_message") if exception.get(key))
    causes = {"Why it is invalid": result.error, "Exception": raised}
    if result.abort:
        causes[f"Aborted · {result.abort.kind}"] = (
            None if result.abort.detail in (result.error or "") else result.abort.detail
        )
    return [block for name, text in causes.items() if text for block in (Heading(name), Log(shortened(text, 2000)))]


def _result(trial: ScoredTrial) -> Section:
    result = trial.result
    cards = [
        (
            "Result",
            outcome(result.status, "No reward recorded" if result.reward is None else f"Reward {result.reward:g}"),
        ),
        ("Cost", cell_cost(result)),
        ("Time", elapsed(result.duration_seconds, "") or Text(NOT_RECORDED, tone="muted")),
        ("Cache hit rate", cell_cache(result)),
    ]
    facts = [
        ("Turns", number(result.turns)),
        ("Input tokens", number(result.input_tokens)),
        ("Cached input tokens", number(result.cached_input_tokens)),
        ("Output tokens", number(result.output_tokens)),
        ("Usage from", result.usage_source),
        ("Calls with usage", result.requests and f"{number(result.usage_calls)} of {number(result.requests)}"),
        ("Cost with side calls", result.side_calls and dollars(result.wire_cost_usd)),
        ("Cost without them", result.side_calls and dollars(result.main_cost_usd)),
        ("Timeout", result.timeout_scope),
        ("Exit code", result.exit_code),
        ("Started", moment(result.started_at)),
    ]
    known = Facts([(name, str(value)) for name, value in facts if value])
    return Section("result", "Result", [Facts(cards, "cards"), known, *_causes(trial)])


def _refused_hosts(trial: ScoredTrial) -> Section | None:
    counts = Counter((f"{request.host}:{request.port}", request.phase) for request in trial.refused_hosts)
    if not counts:
        return None
    rows = [
        Row([Text(shortened(host, 260), tone="code"), phase, number(count)])
        for (host, phase), count in counts.most_common(_MOST_HOSTS)
    ]
    if len(counts) > _MOST_HOSTS:
        rows.append(Row([f"{plural(len(counts) - _MOST_HOSTS, 'more host')} in the evidence"], "heading"))
    return Section("hosts", "Refused hosts", [Table(["Host", "Phase", "Requests"], rows, figures=[2])])


def _verifier(trial: ScoredTrial) -> Section:
    output = trial.verifier_output.strip("\n")
    if not output.strip():
        return Section("verifier", "Verifier output", [Labels(["None recorded"])])
    return Section(
        "verifier", "Verifier output", [Log("…" * (len(output) > _LOG_CHARACTERS) + output[-_LOG_CHARACTERS:])]
    )


def _evidence(trial: ScoredTrial, links: Links) -> Section:
    folder = trial.result.evidence
    files = [Text(name.removeprefix(f"{folder}/"), href=links.evidence(name)) for name in dict.fromkeys(trial.files)]
    return Section("evidence", "Evidence", [Labels([Text("Folder", href=links.evidence(folder)), *files])])


def trial_page(trial: ScoredTrial, candidate: Candidate, links: Links, set_aside: str | None) -> Page:
    """`set_aside` is the reason for which a try is in no score."""
    result, curve = trial.result, cost_curve(trial)
    is_lower_bound = result.cost_first_cold_usd is None and result.observed_cost_usd is not None
    warnings = [
        candidate.rehearsal and REHEARSAL,
        set_aside is not None and shortened(joined("Not scored", set_aside), 120),
        result.unchecked and "Unchecked · no raw evidence",
        is_lower_bound and "Cost is a lower bound",
    ]
    labels: list[Entry] = [Text(text, tone="accent") for text in warnings if text]
    denied = denied_tools(trial)
    labels += [Text("Denied", note=shortened(", ".join(denied), 200), tone="bad")] if denied else []
    sections = [
        _result(trial),
        Section("audit", "Audit", [flag_table(trial.flags, links, with_tasks=False)]) if trial.flags else None,
        _verifier(trial),
        _refused_hosts(trial),
        tool_section(trial.calls, set(denied)),
        Section("cost", "Cost over time", [curve]) if curve else None,
        call_section(trial, set(denied)),
        _evidence(trial, links),
    ]
    about = [None if candidate.rehearsal else result.model or candidate.model, own_title(result)]
    back = links.report("index.html#tasks")
    return Page(
        brand=Text(shortened(candidate.label, 100), href=back),
        title=task_name(result.id, result.attempt),
        labels=labels + [shortened(text, 200) for text in about if text],
        sections=[section for section in sections if section],
        footer=[Text("Back to the report", href=back)],
    )
