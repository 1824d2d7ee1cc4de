"""The part of a report that reads transcripts: trial pages, side-by-side pages, and the analysis of a run."""

from collections.abc import Sequence

from attrs import evolve, frozen

from fhbuild.analysis.gap import parting
from fhbuild.analysis.run import summarize
from fhbuild.analysis.trial import explain_trial
from fhbuild.evidence.transcript import harness_output, read_transcript
from fhbuild.records.benchmark import PriceTable
from fhbuild.records.comparison import TaskChange
from fhbuild.records.results import ScoredRun
from fhbuild.report.folder import ReportFolder
from fhbuild.report.inputs import ReportInput
from fhbuild.report.links import TRIAL_PAGES, Links, page_name, side_by_side_name
from fhbuild.report.trial_pages.page import TrialInput, sibling_link, trial_pages
from fhbuild.report.trial_pages.side_by_side import TrySide, side_by_side_page
from fhbuild.report.variant_names import grouped
from fhbuild.store.redaction import Redactor

_NEAREST_TRIES = 25
"""On each side of a try, how many others of its task its page links to."""


def with_trial_pages(report: ReportInput, folder: ReportFolder, links: Links, redactor: Redactor) -> ReportInput:
    """Write each try's page, holding one transcript at a time. Returns the report with what they showed."""
    candidate, prices = report.candidate, report.benchmark.prices
    set_aside = {each.evidence: each.reason for each in candidate.earlier_tries}
    analyses, part_starts = {}, {}
    for tries in grouped(report.run.trials.items(), lambda each: each[1].result.id).values():
        tries.sort(key=lambda each: (each[1].result.attempt, each[0] not in set_aside))
        siblings = [sibling_link(trial.result, links, is_scored=name not in set_aside) for name, trial in tries]
        for place, (evidence, trial) in enumerate(tries):
            transcript = redactor.masked(read_transcript(trial))
            analyses[evidence] = redactor.masked(explain_trial(trial, transcript, prices))
            itself = evolve(siblings[place], tone="accent", href=None, tip="This try.")
            before, after = siblings[max(0, place - _NEAREST_TRIES) : place], siblings[place + 1 :][:_NEAREST_TRIES]
            subject = TrialInput(
                trial=trial,
                transcript=transcript,
                analysis=analyses[evidence],
                harness_output=redactor.masked(harness_output(trial)),
                siblings=[*before, itself, *after],
                set_aside=set_aside.get(evidence),
            )
            pages, part_starts[evidence] = trial_pages(subject, report, links)
            for part, page in enumerate(pages):
                folder.write_private_page(page_name(evidence, part), page)
    analysis = summarize(analyses[cell.evidence] for cell in candidate.all_cells if cell.evidence in analyses)
    return evolve(report, analysis=analysis, links=evolve(report.links, part_starts=part_starts))


@frozen
class RunSide:
    """One run of a comparison."""

    name: str
    run: ScoredRun
    links: Links
    """To its own pages, from beside a side-by-side page."""
    redactor: Redactor

    def first_with_transcript(self, role: str, tries: Sequence[str | None]) -> TrySide | None:
        for evidence in tries:
            trial = self.run.trials.get(evidence or "")
            if trial and (transcript := self.redactor.masked(read_transcript(trial))):
                href = self.links.trial(evidence)
                return TrySide(role=role, name=self.name, trial=trial, transcript=transcript, href=href)
        return None


def write_side_by_side(
    lost: Sequence[TaskChange], baseline: RunSide, current: RunSide, prices: PriceTable, folder: ReportFolder, back: str
) -> dict[str, str]:
    """Write a page for each lost task of which both sides have a transcript. Returns their addresses by task."""
    passes = grouped((cell for cell in baseline.run.candidate.all_cells if cell.success), lambda cell: cell.id)
    pair, pages = current.run.candidate.variant_id, {}
    for change in lost:
        failed = current.first_with_transcript("Current", [change.evidence])
        passed = failed and baseline.first_with_transcript("Baseline", [each.evidence for each in passes[change.id]])
        if failed and passed:
            page = side_by_side_page(passed, failed, parting(failed.transcript, passed.transcript), prices, back)
            name = side_by_side_name(str(change.evidence), pair)
            folder.write_private_page(name, page)
            pages[change.id] = f"{TRIAL_PAGES}/{name}"
    return pages
