"""Scoring one try from its raw evidence."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from attrs import evolve

from fhbuild.evidence.files import Unreadable, is_folder, read_ends, read_object, regular_files
from fhbuild.evidence.ledger import Ledger, read_ledger, read_refused_hosts
from fhbuild.evidence.recorded import blank, read_completion, read_typed
from fhbuild.evidence.runner import RESULT, RunnerResult, has_result, part_folders, read_result, trial_folders
from fhbuild.evidence.usage import Metering, from_ledger, from_logs
from fhbuild.evidence.verifier import Verification, read_verification
from fhbuild.records.benchmark import Benchmark, PriceTable
from fhbuild.records.ledger import EGRESS_LOG, LEDGER, Usage
from fhbuild.records.results import ScoredTrial, TrialResult
from fhbuild.records.tries import COMPLETION, TRY_RECORD, Completion, TryRecord
from fhbuild.records.values import seconds_between, storable
from fhbuild.records.variant import Variant
from fhbuild.scoring import flags
from fhbuild.scoring.classify import Ending, classified, unproven
from fhbuild.scoring.price import observed_cost, priced
from fhbuild.scoring.tools import tools_offered
from fhbuild.store.files import write_json
from fhbuild.store.tries import TRIAL

T = TypeVar("T")
JOBS = "jobs"
PROVISIONING = "manifest.json"
_NO_RESULT = "missing_or_ambiguous_trial_result"
_LINKED = (COMPLETION, LEDGER, EGRESS_LOG, "runner.log", "restore.log")
_SHOWN_OUTPUT = 16_000
_PULLED_DIGEST = re.compile(r"^Digest: (sha256:[0-9a-f]{64})", re.MULTILINE)


def score_trial(folder: Path, benchmark: Benchmark) -> TrialResult:
    """One of our own tries, at `<run>/<group>/<name>`. Bad evidence makes it invalid, and raises nothing."""
    return read_own_try(folder, folder.parent.parent, benchmark.prices, folder.name).result


def read_own_try(folder: Path, root: Path, prices: PriceTable, fallback_id: str, attempt: int = 1) -> ScoredTrial:
    """The task and attempt are those of try.json, if it can be read."""
    reader = TrialReader(folder, root, prices)
    try:
        record = read_typed(folder / TRY_RECORD, TryRecord)
        if record is None:
            raise Unreadable(folder / TRY_RECORD, "it is missing")
    except Unreadable as error:
        return reader.lost(evolve(blank(fallback_id), attempt=attempt), error)
    known = evolve(
        blank(record.task_id),
        attempt=record.attempt,
        runtime=record.name,
        checkpoint=record.checkpoint,
        model=record.model,
        rehearsal=record.rehearsal,
        started_at=record.created_at,
    )
    return reader.from_jobs(known)


class TrialReader:
    """`known` is what was recorded of the try. Raw evidence overrides it."""

    def __init__(self, folder: Path, root: Path, prices: PriceTable) -> None:
        self._folder, self._root, self._prices = folder, root, prices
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
            if os.path.lexists(self._folder / LEDGER):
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

    def _optional(self, path: Path, read: Callable[[Path], T]) -> T | None:
        """For a file that has no say in the outcome."""
        try:
            return read(path) if os.path.lexists(path) else None
        except Unreadable as error:
            self._unreadable.append(error)
            return None

    def _unproven(self, known: TrialResult, problem: str, cost_reason: str) -> TrialResult:
        # What the gateway metered was spent, whatever became of the result.
        spent = priced(known, self._metering, None, self._prices) if self._ledger else known
        return unproven(spent, problem, cost_reason)

    def _scored(self, known: TrialResult, trial: Path | None, raw: RunnerResult | None) -> TrialResult:
        """With no trial result, the job's summary still has the start."""
        self._raw = final = raw if raw and not raw.is_summary else None
        if raw is None and trial and trial != self._folder:
            raw = self._optional(trial.parent, read_result)
        is_metered, completion = self._ledger is not None, self._completion
        if trial and not is_metered:
            self._metering = self._from_logs(trial, final)
        result = evolve(
            known,
            model=final.model if final and final.model and not is_metered else known.model,
            started_at=raw.started_at if raw else known.started_at,
            finished_at=raw.finished_at if raw else None,
            raw_result_path=self._relative(raw.path) if raw else None,
            exit_code=known.exit_code if completion.exit_code is None else completion.exit_code,
        )
        reported_cost = final.reported_cost_usd if final and not is_metered else None
        result = classified(priced(result, self._metering, reported_cost, self._prices), self._ending(final))
        if final or result.is_valid or completion.abort:
            return result
        problem = f"the runner wrote no {RESULT} for the trial"
        if raw or is_metered:
            return evolve(result, error=problem)
        return unproven(evolve(known, observed_cost_usd=result.observed_cost_usd), problem, _NO_RESULT)

    def _ending(self, final: RunnerResult | None) -> Ending:
        completion, is_used = self._completion, self._metering.is_used
        if final is None:
            # The runner was killed. The worker, or the agent's log, still shows whether the agent had started.
            has_started = is_used or completion.agent_started_at is not None
            seconds = completion.duration_seconds if self._ledger else None
            return Ending(completion=completion, has_started=has_started, is_used=is_used, seconds=seconds)
        return Ending(
            completion=completion,
            reward=final.reward,
            exception=final.exception,
            has_started=final.agent_started_at is not None,
            is_used=is_used,
            seconds=seconds_between(final.started_at, final.finished_at),
        )

    def _from_logs(self, trial: Path, final: RunnerResult | None) -> Metering:
        from fhbuild.evidence.logs import Logs  # Our own tries never need it.

        files = self._optional(self._folder, lambda folder: list(regular_files(folder))) or []
        logs = Logs(files, part_folders(trial, "agent"))
        metering = from_logs(final.totals if final else Usage(), iter(logs), logs.relay(), was_closed=final is not None)
        self._unreadable += logs.unreadable
        self._files += logs.used[metering.log.source][:5] if metering.log else []
        return metering

    def _described(self, result: TrialResult, trial: Path | None) -> ScoredTrial:
        folder, log = self._folder, self._metering.log
        result = evolve(result, evidence=self._relative(folder))
        calls = self._ledger.calls if self._ledger else log.calls if log else ()
        refused = self._optional(folder / EGRESS_LOG, read_refused_hosts) or ()
        provisioning = self._optional(folder / PROVISIONING, read_object) or {}
        pulls = self._optional(folder / "restore.log", lambda path: read_ends(path, 2**16)) or ""
        verification = (trial and self._optional(trial, read_verification)) or Verification()
        case = flags.Case(
            result=result,
            raw=self._raw,
            completion=self._completion,
            calls=calls,
            refused_hosts=refused,
            verification=verification,
            unreadable=self._unreadable,
            relative=self._relative,
        )
        own = [folder / name for name in _LINKED] + ([trial / RESULT, trial / "agent/harness.log"] if trial else [])
        linked = [*(path for path in own if os.path.isfile(path) and not os.path.islink(path)), *self._files]
        return ScoredTrial(
            result=result,
            folder=folder,
            calls=calls,
            call_costs_usd=tuple(observed_cost(call.usage, result.model, self._prices) for call in calls),
            refused_hosts=refused,
            verifier_output=verification.output[-_SHOWN_OUTPUT:],
            files=tuple(map(self._relative, [*linked, *filter(None, [verification.output_file])])),
            flags=flags.flags_of(case),
            provisioning=storable(provisioning),
            image_digests=self._completion.image_digests or tuple(_PULLED_DIGEST.findall(pulls)),
            hardware=self._completion.hardware,
            network=self._completion.network if self._ledger else None,
            root_fs=self._completion.root_fs,
            host_programs=self._completion.host_programs,
            tools_offered=tools_offered(calls) if self._ledger else (),
        )


def record_trial(folder: Path, variant: Variant) -> TrialResult:
    """Score one of our own tries, and write its trial.json."""
    result = read_own_try(folder, variant.folder, variant.benchmark.prices, folder.name).result
    write_json(folder / TRIAL, result)
    return result
