"""Reasons to look again at one try. None of them changes its score."""

import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from attrs import frozen

from fhbuild.evidence.files import Unreadable
from fhbuild.evidence.runner import RunnerResult
from fhbuild.evidence.verifier import Verification
from fhbuild.records.ledger import EGRESS_LOG, LEDGER, Call, HostRequest
from fhbuild.records.results import Flag, TrialResult
from fhbuild.records.tries import COMPLETION, Completion
from fhbuild.records.values import moment
from fhbuild.scoring.audit import flag_on
from fhbuild.scoring.classify import AGENT_TIMEOUT, exception_type

UNREADABLE = "unreadable_evidence"
_VERIFIER_ERRORS = ("RewardFile", "Verifier", "AddTestsDir", "DownloadVerifierDir")
_CLOCK_SLACK_SECONDS = 0.05
"""File times come from a coarser clock than the runner's."""


@frozen(kw_only=True)
class Case:
    result: TrialResult
    raw: RunnerResult | None
    completion: Completion
    calls: Sequence[Call]
    refused_hosts: Sequence[HostRequest]
    verification: Verification
    unreadable: Sequence[Unreadable]
    relative: Callable[[Path], str]

    @property
    def was_rewarded(self) -> bool:
        return self.result.success or (self.result.reward or 0) >= 1

    @property
    def exception(self) -> str | None:
        name = exception_type(self.result.harness_exception)
        message = (self.result.harness_exception or {}).get("exception_message")
        return f"{name}: {message}" if message else name

    def flag(self, kind: str, summary: str, quote: str, file: Path | str | None, *, moves: bool = False) -> Flag:
        """`file` is a path, or the name of a file in the try's folder, or None for the try's result."""
        if file is None and self.result.raw_result_path and not self.result.unchecked:
            where = self.result.raw_result_path
        elif file is None:
            where = f"{self.result.evidence}/trial.json" if self.result.unchecked else str(self.result.evidence)
        else:
            where = self.relative(file) if isinstance(file, Path) else f"{self.result.evidence}/{file}"
        return flag_on(self.result, kind, summary, quote, file=where, moves_score=moves)


def flags_of(case: Case) -> tuple[Flag, ...]:
    checks = (_validity, _verifier, _refused_hosts, _watchdog, _troubled_pass, _reward_files, _usage, _other_models)
    return tuple(flag for check in checks for flag in check(case))


def _validity(case: Case) -> Iterator[Flag]:
    is_lost = case.result.cost_unavailable_reason == UNREADABLE and bool(case.unreadable)
    for error in case.unreadable:
        yield case.flag("unreadable", "A file cannot be read", error.cause, error.path, moves=is_lost)
    if not (case.result.is_valid or is_lost):
        yield case.flag("invalid", "Invalid, so outside the pass rate", case.result.error or "", None, moves=True)


def _verifier(case: Case) -> Iterator[Flag]:
    verification = case.verification
    if not case.was_rewarded and (line := verification.failed_fetch()):
        yield case.flag("verifier_fetch", "The verifier failed to fetch", line, verification.output_file, moves=True)
    summary = "The verifier reached no assertion"
    if line := verification.false_start():
        yield case.flag("no_assertion", summary, line, verification.output_file, moves=True)
    elif case.exception and case.exception.startswith(_VERIFIER_ERRORS):
        yield case.flag("no_assertion", summary, case.exception, None, moves=True)


def _refused_hosts(case: Case) -> Iterator[Flag]:
    hosts = sorted({f"{each.host}:{each.port}" for each in case.refused_hosts if each.phase == "verifier"})
    if hosts:
        summary = "A host was refused during verification"
        yield case.flag("verifier_host_refused", summary, ", ".join(hosts), EGRESS_LOG, moves=not case.was_rewarded)


