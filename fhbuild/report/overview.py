"""A sweep's page: its variants by model × harness, one chart, and the pairwise verdicts."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence

from attrs import evolve, frozen

from fhbuild.formatting import dollars, joined, percent, plural
from fhbuild.records.benchmark import Benchmark, Scoring, model_id
from fhbuild.records.comparison import REHEARSAL, Verdict
from fhbuild.records.convert import unstructure
from fhbuild.records.results import Candidate
from fhbuild.report import metrics
from fhbuild.report.chart.markers import nth_marker
from fhbuild.report.glossary import label
from fhbuild.report.inputs import Contrast
from fhbuild.report.links import INDEX, Links
from fhbuild.report.run_page import BRAND, source, tasks_title
from fhbuild.report.sections import board
from fhbuild.report.sections.control import basis, contrast_blocks, cost_verdict_text, match_text, verdict_text
from fhbuild.report.sections.grid import Column, grid
from fhbuild.report.standing import by_pass_rate, no_cost, point_of, ranks
from fhbuild.report.variant_names import VariantName, grouped
from fhbuild.report.view import (
    Block,
    Chart,
    Entry,
    Heading,
    Labels,
    Marker,
    Page,
    Row,
    Section,
    Table,
    Text,
    Tone,
    heading_row,
    present,
)
from fhbuild.scoring.baselines import read_baselines
from fhbuild.scoring.boards import sweep_boards

VERDICTS = "verdicts.json"
_MOST_VERDICTS = 30
_MOST_GRID_COLUMNS = 24


@frozen(eq=False)
class Entrant:
    scores: Candidate
    name: VariantName
    links: Links
    benchmark: Benchmark

    @property
    def harness(self) -> str:
        return self.scores.label

    @property
    def model(self) -> str:
        return self.scores.model or "unknown-model"

    @property
    def cohort(self) -> tuple[bool, str, frozenset[str]]:
        """Only runs of one cohort may share a chart or a ranking."""
        return self.scores.rehearsal, self.scores.scoring, frozenset(cell.id for cell in self.scores.task_details)

    @property
    def tasks_title(self) -> str:
        return tasks_title(self.benchmark, self.scores)


@frozen
class Pair:
    current: Entrant
    baseline: Entrant
    verdict: Verdict
    same_conditions: bool
    is_matched: bool
    """The baseline is the control that makes the current side comparable."""
    contrast: Contrast | None = None
    """For the few pairs whose difference the page explains."""


Markers = dict[Entrant, Marker]


def _markers(entrants: Sequence[Entrant]) -> tuple[Markers, list[tuple[Marker, str]]]:
    """One for each model, or with a single model for each harness; and the legend."""
    groups = grouped(entrants, lambda entrant: entrant.model)
    if len(groups) == 1:
        groups = grouped(entrants, lambda entrant: entrant.harness)
    legend = [(nth_marker(index), name) for index, name in enumerate(groups)]
    return {entrant: marker for marker, name in legend for entrant in groups[name]}, legend


def _coverage(entrant: Entrant) -> str:
    scores = entrant.scores
    return "" if scores.full_coverage else f"{scores.completed}/{scores.expected} {metrics.counted(scores)}"


def _caveats(entrant: Entrant) -> str:
    return joined(entrant.scores.display_cost_is_lower_bound and "Lower bound", _coverage(entrant))


def _chart(cohort: Sequence[Entrant], others: int) -> tuple[Chart, Markers]:
    markers, legend = _markers(cohort)
    most = max(entrant.scores.completed for entrant in cohort)
    points, unplotted = [], []
    for each in cohort:
        counts = each.scores.completed == most
        if point := point_of(each.scores, str(each.name), markers[each], _caveats(each), counts=counts):
            points.append(evolve(point, short_name=str(each.name.without_model)))
        else:
            unplotted.append(f"{each.name} ({no_cost(each.scores).lower()})")
    if others:
        unplotted.append(f"{plural(others, 'variant')} on other tasks or rehearsed")
    first = cohort[0].scores
    attempts = any(metrics.has_uncounted_attempts(each.scores) for each in cohort) and "attempt 1"
    chart = Chart(
        points=points,
        legend=legend,
        caption=joined(cohort[0].tasks_title, attempts, first.rehearsal and REHEARSAL),
        notes=[(None, f"Not plotted: {', '.join(unplotted)}")] if unplotted else [],
    )
    if first.scoring != "frontier-v1":
        chart = evolve(chart, cost_title=board.COST_TITLE, cost_basis=board.COST_BASIS)
    return chart, markers


def _link(entrant: Entrant) -> str | None:
    return entrant.links.report(INDEX)


def _group_rows(group: Sequence[Entrant], markers: Markers) -> list[Row]:
    """A harness's variants stay together, at the place of its best."""
    ordered = sorted(group, key=lambda entrant: by_pass_rate(entrant.scores))
    rank = dict(zip(ordered, ranks([entrant.scores for entrant in ordered]), strict=True))
    rows = []
    for namesakes in grouped(ordered, lambda entrant: entrant.harness).values():
        for entrant in namesakes:
            note = joined(entrant.name.without_model.detail, _coverage(entrant))
            name = Text(entrant.harness, note, href=_link(entrant), marker=markers.get(entrant))
            figures = metrics.row_entries(entrant.scores, with_interval=True)
            rows.append(Row([rank[entrant], name, *figures, metrics.spent(entrant.scores)]))
    return rows


