"""Every trial page of a run, and the analysis that comes of reading their transcripts."""

from attrs import evolve

from fhbuild.analysis.run import summarize
from fhbuild.analysis.trial import explain_trial
from fhbuild.evidence.transcript import harness_output, read_transcript
from fhbuild.report.folder import ReportFolder
from fhbuild.report.inputs import ReportInput
from fhbuild.report.links import Links, page_name
from fhbuild.report.trial_pages.page import TrialInput, sibling_link, trial_pages
from fhbuild.report.variant_names import grouped
from fhbuild.store.redaction import Redactor

_NEAREST_TRIES = 25
"""On each side of a try, how many others of its task its page links to."""


def write_trial_pages(report: ReportInput, folder: ReportFolder, links: Links, redactor: Redactor) -> ReportInput:
    """Write each try's page, holding one transcript at a time. Returns the report with what they showed."""
    candidate, prices = report.candidate, report.benchmark.prices
    set_aside = {each.evidence: each.reason for each in candidate.earlier_tries}
    analyses, part_starts = {}, {}
    for tries in grouped(report.run.trials.items(), lambda each: each[1].result.id).values():
        tries.sort(key=lambda each: (each[1].result.attempt, each[0] not in set_aside))
        siblings = [sibling_link(trial.result, links, is_scored=name not in set_aside) for name, trial in tries]
        for place, (evidence, trial) in enumerate(tries):
            transcript = redactor.masked(read_transcript(trial))
            analyses[evidence] = explain_trial(trial, transcript, prices, redactor)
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
