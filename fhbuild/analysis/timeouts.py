"""What filled the time of an agent that ran out of it."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta

from fhbuild.evidence.files import Unreadable
from fhbuild.evidence.runner import read_result
from fhbuild.evidence.transcript import runner_folder
from fhbuild.formatting import elapsed, one_line, plural
from fhbuild.records.results import ScoredTrial
from fhbuild.records.transcript import Step
from fhbuild.records.values import moment


def what_filled(trial: ScoredTrial, steps: Sequence[Step]) -> tuple[int | None, str, str]:
    """The call that took the longest with its tools, if it took half the time; a summary; and a quote."""
    timed = [(step.call, step.started_at, step.seconds) for step in steps]
    timed = timed or [(call.id, call.started_at, call.seconds) for call in trial.calls]
    calls = sorted((start, call, seconds) for call, started, seconds in timed if (start := moment(started)))
    began, ended = _agent_phase(trial)
    if not calls:
        return None, "The agent ran out of time" + ("" if timed else " with no model call"), ""
    began, ended = min(began or calls[0][0], calls[0][0]), max(ended or calls[-1][0], calls[-1][0])
    total, waited, spans = (ended - began).total_seconds(), 0.0, []
    for (start, call, seconds), end in zip(calls, [*(each[0] for each in calls[1:]), ended], strict=True):
        span = (end - start).total_seconds()
        waited += min(span, seconds or 0)
        spans.append((span, min(span, seconds or 0), call))
    span, in_model, call = max(spans)
    asked = next((step.tool_calls for step in steps if step.call == call), ())
    quote = f"{asked[0].tool} {asked[0].text}" if asked else ""
    opening = f"The agent ran out of time after {elapsed(total)}"
    if span * 2 >= total:
        tool = f"{one_line(asked[0].tool)}, asked for by" if asked else "the harness, after"
        place = "the model's reply to" if in_model * 2 > span else tool
        return call, f"{opening}: {elapsed(max(in_model, span - in_model))} went to {place} call {call}", quote
    if all(seconds is None for *_, seconds in calls):
        return None, f"{opening} and {plural(len(calls), 'call')}", quote
    shares = (
        f"{elapsed(waited)} in {plural(len(calls), 'model call')}, {elapsed(total - waited)} in tools and the harness"
    )
    return None, f"{opening}: {shares}", quote


def _agent_phase(trial: ScoredTrial) -> tuple[datetime | None, datetime | None]:
    with suppress(Unreadable):
        folder = runner_folder(trial)
        raw = read_result(folder) if folder else None
        if raw and raw.agent_seconds and (began := moment(raw.agent_started_at)):
            return began, began + timedelta(seconds=raw.agent_seconds)
    began, seconds = moment(trial.result.started_at), trial.result.duration_seconds
    return began, began + timedelta(seconds=min(seconds, 1e9)) if began and seconds else None
