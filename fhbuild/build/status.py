"""`status`: where each variant stands. It changes nothing."""

from collections import Counter

from attrs import frozen

from fhbuild.build.session import Invocation, Session
from fhbuild.errors import FhbuildError
from fhbuild.formatting import dollars, plural, printable, shown
from fhbuild.records.convert import json_line
from fhbuild.records.tries import Progress
from fhbuild.records.variant import Variant
from fhbuild.schedule.pending import Pending, all_pending, poll
from fhbuild.store.tries import read_try


@frozen(kw_only=True)
class LiveTry:
    name: str
    cell: str
    runtime: str
    state: str
    """running; retained (ended, or out of reach, and not yet collected); or unstarted."""
    progress: Progress | None


@frozen(kw_only=True)
class Status:
    variant_id: str
    folder: str
    trials_done: int
    trials_running: int
    trials_retained: int
    trials_invalid: int
    trials_missing: int
    spent_usd: float | None
    """At the price table, over all tries in the folder and all that are live. A rehearsal spends nothing."""
    is_spend_exact: bool
    """False if some call had no usage: a filed try then gives a lower bound, and a live one an estimate."""
    live_runtimes: tuple[LiveTry, ...]


def live_try(session: Session, pending: Pending) -> LiveTry:
    kind = pending.spec.manifest.runtime.kind
    try:
        seen = poll(pending, session.runtimes.get(kind, pending.ray_address))
    except FhbuildError:
        seen = None
    state = seen.state if seen and seen.state in ("running", "unstarted") else "retained"
    progress = seen.progress if seen else None
    return LiveTry(name=pending.spec.record.name, cell=pending.cell, runtime=kind, state=state, progress=progress)


def _spent(variant: Variant, live: list[LiveTry]) -> tuple[float | None, bool]:
    """The dollars, and whether they are exact."""
    from fhbuild.scoring.trial import score_trial

    if variant.manifest is None:
        return None, False
    if variant.manifest.provider.is_rehearsal:
        return 0.0, True
    patterns = ("trials/*", "attempts/*/*", "preflight/*", "preflight/attempts/*/*")
    folders = [path.parent for pattern in patterns for path in variant.folder.glob(f"{pattern}/ledger.jsonl")]
    # A regrade carries the cost of a try that another variant paid for.
    folders = [folder for folder in folders if not ((record := read_try(folder)) and record.source_try)]
    if variant.benchmark.prices.rates_for(variant.manifest.provider.model) is None and (folders or live):
        return None, False
    filed = [score_trial(folder, variant.benchmark) for folder in folders]
    running = [each.progress for each in live if each.progress]
    usd = sum(result.observed_cost_usd or 0.0 for result in filed) + sum(progress.usd for progress in running)
    is_exact = all(result.requests == result.usage_calls for result in filed if result.requests)
    return usd, is_exact and not any(progress.is_estimate for progress in running)


def statuses(session: Session) -> tuple[list[Status], list[LiveTry]]:
    """Each variant's status, and the workspace's live tries that belong to none of them."""
    others = {each.spec.record.trial_key: live_try(session, each) for each in all_pending(session.state)}
    everything, found = dict(others), []
    for variant, states in session.agenda.states.items():
        keys = [trial.key for trial, state in states.items() if state == "pending" and trial.key in everything]
        live = [everything[key] for key in keys]
        others = {key: each for key, each in others.items() if key not in keys}
        counts = Counter([*states.values(), *(each.state for each in live)])
        spent_usd, is_exact = _spent(variant, live)
        found.append(
            Status(
                variant_id=variant.id,
                folder=shown(variant.folder),
                trials_done=counts["done"] + counts["shared"],
                trials_running=counts["running"],
                trials_retained=counts["retained"],
                trials_invalid=counts["invalid"],
                trials_missing=counts["missing"] + counts["unstarted"],
                spent_usd=spent_usd,
                is_spend_exact=is_exact,
                live_runtimes=tuple(live),
            )
        )
    return found, list(others.values())


def _print_live(each: LiveTry) -> None:
    progress = each.progress if each.state == "running" else None
    facts = f"  {progress.phase}  {plural(progress.turns, 'turn')}  {dollars(progress.usd)}" if progress else ""
    print(printable(f"  {each.cell}  {each.state} on {each.runtime} as {each.name}{facts}"))


def status(invocation: Invocation) -> None:
    session = invocation.session
    found, others = statuses(session)
    for each in found:
        if session.settings.format == "json":
            print(json_line(each))
            continue
        spent = "spend unknown" if each.spent_usd is None else f"{dollars(each.spent_usd)} spent"
        if each.spent_usd is not None and not each.is_spend_exact:
            spent += (
                " by estimate, as some calls had no usage"
                if each.live_runtimes
                else " at least, as some calls had no usage"
            )
        print(
            f"{each.folder}: {each.trials_done} done, {each.trials_running} running, {each.trials_retained} retained, "
            f"{each.trials_invalid} invalid, {each.trials_missing} not run; {spent}"
        )
        for live in each.live_runtimes:
            _print_live(live)
    if others and session.settings.format == "text":
        print("Also live in this workspace:")
        for live in others:
            _print_live(live)
