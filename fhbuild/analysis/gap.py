"""Two variants side by side: what their difference in cost is made of, and where two transcripts part."""

from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean

from fhbuild.analysis.run import summed
from fhbuild.records.analysis import TOOL_SOURCE, CostGap, Parting, RunAnalysis, SourceGap, TrialAnalysis
from fhbuild.records.transcript import Step, Transcript, shared_length

_SHELLS = {"bash", "shell", "exec_command", "shell_command", "local_shell", "run_shell_command", "execute_bash"}


def cost_gap(candidate: RunAnalysis, control: RunAnalysis) -> CostGap | None:
    """None unless both sides have a transcript, and some task has a whole cost on both."""
    ours, theirs = _priced(candidate), _priced(control)
    tasks = sorted(ours.keys() & theirs.keys())
    if not (tasks and candidate.transcripts and control.transcripts):
        return None
    (mine, my_loss), (other, other_loss) = (_means([side[task] for task in tasks]) for side in (ours, theirs))
    alike = defaultdict(list)
    for source in mine | other:
        alike[_kind_of(source)].append(source)
    gaps = (
        SourceGap(
            source=" / ".join([sources[0], *(each.removeprefix(TOOL_SOURCE) for each in sources[1:])]),
            candidate_usd=sum(mine.get(source, 0) for source in sources),
            control_usd=sum(other.get(source, 0) for source in sources),
        )
        for sources in alike.values()
    )
    return CostGap(
        tasks=len(tasks),
        candidate_usd=sum(mine.values()),
        control_usd=sum(other.values()),
        sources=tuple(sorted(gaps, key=lambda gap: -abs(gap.usd))),
        candidate_lost_usd=my_loss,
        control_lost_usd=other_loss,
    )


def _kind_of(source: str) -> str:
    """Two harnesses' names for one tool would show as two large gaps that cancel."""
    return "shell" if source.lower().removeprefix(TOOL_SOURCE) in _SHELLS else source.lower()


def _valid(run: RunAnalysis) -> dict[str, list[TrialAnalysis]]:
    by_task = defaultdict(list)
    for trial in run.trials.values():
        if trial.is_valid:
            by_task[trial.task].append(trial)
    return by_task


def _priced(run: RunAnalysis) -> dict[str, list[TrialAnalysis]]:
    def is_whole(trial: TrialAnalysis) -> bool:
        return trial.spend.usd is not None and not trial.spend.is_lower_bound

    return {task: whole for task, trials in _valid(run).items() if (whole := list(filter(is_whole, trials)))}


def _means(tasks: Iterable[list[TrialAnalysis]]) -> tuple[dict[str, float], float | None]:
    """Dollars by source, and those lost to the cache, with each task's attempts counting as one."""
    weighted = [(trial, 1 / len(attempts)) for attempts in tasks for trial in attempts]
    splits = ({source: usd * weight for source, usd in trial.spend.by_source.items()} for trial, weight in weighted)
    losses = [(each.lost_usd, weight) for trial, weight in weighted for each in trial.cache_breaks]
    known = [usd * weight for usd, weight in losses if usd is not None]
    is_whole = len(known) == len(losses) and all(trial.has_transcript for trial, _ in weighted)
    return summed(splits), sum(known) if is_whole else None


def lost_trials(candidate: RunAnalysis, control: RunAnalysis) -> list[tuple[TrialAnalysis, TrialAnalysis]]:
    """For each task that the candidate passed less often: its first failure, and the control's first pass."""
    ours, theirs = _valid(candidate), _valid(control)
    return [
        (next(each for each in mine if not each.has_passed), next(each for each in theirs[task] if each.has_passed))
        for task, mine in ours.items()
        if task in theirs and fmean(each.has_passed for each in mine) < fmean(each.has_passed for each in theirs[task])
    ]


def parting(candidate: Transcript, control: Transcript) -> Parting:
    """Steps are the same if they make the same tool calls and get the same results, whatever is said beside them."""
    ours, theirs = _main_steps(candidate), _main_steps(control)
    shared = shared_length(*([_deed(step) for step in steps] for steps in (ours, theirs)))
    ours_next, theirs_next = (steps[shared].call if shared < len(steps) else None for steps in (ours, theirs))
    return Parting(shared=shared, candidate_call=ours_next, control_call=theirs_next)


def _main_steps(transcript: Transcript) -> list[Step]:
    return [step for step in transcript.steps if step.purpose == "main" and step.is_answered]


def _deed(step: Step) -> tuple[str, list[str | None]]:
    return step.action, [result.outcome if result else None for result in step.results]
