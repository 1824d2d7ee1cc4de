"""A trial's folder and records, as Harbor 0.22.0 writes them."""

import json
import math
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from fhbuild.records.tries import now
from fhbuild.runners.trial import Trial
from fhbuild.store.files import write_json

MAX_REWARD_BYTES = 1 << 20
_PHASES = ("environment_setup", "agent_setup", "agent_execution", "verifier")


class TrialError(Exception):
    """`kind` is the name of the exception that Harbor would record."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind, self.occurred_at = kind, now()


class Result:
    def __init__(self, trial: Trial) -> None:
        self._trial, self._started_at = trial, now()
        self._timings: dict[str, dict[str, str] | None] = dict.fromkeys(_PHASES)
        self._failure: TrialError | None = None
        self.rewards: dict[str, float] | None = None
        job = trial.evidence / "jobs" / f"{datetime.now(UTC):%Y-%m-%d__%H-%M-%S}"
        self.folder = job / f"{trial.spec.task.name[:32]}__{trial.spec.record.name[-7:]}"
        for name in ("agent", "verifier", "artifacts"):
            (self.folder / name).mkdir(parents=True)

    @contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        started_at = now()
        try:
            yield
        finally:
            self._timings[phase] = {"started_at": started_at, "finished_at": now()}

    def fail(self, failure: TrialError) -> None:
        """The first one stands, as in Harbor."""
        self._failure = self._failure or failure
        with (self._trial.evidence / "runner.log").open("a", encoding="utf-8") as log:
            print(f"{failure.kind}: {failure}", file=log)

    def write(self) -> None:
        trial, failure, job_id = self._trial, self._failure, str(uuid.uuid4())
        harness, task = trial.spec.manifest.harness, {"path": trial.task.id}
        config = {"task": task, "trial_name": self.folder.name, "trials_dir": ".", "job_id": job_id}
        config["agent"] = {"name": harness.name, "model_name": trial.spec.manifest.provider.model}
        times = {"started_at": self._started_at, "finished_at": now()}
        record = {
            "id": str(uuid.uuid4()),
            "task_name": trial.task.id,
            "trial_name": self.folder.name,
            "trial_uri": self.folder.relative_to(trial.evidence).as_posix(),
            "task_id": task,
            "source": None,
            "task_checksum": trial.spec.task.sha256,
            "config": config,
            "agent_info": {"name": harness.name, "version": harness.version, "model_info": None},
            "agent_result": self._timings["agent_execution"]
            and dict.fromkeys(("n_input_tokens", "n_cache_tokens", "n_output_tokens", "cost_usd")),
            "verifier_result": None if self.rewards is None else {"rewards": self.rewards},
            "verifier_environment_mode": "separate" if trial.task.has_separate_verifier else "shared",
            "exception_info": failure and _described(failure),
            **times,
            **self._timings,
            "step_results": None,
        }
        if failure:
            (self.folder / "exception.txt").write_text(f"{failure.kind}: {failure}\n", encoding="utf-8")
        stats = {"n_completed_trials": 1, "n_errored_trials": int(bool(failure))}
        write_json(self.folder / "config.json", config)
        write_json(self.folder / "result.json", record)
        write_json(self.folder.parent / "result.json", {"id": job_id, **times, "n_total_trials": 1, "stats": stats})


def _described(failure: TrialError) -> dict[str, str]:
    named = {"exception_type": failure.kind, "exception_message": str(failure)}
    return {**named, "exception_traceback": "", "occurred_at": failure.occurred_at}


def read_rewards(folder: Path) -> dict[str, float]:
    files = (folder / name for name in ("reward.json", "reward.txt"))
    path = next((path for path in files if path.is_file() and not path.is_symlink()), None)
    if path is None:
        raise TrialError("RewardFileNotFoundError", "tests/test.sh wrote no /logs/verifier/reward.txt or reward.json")
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_REWARD_BYTES)
        if not text:
            raise TrialError("RewardFileEmptyError", f"/logs/verifier/{path.name} is empty")
        rewards = json.loads(text) if path.suffix == ".json" else {"reward": float(text)}
        if isinstance(rewards, dict) and all(map(math.isfinite, rewards.values())):
            return rewards
    except OSError, ValueError, TypeError, OverflowError, RecursionError:
        pass
    expected = "an object of numbers" if path.suffix == ".json" else "one number"
    raise TrialError("VerifierOutputParseError", f"/logs/verifier/{path.name} must hold {expected}")
