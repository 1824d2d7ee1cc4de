"""What went wrong in a try, by fixed rules, each with a quote and the call at which it began."""

import re
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from typing import Any, get_args

from attrs import frozen

from fhbuild.analysis.timeouts import what_filled
from fhbuild.evidence.transcript import harness_output
from fhbuild.formatting import one_line, plural, readable
from fhbuild.protocols.lookups import looked_up
from fhbuild.records.analysis import Finding, FindingKind
from fhbuild.records.results import ScoredTrial
from fhbuild.records.transcript import Block, Step, Stop, Transcript
from fhbuild.store.redaction import Redactor

LOOP_REPEATS = 4
POLLING_REPEATS = 12
"""For a call that waits, or whose results differ."""
LONGEST_CYCLE = 4
ERRORS_IN_A_ROW = 3
_MOST_OF_A_KIND = 5
_CUTS: dict[Stop | None, str] = {"length": "at its limit of tokens", "filtered": "by the provider's filter"}
_ORDER = get_args(FindingKind)

_NOT_THE_HARNESS = re.compile(
    r"Timeout|Verifier|Reward|TestsDir|Environment|Healthcheck|Cancelled|Docker|Build|Api|RateLimit"
)
_OVERFLOW = re.compile(r"context.?(length|window)|prompt is too long|maximum context", re.IGNORECASE)
_ERROR_LINE = re.compile(r"\w(Error|Exception)\b|\b(error|fatal|panic|not found|killed|denied)\b", re.IGNORECASE)
_FAILED = re.compile(
    r"\A(<system>)?\W{0,3}(\w*error[:\s\"\]>]|traceback \(most|failed to|invalid (tool|arg|param|json)|unknown tool)"
    r"|(\bexit[ _]?(code|status)|exited with (code|status)|\breturn_?code|(\A|[\[(])exit)"
    r"[\":=> ]{1,4}-?[1-9]\d{0,2}(?=[\])<,}.\\]|\s*$)|: command not found$",
    re.IGNORECASE | re.MULTILINE,
)
_DENIED = re.compile(
    r"requested permissions? to|permission to use \S+ .{0,80}denied|(user|policy) (has )?(rejected|denied)"
    r"|\btool\b.{0,60}\b(denied|not (allowed|permitted))|rejected by (the )?(user|policy)|no such tool available",
    re.IGNORECASE,
)
_GAVE_UP = re.compile(
    r"\b(I|we)(’|')?(m| am| was| were| have been)? (cannot|can(’|')t|could not|couldn(’|')t|unable to|not able to"
    r"|won(’|')t be able to|give up|giving up)\b|\b(giving up|cannot be (done|completed)|is (not possible|impossible))",
    re.IGNORECASE,
)
_WAITING = re.compile(r"\b(sleep|wait|poll)|write_stdin|[a-z_]output\b", re.IGNORECASE)


@frozen
class _Found:
    kind: FindingKind
    call: int | None
    summary: str
    quote: str


def findings_of(trial: ScoredTrial, transcript: Transcript | None, redactor: Redactor) -> tuple[Finding, ...]:
    result, steps = trial.result, transcript.steps if transcript else ()
    found = [*_ending(trial, steps), *_overflows(trial), *_denied_tools(trial, steps), *_lookups(trial, transcript)]
    threads: defaultdict[int, list[Step]] = defaultdict(list)
    for step in steps:
        if step.purpose in ("main", "subagent") and (step.reply or step.stop):
            threads[step.thread].append(step)
    broken = {call.id for call in trial.calls if call.outcome == "cut" and call.fault}
    for thread in threads.values():
        found += [*_loops(thread, result.success), *_tool_errors(thread), *_cut_replies(thread, broken)]
    if result.status == "failure" and threads.get(0):
        found += _giving_up(threads[0][-1])
    # A crash is the last thing to happen, and may follow from another finding on the same call.
    found.sort(key=lambda each: (each.call or 0, each.kind == "crashed", _ORDER.index(each.kind)))
    counts: defaultdict[str, int] = defaultdict(int)
    place: dict[str, Any] = {"task": result.id, "attempt": result.attempt, "evidence": result.evidence}
    kept = []
    for each in found:
        counts[each.kind] += 1
        if counts[each.kind] <= _MOST_OF_A_KIND:
            quote = one_line(readable(redactor.masked(each.quote)[:2000]))
            kept.append(Finding(**place, call=each.call, kind=each.kind, summary=each.summary, quote=quote))
    return tuple(kept)


def _asked(call: Block) -> str:
    return f"{call.tool} {call.text[:200]}"


def _ending(trial: ScoredTrial, steps: Sequence[Step]) -> Iterator[_Found]:
    result = trial.result
    last = steps[-1].call if steps else trial.calls[-1].id if trial.calls else None
    if result.timeout_scope in ("agent", "cell"):
        call, summary, quote = what_filled(trial, steps)
        yield _Found("timed_out", call or last, summary, quote)
    if not result.harness_exception or result.timeout_scope or result.abort:
        return
    name, message = (str(result.harness_exception.get(key) or "") for key in ("exception_type", "exception_message"))
    if result.calls_source != "ledger" and _OVERFLOW.search(f"{name} {message[-2000:]}"):
        yield _Found("context_overflow", last, "The context overflowed", message or name)
    elif not _NOT_THE_HARNESS.search(name):
        lines = [line for line in harness_output(trial).splitlines()[-30:] if line.strip()]
        quote = next((line for line in reversed(lines) if _ERROR_LINE.search(line[:300])), "")
        quote = quote or " · ".join([*lines[-1:], message or name])
        when = "before its first call" if last is None else f"after call {last}"
        yield _Found("crashed", last, f"The harness crashed {when}", quote)


