"""A comparison in the terminal, as lines or as JSON."""

from collections.abc import Iterator, Mapping, Sequence

from fhbuild.formatting import joined, plural
from fhbuild.records.comparison import REHEARSAL, Comparison, SideSummary, TaskChange, Verdict
from fhbuild.records.convert import unstructure
from fhbuild.records.values import Json
from fhbuild.records.variant import Variant
from fhbuild.report.variant_names import changed_settings

MAX_TASK_LINES = 12
_TESTS = {"mcnemar": "Exact McNemar test", "sign_flip": "Sign-flip test of per-task means"}
_NOT_COMPARABLE = "not comparable with the published results"


def comparison_document(variant: Variant, comparison: Comparison | None, verdict: Verdict) -> Json:
    is_rehearsal = variant.manifest.provider.is_rehearsal if variant.manifest else None
    rehearsal = comparison.candidate.rehearsal if comparison else is_rehearsal
    document = {"variant_id": variant.id, "rehearsal": rehearsal, "verdict": verdict.text, **unstructure(verdict)}
    if verdict.p_value is None:
        document |= {"wins": None, "losses": None}
    if comparison is None:
        return document
    rest = {key: value for key, value in unstructure(comparison).items() if key not in ("verdict", "comparability")}
    standing = {"match": comparison.comparability.label, **unstructure(comparison.comparability)}
    return {**document, **standing, **rest, "cost": _cost_document(comparison, verdict)}


def _cost_document(comparison: Comparison, verdict: Verdict) -> Json | None:
    if comparison.cost is None:
        return None
    per_pass = unstructure(comparison.cost)
    per_pass |= {"per_pass_ratio": per_pass.pop("ratio"), "per_pass_interval": per_pass.pop("ratio_interval")}
    return {"verdict": None, "ratio": None, **(unstructure(verdict.cost) or {}), **per_pass}


def _side(side: SideSummary, names: Mapping[str, str]) -> str:
    interval = side.pass_rate_interval
    facts = joined(
        f"{side.passes}/{side.valid} passed",
        interval and f"95% {interval.low:.0%} to {interval.high:.0%}",
        REHEARSAL if side.rehearsal else None,
    )
    name = joined(side.label, names.get(side.variant_id or ""))
    return f"{name} ({side.variant_id}): {facts}" if side.variant_id else f"{name}: {facts}"


def _tasks(word: str, loser: str, changes: Sequence[TaskChange]) -> Iterator[str]:
    """A task that went from always passing to never, or back, is always named."""
    ordered = sorted(changes, key=lambda change: (not change.is_total, not change.denied_calls))
    named = ordered[: max(MAX_TASK_LINES, sum(change.is_total for change in changes))]
    for change in named:
        line = f"  {word} {change.id}"
        if change.attempts > 1:
            line += f" ({change.control_passes}/{change.attempts} → {change.candidate_passes}/{change.attempts})"
        if change.denied_calls:
            calls = (f"{call.name} {call.arguments[:100]}".strip() for call in change.denied_calls[:3])
            line += f": {loser} denied {'; '.join(calls)}"
        yield line
    if len(changes) > len(named):
        yield f"  and {len(changes) - len(named)} more"


def _standing(comparison: Comparison) -> Iterator[str]:
    comparability = comparison.comparability
    if comparability.comparable:
        yield "  Matched: comparable with the published results"
    elif comparability.same_conditions:
        yield f"  Unmatched: same conditions, but {_NOT_COMPARABLE}"
    elif not comparison.has_published_control and comparability.differences:
        differing = (f"{each.key} ({each.control} → {each.candidate})" for each in comparability.differences)
        yield f"  Unmatched: the conditions differ in {', '.join(differing)}; {_NOT_COMPARABLE}"
    else:
        yield f"  Unmatched: {_NOT_COMPARABLE}"
    if not comparison.has_published_control:
        return
    if check := comparability.sanity_check:
        yield (
            f"    Sanity check, not proof of equivalence: the control passed {check.control_passes}, "
            f"{check.published} as published {check.published_passes}."
        )
    if comparability.claim:
        yield "    The run calls itself comparable, which ranks nothing."
    yield from (f"    {deviation}" for deviation in comparability.deviations)


def comparison_lines(
    variant: Variant, comparison: Comparison, verdict: Verdict, names: Mapping[str, str], *, is_partial: bool
) -> Iterator[str]:
    """`names` has what sets each variant apart, by its id."""
    yield joined(_side(comparison.candidate, names), "Partial" if is_partial else None)
    yield f"  against {_side(comparison.control, names)}"
    yield f"  {verdict.text}"
    if verdict.test:
        tasks = f"{plural(verdict.paired_tasks, 'task')}, {verdict.excluded_tasks} excluded"
        yield f"    Does it pass more on tasks in general? {_TESTS[verdict.test]} on {tasks}"
    if verdict.gate and ("regression" in variant.settings.fail_on or verdict.test == "sign_flip"):
        yield f"  On these tasks: {verdict.gate.text}"
        yield "    Did these very tasks get worse? Exact test stratified by task, which fail_on=regression uses"
    if verdict.cost:
        yield f"  Cost: {verdict.cost.text}"
        yield f"    Does a task cost less in general? Sign-flip test of log costs · {verdict.cost.basis}"
    elif comparison.cost:
        yield "  Cost: no verdict, as no task has a whole cost on both sides"
    if comparison.cost:
        yield f"    {comparison.cost.text}"
    yield from (f"  Harness: {change}" for change in comparison.harness_changes)
    if variant.manifest and variant.control and variant.control.manifest:
        for key, before, after in changed_settings(variant.control.manifest, variant.manifest):
            yield f"  Changed {key}: {before} → {after}"
    yield from _tasks("Lost", "the harness", comparison.lost)
    yield from _tasks("Won", "the control", comparison.won)
    yield from _standing(comparison)
