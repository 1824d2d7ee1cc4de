"""The page of one try: why it ended as it did, and then all that happened, in order."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from attrs import evolve, frozen

from fhbuild.formatting import NOT_RECORDED, dollars, elapsed, joined, moment, number, plural, shortened
from fhbuild.records.analysis import TrialAnalysis
from fhbuild.records.comparison import REHEARSAL
from fhbuild.records.results import ScoredTrial, TrialResult
from fhbuild.records.transcript import Step, Transcript
from fhbuild.report.cells import STATUSES, cell_cache, cell_cost, has_raw_cache_rate, outcome, own_title, task_name
from fhbuild.report.glossary import label
from fhbuild.report.inputs import ReportInput
from fhbuild.report.links import INDEX, Links, page_name
from fhbuild.report.sections.audit import flag_rows
from fhbuild.report.trial_pages import usage
from fhbuild.report.trial_pages.steps import exchanges, opening_passages, priced_steps, told_passages
from fhbuild.report.view import (
    Block,
    Entry,
    ExchangeView,
    Facts,
    Heading,
    Labels,
    Page,
    Passage,
    Row,
    Section,
    Table,
    Text,
    present,
)

_PART_STEPS, _PART_CHARACTERS = 250, 2_000_000
"""Steps beyond either go on in another file, so that any page opens at once."""
_MOST_FINDINGS = 20
_LAST_LINES, _LAST_STEPS = 8, 3


@frozen(kw_only=True)
class TrialInput:
    """All that one try's page is made from, beside its run's `ReportInput`."""

    trial: ScoredTrial
    transcript: Transcript | None
    analysis: TrialAnalysis
    harness_output: str
    siblings: Sequence[Text]
    """A link to each try of its task."""
    set_aside: str | None
    """The reason for which it is in no score."""


def sibling_link(result: TrialResult, links: Links, *, is_scored: bool) -> Text:
    word, _, tone = STATUSES[result.status]
    name = f"Attempt {result.attempt}" if is_scored else f"Attempt {result.attempt}, earlier try"
    return Text(name, word, tone, links.trial(result.evidence), tip="A try of the same task.")


def _cost(result: TrialResult) -> Entry:
    shown = cell_cost(result)
    if not isinstance(shown, str):
        return shown
    if result.cost_is_lower_bound:
        return label("Lower bound", shown, "Lower bound")
    return label("First-cold", shown, "first-cold") if result.scoring == "frontier-v1" else shown


def _result(result: TrialResult) -> Section:
    cache = cell_cache(result)
    if isinstance(cache, str) and has_raw_cache_rate(result):
        cache = label("Raw cached ÷ input", cache, "raw cached ÷ input")
    cards = [
        ("Result", outcome(result, "No reward recorded" if result.reward is None else f"Reward {result.reward:g}")),
        ("Cost", _cost(result)),
        ("Time", elapsed(result.duration_seconds, "") or Text(NOT_RECORDED, tone="muted")),
        ("Cache hit rate", cache),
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
        ("Runner's exit code", result.exit_code),
        ("Started", moment(result.started_at)),
    ]
    return Section("result", "Result", [Facts(cards, "cards"), Facts([(name, str(x)) for name, x in facts if x])])


def _raised(result: TrialResult) -> str:
    exception = result.harness_exception or {}
    return ": ".join(str(exception[key]) for key in ("exception_type", "exception_message") if exception.get(key))


def _ending(text: str) -> str:
    return "\n".join(text[-1000:].strip("\n").split("\n")[-_LAST_LINES:])


def _last_words(transcript: Transcript | None) -> str:
    """What the model said as it stopped, unless it was still calling tools."""
    steps = reversed(transcript.steps) if transcript else ()
    last = next((step for step in steps if step.purpose == "main" and step.is_answered), None)
    if last is None or last.tool_calls:
        return ""
    return "\n".join(block.text for block in last.reply if block.kind == "text")


def _why(subject: TrialInput, links: Links) -> Section | None:
    """The findings; and for a try that did not pass, how each party ended."""
    result, findings = subject.trial.result, subject.analysis.findings
    rows = [
        Row([Text(each.summary, tone="warn"), Text(each.quote, tone="code"), usage.call_link(each, links)])
        for each in findings[:_MOST_FINDINGS]
    ]
    blocks: list[Block] = [Table(["Finding", "Quote", ""], rows, kind="prose")] if rows else []
    causes = {"Why it is invalid": result.error, "Why it was ruled a failure": result.ruling}
    if result.abort and result.abort.detail not in (result.error or ""):
        causes[f"Aborted · {result.abort.kind}"] = result.abort.detail
    if not result.success:
        causes["The model's last words"] = _last_words(subject.transcript)
        causes["The harness's last lines"] = _ending(subject.harness_output) if result.harness_exception else ""
        causes["The verifier's last lines"] = _ending(subject.trial.verifier_output)
    blocks += [Passage(title, text) for title, text in causes.items() if text and text.strip()]
    return Section("findings", "Findings" if result.success else "What went wrong", blocks) if blocks else None


def _told(transcript: Transcript | None, opening: Step | None) -> Section | None:
    if transcript is None:
        return None
    blocks = opening_passages(opening) if opening else []
    told = told_passages(opening.told) if opening else []
    instruction = (transcript.instruction or "").strip()
    if instruction:
        blocks.append(Passage("The task's instruction", instruction, "said"))
    blocks += [each for each in told if each.images or each.text.strip() != instruction]
    return Section("told", "What the agent was told", blocks) if blocks else None


def _harness(subject: TrialInput) -> Section:
    result, output = subject.trial.result, subject.harness_output.strip("\n")
    ended = _raised(result) or ("No exception was recorded" if result.is_valid else "")
    blocks: list[Block] = [Passage("How it ended", ended, "error" if _raised(result) else "")] if ended else []
    blocks.append(Passage("What it printed", output) if output.strip() else Passage("No output was recorded", ""))
    return Section("harness", "Harness", blocks)


def _changes(transcript: Transcript | None) -> Section | None:
    changes = transcript.changes if transcript else None
    if changes is None:
        return None
    titled = [
        (joined(each.path, each.change, each.size and f"{each.size:,} bytes"), each.diff) for each in changes.files
    ]
    blocks: list[Block] = [Passage(title, diff, "diff") for title, diff in titled if diff]
    others = [title for title, diff in titled if not diff]
    if changes.unlisted:
        others.append(f"and {plural(changes.unlisted, 'more file')}")
    if others:
        blocks.append(Passage("Files with no diff", "\n".join(others)))
    return Section("changes", "Changes on disk", blocks or [Passage("No file changed", "")])


def _verifier(trial: ScoredTrial) -> Section:
    output = trial.verifier_output.strip("\n")
    said = Passage("The end of what it printed", output) if output.strip() else Passage("No output was recorded", "")
    return Section("verifier", "Verifier", [said])


def _evidence(trial: ScoredTrial, links: Links) -> Section:
    folder = trial.result.evidence
    files = [Text(name.removeprefix(f"{folder}/"), href=links.evidence(name)) for name in dict.fromkeys(trial.files)]
    return Section("evidence", "Evidence", [Labels([Text("Folder", href=links.evidence(folder)), *files])])


def _remarks(analysis: TrialAnalysis) -> dict[int | None, list[Text]]:
    """What the analysis says of each call."""
    remarks = defaultdict(list)
    for finding in analysis.findings:
        remarks[finding.call].append(label("Findings", finding.summary, tone="warn"))
    for each in analysis.cache_breaks:
        lost = each.lost_usd and f"about {dollars(each.lost_usd)} lost"
        name = "The provider missed the cache" if each.cause == "provider_miss" else "Cache break"
        remarks[each.call].append(label("Cache breaks", name, joined(each.where, each.quote, lost), "warn"))
    return remarks


def _parts(steps: Iterable[tuple[int, ExchangeView]]) -> list[dict[int, ExchangeView]]:
    parts: list[dict[int, ExchangeView]] = [{}]
    size = 0
    for call, exchange in steps:
        if len(parts[-1]) >= _PART_STEPS or size > _PART_CHARACTERS:
            parts.append({})
            size = 0
        parts[-1][call] = exchange
        for passage in exchange.passages:
            size += len(passage.text) + sum(map(len, passage.images))
    return parts


def _steps(subject: TrialInput, parts: Sequence[dict[int, ExchangeView]], index: int, links: Links) -> Section:
    transcript, evidence = subject.transcript, str(subject.trial.result.evidence)
    notes = [
        not parts[0] and label("Transcripts", "No model call was recorded", tone="warn"),
        parts[0] and not transcript and label("Transcripts", "No transcript", "at most the start of each tool's text"),
        transcript and transcript.is_partial and label("Transcripts", "The transcript is partial", tone="warn"),
    ]
    pages = [
        Text(f"Calls {min(part)}–{max(part)}", tone="accent" if place == index else "", href=f"{href}#steps")
        for place, part in enumerate(parts if len(parts) > 1 else ())
        if (href := links.private(page_name(evidence, place)))
    ]
    blocks: list[Block] = [Labels([*present(notes), *pages]), *parts[index].values(), Labels(pages)]
    if pages and index == 0:
        unserved = [call for call in subject.trial.calls if call.outcome != "served"][:_MOST_FINDINGS]
        jumps = [Text(f"Call {call.id}", call.outcome, "warn", links.trial(evidence, call.id)) for call in unserved]
        blocks.insert(1, Labels(jumps if subject.trial.result.calls_source == "ledger" else ()))
        blocks += [Heading("How it ended"), *list(parts[-1].values())[-_LAST_STEPS:]]
    return Section("steps", "Steps", blocks)


def _labels(subject: TrialInput, report: ReportInput) -> list[Entry]:
    result, candidate, breaks = subject.trial.result, report.candidate, subject.analysis.cache_breaks
    own_breaks = [each for each in breaks if each.cause != "provider_miss"]
    lost, model = sum(each.lost_usd or 0 for each in own_breaks), result.model or candidate.model
    where = own_breaks and joined(own_breaks[0].where, lost and f"about {dollars(lost)} lost")
    return present(
        [
            candidate.rehearsal and label(REHEARSAL, tone="accent"),
            subject.set_aside is not None
            and label("Earlier tries", shortened(joined("Not scored", subject.set_aside), 120), tone="accent"),
            result.regrade_of and label("Regraded", note=f"the work of {result.regrade_of}"),
            result.unchecked and label("Unchecked", note="no raw evidence", tone="accent"),
            where and label("Cache breaks", plural(len(own_breaks), "cache break"), str(where), "warn", "#cache"),
            not candidate.rehearsal and model and label("Model", shortened(model, 200)),
            own_title(result),
        ]
    )


def trial_pages(subject: TrialInput, report: ReportInput, links: Links) -> tuple[list[Page], list[int]]:
    """The page, then its further parts; and the first call of each of those. `links` lead from beside the page."""
    trial, transcript, result = subject.trial, subject.transcript, subject.trial.result
    steps = priced_steps(trial, transcript, report.benchmark.prices)
    opening = next((step for step in transcript.steps if step.purpose == "main"), None) if transcript else None
    shown = exchanges(trial, transcript, steps, _remarks(subject.analysis), opening=opening)
    parts = _parts(zip([each.step.call for each in steps], shown, strict=True))
    starts = [min(part) for part in parts[1:]]
    if starts:
        links = evolve(links, part_starts={str(result.evidence): starts})
    sections = [
        _why(subject, links),
        _result(result),
        _told(transcript, opening),
        _steps(subject, parts, 0, links),
        _harness(subject),
        _changes(transcript),
        _verifier(trial),
        usage.spend_section(steps, subject.analysis, links),
        usage.cache_section(subject.analysis, links),
        usage.tool_section(trial, steps),
        usage.host_section(trial),
        Section("audit", "Audit", [Table(["Flag", "Evidence"], flag_rows(trial.flags))]) if trial.flags else None,
        _evidence(trial, links),
    ]
    back = links.report(f"{INDEX}#tasks")
    page = Page(
        brand=Text(f"← {report.name}", href=back),
        title=task_name(result.id, result.attempt),
        labels=[outcome(result), *_labels(subject, report)],
        lead=[Labels(subject.siblings)] if len(subject.siblings) > 1 else [],
        sections=[section for section in sections if section],
        footer=[Text("Back to the report", href=back)],
    )
    start = Text("The trial's own page", href=links.trial(result.evidence))
    further = [
        evolve(page, labels=[outcome(result), start], lead=[], sections=[_steps(subject, parts, index, links)])
        for index in range(1, len(parts))
    ]
    return [page, *further], starts
