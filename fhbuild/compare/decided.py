"""Whether the trials that are left could still change a verdict.

Each test's one-sided p-value only falls as the candidate does better on a task. So if the best and the worst that can
still happen give one outcome, everything between them does.
"""

import math
from collections.abc import Mapping
from fractions import Fraction

from fhbuild.compare import statistics
from fhbuild.compare.verdicts import outcome_of
from fhbuild.records.comparison import Outcome

Passes = Mapping[str, Mapping[int, bool | None]]
"""By task and attempt. None is still to run, and may yet pass, fail or stay invalid."""


def _filled(attempts: Mapping[int, bool | None], unknown: bool) -> dict[int, bool]:
    return {attempt: unknown if passed is None else passed for attempt, passed in attempts.items()}


def _extreme_lead(ours: Mapping[int, bool | None], theirs: Mapping[int, bool | None], *, is_best: bool) -> Fraction:
    """The highest or lowest that a task's difference of means can come to. An invalid try drops its pair."""
    own, other = _filled(ours, is_best), _filled(theirs, not is_best)
    leads = {attempt: own[attempt] - other[attempt] for attempt in own.keys() & other.keys()}
    known = [leads.pop(each) for each in list(leads) if ours[each] is not None and theirs[each] is not None]
    open_leads = sorted(leads.values(), reverse=is_best)
    options = ([*known, *open_leads[:count]] for count in range(len(open_leads) + 1))
    return (max if is_best else min)(Fraction(sum(each), len(each) or 1) for each in options)


def _extreme_verdict(candidate: Passes, control: Passes, *, is_best: bool) -> Outcome:
    leads = [_extreme_lead(ours, control.get(task, {}), is_best=is_best) for task, ours in candidate.items()]
    scale = math.lcm(*(lead.denominator for lead in leads))
    return outcome_of(statistics.sign_flip([int(lead * scale) for lead in leads]), is_worse=sum(leads) < 0)


def _extreme_gate_fails(candidate: Passes, control: Passes, *, is_best: bool) -> bool:
    sides = ((_filled(ours, is_best), _filled(control.get(task, {}), not is_best)) for task, ours in candidate.items())
    strata = ((sum(own.values()), len(own), sum(other.values()), len(other)) for own, other in sides)
    p_value, is_worse = statistics.stratified(strata)
    return outcome_of(p_value, is_worse=is_worse) == "worse"


def is_verdict_decided(candidate: Passes, control: Passes) -> bool:
    return _extreme_verdict(candidate, control, is_best=True) == _extreme_verdict(candidate, control, is_best=False)


def is_gate_decided(candidate: Passes, control: Passes) -> bool:
    best, worst = (_extreme_gate_fails(candidate, control, is_best=is_best) for is_best in (True, False))
    return best == worst
