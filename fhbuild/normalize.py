"""The `normalize` stage: scores, written beside our own evidence and away from anyone else's."""

from functools import lru_cache
from pathlib import PurePosixPath
from typing import Any

from attrs import evolve

from fhbuild.evidence.files import subfolders
from fhbuild.records.convert import unstructure
from fhbuild.records.results import AUDIT, CANDIDATE, COST_AUDIT, Candidate, ScoredRun
from fhbuild.records.variant import Variant
from fhbuild.scoring.run import score_run
from fhbuild.store.files import remove_tree, write_json
from fhbuild.store.tries import TRIAL


@lru_cache(maxsize=2)
def scored(variant: Variant) -> ScoredRun:
    run = score_run(
        variant.evidence,
        variant.benchmark,
        variant_id=variant.id,
        label=variant.settings.label,
        manifest=variant.manifest,
    )
    if variant.settings.evidence and (keys := variant.exported_keys()):
        from fhbuild.store.redaction import Redactor

        run = Redactor(keys.values()).masked(run)  # Its agent may have had the real key, and printed it.
    if variant.settings.control is None:
        return run
    from fhbuild.compare.controls import comparability_of

    return evolve(run, candidate=evolve(run.candidate, comparable=comparability_of(variant, run).comparable))


def normalize(variant: Variant) -> None:
    from fhbuild.compare.controls import write_fdevals  # Recording a trial does without it.

    scored.cache_clear()  # A trial may have ended since.
    run = scored(variant)
    is_imported = variant.evidence != variant.folder
    homes = {variant.folder / _home(name, run): trial.result for name, trial in run.trials.items()}
    if is_imported:
        for stale in set(subfolders(variant.folder / "trials")) - homes.keys():
            remove_tree(stale)
    for home, result in homes.items():
        write_json(home / TRIAL, result)
    write_fdevals(variant, run)
    write_json(variant.folder / COST_AUDIT, run.cost_audit)
    write_json(variant.folder / AUDIT, run.audit)
    write_json(variant.folder / CANDIDATE, _candidate_document(run.candidate))


def _home(evidence: str, run: ScoredRun) -> str:
    """A plain job's trials have no `trials/` above them."""
    if run.candidate.run.kind != "job":
        return evidence
    return f"trials/{'--'.join(PurePosixPath(evidence).parts) or 'trial'}"


def _candidate_document(candidate: Candidate) -> dict[str, Any]:
    document: dict[str, Any] = unstructure(candidate)
    for key in ("task_details", "later_attempts", "earlier_tries"):  # The long lists go last.
        document[key] = document.pop(key)
    for cell in document["task_details"] + document["later_attempts"]:
        if cell["status"] == "missing":
            del cell["title"], cell["evidence"]
    return document
