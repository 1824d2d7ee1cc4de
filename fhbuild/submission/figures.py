"""Checking the figures of an archive that another fhbuild made, whose words and pages this one would not repeat."""

import csv
import json
import math
import re
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath

from fhbuild.evidence.files import Unreadable, read_ends, read_object, regular_files
from fhbuild.formatting import dollars, joined, plural
from fhbuild.records.results import AUDIT, CANDIDATE, Candidate, ScoredRun
from fhbuild.records.tries import TRAJECTORY
from fhbuild.records.values import Json, number, table, tables
from fhbuild.scoring.select import distinct_models
from fhbuild.store.tries import TRIAL
from fhbuild.submission.contents import DEVIATIONS, RUNS, TASKS, Submission, derive
from fhbuild.submission.corrections import StoredScores

_NAMES = {
    *("id", "task", "task_id", "name", "label", "status", "model", "provider", "harness", "run_id", "variant_id"),
    *("evidence", "evidence_sha256", "benchmark", "price_table", "cost_basis", "cost_source"),
}
"""The keys whose text is a fact. Any other text is prose, which a release may reword."""
_PROSE_LISTS = {"flags", "methodology_notes", "rules", "deviations", "obstacles", "departures", "qualifiers"}
_DOUBT = {"cells_in_doubt", "passes_low", "passes_high", "pass_rate_low", "pass_rate_high"}
_ROUNDED_SUMS = {
    **{f"summary.{key}": 0.01 for key in ("baseline_cost_cents", "current_cost_cents", "cost_delta_cents")},
    "summary.cost_delta_percent": 0.01,
    "summary.avg_score_delta": 0.0001,
}
"""Of fd-evals' delta report, with their last place. Python adds floats differently since 3.12, which can tip a half."""
_HEADLINE = re.compile(r"^\| (Pass rate|Tasks passed|Cost per pass) \| [*\\$]*([0-9]+(?:\.([0-9]+))?)", re.MULTILINE)
_MOST_TEXT = 2**25
_LISTED = 3


def _differing(claimed: object, made: object, path: str, skipped: Collection[str]) -> Iterator[str]:
    """A key that only one side has is passed over: releases add and drop them."""
    key = path.rpartition(".")[2]
    if isinstance(claimed, list) and isinstance(made, list):
        if len(claimed) != len(made):
            yield f"{path} has {len(claimed)} items, but the evidence gives {len(made)}"
        claimed, made = dict(enumerate(claimed)), dict(enumerate(made))
    if isinstance(claimed, dict) and isinstance(made, dict):
        for name in (name for name in claimed if name in made and name not in skipped):
            yield from _differing(claimed[name], made[name], f"{path}.{name}".lstrip("."), skipped)
    elif type(claimed) in (int, float) and type(made) in (int, float):
        one, other = number(claimed), number(made)
        slack = 1.5 * _ROUNDED_SUMS.get(path, 0) or 1e-12
        if one is None or other is None or not math.isclose(one, other, rel_tol=1e-9, abs_tol=slack):
            yield f"{path} is {claimed!r:.80}, but the evidence gives {made}"
    elif claimed != made and (key in _NAMES or not {type(claimed), type(made)} <= {str, type(None)}):
        yield f"{path} is {json.dumps(claimed)[:80]}, but the evidence gives {json.dumps(made)[:80]}"


def _document(path: Path) -> Json:
    if path.name != TASKS:
        return read_object(path) or {}
    rows = csv.DictReader(read_ends(path, _MOST_TEXT).lstrip("\ufeff").splitlines())
    return {"row": [{name: _typed(value) for name, value in row.items()} for row in rows]}


def _typed(value: str) -> object:
    try:
        return json.loads(value)
    except ValueError, TypeError, RecursionError:
        return value


def changed_figures(claimed: Path, made: Path, skipped: Collection[str] = ()) -> Iterator[str]:
    if claimed.suffix == ".json" or claimed.name == TASKS:
        try:
            yield from _differing(_document(claimed), _document(made), "", skipped)
        except Unreadable, RecursionError, csv.Error:
            yield "it cannot be read"