def _watchdog(case: Case) -> Iterator[Flag]:
    """Had the agent's own limit come first, the runner would have said so."""
    result, limit = case.result, case.completion.agent_timeout_seconds
    if result.timeout_scope != "cell" or exception_type(result.harness_exception) == AGENT_TIMEOUT:
        return
    ran = case.raw.agent_seconds if case.raw else None
    began, agent_began = moment(result.started_at), moment(case.completion.agent_started_at)
    if ran is None and began and agent_began and case.completion.duration_seconds:
        ran = case.completion.duration_seconds - (agent_began - began).total_seconds()
    if limit is None or ran is None or ran < limit:
        quote = f"exit_code {result.exit_code}"
        quote += f", duration_seconds {result.duration_seconds:g}" if result.duration_seconds else ""
        quote += f", agent_timeout_seconds {limit:g}" if limit else ""
        summary, file = "The watchdog fired before the agent's limit", None if result.unchecked else COMPLETION
        yield case.flag("early_watchdog", summary, quote, file, moves=not result.success)


def _troubled_pass(case: Case) -> Iterator[Flag]:
    if case.was_rewarded and (case.exception or case.result.timeout_scope):
        quote = case.exception or f"timeout_scope {case.result.timeout_scope}, exit_code {case.result.exit_code}"
        yield case.flag("pass_with_exception", "Rewarded despite a timeout or an exception", quote, None, moves=True)


def _reward_files(case: Case) -> Iterator[Flag]:
    files, raw = case.verification.rewards, case.raw
    claims = {file.path.name: file.value for file in files}
    if raw and files and files[0].path.parent.parent == raw.path.parent:  # A step's reward is not the trial's.
        claims[raw.path.name] = raw.reward
    values = [value for value in claims.values() if value is not None]
    if values and not math.isclose(min(values), max(values), abs_tol=1e-9):
        quote = ", ".join(f"{name} {value:g}" for name, value in claims.items() if value is not None)
        yield case.flag("reward_conflict", "The reward files disagree", quote, files[0].path, moves=True)
    summary = "A reward file predates verification"
    for file in case.verification.planted:
        yield case.flag("early_reward", f"{summary}, and was discarded", file.text or "(empty)", file.path)
    if raw is None or case.result.calls_source == "ledger":  # Our own files have the time of their collection.
        return
    began, verified = moment(raw.started_at), moment(raw.verifier_started_at)
    # A time outside the trial is that of a copy, and says nothing.
    for file in files:
        if began and verified and began.timestamp() <= file.modified_at < verified.timestamp() - _CLOCK_SLACK_SECONDS:
            quote = f"{file.text} was written {verified.timestamp() - file.modified_at:.1f} s before the verifier began"
            yield case.flag("early_reward", summary, quote, file.path, moves=True)


def _usage(case: Case) -> Iterator[Flag]:
    result = case.result
    cut = [call for call in case.calls if call.outcome in ("cut", "pending")]
    if cut:
        quote = f"call {cut[0].id}: {cut[0].outcome}" + (f", {cut[0].error}" if cut[0].error else "")
        yield case.flag("cut_stream", f"{len(cut)} of {result.requests} calls were cut off", quote, LEDGER)
    missing = (result.requests or 0) - (result.usage_calls or 0) - len(cut)
    file = LEDGER if result.calls_source == "ledger" else None
    if result.usage_observed or result.unchecked or result.recovery:
        return
    if missing > 0:
        quote = f"requests {result.requests}, usage_calls {result.usage_calls}"
        yield case.flag("no_usage", "Some calls have no usage", quote, file)
    elif not cut and (result.is_valid or result.reward is not None):
        quote = result.usage_unavailable_reason or ""
        yield case.flag("no_usage", "No usage totals were recorded", quote, file, moves=not result.requests)


def _other_models(case: Case) -> Iterator[Flag]:
    models = sorted({str(call.model) for call in case.calls if call.refusal == "model"})
    if models:
        summary = "A request for another model was refused"
        yield case.flag("other_model", summary, ", ".join(models), LEDGER, moves=not case.result.success)