def _variants(cohorts: Sequence[Sequence[Entrant]], markers: Markers) -> Section:
    """A table for each scoring, since its columns are its own."""
    rows: defaultdict[Scoring, list[Row]] = defaultdict(list)
    for cohort in cohorts:
        tasks = len(cohorts) > 1 and cohort[0].tasks_title
        for model, group in grouped(cohort, lambda entrant: entrant.model).items():
            heading = joined(f"{REHEARSAL} · priced as {model}" if cohort[0].scores.rehearsal else model, tasks)
            rows[cohort[0].scores.scoring] += [heading_row(heading), *_group_rows(group, markers)]
    spent = label("Spent", "Spent in all")
    tables = [
        Table(["#", "Model × harness", *metrics.COLUMNS[scoring], spent], own, figures=range(2, 7), kind="ranking")
        for scoring, own in rows.items()
    ]
    return Section("variants", "Variants", tables)


def _square(namesakes: Sequence[Entrant], best: float | None) -> Text:
    """The first of them, since the best of several would flatter."""
    if not namesakes:
        return Text("Not run", tone="muted")
    scores, more = namesakes[0].scores, len(namesakes) > 1 and f"first of {len(namesakes)}"
    note = joined(dollars(scores.display_cost_per_pass, no_cost(scores)), _caveats(namesakes[0]), more)
    tone: Tone = "accent" if best and scores.pass_rate == best else ""
    return Text(percent(scores.pass_rate, "No valid trial"), note, tone, _link(namesakes[0]))


def _matrix(cohort: Sequence[Entrant]) -> Section | None:
    """Only where both the model and the harness vary."""
    models, harnesses = grouped(cohort, lambda each: each.model), grouped(cohort, lambda each: each.harness)
    if len(models) < 2 or len(harnesses) < 2:
        return None
    best = {model: max(each.scores.pass_rate or 0 for each in group) for model, group in models.items()}
    rows = []
    for harness, group in harnesses.items():
        by_model = grouped(group, lambda each: each.model)
        rows.append(Row([harness, *(_square(by_model.get(model, ()), best[model]) for model in models)]))
    first = cohort[0].scores
    figures = label("Cost per pass", "Pass rate, with cost per pass", metrics.cost_basis(first))
    labels = Labels(present([figures, first.rehearsal and label(REHEARSAL)]))
    return Section("matrix", "Model × harness", [labels, Table(["Harness", *models], rows, range(1, len(models) + 1))])


def _verdict_row(pair: Pair) -> Row:
    sides = [Text(str(side.name), href=_link(side)) for side in (pair.current, pair.baseline)]
    match = match_text(pair.is_matched, pair.same_conditions)
    cost = cost_verdict_text(pair.verdict, with_basis=False)
    return Row([*sides, verdict_text(pair.verdict, basis(pair.verdict)), cost or "", match])


def _verdicts(pairs: Sequence[Pair]) -> Section:
    outcomes = Counter(pair.verdict.outcome for pair in pairs)
    counts = {
        "significant": outcomes["better"] + outcomes["worse"],
        "not distinguishable": outcomes["not_distinguishable"],
        "not compared": outcomes["not_compared"],
    }
    labels: list[Entry] = [label("Verdict", f"{count} {kind}") for kind, count in counts.items() if count]
    if any(pair.verdict.comparisons > 1 for pair in pairs):
        labels.append(label("Holm", "Holm-corrected"))
    ordered = sorted(pairs, key=lambda pair: 2 if pair.verdict.p_value is None else pair.verdict.p_value)
    rows = list(map(_verdict_row, ordered[:_MOST_VERDICTS]))
    if len(pairs) > _MOST_VERDICTS:
        rows.append(heading_row(Text(f"All {len(pairs)} pairs: {VERDICTS}", href=VERDICTS)))
    blocks: list[Block] = [
        Labels(labels),
        Table(["Current", "Baseline", "Verdict", "Cost verdict", "Conditions"], rows, kind="prose"),
    ]
    return Section("verdicts", "Pairwise verdicts", blocks)


