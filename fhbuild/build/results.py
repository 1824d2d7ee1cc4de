"""`results`: one row for each distinct trial, with its variant's settings."""

import csv
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from pkgutil import resolve_name

from attrs import evolve

from fhbuild.build.cores import on_all_cores
from fhbuild.build.session import Invocation
from fhbuild.formatting import inert
from fhbuild.records.convert import portable, unstructure
from fhbuild.records.diff import flattened
from fhbuild.records.manifest import Manifest
from fhbuild.records.values import Json
from fhbuild.records.variant import Variant
from fhbuild.report.history import imported_runs, stored_variants
from fhbuild.schedule.trials import SharedTrials, planned_trials
from fhbuild.store.tries import TRIAL

_ABOUT_THE_COMMAND = ("format", "out")
_FIGURES = (
    *("status", "success", "reward", "cost_usd", "cost_first_cold_usd", "observed_cost_usd", "duration_seconds"),
    *("turns", "input_tokens", "cached_input_tokens", "cache_write_tokens", "output_tokens", "cache_hit_rate"),
    *("timeout_scope", "error", "started_at", "rehearsal"),
)


def _settings(manifest: Manifest) -> Json:
    """By dotted key, with a list as its JSON."""
    nest = portable(evolve(manifest, tasks=(), corpora=()))
    nest["benchmark"] = {"name": manifest.benchmark.name, "prices": manifest.benchmark.prices.version}
    flat = flattened(nest)
    return {key: json.dumps(value) if isinstance(value, list) else value for key, value in flat.items() if value != []}


def _row(result: Json, run: Path, folder: Path, key: str | None) -> Json:
    about = {"task": result["id"], "attempt": result["attempt"], "variant_id": run.name.rpartition("-")[2]}
    place = f"{folder.parent.parent.name}/{folder.parent.name}/{folder.name}"
    names = {
        "trial_key": key,
        "try": result["runtime"] or place,
        "regrade_of": result.get("regrade_of"),
        "folder": place,
    }
    return {**about, **{name: result.get(name) for name in _FIGURES}, **names}


def _result(folder: Path, variant: Variant) -> Json | None:
    """From trial.json, if that is this variant's own, and else from the evidence."""
    try:
        if folder.parent.parent == variant.folder:
            return dict(json.loads((folder / TRIAL).read_bytes()))
    except OSError, ValueError:
        if not folder.is_dir():
            return None
    return dict(unstructure(resolve_name("fhbuild.scoring.trial:score_trial")(folder, variant.benchmark)))


def _rows_of(variant: Variant, shared: SharedTrials | None) -> list[Json]:
    """With `shared`, also the trials that it would take from other variants."""
    rows = []
    for trial in planned_trials(variant):
        folder = trial.folder
        if shared and not folder.is_dir():
            folder = shared.valid_try(trial) or folder
        if result := _result(folder, variant):
            rows.append(_row(result, variant.folder, folder, trial.key))
    return rows


def _imported_rows(run: Path, candidate: Json) -> Iterator[Json]:
    settings = {"harness.name": candidate["name"], "provider.name": candidate["provider"]}
    for path in sorted(run.glob(f"trials/*/{TRIAL}")):
        result = json.loads(path.read_bytes())
        yield _row(result, run, path.parent, None) | settings | {"provider.model": result["model"]}


def rows(invocation: Invocation) -> list[Json]:
    """Every row has every key. A trial that variants share is listed once, with the first that has it valid."""
    out = invocation.settings.out
    is_all = all(word.lstrip("+").partition("=")[0] in _ABOUT_THE_COMMAND for word in invocation.overrides)
    variants = list(stored_variants(out)) if is_all else invocation.session.variants
    if invocation.settings.evidence:
        invocation.session.steps.refresh_scores()
    own, shared = [variant for variant in variants if variant.manifest], None if is_all else SharedTrials(out)
    trials = sum(len(variant.manifest.tasks) * variant.manifest.attempts for variant in own if variant.manifest)
    distinct: dict[str, Json] = {}
    keys_by_try: dict[str, str] = {}
    for variant, found in zip(own, on_all_cores(lambda each: _rows_of(each, shared), own, trials=trials), strict=True):
        assert variant.manifest is not None
        settings = _settings(variant.manifest)
        for row in found:
            # One try also stands for trials whose tasks differ only in a README or the like.
            key = keys_by_try.setdefault(row["try"], row["trial_key"])
            if distinct.get(key, {}).get("status") not in ("success", "failure"):
                distinct[key] = row | settings
    named = {variant.folder for variant in variants}
    imported = (_imported_rows(run, candidate) for run, candidate in imported_runs(out) if is_all or run in named)
    every = [*distinct.values(), *(row for run in imported for row in run)]
    empty = dict.fromkeys(key for keys in dict.fromkeys(map(tuple, every)) for key in keys)
    return [empty | row for row in every]


def results(invocation: Invocation) -> None:
    found = rows(invocation)
    if invocation.settings.format == "json":
        sys.stdout.writelines(f"{json.dumps(row)}\n" for row in found)
        return
    table = csv.writer(sys.stdout, lineterminator="\n")
    table.writerow(map(inert, found[0] if found else ("task", "attempt", "variant_id", *_FIGURES)))
    table.writerows(map(inert, row.values()) for row in found)
