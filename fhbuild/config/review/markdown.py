"""A review as Markdown. All that a configuration says is in code spans, and none is in a table."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from fhbuild.compare.conditions import shown
from fhbuild.config.review.impact import Impact
from fhbuild.config.review.revision import GroupChoice, Resolved
from fhbuild.formatting import dollars, plural, printable
from fhbuild.records.diff import Change
from fhbuild.records.identity import variant_id
from fhbuild.schedule.estimate import Estimate

MAX_FIELDS = 40
_CONTEXT = 30


def _code(value: object) -> str:
    text = printable(str(value))
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text or ' '}`"


def _field(change: Change) -> str:
    before, after = change.before, change.after
    if (
        isinstance(before, list)
        and isinstance(after, list)
        and not all(isinstance(each, str) for each in before + after)
    ):
        before, after = json.dumps(before, ensure_ascii=False), json.dumps(after, ensure_ascii=False)
    if isinstance(before, list) and isinstance(after, list):
        sides = (("removed", before, after), ("added", after, before))
        parts = [f"{word} {_code(shown(own, other))}" for word, own, other in sides if set(own) - set(other)]
        return f"{_code(change.key)}: {', '.join(parts) or 'reordered'}"
    if isinstance(before, str) and isinstance(after, str) and (shown(before), shown(after)) != (before, after):
        # Both are cut short, so start near the first difference.
        differing = (index for index, (old, new) in enumerate(zip_longest(before, after)) if old != new)
        start = max(0, next(differing) - _CONTEXT)
        before, after = (f"…{text[start:]}" if start else text for text in (before, after))
    return f"{_code(change.key)}: {_code(shown(before))} → {_code(shown(after))}"


def _cost(estimate: Estimate, is_rehearsal: bool) -> str:
    if is_rehearsal:
        return "free (Rehearsal, no model)"
    if (usd := estimate.usd) is None:
        return "cost unknown, with no earlier run to go by"
    unknown = f", and {plural(estimate.unknown_trials, 'trial')} of unknown cost" if estimate.unknown_trials else ""
    return f"about {dollars(usd.expected)} ({dollars(usd.low)} to {dollars(usd.high)}){unknown}"


def _items(heading: str, items: Sequence[str]) -> Iterator[str]:
    if items:
        yield f"- {heading}"
        yield from (f"  - {item}" for item in items[:MAX_FIELDS])
    if len(items) > MAX_FIELDS:
        yield f"  - and {len(items) - MAX_FIELDS} more"


def _impact(impact: Impact, earlier: GroupChoice | None) -> Iterator[str]:
    yield f"\n### {_code(impact.subject)}\n"
    yield f"- Variant id: `{impact.old_id}` → `{impact.new_id}`"
    if earlier:
        yield f"- Resolved fields: as for {_code(earlier)}"
    else:
        yield from _items("Resolved fields:", list(map(_field, impact.fields)))
    yield from _items("Harness dimensions:", list(map(_code, impact.dimensions)))
    yield from _items("Comparability lost:", list(map(_code, impact.comparability_lost)))
    yield f"- Trials invalidated: {impact.invalidated} of {impact.planned}"
    if impact.to_run:
        yield f"- To run: {plural(impact.to_run, 'trial')}, {_cost(impact.rerun, impact.is_rehearsal)}"
    losses = [
        f"{_code(run.name)}: {plural(run.trials, 'valid trial')}, {_cost(run.rerun, run.is_rehearsal)} to rerun"
        + ("; **it was comparable**" if run.was_comparable else "")
        for run in impact.stored
    ]
    yield from _items("Stored runs that would not be reused:", losses)


def _section(heading: str, items: Sequence[str]) -> list[str]:
    return [f"\n### {heading}\n", *(f"- {item}" for item in items)] if items else []


def _problems(problems: dict[GroupChoice, str]) -> list[str]:
    """One fault in a shared file is met by every subject."""
    met_by: dict[str, list[GroupChoice]] = {}
    for subject, problem in problems.items():
        met_by.setdefault(problem, []).append(subject)
    return [
        f"{_code(first)}{f' and {len(others)} more' if others else ''}: {_code(problem)}"
        for problem, (first, *others) in met_by.items()
    ]


def _arrivals_and_departures(before: Resolved, after: Resolved) -> list[str]:
    def only_in(own: Resolved, other: Resolved) -> list[str]:
        there = {(subject.group, subject.choice) for subject in (*other.manifests, *other.problems)}
        subjects = (subject for subject in own.manifests if (subject.group, subject.choice) not in there)
        return [f"{_code(subject)}: `{variant_id(own.manifests[subject])}`" for subject in subjects]

    mended = {subject: problem for subject, problem in before.problems.items() if subject not in after.problems}
    return [
        *_section("Added", only_in(after, before)),
        *_section("Removed", only_in(before, after)),
        *_section("Not compared, as it did not resolve at the base", _problems(mended)),
    ]


def render(base: str | None, before: Resolved | None, after: Resolved, impacts: Sequence[Impact]) -> str:
    lines = [
        f"## Configuration review{f' against {_code(base)}' if before else ''}\n",
        f"{len(after.manifests)} valid, {len(after.problems)} invalid{f', {len(impacts)} changed' if before else ''}.",
        *_section("Invalid", _problems(after.problems)),
        *(_arrivals_and_departures(before, after) if before else ()),
    ]
    first_with: dict[str, GroupChoice] = {}
    for impact in impacts:
        lines += _impact(impact, first_with.get(repr(impact.fields)))
        first_with.setdefault(repr(impact.fields), impact.subject)
    return "\n".join(lines)
