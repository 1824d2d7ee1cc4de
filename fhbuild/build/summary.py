"""The closing lines of a command."""

import json
from collections import Counter
from typing import Any

from fhbuild.build.session import Session
from fhbuild.build.variant import Variant
from fhbuild.build.words import shown
from fhbuild.errors import FhbuildError
from fhbuild.evidence.stored import audit_lines
from fhbuild.report.twins import details_of
from fhbuild.report.words import dollars, joined, plural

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
    """Raises if any cell is left without a valid try."""
    planned = sum(map(len, session.states.values()))
    left, ran = session.unsettled(), len(session.display.finished)
    if planned:
        reused = planned - len(left) - len({cell.key for cell in session.settled} & session.display.finished)
        spent = f", {dollars(session.purse.spent_usd)} spent" if session.purse.spent_usd else ""
        session.display.say(f"{plural(ran, 'trial')} run, {reused} reused{spent}")
    if left:
        counts = Counter("invalid" if cell.folder.is_dir() else "missing" for cell in left)
        facts = " and ".join(f"{count} {state}" for state, count in counts.items())
        first = next((cell for cell in left if cell.folder.is_dir()), None)
        cause = "; ".join(session.halts.reasons) or (f"see {shown(first.folder / 'trial.json')}" if first else "")
        raise FhbuildError(f"of {plural(planned, 'trial')}, {facts}: {cause}; the same command runs only those")
