"""The small records beside a try's job: FrontierHarness's trial.json, in both generations, and completion.json."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from fhbuild.evidence.files import Unreadable, read_if_small, read_object
from fhbuild.evidence.usage import normalized_cache_rate
from fhbuild.records.convert import Mismatch, structure
from fhbuild.records.results import Status, TrialResult
from fhbuild.records.tries import COMPLETION, Completion
from fhbuild.records.values import amount, count, integer, number, storable, table, text
from fhbuild.store.codec import decoded

_TIMED_OUT, _KILLED = 124, 137
_TEXTS = (
    *("label", "harness", "run_id", "runtime", "checkpoint", "cost_source", "cost_basis", "cost_unavailable_reason"),
    *("usage_status", "usage_unavailable_reason", "started_at", "finished_at", "raw_result_path", "model"),
)
_AMOUNTS = (
    *("cost_first_cold_usd", "cost_usd", "reported_cost_usd", "duration_seconds"),
    *("cache_hit_rate", "cache_hit_rate_with_first_turn"),
)
_COUNTS = ("turns", "cache_write_tokens", "first_turn_input_tokens", "first_turn_cached_tokens")
_TOKENS = {"input_tokens": "input", "cached_input_tokens": "cached", "output_tokens": "output"}


def read_typed[T](path: Path, kind: type[T]) -> T | None:
    with suppress(Unreadable, ValueError, RecursionError):  # The slower way is more lenient, and names what is wrong.
        return decoded(read_if_small(path) or b"", kind)
    document = read_object(path)
    try:
        return None if document is None else structure(document, kind)
    except Mismatch as error:
        raise Unreadable(path, str(error)) from None


def read_completion(folder: Path) -> Completion:
    return read_typed(folder / COMPLETION, Completion) or Completion()


def blank(task_id: str, **known: Any) -> TrialResult:
    suite, _, title = task_id.rpartition("/")
    return TrialResult(id=task_id, title=title, suite=suite or None, status="infra_invalid", **known)


def status_of(word: object, success: object) -> Status:
    """`timeout` is the first generation's word for a try that its watchdog ended."""
    word = (text(word) or "").strip().lower()
    if word == "success" or (word in ("", "timeout") and success is True):
        return "success"
    return "failure" if word in ("failure", "timeout") or (not word and success is False) else "infra_invalid"


def _exception(value: object) -> dict[str, Any] | None:
    """The first generation stored it as JSON text, some of it encoded twice."""
    with suppress(ValueError, RecursionError):
        while isinstance(value, str):
            value = json.loads(value)
    return {"exception_message": value} if text(value) else storable(table(value)) or None


def read_recorded(path: Path) -> TrialResult | None:
    record = read_object(path)
    if record is None:
        return None
    task_id = (text(record.get("id")) or "").strip()
    attempt = 1 if record.get("attempt") is None else count(record["attempt"])
    if not task_id or attempt is None:
        raise Unreadable(path, "its attempt is not a whole number" if task_id else "it has no task id")
    known: dict[str, Any] = {name: text(record.get(name)) for name in _TEXTS}
    known |= {name: amount(record.get(name)) for name in _AMOUNTS}
    known |= {name: count(record.get(name)) for name in _COUNTS}
    for name, short in _TOKENS.items():
        known[name] = count(table(record, "tokens").get(short) if record.get(name) is None else record[name])
    plain, status = blank(task_id), status_of(record.get("status"), record.get("success"))
    exception, exit_code = _exception(record.get("harness_exception")), integer(record.get("exit_code"))
    has_timed_out = record.get("status") == "timeout" and watchdog_fired(Completion(exit_code=exit_code))
    is_anomaly = record.get("completed_with_agent_exception", exception is not None) is True
    return TrialResult(
        id=task_id,
        title=text(record.get("title")) or plain.title,
        suite=text(record.get("suite")) or plain.suite,
        attempt=attempt,
        status=status,
        success=status == "success",
        included_in_efficiency=status == "success",
        error=text(record.get("error"))
        or (f"recorded as {record.get('status')}"[:200] if status == plain.status else None),
        recovery=record.get("recovery") is True,
        rehearsal=record.get("rehearsal") is True,
        exit_code=exit_code,
        reward=number(record.get("reward")),
        pricing=storable(table(record, "pricing")) or None,
        harness_exception=exception,
        completed_with_agent_exception=is_anomaly and status != "infra_invalid",
        timeout_scope=text(record.get("timeout_scope")) or ("cell" if has_timed_out else None),
        cache_hit_rate_normalized=normalized_cache_rate(
            known["input_tokens"], known["cached_input_tokens"], known["first_turn_cached_tokens"]
        ),
        **known,
    )


def watchdog_fired(completion: Completion) -> bool:
    """A kill well before the limit came from elsewhere, such as a lack of memory."""
    ran, limit = completion.duration_seconds, completion.timeout_seconds
    was_early = ran is not None and limit is not None and ran < limit - 1
    return completion.exit_code == _TIMED_OUT or (completion.exit_code == _KILLED and not was_early)
