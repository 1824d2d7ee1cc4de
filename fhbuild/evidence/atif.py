"""A try's transcript as an ATIF v1.8 trajectory, which Harbor, Inspect Scout and Docent read."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby

from fhbuild.evidence.transcript import read_transcript
from fhbuild.evidence.usage import added, known_sum
from fhbuild.records.benchmark import PriceTable
from fhbuild.records.ledger import Usage
from fhbuild.records.results import ScoredTrial
from fhbuild.records.transcript import Block, Step
from fhbuild.records.values import Json, moment, storable, table

_IMAGE_TYPE = re.compile(r"data:(image/(?:jpeg|png|gif|webp))[;,]")


def atif_document(trial: ScoredTrial, harness: str, version: str | None, prices: PriceTable) -> Json | None:
    """None unless the gateway kept a transcript. Other conversations are embedded, and the totals are the ledger's."""
    transcript = read_transcript(trial) if trial.result.usage_source != "atif" else None
    if transcript is None or transcript.source != "gateway":
        return None
    writer = _Writer({"name": harness, "version": version or "unknown"}, trial, prices)
    by_thread = groupby(sorted(transcript.steps, key=lambda step: step.thread), key=lambda step: step.thread)
    main, *others = [list(steps) for _, steps in by_thread] or [[]]
    document = writer.trajectory(main, (call.usage for call in trial.calls))
    document["steps"] = document["steps"] or [{"step_id": 1, "source": "user", "message": transcript.instruction or ""}]
    if others:
        document["subagent_trajectories"] = [writer.trajectory(each, (step.usage for step in each)) for each in others]
    notes = ["Recorded at the gateway. final_metrics covers every call, those of embedded trajectories too."]
    if transcript.is_partial:
        notes.append("The transcript ends early, so later calls have no step.")
    return document | {"notes": " ".join(notes)}


def _known(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value not in (None, [], {})}


class _Writer:
    def __init__(self, agent: Json, trial: ScoredTrial, prices: PriceTable) -> None:
        self._agent, self._result, self._prices = agent, trial.result, prices
        self._rates = prices.rates_for(trial.result.model)

    def trajectory(self, steps: Sequence[Step], usages: Iterable[Usage | None]) -> Json:
        written = [{"step_id": number, **step} for number, step in enumerate(self._steps(steps), 1)]
        known = [usage for usage in usages if usage]
        totals, tools = added(known), steps[0].tools if steps else ()
        agent = {"model_name": self._result.model, "tool_definitions": [json.loads(tool.definition) for tool in tools]}
        metrics = {
            "total_prompt_tokens": totals.input_tokens,
            "total_completion_tokens": totals.output_tokens,
            "total_cached_tokens": totals.cached_tokens,
            "total_cost_usd": known_sum(map(self._cost, known)),
            "total_steps": len(written) or 1,
            "extra": _known({"total_cache_write_tokens": totals.cache_write_tokens}),
        }
        return {
            "schema_version": "ATIF-v1.8",
            "session_id": self._result.runtime,
            "trajectory_id": f"{self._result.runtime}-{steps[0].thread if steps else 0}",
            "agent": self._agent | _known(agent),
            "steps": written,
            "final_metrics": _known(metrics),
            "extra": {"purpose": steps[0].purpose if steps else "main", "rehearsal": self._result.rehearsal},
        }

    def _cost(self, usage: Usage) -> float | None:
        return self._prices.cost(usage, self._rates) if self._rates else None

    def _steps(self, steps: Sequence[Step]) -> Iterator[Json]:
        """The system prompt comes once: one that changes on every call would make the file the sum of its requests."""
        if steps and steps[0].system:
            yield {"source": "system", "message": steps[0].system}
        for step in steps:
            if step.is_compacted:
                marks = {"context_management": {"type": "compaction", "boundary": "replace"}}
                yield {"source": "system", "message": "The history was compacted.", "extra": marks}
            for message in step.told:
                yield {"source": "system" if message.role == "system" else "user", "message": _content(message.blocks)}
            if step.is_answered or step.reply:
                yield self._turn(step)

    def _turn(self, step: Step) -> Json:
        calls, results = [], []
        for index, (call, result) in enumerate(step.actions):
            call_id = call.call_id or f"call-{step.call}-{index}"
            calls.append({"tool_call_id": call_id, "function_name": call.tool or "", "arguments": _arguments(call)})
            if result:
                extra = {"is_error": True} if result.is_error else None
                results.append(_known({"source_call_id": call_id, "content": _content([result]), "extra": extra}))
        usage = step.usage or Usage()
        shares = {"cache_creation_input_tokens": usage.cache_write_tokens, "reasoning_tokens": usage.reasoning_tokens}
        metrics = {
            "prompt_tokens": usage.input_tokens,
            "completion_tokens": usage.output_tokens,
            "cached_tokens": usage.cached_tokens,
            "cost_usd": self._cost(usage),
            "extra": _known(shares),
        }
        about = {"call": step.call, "purpose": step.purpose, "stop_reason": step.stop, "error": step.error}
        return _known(
            {
                "timestamp": step.started_at if moment(step.started_at) else None,
                "source": "agent",
                "model_name": self._result.model,
                "message": _content([block for block in step.reply if block.kind not in ("reasoning", "tool_call")]),
                "reasoning_content": "\n".join(each.text for each in step.reply if each.kind == "reasoning") or None,
                "tool_calls": calls,
                "observation": _known({"results": results}),
                "metrics": _known(metrics),
                "llm_call_count": 1,
                "extra": _known(about),
            }
        )


def _arguments(call: Block) -> Json:
    """ATIF wants an object, which a free-form tool's input or a call that was cut short is not."""
    with suppress(ValueError, RecursionError):
        if isinstance(parsed := json.loads(call.text or "{}"), dict):
            return table(storable(parsed, depth=64))
    return {"input": call.text}


def _content(blocks: Sequence[Block]) -> str | list[Json]:
    said = "\n".join(block.text for block in blocks if block.text)
    images = [
        {"type": "image", "source": {"media_type": found[1] if found else "image/png", "path": url}}
        for block in blocks
        for url in block.images
        for found in [_IMAGE_TYPE.match(url)]
    ]
    return [{"type": "text", "text": said}, *images] if images else said
