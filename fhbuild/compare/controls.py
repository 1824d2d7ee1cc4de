"""What `control=` stands for, and how a variant compares with it."""

import os
import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path

from attrs import evolve

from fhbuild.compare.comparability import baseline_of, judge, published_name
from fhbuild.compare.conditions import conditions_digest
from fhbuild.compare.fdevals import delta_report, read_fdevals, run_summary
from fhbuild.compare.sides import Side, published_side, run_side
from fhbuild.compare.verdicts import compare_sides
from fhbuild.errors import ConfigError
from fhbuild.evidence.layout import RUN_FILES, read_layout
from fhbuild.records.benchmark import Benchmark
from fhbuild.records.comparison import Comparability, Comparison
from fhbuild.records.convert import nearest
from fhbuild.records.identity import variant_id
from fhbuild.records.manifest import Manifest
from fhbuild.records.results import Baseline, ScoredRun
from fhbuild.records.values import moment
from fhbuild.records.variant import Variant
from fhbuild.scoring.baselines import read_baselines, read_boards
from fhbuild.scoring.run import score_run
from fhbuild.store.codec import encoded
from fhbuild.store.files import write_atomically, write_json
from fhbuild.store.runs import read_manifest, stored_runs
from fhbuild.store.scores import read_run

RUN_SUMMARY = "fd-evals-run.json"
DELTA_REPORT = "fd-evals-delta.json"
_PUBLISHED = "published/"
_NEVER = datetime.max.replace(tzinfo=UTC)


def _baselines(variant: Variant) -> Sequence[Baseline]:
    """Those published for its model."""
    model = variant.manifest.provider.model if variant.manifest else None
    if model is None and variant.benchmark.scoring != "frontier-v1" and variant.evidence.is_dir():
        model = read_layout(variant.evidence).facts.model
    return read_baselines(variant.benchmark, model)


def _locate(name: str, variant: Variant) -> Path | Baseline:
    """A control that is not a harness."""
    path, settings = Path(os.path.expanduser(name)), variant.settings
    if name.lower().startswith(_PUBLISHED) and not path.exists():
        baselines = _baselines(variant)
        if baseline := baseline_of(name[len(_PUBLISHED) :], baselines):
            return baseline
        if not baselines and read_boards(variant.benchmark):
            raise ConfigError(
                f"control={name} needs each task's result, and only totals come with {variant.benchmark.name}; "
                "add benchmark.results=lite.json, saved from the benchmark's site"
            )
        known = [f"{_PUBLISHED}{each.name}" for each in baselines]
        raise ConfigError(f"control={name} is not published; {nearest(name, known) if known else 'nothing is'}")
    is_id = re.fullmatch(r"[0-9a-fA-F]{12}", name)
    for folder in sorted(settings.out.glob(f"*-{name.lower()}")) if is_id else [settings.out / name]:
        if folder.parent == settings.out and read_manifest(folder):
            return folder
    if name and path.exists():
        return path.resolve().parent if path.name in RUN_FILES else path.resolve()
    raise ConfigError(
        f"control={name} is not a harness that can be run here, the id of a run in {settings.out}, a run's folder, "
        "an fd-evals file or published/NAME; check its spelling"
    )


def check_control(variant: Variant) -> None:
    """Refuse a control that cannot be read, before anything is paid for."""
    source = None if variant.control else _source(variant)
    if isinstance(source, Path) and source.is_file():
        read_fdevals(source, "baseline")
    elif isinstance(source, Path):
        read_layout(source)


def _folder_side(folder: Path, benchmark: Benchmark) -> Side:
    """Scored afresh and at the candidate's prices, so that nothing rests on a derived file."""
    manifest = read_layout(folder).manifest
    identifier = variant_id(manifest) if manifest else ""
    return run_side(score_run(folder, benchmark, variant_id=identifier, manifest=manifest), manifest)


def _finished(side: Side) -> datetime | None:
    times = (moment(trial.result.finished_at or trial.result.started_at) for trial in side.trials(side.headline))
    return max(filter(None, times), default=None)


def _rivals(folder: Path, manifest: Manifest) -> Iterator[Path]:
    """Other runs of one published configuration under the same conditions, whatever they are called."""

    def identity(of: Manifest) -> object:
        return published_name(of).lower(), of.harness.version, conditions_digest(of)

    wanted = identity(manifest)
    for other, record in stored_runs(folder.parent).items():
        is_possible = other != folder and record.model == manifest.provider.model
        if is_possible and (found := read_manifest(other)) and identity(found) == wanted:
            yield other


@lru_cache(maxsize=8)
def _scored(folder: Path, owner: Variant) -> Side:
    """A run that is not one of the command's. Keyed on the variant that names it, a sweep reads it once."""
    return _folder_side(folder, owner.benchmark)


def _rivals_of(folder: Path, manifest: Manifest | None, owner: Variant) -> list[tuple[Path, Side]]:
    if manifest is None or manifest.provider.is_rehearsal:
        return []
    is_published = baseline_of(published_name(manifest), _baselines(owner))
    return [(other, _scored(other, owner)) for other in _rivals(folder, manifest)] if is_published else []


