"""The closing lines of a command."""

import json
from collections import Counter
from typing import Any

from fhbuild.build.session import Session
from fhbuild.errors import FhbuildError
from fhbuild.formatting import dollars, joined, plural, shown
from fhbuild.records.variant import Variant
from fhbuild.report.variant_names import details_of
from fhbuild.store.scores import audit_lines

MAX_VARIANTS = 12
MAX_FLAGS = 8


def _score(variant: Variant, candidate: dict[str, Any], detail: str) -> str:
    facts = [f"{candidate['successful']}/{candidate['completed']} passed"]
    if gap := candidate["expected"] - candidate["completed"]:
        facts.append(f"{gap} invalid or missing")
    cost = candidate["display_cost_per_pass"]
    if cost is not None:
        facts.append(f"{dollars(cost)} per pass")
    if variant.manifest and variant.manifest.provider.is_rehearsal:
        facts.append("Rehearsal, no model")
    return f"{joined(candidate['label'], detail)} ({variant.id}): {' · '.join(facts)}"


def summarize(session: Session, *, with_report: bool) -> None:
    say = session.display.say
    listed = session.variants[:MAX_VARIANTS]
    candidates = {variant: json.loads((variant.folder / "candidate.json").read_bytes()) for variant in listed}
    details = details_of({each: each.manifest for each in listed}, lambda each: candidates[each]["label"])
    for variant, candidate in candidates.items():
        say(_score(variant, candidate, details.get(variant, "")))
        say(f"  {shown(variant.folder / ('report/index.html' if with_report else 'candidate.json'))}")
        for line in audit_lines(variant.folder, MAX_FLAGS):
            say(f"  {line}")
    if len(session.variants) > MAX_VARIANTS:
        say(f"and {plural(len(session.variants) - MAX_VARIANTS, 'more variant')}")
    if with_report and len(session.variants) > 1:
        say(f"Overview: {shown(session.settings.out / 'overview' / 'index.html')}")


def conclude(session: Session) -> None:
    """Raises if any trial is left without a valid try."""
    planned = sum(map(len, session.agenda.states.values()))
    left, ran = session.scheduler.unsettled(), len(session.scheduler.ran)
    if planned:
        reused = planned - len(left) - len({trial.key for trial in session.scheduler.settled} & session.scheduler.ran)
        spent = f", {dollars(session.scheduler.budget.spent_usd)} spent" if session.scheduler.budget.spent_usd else ""
        session.display.say(f"{plural(ran, 'trial')} run, {reused} reused{spent}")
    if left:
        counts = Counter("invalid" if trial.folder.is_dir() else "missing" for trial in left)
        facts = " and ".join(f"{count} {state}" for state, count in counts.items())
        first = next((trial for trial in left if trial.folder.is_dir()), None)
        cause = "; ".join(session.scheduler.stop_rules.reasons) or (
            f"see {shown(first.folder / 'trial.json')}" if first else ""
        )
        raise FhbuildError(f"of {plural(planned, 'trial')}, {facts}: {cause}; the same command runs only those")
