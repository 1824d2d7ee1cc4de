"""The files of a report's folder."""

import json
from collections.abc import Iterator

from fhbuild.records.convert import unstructure
from fhbuild.report.chart import chart_svg
from fhbuild.report.html import page_html, stylesheet
from fhbuild.report.inputs import ReportInput
from fhbuild.report.links import NO_LINKS, TRIAL_PAGES, Links, page_name
from fhbuild.report.main import main_page
from fhbuild.report.markdown import page_markdown
from fhbuild.report.notes import NOTES, measurement_notes
from fhbuild.report.trial import trial_page
from fhbuild.report.view import Page

INDEX = "index.html"
_CHART = "chart.svg"
_STYLESHEET = "page.css"
Files = Iterator[tuple[str, str]]
"""Relative names with their text, made one at a time."""


def page_files(page: Page) -> Files:
    svg = chart_svg(page.chart) if page.chart else ""
    yield _CHART, svg
    yield "REPORT.md", page_markdown(page, _CHART)
    yield INDEX, page_html(page, svg=svg)


def report_files(subject: ReportInput, evidence_url: str, with_trial_pages: bool) -> Files:
    """`evidence_url` leads from the report's folder to the run's evidence."""
    if with_trial_pages:
        yield from _trial_files(subject, evidence_url)
    yield NOTES, json.dumps(unstructure(measurement_notes(subject)), indent=2, allow_nan=False) + "\n"
    yield from page_files(main_page(subject, Links(evidence_url, "", with_trial_pages)))


def _trial_files(subject: ReportInput, evidence_url: str) -> Files:
    yield f"{TRIAL_PAGES}/.gitignore", "*\n"
    from_trial_page = Links(evidence_url if evidence_url.startswith("file:") else f"../{evidence_url}", "../")
    reasons = {each.evidence: each.reason for each in subject.candidate.earlier_tries}
    yield f"{TRIAL_PAGES}/{_STYLESHEET}", stylesheet()
    for evidence, trial in subject.run.trials.items():
        page = trial_page(trial, subject.candidate, from_trial_page, reasons.get(evidence))
        yield f"{TRIAL_PAGES}/{page_name(evidence)}", page_html(page, stylesheet_href=_STYLESHEET)


def printable_html(subject: ReportInput) -> str:
    """With no link into this machine's folders, which a PDF would keep as absolute paths."""
    return dict(page_files(main_page(subject, NO_LINKS)))[INDEX]
