"""Scoring one try from its raw evidence."""

import json
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from attrs import evolve

from fhbuild.evidence.files import Unreadable, is_folder, is_regular, listing, read_ends, read_object, regular_files
from fhbuild.evidence.ledger import Ledger, read_ledger, read_refused_hosts
from fhbuild.evidence.recorded import blank, read_completion, read_typed
from fhbuild.evidence.runner import RESULT, RunnerResult, has_result, part_folders, read_result, trial_folders
from fhbuild.evidence.usage import Metering, from_ledger, from_logs
from fhbuild.evidence.verifier import Verification, read_verification
from fhbuild.records.benchmark import Benchmark, PriceTable
from fhbuild.records.ledger import EGRESS_LOG, LEDGER, Usage
from fhbuild.records.results import Correction, ScoredTrial, TrialResult
from fhbuild.records.tries import COMPLETION, TRAJECTORY, TRANSCRIPT, TRY_RECORD, Completion, TryRecord
from fhbuild.records.values import storable
from fhbuild.records.variant import Variant
from fhbuild.scoring import flags
from fhbuild.scoring.classify import Ending, corrections_of, outcome_of, unproven
from fhbuild.scoring.price import call_costs, costs_of, with_logged_writes
from fhbuild.scoring.tools import tools_offered
from fhbuild.store.files import write_atomically
from fhbuild.store.scores import write_trial

JOBS = "jobs"
PROVISIONING = "manifest.json"
_NO_RESULT = "missing_or_ambiguous_trial_result"
_LINKED = (COMPLETION, LEDGER, EGRESS_LOG, "runner.log", "restore.log")
_SHOWN_OUTPUT = 16_000
_PULLED_DIGEST = re.compile(r"^Digest: (sha256:[0-9a-f]{64})", re.MULTILINE)


def score_trial(folder: Path, benchmark: Benchmark) -> TrialResult:
    """One of our own tries, at `<run>/<group>/<name>`. Bad evidence makes it invalid, and raises nothing."""
    return read_own_try(folder, folder.parent.parent, benchmark, folder.name).result


def read_own_try(folder: Path, root: Path, benchmark: Benchmark, fallback_id: str, attempt: int = 1) -> ScoredTrial:
    """The task and attempt are those of try.json, if it can be read."""
    reader = TrialReader(folder, root, benchmark)
    try:
        record = read_typed(folder / TRY_RECORD, TryRecord)
        if record is None:
            raise Unreadable(folder / TRY_RECORD, "it is missing")
    except Unreadable as error:
        return reader.lost(blank(fallback_id, attempt=attempt), error)
    known = blank(
        record.task_id,
        attempt=record.attempt,
        runtime=record.name,
        checkpoint=record.checkpoint,
        model=record.model,
        rehearsal=record.rehearsal,
        started_at=record.created_at,
        regrade_of=record.source_try,
    )
    reader.is_check = record.is_check
    return reader.from_jobs(known)


