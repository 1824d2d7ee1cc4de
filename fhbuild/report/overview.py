"""A sweep's page: its variants by model × harness, one chart, and the pairwise verdicts."""

import json
from collections import Counter
from collections.abc import Sequence

from fhbuild.formatting import dollars, joined, percent, plural
from fhbuild.records.benchmark import Benchmark
from fhbuild.records.comparison import REHEARSAL
from fhbuild.records.convert import unstructure
from fhbuild.report import metrics
from fhbuild.report.control import basis, changed_tasks, match_text, verdict_text
from fhbuild.report.files import INDEX, Files, page_files
from fhbuild.report.main import BRAND, source, tasks_title
from fhbuild.report.markers import nth_marker
from fhbuild.report.panel import badges, changes, side_bars
from fhbuild.report.standing import by_pass_rate, no_cost, point_of, ranks
from fhbuild.report.sweep import Entrant, Pair
from fhbuild.report.tasks import Column, grid
from fhbuild.report.variant_names import grouped
from fhbuild.report.view import Block, Chart, Entry, Labels, Marker, Page, Row, Section, Table, Text, Tone

VERDICTS = "verdicts.json"
_MOST_VERDICTS = 30
_MOST_GRID_COLUMNS = 24
Markers = dict[Entrant, Marker]


def _markers(entrants: Sequence[Entrant]) -> tuple[Markers, list[tuple[Marker, str]]]:
    """One for each model, or with a single model for each harness; and the legend."""
    groups = grouped(entrants, lambda entrant: entrant.model)
    if len(groups) == 1:
        groups = grouped(entrants, lambda entrant: entrant.harness)
    legend = [(nth_marker(index), name) for index, name in enumerate(groups)]
    return {entrant: marker for marker, name in legend for entrant in groups[name]}, legend


def _tasks(entrant: Entrant, benchmark: Benchmark) -> str:
    task_ids = [cell.id for cell in entrant.scores.task_details]
    return tasks_title(benchmark, task_ids, is_on_benchmark=bool(entrant.scores.benchmark))


def _coverage(entrant: Entrant) -> str:
    scores = entrant.scores
    return "" if scores.full_coverage else f"{scores.completed}/{scores.expected} tasks"


def _caveats(entrant: Entrant) -> str:
    return joined(entrant.scores.display_cost_is_lower_bound and "Lower bound", _coverage(entrant))


def _chart(cohort: Sequence[Entrant], others: int, benchmark: Benchmark) -> tuple[Chart, Markers]:
    markers, legend = _markers(cohort)
    most = max(entrant.scores.completed for entrant in cohort)
    points = {
        entrant: point_of(
            entrant.scores,
            markers[entrant],
            name=entrant.name,
            note=_caveats(entrant),
            counts=entrant.scores.completed == most,
        )
        for entrant in cohort
    }
    unplotted = [f"{each.name} ({no_cost(each.scores).lower()})" for each, point in points.items() if point is None]
    unplotted += [f"{plural(others, 'variant')} on other tasks or rehearsed"] * bool(others)
    chart = Chart(
        points=[point for point in points.values() if point],
        legend=legend,
        caption=joined(_tasks(cohort[0], benchmark), cohort[0].scores.rehearsal and REHEARSAL),
        notes=[(None, f"Not plotted: {', '.join(unplotted)}")] if unplotted else [],
    )
    return chart, markers


def _link(entrant: Entrant) -> str | None:
    return entrant.links.report(INDEX)


def _group_rows(group: Sequence[Entrant], markers: Markers) -> list[Row]:
    """A harness's variants stay together, at the place of its best."""
    ordered = sorted(group, key=lambda entrant: by_pass_rate(entrant.scores))
    rank = dict(zip(ordered, ranks([entrant.scores for entrant in ordered]), strict=True))
    rows = []
    for entrant in (
        namesake for namesakes in grouped(ordered, lambda entrant: entrant.harness).values() for namesake in namesakes
    ):
        scores = entrant.scores
        note = joined(
            entrant.detail,
            _coverage(entrant),
            scores.attempts > 1 and f"all {scores.attempts} attempts: {metrics.all_attempts(scores)}",
        )
        name = Text(entrant.harness, note=note, href=_link(entrant), marker=markers.get(entrant))
        rows.append(Row([rank[entrant], name, *metrics.row_entries(scores, with_interval=True)]))
    return rows


