"""The `normalize` stage: scores, written beside our own evidence and away from anyone else's."""

from pathlib import PurePosixPath

from attrs import evolve

from fhbuild.compare.controls import comparability_of, write_fdevals
from fhbuild.evidence.files import subfolders
from fhbuild.records.results import ScoredRun
from fhbuild.records.variant import Variant
from fhbuild.scoring.run import score_run
from fhbuild.store.files import remove_tree, write_json
from fhbuild.store.redaction import Redactor
from fhbuild.store.scores import read_run, write_scores
from fhbuild.store.tries import TRIAL


def scored(variant: Variant) -> ScoredRun:
    return read_run(variant, with_calls=True)


def normalize(variant: Variant) -> ScoredRun:
    """Score the evidence, and write down all that later stages need: they read no evidence themselves."""
    run = _score(variant)
    homes = {variant.folder / _home(name, run): trial.result for name, trial in run.trials.items()}
    if variant.evidence != variant.folder:
        for stale in set(subfolders(variant.folder / "trials")) - homes.keys():
            remove_tree(stale)
    for home, result in homes.items():
        write_json(home / TRIAL, result)
    write_fdevals(variant, run)
    write_scores(variant.folder, run)
    return run


def _score(variant: Variant) -> ScoredRun:
    run = score_run(
        variant.evidence,
        variant.benchmark,
        variant_id=variant.id,
        label=variant.settings.label,
        manifest=variant.manifest,
    )
    if variant.settings.evidence and (keys := variant.exported_keys()):
        run = Redactor(keys.values()).masked(run)  # Its agent may have had the real key, and printed it.
    if variant.settings.control is None:
        return run
    return evolve(run, candidate=evolve(run.candidate, comparable=comparability_of(variant, run).comparable))


def _home(evidence: str, run: ScoredRun) -> str:
    """A plain job's trials have no `trials/` above them."""
    if run.candidate.run.kind != "job":
        return evidence
    return f"trials/{'--'.join(PurePosixPath(evidence).parts) or 'trial'}"
