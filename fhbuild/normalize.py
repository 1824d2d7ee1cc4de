"""The `normalize` stage: scores, written beside our own evidence and away from anyone else's."""

import os
from pathlib import PurePosixPath

from attrs import evolve

from fhbuild.compare.controls import comparability_of, write_fdevals
from fhbuild.evidence.files import subfolders
from fhbuild.records.results import ScoredRun
from fhbuild.records.tries import TRAJECTORY
from fhbuild.records.variant import Variant
from fhbuild.scoring.run import Amend, score_run
from fhbuild.scoring.trial import write_trajectory
from fhbuild.store.files import remove_tree
from fhbuild.store.redaction import Redactor
from fhbuild.store.runs import write_git_rules
from fhbuild.store.scores import write_scores, write_trial


def normalize(variant: Variant, amend: Amend | None = None) -> ScoredRun:
    """Score the evidence, and write down all that later stages need: they read no evidence themselves."""
    run = _score(variant, amend)
    homes = {variant.folder / _home(name, run): trial for name, trial in run.trials.items()}
    if variant.evidence != variant.folder:
        for stale in set(subfolders(variant.folder / "trials")) - homes.keys():
            remove_tree(stale)
    facts = run.candidate.run
    if facts.kind == "fhbuild":
        write_git_rules(variant.folder)
    for home, trial in homes.items():
        write_trial(home, trial.result)
        if facts.kind == "fhbuild" and not os.path.exists(f"{home}/{TRAJECTORY}"):
            write_trajectory(home, trial, facts.harness, facts.version, variant.benchmark.prices)
    write_fdevals(variant, run)
    write_scores(variant.folder, run)
    return run


def _score(variant: Variant, amend: Amend | None) -> ScoredRun:
    run = score_run(
        variant.evidence,
        variant.benchmark,
        variant_id=variant.id,
        label=variant.settings.label,
        manifest=variant.manifest,
        amend=amend,
    )
    if variant.settings.evidence and (keys := variant.exported_keys()):
        run = Redactor(keys.values()).masked(run)  # Its agent may have had the real key, and printed it.
    if variant.settings.control is None or variant.benchmark.scoring == "frontier-v1.1":
        return run
    return evolve(run, candidate=evolve(run.candidate, comparable=comparability_of(variant, run).comparable))


def _home(evidence: str, run: ScoredRun) -> str:
    """A plain job's trials have no `trials/` above them."""
    if run.candidate.run.kind != "job":
        return evidence
    return f"trials/{'--'.join(PurePosixPath(evidence).parts) or 'trial'}"