def _variants(cohorts: Sequence[Sequence[Entrant]], markers: Markers, benchmark: Benchmark) -> Section:
    rows = []
    for cohort in cohorts:
        tasks = len(cohorts) > 1 and _tasks(cohort[0], benchmark)
        for model, group in grouped(cohort, lambda entrant: entrant.model).items():
            heading = joined(f"{REHEARSAL} · priced as {model}" if cohort[0].scores.rehearsal else model, tasks)
            rows += [Row([heading], "heading"), *_group_rows(group, markers)]
    table = Table(["#", "Model × harness", *metrics.COLUMNS], rows, figures=range(2, 6), kind="ranking")
    return Section("variants", "Variants", [table])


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
    labels = Labels(["Pass rate, with cost per pass", *[REHEARSAL] * cohort[0].scores.rehearsal])
    return Section("matrix", "Model × harness", [labels, Table(["Harness", *models], rows, range(1, len(models) + 1))])


def _verdict_row(pair: Pair) -> Row:
    sides = [Text(side.name, href=_link(side)) for side in (pair.current, pair.baseline)]
    match = match_text(pair.is_matched, pair.same_conditions)
    return Row([*sides, verdict_text(pair.verdict, basis(pair.verdict)), match])


def _verdicts(pairs: Sequence[Pair]) -> Section:
    outcomes = Counter(pair.verdict.outcome for pair in pairs)
    counts = {
        "significant": outcomes["better"] + outcomes["worse"],
        "not distinguishable": outcomes["not_distinguishable"],
        "not compared": outcomes["not_compared"],
    }
    labels: list[Entry] = [f"{count} {kind}" for kind, count in counts.items() if count]
    labels += ["Holm-corrected"] * any(pair.verdict.comparisons > 1 for pair in pairs)
    ordered = sorted(pairs, key=lambda pair: 2 if pair.verdict.p_value is None else pair.verdict.p_value)
    rows = list(map(_verdict_row, ordered[:_MOST_VERDICTS]))
    if len(pairs) > _MOST_VERDICTS:
        rows.append(Row([Text(f"All {len(pairs)} pairs: {VERDICTS}", href=VERDICTS)], "heading"))
    blocks: list[Block] = [Labels(labels), Table(["Current", "Baseline", "Verdict", "Conditions"], rows)]
    return Section("verdicts", "Pairwise verdicts", blocks)


def _differences(pairs: Sequence[Pair]) -> Section | None:
    blocks: list[Block] = []
    for pair in pairs:
        if comparison := pair.comparison:
            match = match_text(pair.is_matched, pair.same_conditions)
            blocks += [Labels([badges(comparison), verdict_text(pair.verdict), match]), side_bars(comparison)]
            blocks += [*changes(comparison), *changed_tasks(comparison, pair.current.links, pair.baseline.links)]
    return Section("harness", "Harness differences", blocks) if blocks else None


def overview_page(entrants: Sequence[Entrant], pairs: Sequence[Pair], benchmark: Benchmark) -> Page:
    cohorts = list(grouped(entrants, lambda entrant: entrant.cohort).values())
    cohorts.sort(key=lambda cohort: (cohort[0].scores.rehearsal, -len(cohort)))
    charted = cohorts[0]
    chart, markers = _chart(charted, len(entrants) - len(charted), benchmark)
    columns = [Column(entrant.name, entrant.scores.task_details, entrant.links) for entrant in charted]
    sections = [
        _matrix(charted),
        _variants(cohorts, markers, benchmark),
        _differences(pairs),
        _verdicts(pairs),
        grid(columns) if len(columns) <= _MOST_GRID_COLUMNS else None,
    ]
    harnesses = len({entrant.harness for entrant in entrants})
    models = {entrant.model for entrant in entrants if not entrant.scores.rehearsal}
    labels: list[Entry] = [f"{harnesses} harness{'es' * (harnesses != 1)}"]
    labels.insert(0, plural(len(models), "model") if models else Text(REHEARSAL, tone="accent"))
    if (attempts := max(entrant.scores.attempts for entrant in entrants)) > 1:
        labels.append(Text(f"Attempt 1 of {attempts}", note="verdicts count all"))
    return Page(
        brand=joined(BRAND, "Sweep overview"),
        title=plural(len(entrants), "variant"),
        subtitle=f"on {_tasks(charted[0], benchmark)}" * (len({cohort[0].cohort[1] for cohort in cohorts}) == 1),
        labels=labels,
        chart=chart,
        sections=[section for section in sections if section],
        footer=[Text("All verdicts", href=VERDICTS), *source(benchmark)],
    )


def overview_files(entrants: Sequence[Entrant], pairs: Sequence[Pair], benchmark: Benchmark) -> Files:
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
    yield VERDICTS, "[\n" + ",\n".join(map(json.dumps, unstructure(verdicts))) + "\n]\n"
    yield from page_files(overview_page(entrants, pairs, benchmark))
