"""The `explain` target: where the money went, what broke the cache, and what went wrong. It starts no trial."""

from collections import Counter
from collections.abc import Iterator

from attrs import evolve, frozen

from fhbuild.analysis.gap import cost_gap, lost_trials, parting
from fhbuild.analysis.run import explain_run, group_line
from fhbuild.build.cores import on_all_cores
from fhbuild.build.session import Invocation
from fhbuild.compare.controls import control_of, with_sweep_controls
from fhbuild.evidence.transcript import read_transcript, redactor_for
from fhbuild.formatting import dollars, number, one_line, plural, printable, shortened
from fhbuild.records.analysis import ESTIMATED, CacheBreak, CallLocation, CostGap, Finding, RunAnalysis, source_label
from fhbuild.records.comparison import REHEARSAL
from fhbuild.records.convert import json_line, unstructure
from fhbuild.records.results import CANDIDATE, ScoredRun, ScoredTrial
from fhbuild.records.transcript import Transcript
from fhbuild.records.values import Json
from fhbuild.records.variant import Variant
from fhbuild.store.redaction import Redactor
from fhbuild.store.scores import read_run

MAX_LINES = 12
"""Of each list in the terminal. JSON has all."""
_QUOTE = 160


@frozen(kw_only=True)
class _Explained:
    label: str
    is_rehearsal: bool
    passes: int
    earlier_tries_usd: float | None
    analysis: RunAnalysis
    redactor: Redactor
    tries: dict[str | None, ScoredTrial]
    """Without their calls, which are many."""

    def transcript(self, evidence: str | None) -> Transcript | None:
        return self.redactor.masked(read_transcript(self.tries[evidence]))


@frozen(kw_only=True)
class _Parted:
    """A task that the control passed and the candidate did not, and what each did where they part."""

    task: str
    attempt: int
    shared_steps: int
    call: int | None
    did: str
    control_call: int | None
    control_did: str


@frozen(kw_only=True)
class _Against:
    control: str
    gap: CostGap | None
    partings: tuple[_Parted, ...]


def explain(invocation: Invocation) -> None:
    session = invocation.session
    session.steps.refresh_scores()
    scored = [variant for variant in session.variants if (variant.folder / CANDIDATE).is_file()]
    size = sum(len(variant.manifest.tasks) * variant.manifest.attempts for variant in scored if variant.manifest)
    results = on_all_cores(_explained, scored, trials=size)
    found = {variant.folder: each for variant, each in zip(scored, results, strict=True) if each.analysis.trials}
    for index, variant in enumerate(with_sweep_controls(session.asked_for)):
        explained, detail = found.get(variant.folder), session.steps.detail_of(session.asked_for[index])
        control = found.get(variant.control.folder) if variant.control else None
        against = _against(variant, explained, control) if explained else None
        if variant.settings.format == "json":
            text = json_line(_document(variant, explained, against))
        else:
            lines = _lines(variant, detail, explained, against)
            text = "\n".join(map(printable, ["", *lines] if index else lines))
        # An agent that ran elsewhere may have had the real key, and printed it.
        print(Redactor(variant.exported_keys().values()).text(text))


def _explained(variant: Variant, run: ScoredRun | None = None) -> _Explained:
    run = run or read_run(variant, with_calls=True)
    return _Explained(
        label=run.candidate.label,
        is_rehearsal=run.candidate.rehearsal,
        passes=sum(cell.success for cell in run.candidate.all_cells),
        earlier_tries_usd=run.candidate.earlier_tries_spent_usd,
        analysis=explain_run(run, variant),
        redactor=redactor_for(variant, run),
        tries={name: evolve(trial, calls=()) for name, trial in run.trials.items()},
    )


def _against(variant: Variant, ours: _Explained, control: _Explained | None) -> _Against | None:
    side, _ = (None, None) if variant.control else control_of(variant)
    control_run = side.run if side else None
    if control_run:
        control = _explained(variant, control_run)
    elif side:
        return _Against(control=side.label, gap=None, partings=())
    if control is None or control.is_rehearsal != ours.is_rehearsal:
        return None
    partings = []
    for lost, won in lost_trials(ours.analysis, control.analysis):
        mine, theirs = ours.transcript(lost.evidence), control.transcript(won.evidence)
        if mine and theirs:
            at = parting(mine, theirs)
            partings.append(
                _Parted(
                    task=lost.task,
                    attempt=lost.attempt,
                    shared_steps=at.shared,
                    call=at.candidate_call,
                    did=_deed(mine, at.candidate_call),
                    control_call=at.control_call,
                    control_did=_deed(theirs, at.control_call),
                )
            )
    name = f"{control.label} ({variant.control.id})" if variant.control else control.label
    return _Against(control=name, gap=cost_gap(ours.analysis, control.analysis), partings=tuple(partings))


