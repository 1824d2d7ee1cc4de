"""Reasons to look again at one try. None of them changes its score."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Literal

from attrs import frozen

from fhbuild.evidence.files import Unreadable
from fhbuild.evidence.runner import RunnerResult
from fhbuild.evidence.verifier import Verification
from fhbuild.formatting import shortened
from fhbuild.protocols.lookups import looked_up
from fhbuild.records.ledger import EGRESS_LOG, LEDGER, Call, HostRequest
from fhbuild.records.results import Flag, TrialResult
from fhbuild.records.tries import COMPLETION, Completion
from fhbuild.records.values import moment
from fhbuild.scoring.audit import flag_on
from fhbuild.scoring.classify import AGENT_TIMEOUT, NOT_REHEARSED, VERIFIER_ERRORS, exception_type

UNREADABLE = "unreadable_evidence"
_LOOKED_UP = "The agent looked for the solution"
_OBSERVED: dict[str, tuple[str, Literal["pass", "failure", "either"]]] = {
    "rejection": ("The provider rejected its last request", "failure"),
    "shadowed_module": ("The agent left a file that shadows one of the verifier's modules", "pass"),
    "foreign_reward": ("Something other than the verifier wrote a reward", "either"),
    "regraded_on_another_image": ("The work was graded again on another image than it was done on", "either"),
    "looked_up": (_LOOKED_UP, "pass"),
}
"""By the kind of a worker's observation: its summary, and the outcome that it puts in doubt."""
_PROVIDER_EXCEPTION = re.compile(
    r"Api|API|RateLimit|Authentication|ModelNotFound|NetworkConnection|ServiceUnavailable|InternalServer"
    r"|BadGateway|Overloaded|Quota|Credit|Billing|PermissionDeniedError|Provider"
)
_PROVIDER_WORDS = re.compile(
    r"(?:http|status|code|error)[\W_]{0,4}(?:40[123]|429|5[02]\d)\b|rate.?limit|too many requests|overloaded"
    r"|insufficient.(?:quota|credit|balance|funds)|credit balance|exceeded your current quota|quota exceeded"
    r"|service.?unavailable|bad.?gateway|payment required|api.?connection.?error|invalid.api.key",
    re.IGNORECASE,
)
_OWN_DOING = re.compile(
    r"context.?(?:length|window)|too long|too many tokens|output.?token|abort|cancel", re.IGNORECASE
)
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
    usage_problem: str | None
    closing_error: tuple[Path, str] | None
    """The failed model call on which an imported harness's log ends."""
    needs_usage: bool
    relative: Callable[[Path], str]

    @property
    def is_ours(self) -> bool:
        return self.result.calls_source == "ledger"

    @property
    def was_rewarded(self) -> bool:
        rewards = self.raw.averaged_rewards.values() if self.raw else ()
        return self.result.success or ((self.result.reward or 0) >= 1 and all(value == 1 for value in rewards))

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
    return tuple(flag for check in _CHECKS for flag in check(case))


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
    if case.result.timeout_scope == "verifier":
        yield case.flag("verifier_timeout", "The verifier timed out", case.exception or "", None, moves=True)
    elif line := verification.false_start():
        yield case.flag("no_assertion", summary, line, verification.output_file, moves=True)
    elif case.exception and case.exception.startswith(VERIFIER_ERRORS):
        yield case.flag("no_assertion", summary, case.exception, None, moves=True)
    elif case.result.status == "failure" and case.raw and case.result.reward is None and not case.result.abort:
        yield case.flag("no_assertion", summary, "it gave no reward", None, moves=True)


def _averaged_reward(case: Case) -> Iterator[Flag]:
    rewards = case.raw.averaged_rewards if case.raw else {}
    if len(set(rewards.values())) > 1 or not all(0 <= value <= 1 for value in rewards.values()):
        quote = ", ".join(f"{name} {value:g}" for name, value in rewards.items())
        summary = "No key is called reward, and the others do not agree on a score from 0 to 1"
        yield case.flag("averaged_reward", summary, quote, None, moves=True)


def _observations(case: Case) -> Iterator[Flag]:
    outcome = "pass" if case.result.success else "failure"
    for each in case.completion.observations:
        summary, doubted = _OBSERVED.get(each.kind, (each.kind.replace("_", " ").capitalize(), "either"))
        if each.kind != NOT_REHEARSED and (each.kind != "shadowed_module" or case.result.success):
            yield case.flag(each.kind, summary, each.detail, COMPLETION, moves=doubted in (outcome, "either"))


def _lookups(case: Case) -> Iterator[Flag]:
    """In an imported try, or one of the first release. In any other the gateway has looked, and kept no arguments."""
    for call in case.calls:
        for tool in call.tool_calls:
            if tool.arguments and (sought := looked_up(tool.name, tool.arguments, case.result.id)):
                quote = f"call {call.id} asked for {sought}"
                yield case.flag("looked_up", _LOOKED_UP, quote, None, moves=case.result.success)
                return


def _provider_error(case: Case) -> Iterator[Flag]:
    """Of an imported try. In ours the gateway saw every reply, and knows whose fault it was."""
    if case.is_ours or case.result.status != "failure":
        return
    summary, name = "It ended on an error of the provider", exception_type(case.result.harness_exception) or ""
    if case.exception and (_PROVIDER_EXCEPTION.search(name) or _PROVIDER_WORDS.search(case.exception)):
        yield case.flag("provider_error", summary, case.exception, None, moves=True)
    elif case.closing_error and not _OWN_DOING.search(case.closing_error[1]):
        yield case.flag("provider_error", summary, case.closing_error[1], case.closing_error[0], moves=True)


def _refused_hosts(case: Case) -> Iterator[Flag]:
    refused = (each for each in case.refused_hosts if each.phase == "verifier")
    hosts = sorted({f"{each.host}:{each.port}" if each.port else each.host for each in refused if each.host[:1] != "_"})
    if hosts:
        summary = "A host was refused during verification"
        quote = f"{shortened(', '.join(hosts), 200)}; allow it with egress=benchmark or egress.hosts"
        yield case.flag("verifier_host_refused", summary, quote, EGRESS_LOG, moves=not case.was_rewarded)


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
    if raw is None or case.is_ours:  # Our own files have the time of their collection.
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
    file = LEDGER if case.is_ours else None
    if case.usage_problem:
        yield case.flag("usage_mismatch", "Its token counts do not add up", case.usage_problem, file)
    if case.usage_problem or result.usage_observed or result.unchecked or result.recovery:
        return
    if missing > 0:
        quote = f"requests {result.requests}, usage_calls {result.usage_calls}"
        yield case.flag("no_usage", "Some calls have no usage", quote, file)
    elif not cut and (result.is_valid or result.reward is not None):
        quote = result.usage_unavailable_reason or ""
        yield case.flag(
            "no_usage", "No usage totals were recorded", quote, file, moves=case.needs_usage and not result.requests
        )


def _other_models(case: Case) -> Iterator[Flag]:
    models = sorted({str(call.model) for call in case.calls if call.refusal == "model"})
    if models:
        summary = "A request for another model was refused"
        yield case.flag("other_model", summary, ", ".join(models), LEDGER, moves=not case.result.success)


_CHECKS = (
    *(_validity, _verifier, _refused_hosts, _watchdog, _troubled_pass, _reward_files, _averaged_reward, _observations),
    *(_lookups, _provider_error, _usage, _other_models),
)