def _first_complete(variant: Variant, runs: Sequence[tuple[Path, Side]]) -> tuple[Path, Side]:
    """Or else the first that is listed."""
    complete = [
        (path, side)
        for path, side in runs
        if side.run and side.run.candidate.full_coverage and side.variant_id != variant.id
    ]
    return min(complete, key=lambda run: _finished(run[1]) or _NEVER, default=runs[0])


def _runs(variant: Variant, folder: Path) -> list[tuple[Path, Side]]:
    """The control as named; then, if it is another, the first of its kind to be complete, which alone counts."""
    owner = variant.control or variant
    side = _own_side(owner, read_run(owner)) if variant.control else _scored(folder, owner)
    first = _first_complete(variant, [(folder, side), *_rivals_of(folder, side.manifest, owner)])
    return [(folder, side)] if first[0] == folder else [(folder, side), first]


def finished_control(variant: Variant) -> Side | None:
    """Before anything is run or scored: the control that counts, unless that is the one that this command runs."""
    control = variant.control
    if control is None:
        return control_of(variant)[0]
    rivals = _rivals_of(control.folder, control.manifest, control)
    if not rivals:
        return None
    own = [(control.folder, _folder_side(control.folder, control.benchmark))] if read_manifest(control.folder) else []
    folder, side = _first_complete(variant, [*own, *rivals])
    return side if folder != control.folder and side.run and side.run.candidate.full_coverage else None


def _source(variant: Variant) -> Path | Baseline | None:
    if variant.control:
        return variant.control.evidence
    name = variant.settings.control
    return None if name is None else _locate(name, variant)


def control_of(variant: Variant) -> tuple[Side | None, list[str]]:
    """The control that counts, and what there is to disclose about the choice."""
    source = _source(variant)
    if source is None:
        return None, []
    if isinstance(source, Baseline):
        return published_side(source, variant.benchmark.model), []
    if source.is_file():
        return read_fdevals(source, "baseline"), []
    (_, named), *earlier = _runs(variant, source)
    for _, first in earlier:
        return first, [
            f"Only the first complete control counts, so {first.variant_id} stands in for {named.variant_id}."
        ]
    return named, []


def control_paths(variant: Variant) -> list[Path]:
    """All that the comparison rests on: the control as named, then the run that counts in its place, if any."""
    source = _source(variant)
    if not isinstance(source, Path):
        return []
    return [source] if source.is_file() else [path for path, _ in _runs(variant, source)]


def _own_side(variant: Variant, run: ScoredRun) -> Side:
    is_ours = run.candidate.run.kind == "fhbuild"
    return run_side(run, variant.manifest or (read_manifest(variant.evidence) if is_ours else None))


def _judge(variant: Variant, candidate: Side, control: Side | None, notes: Sequence[str]) -> Comparability:
    return judge(candidate, control, variant.benchmark, _baselines(variant), notes)


def comparability_of(variant: Variant, run: ScoredRun) -> Comparability:
    return _judge(variant, _own_side(variant, run), *control_of(variant))


def comparison_with(variant: Variant, candidate: Side) -> Comparison | None:
    control, notes = control_of(variant)
    if control is None:
        return None
    name = published_name(control.manifest) if control.manifest else ""
    is_published = control.kind == "published" or baseline_of(name, _baselines(variant)) is not None
    comparison = compare_sides(candidate, control, _judge(variant, candidate, control, notes))
    return evolve(comparison, has_published_control=is_published)


def comparison_of(variant: Variant, run: ScoredRun) -> Comparison | None:
    """None without a control."""
    return comparison_with(variant, _own_side(variant, run))


def with_sweep_controls(variants: Sequence[Variant]) -> list[Variant]:
    """With no `control=`, a variant's control is the sweep's first under its conditions, or else the first of all."""
    if any(variant.settings.control is not None for variant in variants):
        return list(variants)
    groups: dict[str | None, list[Variant]] = {}
    for variant in variants:
        groups.setdefault(conditions_digest(variant.manifest) if variant.manifest else None, []).append(variant)
    controls = {variant: group[0] if len(group) > 1 else variants[0] for group in groups.values() for variant in group}
    return [each if controls[each] is each else evolve(each, control=controls[each]) for each in variants]


def write_delta(variant: Variant, candidate: Side) -> None:
    """Its time is the run's end, not the clock's, so that the same evidence gives the same bytes."""
    control, _ = control_of(variant)
    if control is None or control.rehearsal != candidate.rehearsal:
        (variant.folder / DELTA_REPORT).unlink(missing_ok=True)
        return
    ended = _finished(candidate) or moment(candidate.run and candidate.run.candidate.run.started_at)
    created_at = (ended or datetime.fromtimestamp(0, UTC)).replace(tzinfo=None).isoformat()
    write_json(variant.folder / DELTA_REPORT, delta_report(control, candidate, created_at=created_at))


def write_fdevals(variant: Variant, run: ScoredRun) -> None:
    side = _own_side(variant, run)
    ended = _finished(side)
    summary = run_summary(
        side,
        dataset=run.candidate.benchmark or "+".join(sorted({cell.id.partition("/")[0] for cell in side.all_cells})),
        started_at=run.candidate.run.started_at,
        completed_at=ended.isoformat() if ended else None,
    )
    write_atomically(variant.folder / RUN_SUMMARY, encoded(summary))
    write_delta(variant, side)