def _deed(transcript: Transcript, call: int | None) -> str:
    step = next((step for step in transcript.steps if step.call == call), None)
    if step is None:
        return "had ended"
    result = next((f" → {each.text[:_QUOTE]}" for each in step.results if each), "")
    return one_line(shortened(step.action, _QUOTE) + result)


def _quoted(words: str, quote: str) -> str:
    return f"{words}: {quote}" if quote else words


def _place(each: CallLocation) -> Json:
    return {"task": each.task, "attempt": each.attempt, "call": each.call}


def _break_document(each: CacheBreak) -> Json:
    where = _quoted(each.where, each.quote)
    return _place(each) | {
        "cause": each.cause,
        "where": where,
        "lost_usd": each.lost_usd,
        "lost_tokens": each.lost_tokens,
    }


def _finding_document(each: Finding) -> Json:
    return _place(each) | {"kind": each.kind, "text": _quoted(each.summary, each.quote)}


def _document(variant: Variant, explained: _Explained | None, against: _Against | None) -> Json:
    if explained is None:
        return {
            "variant_id": variant.id,
            "cost_usd": None,
            "spend": {},
            "cache_breaks": [],
            "findings": [],
            "trials": [],
        }
    run = explained.analysis
    return {
        "variant_id": variant.id,
        "rehearsal": explained.is_rehearsal,
        "cost_usd": run.spend.usd,
        "cost_is_lower_bound": run.spend.is_lower_bound,
        "earlier_tries_usd": explained.earlier_tries_usd,
        "spend": run.spend.by_source,
        "spend_is_estimated": True,
        "spend_by_price": run.spend.by_price,
        "dearest_results": [
            _place(each) | {"tool": each.tool, "arguments": each.quote, "times_sent": each.times_sent, "usd": each.usd}
            for each in run.dearest
        ],
        "cache_break_groups": [
            {
                "cause": group.cause,
                "breaks": group.breaks,
                "lost_usd": group.lost_usd,
                "text": group_line(group, run.spend),
            }
            for group in run.break_groups
        ],
        "cache_breaks": list(map(_break_document, run.cache_breaks)),
        "unexplained_miss_usd": run.unexplained_miss_usd,
        "findings": list(map(_finding_document, run.findings)),
        "comparison": unstructure(against),
        "trials": [
            {
                "task": trial.task,
                "attempt": trial.attempt,
                "has_transcript": trial.has_transcript,
                "cost_usd": trial.spend.usd,
                "spend": trial.spend.by_source,
                "spend_by_price": trial.spend.by_price,
            }
            for trial in run.trials.values()
        ],
    }


def _at(each: CallLocation) -> str:
    attempt = f", attempt {each.attempt}" if each.attempt > 1 else ""
    return f"{each.task}{attempt}" + (f", call {each.call}" if each.call else "")


def _lines(variant: Variant, detail: str, explained: _Explained | None, against: _Against | None) -> Iterator[str]:
    if explained is None:
        yield f"{variant.folder.name} has no trials to explain; run `fhbuild report` with the same settings first"
        return
    run = explained.analysis
    name = f"{explained.label} {detail}".strip()
    count = f"{explained.passes} of {plural(len(run.trials), 'trial')} passed"
    yield f"{name} ({variant.id}): {count}" + (
        f" · {REHEARSAL}, so its usage is made up" if explained.is_rehearsal else ""
    )
    if missing := len(run.trials) - run.transcripts:
        yield f"  No transcript for {plural(missing, 'trial')}: only the bill and how each ended are explained."
    yield from _spend_lines(explained)
    yield from _cache_lines(run)
    yield from _finding_lines(run)
    if against:
        yield from _comparison_lines(against)


