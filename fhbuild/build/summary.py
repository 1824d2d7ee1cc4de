"""The closing lines of a command."""

import json
from collections import Counter
from collections.abc import Sequence

from fhbuild.build.session import Session
from fhbuild.errors import FhbuildError
from fhbuild.formatting import dollars, joined, needing_docker, plural, shown
from fhbuild.records.identity import checkpoint_key
from fhbuild.report.history import Score
from fhbuild.store.scores import audit_lines

MAX_VARIANTS = 12
MAX_FLAGS = 8


def _summarize(session: Session, *, with_report: bool) -> None:
    say = session.display.say
    listed = session.variants[:MAX_VARIANTS]
    candidates = {variant: json.loads((variant.folder / "candidate.json").read_bytes()) for variant in listed}
    for variant, candidate in candidates.items():
        say(
            f"{joined(candidate['label'], session.steps.detail_of(variant))} ({variant.id}): {Score.of(candidate).text}"
        )
        say(f"  {shown(variant.folder / ('report/index.html' if with_report else 'candidate.json'))}")
        for line in audit_lines(variant.folder, MAX_FLAGS):
            say(f"  {line}")
    if len(session.variants) > MAX_VARIANTS:
        say(f"and {plural(len(session.variants) - MAX_VARIANTS, 'more variant')}")
    if with_report and len(session.variants) > 1:
        say(f"Overview: {shown(session.settings.out / 'overview' / 'index.html')}")


def closing_lines(session: Session, stages: Sequence[str]) -> None:
    """Of the stages that were asked for and have ended."""
    if "checkpoint" in stages:
        for key in {checkpoint_key(variant.manifest): None for variant in session.variants if variant.manifest}:
            session.display.say(f"checkpoint {key}: ready")
    if "normalize" in stages or "report" in stages:
        _summarize(session, with_report="report" in stages)
    has_trials_to_tell = session.agenda.outstanding or set(stages) - {"checkpoint", "preflight", "compare"}
    if has_trials_to_tell and set(stages) - {"checkpoint", "preflight"}:
        conclude(session)


def conclude(session: Session) -> None:
    """Raises if any trial is left without a valid try."""
    planned = sum(map(len, session.agenda.states.values()))
    left, ran = session.scheduler.unsettled(), len(session.scheduler.ran)
    if planned:
        reused = planned - len(left) - len({trial.key for trial in session.scheduler.settled} & session.scheduler.ran)
        budget = session.scheduler.budget
        spent = f", {dollars(budget.spent_usd)} spent" if budget.spent_usd else ""
        if budget.is_estimate:
            spent += " by estimate, as some calls had no usage and count as reserved"
        regraded = len(session.scheduler.regraded)
        also = f"{regraded} regraded, " if regraded else ""
        session.display.say(f"{plural(ran - regraded, 'trial')} run, {also}{reused} reused{spent}")
    if left and session.scheduler.is_decided:
        session.display.say(
            f"Partial: decided with {plural(len(left), 'trial')} left; without until= the same command runs them"
        )
    elif left:
        counts = Counter("invalid" if trial.folder.is_dir() else "missing" for trial in left)
        facts = " and ".join(f"{count} {state}" for state, count in counts.items())
        scheduler, agenda = session.scheduler, session.agenda
        if len(left) == len(agenda.refused):
            raise FhbuildError(f"of {plural(planned, 'trial')}, {facts}: {needing_docker(agenda.refused_tasks())}")
        causes = (
            f"{each.task.id}: {scheduler.causes[each]} (see {shown(each.folder)})"
            for each in left
            if each in scheduler.causes
        )
        cause = "; ".join(scheduler.stop_rules.reasons) or next(causes, "none was started")
        raise FhbuildError(f"of {plural(planned, 'trial')}, {facts}: {cause}; the same command runs only those")