def check_figures(
    claimed: Path, names: Collection[str], root: Path, submission: Submission
) -> tuple[ScoredRun, list[str], list[str]]:
    """The run as the archive's rules score it, what differs, and what a reader should know. `names` are not inputs."""
    runs: dict[str, StoredScores] = {}

    def stored_scores(run: str) -> StoredScores:
        files = [claimed / name for name in names if name.startswith(f"{RUNS}/{run}/") and name.endswith(f"/{TRIAL}")]
        return runs.setdefault(run, StoredScores(files, submission.rules))

    run = derive(root, submission, draws=False, amend_for=lambda name: stored_scores(name).amend)
    made = {path.relative_to(root).as_posix() for path in regular_files(root)}
    has_corrections = any(each.changed for each in runs.values())
    home = f"{RUNS}/{submission.run}"
    problems = [] if f"{home}/{CANDIDATE}" in names else [f"{home}/{CANDIDATE} was removed"]
    notes = [f"Another fhbuild ({submission.fhbuild_version}) drew its pages, so they are checked by checksum"]
    skipped = {*_PROSE_LISTS, *(["model"] if has_corrections else [])}
    if _lost_its_model(table(read_object(claimed / home / CANDIDATE)), run.candidate, submission):
        skipped.add("comparable")
        notes.append(f"Corrected rule: only the benchmark's model is taken for it, so {run.candidate.model} is not")
    for name in sorted(names, key=lambda name: (name.count("/"), name)):
        path = PurePosixPath(name)
        if name not in made:
            if not (re.match(rf"{RUNS}/[^/]+/report/", name) or path.name == TRAJECTORY):
                problems.append(f"{name} was added: it is neither evidence nor derived from it")
        elif path.name != TRAJECTORY and not (has_corrections and path.name in (DEVIATIONS, "fd-evals-delta.json")):
            has_other_flags = path.name == AUDIT and _flagged(claimed / name) != _flagged(root / name)
            found = changed_figures(claimed / name, root / name, skipped | _DOUBT if has_other_flags else skipped)
            problems += (f"{name}: {each}" for each in found)
    if (page := f"{home}/report/REPORT.md") in names:
        problems += (f"{page}: {each}" for each in _wrong_headlines(claimed / page, run.candidate))
    scored = (run.trials[cell.evidence].result for cell in run.candidate.all_cells if cell.evidence)
    if len(models := distinct_models(scored, submission.benchmark)) > 1:
        merger = f"two models never merge into one result, and it has {', '.join(models)}"
        return run, problems if submission.rules == 1 else [merger, *problems], [*notes, f"Corrected rule: {merger}"]
    now = derive(root, submission, draws=False) if has_corrections else run
    notes += _corrections(runs, submission.run, now.candidate)
    if _flagged(claimed / home / AUDIT) != _flagged(root / home / AUDIT):
        audit = now.audit
        reach = f"passes could be {audit.passes_low} to {audit.passes_high} of {audit.cells}"
        notes.append(f"Today's audit differs, with {plural(len(audit.flags), 'flag')}; {reach}")
    return run, problems, notes


def _flagged(audit: Path) -> set[str]:
    flags = tables(table(read_object(audit)).get("flags"))
    return {repr([flag.get(key) for key in ("kind", "evidence", "moves_score")]) for flag in flags}


def _lost_its_model(claimed: Json, candidate: Candidate, submission: Submission) -> bool:
    """The first release took any name that held the letters of the benchmark's model."""
    benchmark = submission.benchmark
    wanted, used = (re.sub(r"[\W_]", "", (name or "").lower()) for name in (benchmark.model, candidate.model))
    was_taken = submission.rules == 1 and claimed.get("comparable") is True and wanted in used
    return was_taken and not benchmark.holds_model(candidate.model)


def _wrong_headlines(page: Path, candidate: Candidate) -> Iterator[str]:
    figures = {
        "Pass rate": candidate.pass_rate and 100 * candidate.pass_rate,
        "Tasks passed": candidate.successful,
        "Cost per pass": candidate.display_cost_per_pass,
    }
    for label, shown, decimals in _HEADLINE.findall(read_ends(page, _MOST_TEXT)):
        right = figures.pop(label, float(shown))
        if right is None or abs(float(shown) - right) > 0.501 * 10 ** -len(decimals):
            yield f"{label} is {shown}, but the evidence gives {'none' if right is None else round(right, 4)}"


def _corrections(runs: dict[str, StoredScores], submitted: str, now: Candidate) -> Iterator[str]:
    for run, stored in runs.items():
        for rule, pairs in stored.changed.items():
            changes = [
                f"{new.id} from {old.status} to {new.status}" if old.status != new.status else new.id
                for old, new in pairs[:_LISTED]
            ]
            more = f" and {len(pairs) - _LISTED} more" if len(pairs) > _LISTED else ""
            where = "" if run == submitted else f" in {run}"
            yield f"Corrected rule: {rule}. It changes {', '.join(changes)}{more}{where}"
    if runs[submitted].changed:
        cost = now.display_cost_per_pass
        words = ", ".join(now.qualifiers.get("display_cost_per_pass", ()))
        figures = joined(f"{now.successful}/{now.completed} passed", cost and f"{dollars(cost)} per pass ({words})")
        yield f"By today's rules: {figures}"
