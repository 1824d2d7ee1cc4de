"""A run's report and PDF, a sweep's overview and the workspace's index: what each reads and writes."""

import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from attrs import evolve

from fhbuild.analysis.run import explain_run
from fhbuild.compare.conditions import conditions_digest
from fhbuild.compare.controls import comparability_of, comparison_of, control_of, with_sweep_controls
from fhbuild.compare.verdicts import mirrored, pairwise
from fhbuild.evidence.transcript import redactor_for
from fhbuild.records.convert import unstructure
from fhbuild.records.results import CANDIDATE, Candidate, ScoredRun
from fhbuild.records.variant import Variant
from fhbuild.report.contrasts import RunSide, contrast_of
from fhbuild.report.folder import MachinePaths, ReportFolder
from fhbuild.report.history import read_history
from fhbuild.report.history_page import history_page
from fhbuild.report.inputs import Contrast, ReportInput
from fhbuild.report.links import INDEX, NO_LINKS, TRIAL_PAGES, Links, relative_url
from fhbuild.report.notes import NOTES, measurement_notes
from fhbuild.report.overview import VERDICTS, Entrant, Pair, overview_page, verdicts_json
from fhbuild.report.render.html import page_html
from fhbuild.report.render.pdf import print_pdf
from fhbuild.report.run_page import chart_of, run_page
from fhbuild.report.trial_pages.run import write_trial_pages
from fhbuild.report.variant_names import variant_names
from fhbuild.scoring.baselines import read_baselines
from fhbuild.scoring.boards import own_board
from fhbuild.store.files import write_atomically
from fhbuild.store.runs import read_manifest, replicates
from fhbuild.store.scores import read_candidate, read_run

REPORT = "report"
PDF = "report.pdf"
_MOST_EXPLAINED = 12


def _machine_paths(variants: Sequence[Variant]) -> MachinePaths:
    named = [Path(name) for variant in variants if "/" in (name := variant.settings.control or "")]
    imported = [variant.evidence for variant in variants if variant.evidence != variant.folder]
    return MachinePaths([Path.cwd(), Path.home(), variants[0].settings.out, *imported, *named])


def _configured(variant: Variant, scores: Candidate) -> Variant:
    """With its manifest, also where it is a run of ours that was given as `evidence=`."""
    if variant.manifest or scores.run.kind != "fhbuild":
        return variant
    return evolve(variant, manifest=read_manifest(variant.evidence))


def _input(variant: Variant, run: ScoredRun, detail: str, links: Links) -> ReportInput:
    benchmark, siblings = variant.benchmark, replicates(variant.folder)
    has_board = benchmark.scoring != "frontier-v1"
    subject = ReportInput(
        run=run,
        benchmark=benchmark,
        baselines=read_baselines(benchmark, run.candidate.model),
        board=own_board(benchmark, run.candidate, rank_all=variant.settings.display_rank) if has_board else None,
        links=links,
        detail=detail,
        display_rank=variant.settings.display_rank,
        manifest=variant.manifest,
        replicates=[(each.name, read_candidate(each) if (each / CANDIDATE).is_file() else None) for each in siblings],
    )
    return (
        evolve(subject, comparability=comparability_of(variant, run)) if subject.standing.meets_baselines else subject
    )


def _with_control(subject: ReportInput, variant: Variant, folder: ReportFolder | None) -> ReportInput:
    """The report with its comparison, if it has a control. The side-by-side pages go into `folder`."""
    comparison, (control, _) = comparison_of(variant, subject.run), control_of(variant)
    if comparison is None or control is None:
        return subject
    own, prices = _configured(variant, subject.candidate), variant.benchmark.prices
    other = evolve(own, id=control.variant_id or control.kind, manifest=control.manifest)
    names = variant_names([own, other], {own: subject.candidate.label, other: control.label})
    current = RunSide(
        name=subject.name if subject.detail else str(names[own]),
        cells=subject.candidate.all_cells,
        manifest=own.manifest,
        run=subject.run,
        analysis=subject.analysis,
        links=Links(None, "../"),
        redactor=redactor_for(variant, subject.run),
    )
    has_transcripts = bool(subject.analysis and subject.analysis.transcripts)
    drawn = variant.control if variant.control and variant.control.id == control.variant_id else None
    theirs = read_run(drawn, with_calls=True) if drawn and has_transcripts else control.run
    baseline = RunSide(
        name=str(names[other]),
        cells=control.all_cells,
        manifest=control.manifest,
        run=theirs,
        analysis=explain_run(theirs, variant) if theirs and has_transcripts else None,
        links=_links_to(drawn, folder.path / TRIAL_PAGES) if drawn and folder else NO_LINKS,
        redactor=redactor_for(variant, theirs),
    )
    return evolve(subject, contrast=contrast_of(comparison, baseline, current, prices, folder))


def _links_to(variant: Variant, start: Path) -> Links:
    return Links(None, f"{relative_url(variant.folder / REPORT, start)}/")


def _shared_evidence_url(variant: Variant) -> str | None:
    """None for evidence outside the project: the way to it would tell a reader of this machine's folders."""
    project = variant.settings.out.resolve().parent
    is_inside = len(project.parts) > 1 and variant.evidence.resolve().is_relative_to(project)
    is_own = variant.evidence == variant.folder
    return relative_url(variant.evidence, variant.folder / REPORT) if is_own or is_inside else None