def _spend_lines(explained: _Explained) -> Iterator[str]:
    spend = explained.analysis.spend
    yield ""
    if not spend.usd:
        yield "Spend: " + ("unknown, for want of usage or prices" if spend.usd is None else dollars(0))
        return
    prices = ", ".join(f"{name} {dollars(usd)}" for name, usd in spend.by_price.items())
    yield f"Spend: {'at least ' if spend.is_lower_bound else ''}{dollars(spend.usd)} ({prices})"
    sources = [(source_label(source), usd) for source, usd in spend.by_source.items()]
    if len(sources) > MAX_LINES:
        rest = sources[MAX_LINES - 1 :]
        sources[MAX_LINES - 1 :] = [(plural(len(rest), "other source"), sum(usd for _, usd in rest))]
    for label, usd in sources:
        yield f"  {dollars(usd):>9} {usd / spend.usd:>4.0%}  {one_line(label)}"
    if explained.analysis.transcripts:
        yield f"  {ESTIMATED}"
    if explained.earlier_tries_usd:
        yield f"  Tries that were set aside cost {dollars(explained.earlier_tries_usd)} more."
    if explained.analysis.dearest:
        yield from ("", "Dearest results, over the rest of their trials")
    for each in explained.analysis.dearest:
        sent = f"{number(each.characters)} characters, sent {plural(each.times_sent, 'time')}"
        yield f"  {dollars(each.usd):>9}  {_at(each)}: {each.tool} {shortened(each.quote, 60)} ({sent})"


def _cache_lines(run: RunAnalysis) -> Iterator[str]:
    if not run.transcripts:
        return
    yield from ("", "Cache" if run.break_groups or run.unexplained_miss_usd else "Cache: no break found")
    for group in run.break_groups:
        yield f"  {group_line(group, run.spend)} ({'the provider' if group.is_providers else 'the harness'}'s doing)"
        members = (each for each in run.cache_breaks if each.cause == group.cause)
        for each in sorted(members, key=lambda each: -(each.lost_usd or 0))[:3]:
            yield f"    {_at(each)}, {dollars(each.lost_usd, 'loss unknown')}: {_quoted(each.where, each.quote)}"
        if group.breaks > 3:
            yield f"    and {group.breaks - 3} more"
    if run.unexplained_miss_usd:
        yield f"  Misses cost {dollars(run.unexplained_miss_usd)}; an imported trajectory cannot show whose they are."


def _finding_lines(run: RunAnalysis) -> Iterator[str]:
    kinds = ", ".join(f"{count} {kind}" for kind, count in Counter(each.kind for each in run.findings).most_common())
    yield from ("", f"Findings: {kinds or 'none'}")
    # Each failed trial's first finding comes before any trial's second.
    ranked = [
        (trial.has_passed, rank, each) for trial in run.trials.values() for rank, each in enumerate(trial.findings)
    ]
    shown = {id(each) for *_, each in sorted(ranked, key=lambda item: item[:2])[: 2 * MAX_LINES]}
    for each in run.findings:
        if id(each) in shown:
            yield f"  {_at(each)}: {each.summary}"
            if each.quote:
                yield f"    {shortened(each.quote, 200)}"
    if len(ranked) > len(shown):
        yield f"  and {len(ranked) - len(shown)} more, which format=json lists"


def _signed(usd: float) -> str:
    return f"{'−' if usd < 0 else '+'}{dollars(abs(usd))}"


def _comparison_lines(against: _Against) -> Iterator[str]:
    if gap := against.gap:
        sides = f"{dollars(gap.candidate_usd)} to {dollars(gap.control_usd)} on {plural(gap.tasks, 'task')}"
        yield from ("", f"Against {against.control}: {_signed(gap.candidate_usd - gap.control_usd)}, {sides}")
        for each in gap.sources[:MAX_LINES]:
            if abs(each.usd) >= 0.00005:
                yield f"  {_signed(each.usd):>10}  {one_line(source_label(each.source))}"
        if gap.candidate_lost_usd or gap.control_lost_usd:
            losses = " to ".join(
                dollars(usd, "an unknown sum") for usd in (gap.candidate_lost_usd, gap.control_lost_usd)
            )
            yield f"  Within these, cache breaks cost {losses}."
    else:
        yield from ("", f"Against {against.control}: no task has a whole cost and a transcript on both sides")
    for parted in against.partings[:MAX_LINES]:
        yield f"  Lost {parted.task}: they part after {plural(parted.shared_steps, 'step')} alike"
        for side, call, did in (
            ("ours", parted.call, parted.did),
            ("control", parted.control_call, parted.control_did),
        ):
            yield f"    {side}{f', call {call}' if call else ''}: {did}"
    if len(against.partings) > MAX_LINES:
        yield f"  and {plural(len(against.partings) - MAX_LINES, 'more lost task')}, which format=json lists"