class TrialReader:
    """`known` is what was recorded of the try. Raw evidence overrides it."""

    def __init__(self, folder: Path, root: Path, benchmark: Benchmark) -> None:
        self._folder, self._root, self._prices, self._scoring = folder, root, benchmark.prices, benchmark.scoring
        self._evidence, self._listing = self._relative(folder), listing(folder)
        self.is_check = False
        self._corrections: list[Correction] = []
        self._closing_error: tuple[Path, str] | None = None
        self._unreadable: list[Unreadable] = []
        self._files: list[Path] = []
        self._completion = Completion()
        self._ledger: Ledger | None = None
        self._metering = Metering()
        self._raw: RunnerResult | None = None

    def as_recorded(self, known: TrialResult) -> ScoredTrial:
        self._files.append(self._folder / "trial.json")
        return self._described(evolve(known, unchecked=known.is_valid), None)

    def lost(self, known: TrialResult, error: Unreadable) -> ScoredTrial:
        self._unreadable.append(error)
        problem = f"{self._relative(error.path)} cannot be read ({error.cause})"
        return self._described(self._unproven(known, problem, flags.UNREADABLE), None)

    def from_jobs(self, known: TrialResult) -> ScoredTrial:
        jobs = self._folder / JOBS
        return self.from_trials(known, trial_folders(jobs) if is_folder(jobs) else [])

    def from_trials(self, known: TrialResult, trials: Sequence[Path], raw: RunnerResult | None = None) -> ScoredTrial:
        """`trials` are the runner's trial folders. `raw` saves reading a result twice."""
        finished = [trial for trial in trials if has_result(trial)]
        trial = (finished or trials)[-1] if trials else None
        try:
            if LEDGER in self._listing:
                self._ledger = read_ledger(self._folder / LEDGER)
                self._metering = from_ledger(self._ledger.log)
            self._completion = read_completion(self._folder)
            if len(finished) > 1 and not self._completion.abort:
                problem = f"{len(finished)} trial results under {JOBS}/, where one is expected"
                return self._described(self._unproven(known, problem, _NO_RESULT), None)
            result = self._scored(known, trial, raw or (read_result(trial) if trial else None))
        except Unreadable as error:
            return self.lost(known, error)
        return self._described(result, trial)

    def _relative(self, path: Path) -> str:
        return "/".join(path.parts[len(self._root.parts) :]) or "."

    def _optional[T](self, path: Path, read: Callable[[Path], T]) -> T | None:
        """For a file that has no say in the outcome."""
        try:
            return read(path)
        except Unreadable as error:
            self._unreadable.append(error)
            return None

    def _own[T](self, name: str, read: Callable[[Path], T]) -> T | None:
        return self._optional(self._folder / name, read) if name in self._listing else None

    def _unproven(self, known: TrialResult, problem: str, cost_reason: str) -> TrialResult:
        # What the gateway metered was spent, whatever became of the result.
        spent = evolve(known, **costs_of(self._metering, known.model, None, self._prices)) if self._ledger else known
        return unproven(spent, problem, cost_reason)

    def _scored(self, known: TrialResult, trial: Path | None, raw: RunnerResult | None) -> TrialResult:
        """With no trial result, the job's summary still has the start."""
        self._raw = final = raw if raw and not raw.is_summary else None
        if raw is None and trial and trial != self._folder:
            raw = self._optional(trial.parent, read_result)
        is_metered, completion = self._ledger is not None, self._completion
        if trial and not is_metered:
            self._metering = self._from_logs(trial, final)
        model = known.model
        if final and not is_metered:
            model = final.model or final.configured_model or model
            if final.model is None and final.configured_model:
                self._corrections.append("configured_model")
            self._metering = with_logged_writes(self._metering, model, self._prices)
        reported_cost = final.reported_cost_usd if final and not is_metered else None
        ending = Ending(
            completion=completion,
            raw=final,
            is_ours=is_metered,
            is_used=self._metering.is_used or self.is_check,
            needs_usage=is_metered or self._scoring == "frontier-v1",
        )
        self._corrections += corrections_of(ending)
        result = evolve(
            known,
            evidence=self._evidence,
            model=model,
            started_at=raw.started_at if raw else known.started_at,
            finished_at=raw.finished_at if raw else None,
            raw_result_path=self._relative(raw.path) if raw else None,
            exit_code=known.exit_code if completion.exit_code is None else completion.exit_code,
            **costs_of(self._metering, model, reported_cost, self._prices),
            **outcome_of(ending, self._metering.totals),
        )
        if final or result.is_valid or completion.abort:
            return result
        problem = f"the runner wrote no {RESULT} for the trial"
        if raw or is_metered:
            return evolve(result, error=problem)
        return unproven(evolve(known, observed_cost_usd=result.observed_cost_usd), problem, _NO_RESULT)

    def _from_logs(self, trial: Path, final: RunnerResult | None) -> Metering:
        from fhbuild.evidence.logs import Logs  # Our own tries never need it.

        files = self._optional(self._folder, lambda folder: list(regular_files(folder))) or []
        logs = Logs(files, part_folders(trial, "agent"))
        metering = from_logs(final.totals if final else Usage(), iter(logs), logs.relay(), was_closed=final is not None)
        self._unreadable += logs.unreadable
        if not (final and (final.reward or 0) >= 1):
            self._closing_error = logs.closing_error()
        self._files += logs.used[metering.log.source][:5] if metering.log else []
        return metering

    def _linked(self, trial: Path | None, verification: Verification) -> tuple[str, ...]:
        names = [f"{self._evidence}/{name}" for name in _LINKED if self._listing.get(name)]
        if trial:
            inside = self._relative(trial)
            names += [f"{inside}/{name}" for name in (RESULT, "agent/harness.log") if is_regular(f"{trial}/{name}")]
        names += map(self._relative, filter(None, [*self._files, verification.output_file]))
        return tuple(name.removeprefix("./") for name in names)

    def _described(self, result: TrialResult, trial: Path | None) -> ScoredTrial:
        folder, log = self._folder, self._metering.log
        result = result if result.evidence else evolve(result, evidence=self._evidence)
        calls = self._ledger.calls if self._ledger else log.calls if log else ()
        refused = self._own(EGRESS_LOG, read_refused_hosts) or ()
        provisioning = self._own(PROVISIONING, read_object) or {}
        pulls = self._own("restore.log", lambda path: read_ends(path, 2**16)) or ""
        verification = (trial and self._optional(trial, read_verification)) or Verification()
        case = flags.Case(
            result=result,
            raw=self._raw,
            completion=self._completion,
            calls=calls,
            refused_hosts=refused,
            verification=verification,
            unreadable=self._unreadable,
            usage_problem=self._metering.problem,
            closing_error=self._closing_error,
            needs_usage=not self.is_check and self._scoring == "frontier-v1",
            relative=self._relative,
        )
        return ScoredTrial(
            result=result,
            folder=folder,
            calls=calls,
            call_costs_usd=call_costs(calls, result.model, self._prices),
            refused_hosts=refused,
            verifier_output=verification.output[-_SHOWN_OUTPUT:],
            files=self._linked(trial, verification),
            flags=flags.flags_of(case),
            provisioning=storable(provisioning),
            image_digests=self._completion.image_digests or tuple(_PULLED_DIGEST.findall(pulls)),
            hardware=self._completion.hardware,
            network=self._completion.network if self._ledger else None,
            root_fs=self._completion.root_fs,
            host_programs=self._completion.host_programs,
            translator=self._completion.translator,
            corrections=(*self._corrections, *self._metering.corrections),
            tools_offered=tools_offered(calls) if self._ledger else (),
        )


def record_trial(folder: Path, variant: Variant) -> TrialResult:
    """Score one of our own tries, and write its trial.json and its trajectory."""
    trial = read_own_try(folder, variant.folder, variant.benchmark, folder.name)
    write_trial(folder, trial.result)
    if manifest := variant.manifest:
        write_trajectory(folder, trial, manifest.harness.name, manifest.harness.version, variant.benchmark.prices)
    return trial.result


def write_trajectory(home: Path, trial: ScoredTrial, harness: str, version: str | None, prices: PriceTable) -> None:
    """If the try has a transcript."""
    if not os.path.isdir(f"{trial.folder}/{TRANSCRIPT}"):
        return
    from fhbuild.evidence.atif import atif_document  # It brings every protocol with it, which scoring does without.

    if document := atif_document(trial, harness, version, prices):
        write_atomically(home / TRAJECTORY, json.dumps(document, ensure_ascii=False) + "\n")