def report(variant: Variant, detail: str = "", *, with_trial_pages: bool = True, run: ScoredRun | None = None) -> Path:
    """Draw a variant's report. `detail` is what sets it apart from the others of its command.

    Without trial pages no transcript is read, and nothing links to one. `run` is what `normalize` has just returned.
    """
    folder = ReportFolder(variant.folder / REPORT, _machine_paths([variant]))
    links = Links(_shared_evidence_url(variant), "", with_trial_pages)
    subject = _input(variant, run or read_run(variant, with_calls=with_trial_pages), detail, links)
    if with_trial_pages:
        from_a_page = Links(relative_url(variant.evidence, folder.path / TRIAL_PAGES), "../")
        subject = write_trial_pages(subject, folder, from_a_page, redactor_for(variant, subject.run))
    subject = _with_control(subject, variant, folder if with_trial_pages else None)
    chart = chart_of(subject)
    folder.write(NOTES, json.dumps(unstructure(measurement_notes(subject, chart)), indent=2, allow_nan=False) + "\n")
    folder.write_page(run_page(subject, chart))
    folder.drop_the_rest()
    if INDEX in folder.changed:
        (variant.folder / PDF).unlink(missing_ok=True)  # It shows the old figures.
    return folder.path / INDEX


def pdf(variant: Variant, detail: str = "") -> Path:
    """Print the report with no link into this machine's folders, which a PDF would keep as absolute paths."""
    subject = _input(variant, read_run(variant, with_calls=True), detail, NO_LINKS)
    subject = evolve(subject, analysis=explain_run(subject.run, variant))
    subject = _with_control(subject, variant, None)
    page = page_html(run_page(subject, chart_of(subject)))
    write_atomically(variant.folder / PDF, print_pdf(_machine_paths([variant]).hidden_in(page, is_shared=True)))
    return variant.folder / PDF


def _contrasts(entrants: dict[Variant, Entrant], folder: ReportFolder) -> dict[tuple[str, str], Contrast]:
    """Each variant against its control, by their ids. This reads transcripts, which a large sweep cannot wait for."""
    by_id = {variant.id: variant for variant in entrants}

    @cache
    def side(variant: Variant) -> RunSide:
        run = read_run(variant, with_calls=True)
        return RunSide(
            name=str(entrants[variant].name),
            cells=run.candidate.all_cells,
            manifest=_configured(variant, run.candidate).manifest,
            run=run,
            analysis=explain_run(run, variant),
            links=_links_to(variant, folder.path / TRIAL_PAGES),
            redactor=redactor_for(variant, run),
        )

    contrasts = {}
    for paired in with_sweep_controls(list(entrants)) if len(entrants) <= _MOST_EXPLAINED else ():
        variant, control = by_id[paired.id], paired.control and by_id.get(paired.control.id)
        if control and (run := side(variant).run) and (comparison := comparison_of(paired, run)):
            prices = variant.benchmark.prices
            contrasts[control.id, variant.id] = contrast_of(comparison, side(control), side(variant), prices, folder)
    return contrasts


def _pairs(entrants: dict[Variant, Entrant], folder: ReportFolder) -> list[Pair]:
    """Of two variants the earlier is the baseline."""
    variants, sides = list(entrants), list(entrants.values())
    conditions = [variant.manifest and conditions_digest(variant.manifest) for variant in variants]
    contrasts = _contrasts(entrants, folder)
    return [
        Pair(
            current=sides[later],
            baseline=sides[earlier],
            verdict=mirrored(verdict),
            is_matched=variants[later].control is variants[earlier] and sides[later].scores.comparable,
            same_conditions=conditions[earlier] is not None and conditions[earlier] == conditions[later],
            contrast=contrasts.get((variants[earlier].id, variants[later].id)),
        )
        for (earlier, later), verdict in pairwise([side.scores for side in sides]).items()
    ]


def overview(variants: Sequence[Variant]) -> Path:
    """Draw a sweep's overview. A named control comes first in it."""
    folder = ReportFolder(variants[0].settings.out / "overview", _machine_paths(variants))
    controls = {variant.control.id for variant in variants if variant.control}
    ordered = sorted(variants, key=lambda variant: variant.id not in controls)
    scores = {variant: read_candidate(variant.folder) for variant in ordered}
    named = {variant: _configured(variant, scores[variant]) for variant in ordered}
    labels, models = ({named[each]: getattr(scores[each], key) for each in ordered} for key in ("label", "model"))
    names = variant_names(list(named.values()), labels, models)
    entrants = {
        each: Entrant(scores[each], names[named[each]], _links_to(each, folder.path), each.benchmark)
        for each in ordered
    }
    pairs = _pairs(entrants, folder)
    folder.write(VERDICTS, verdicts_json(pairs))
    folder.write_page(overview_page(list(entrants.values()), pairs, variants[0].settings.display_rank))
    folder.drop_the_rest()
    return folder.path / INDEX


def index(variants: Sequence[Variant]) -> Path:
    """Draw the page of every run in the workspace of `variants`."""
    out = variants[0].settings.out
    page = history_page(read_history(out, variants), has_overview=(out / "overview" / INDEX).is_file())
    ReportFolder(out, _machine_paths(variants)).write(INDEX, page_html(page))
    return out / INDEX