def _differences(pairs: Sequence[Pair]) -> Section | None:
    blocks: list[Block] = []
    for pair in pairs:
        if pair.contrast:
            match = match_text(pair.is_matched, pair.same_conditions)
            blocks.append(Heading(f"{pair.current.name}, against {pair.baseline.name}", is_major=True))
            blocks += contrast_blocks(pair.contrast, pair.current.links, pair.baseline.links, match)
    return Section("harness", "Differences", blocks) if blocks else None


def _boards(cohort: Sequence[Entrant], display_rank: bool) -> list[Section]:
    """Under `frontier-v1.1`, one for each model and then the pooled one."""
    if cohort[0].scores.scoring == "frontier-v1":
        return []
    benchmark = cohort[0].benchmark
    runs = [(str(each.name.without_model), each.scores) for each in cohort]
    has_verdicts = bool(read_baselines(benchmark, cohort[0].model))  # They are on each run's own page.
    sections = []
    for number, each in enumerate(sweep_boards(benchmark, runs, rank_all=display_rank), 1):
        on_it = [one for one in cohort if each.model in (None, benchmark.board_of(one.model) or model_id(one.model))]
        by_name = grouped(on_it, lambda entrant: str(entrant.name.without_model))
        apart = {name: board.why_apart([one.scores for one in own], display_rank) for name, own in by_name.items()}
        hrefs = {name: _link(own[0]) for name, own in by_name.items() if len(own) == 1}
        chart = evolve(board.board_chart(each, benchmark, apart), name=f"board-{number}")
        blocks: list[Block] = [
            Labels(board.board_labels(each, has_verdicts=has_verdicts)),
            chart,
            board.board_table(each, hrefs),
        ]
        sections.append(Section(chart.name, f"Board: {board.board_title(each)}", [*blocks, *board.departures(each)]))
    return sections


def _labels(entrants: Sequence[Entrant]) -> list[Entry]:
    models = {entrant.model for entrant in entrants if not entrant.scores.rehearsal}
    attempts = max(each.scores.attempts if metrics.has_uncounted_attempts(each.scores) else 1 for each in entrants)
    return present(
        [
            label("Sweep", plural(len(models), "model")) if models else label(REHEARSAL, tone="accent"),
            label("Sweep", plural(len({entrant.harness for entrant in entrants}), "harness")),
            attempts > 1 and label("Attempt 1", f"Attempt 1 of {attempts}", "verdicts count all"),
        ]
    )


def overview_page(entrants: Sequence[Entrant], pairs: Sequence[Pair], display_rank: bool) -> Page:
    cohorts = list(grouped(entrants, lambda entrant: entrant.cohort).values())
    cohorts.sort(key=lambda cohort: (cohort[0].scores.rehearsal, -len(cohort)))
    charted = cohorts[0]
    chart, markers = _chart(charted, len(entrants) - len(charted))
    columns = [Column(str(entrant.name), entrant.scores.all_cells, entrant.links) for entrant in charted]
    sections = [
        _matrix(charted),
        *_boards(charted, display_rank),
        _variants(cohorts, markers),
        _differences(pairs),
        _verdicts(pairs),
        grid(columns) if len(columns) <= _MOST_GRID_COLUMNS else None,
    ]
    share_tasks = len({cohort[0].cohort[-1] for cohort in cohorts}) == 1
    return Page(
        brand=joined(BRAND, "Sweep overview"),
        title=plural(len(entrants), "variant"),
        subtitle=f"on {charted[0].tasks_title}" if share_tasks else "",
        labels=_labels(entrants),
        lead=[chart],
        sections=[section for section in sections if section],
        footer=[Text("All verdicts", href=VERDICTS), *source(charted[0].benchmark)],
    )


def verdicts_json(pairs: Sequence[Pair]) -> str:
    verdicts = [
        {
            "current": pair.current.scores.variant_id,
            "baseline": pair.baseline.scores.variant_id,
            "rehearsal": pair.current.scores.rehearsal or pair.baseline.scores.rehearsal,
            "same_conditions": pair.same_conditions,
            "matched": pair.is_matched,
            "verdict": pair.verdict,
        }
        for pair in pairs
    ]
    return "[\n" + ",\n".join(map(json.dumps, unstructure(verdicts))) + "\n]\n"