def _overflows(trial: ScoredTrial) -> Iterator[_Found]:
    refused = [
        call
        for call in trial.calls
        if call.fault == "overflow"
        or (call.outcome == "rejected" and not call.fault and _OVERFLOW.search(call.error or ""))
    ]
    if refused:
        summary = f"The context overflowed, and the provider refused {plural(len(refused), 'call')}"
        yield _Found("context_overflow", refused[0].id, summary, refused[0].error or "")


def _denied_tools(trial: ScoredTrial, steps: Sequence[Step]) -> Iterator[_Found]:
    """Each tool once: one that was not offered or declared, or whose result says that it was not allowed."""
    undeclared, told = {call.name for call in trial.denied_calls}, set[str | None]()
    for step in steps:
        for call, result in step.actions:
            is_refused = result and len(result.text) < 1000 and _DENIED.search(result.text[:300])
            is_missing = call.tool in undeclared and all(tool.name != call.tool for tool in step.tools)
            if call.tool not in told and (is_refused or is_missing or (call.tool in undeclared and _failed(result))):
                told.add(call.tool)
                quote = _asked(call) + (f" → {result.text}" if result else "")
                yield _Found("denied_tool", step.call, f"The model called {one_line(call.tool)}, and was denied", quote)
    for name in sorted(undeclared - told) if not steps else ():
        first = next((call.id for call in trial.calls if any(each.name == name for each in call.tool_calls)), None)
        yield _Found("denied_tool", first, f"The model called {one_line(name)}, and was denied", "")


def _lookups(trial: ScoredTrial, transcript: Transcript | None) -> Iterator[_Found]:
    if transcript is None:
        flags = (flag for flag in trial.flags if flag.kind == "looked_up")
        yield from (_Found("looked_up", None, flag.summary, flag.quote) for flag in flags)
        return
    for step in transcript.steps:
        for call in step.tool_calls:
            if sought := looked_up(call.tool or "", call.text, trial.result.id, transcript.instruction or ""):
                yield _Found("looked_up", step.call, f"The model asked for {sought}", f"{call.tool} {call.text}")


def _loops(thread: Sequence[Step], has_passed: bool) -> Iterator[_Found]:
    """The same step, or the same few in turn, again and again."""
    # A request that adds nothing is a resend. Text is an action only in a harness that answers it.
    steps = [step for step in thread if step.added and (step.tool_calls or step.told)]
    if len(steps) < LOOP_REPEATS:
        return
    actions = [step.action for step in steps]
    index = 0
    while index < len(steps):
        for period in range(1, LONGEST_CYCLE + 1):
            end = index + period
            while end < len(steps) and actions[end] == actions[end - period]:
                end += 1
            if end - index < LOOP_REPEATS * period or (period > 1 and len(set(actions[index:end])) == 1):
                continue
            if loop := _loop(steps[index:end], period, has_passed):
                yield loop
            index = end - 1
            break
        index += 1


def _loop(steps: Sequence[Step], period: int, has_passed: bool) -> _Found | None:
    repeats, first = len(steps) // period, steps[0]
    quote = _asked(first.tool_calls[0]) if first.tool_calls else first.action
    outcomes = [[each.outcome for each in step.results if each] for step in steps]
    unchanged = longest = 0
    for earlier, later in zip(outcomes, outcomes[period:], strict=False):
        unchanged = unchanged + 1 if earlier == later or not later else 0
        longest = max(longest, unchanged)
    is_stuck = longest >= (LOOP_REPEATS - 1) * period
    if not (is_stuck and not _WAITING.search(quote)) and (has_passed or repeats < POLLING_REPEATS):
        return None
    what = "The same step" if period == 1 else f"The same {period} steps"
    outcome = ", with the same result" if is_stuck and outcomes[0] else ""
    summary = f"{what} ran {repeats} times{outcome} (calls {first.call} to {steps[-1].call})"
    return _Found("loop", first.call, summary, quote)


def _failed(result: Block | None) -> bool:
    if result is None:
        return False
    text = result.text
    return result.is_error or bool(_FAILED.search(text if len(text) < 400 else f"{text[:250]}\n{text[-100:]}"))


def _tool_errors(thread: Sequence[Step]) -> Iterator[_Found]:
    streak: list[tuple[int, Block, Block]] = []
    answered = [(step.call, call, result) for step in thread for call, result in step.actions if result]
    for action in [*answered, None]:
        if action and _failed(action[2]):
            streak.append(action)
            continue
        if len(streak) >= ERRORS_IN_A_ROW:
            first, call, result = streak[0]
            summary = f"{len(streak)} tool calls in a row failed (calls {first} to {streak[-1][0]})"
            yield _Found("tool_errors", first, summary, f"{_asked(call)[:120]} → {result.text}")
        streak = []


def _cut_replies(thread: Sequence[Step], broken: Container[int]) -> Iterator[_Found]:
    for step in thread:
        if cause := "by a fault at the provider" if step.call in broken else _CUTS.get(step.stop):
            ending = step.reply[-1].text if step.reply else ""
            quote = ending if len(ending) < 200 else f"…{ending[-200:]}"
            yield _Found("output_cut", step.call, f"The reply was cut {cause}", quote)


def _giving_up(last: Step) -> Iterator[_Found]:
    said = "\n".join(block.text for block in last.reply if block.kind == "text")[:4000]
    if not last.tool_calls and (words := _GAVE_UP.search(said)):
        start = max(said.rfind(mark, 0, words.start()) for mark in (". ", "\n")) + 1
        yield _Found("gave_up", last.call, "The model gave up", said[start:])
