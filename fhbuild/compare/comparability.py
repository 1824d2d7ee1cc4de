"""The benchmark's reproducibility rules, judged from the evidence of a run and its control."""

from collections.abc import Callable, Iterator, Sequence

from attrs import frozen

from fhbuild.compare.conditions import RESOURCES, Conditions, differences, recorded
from fhbuild.compare.sides import Side
from fhbuild.records.benchmark import Benchmark
from fhbuild.records.comparison import Comparability, Difference, Rule, RuleState, SanityCheck
from fhbuild.records.manifest import Manifest
from fhbuild.records.results import Baseline

PASS_MARGIN = 2
Findings = Iterator[tuple[RuleState, str]]


@frozen
class _JudgedRun:
    """A side, as a rule sees it. Each finding continues a sentence that begins with the role."""

    role: str
    side: Side
    conditions: Conditions
    benchmark: Benchmark

    def needs(self, noun: str, *keys: str) -> Findings:
        if not all(key in self.conditions for key in keys):
            yield "unknown", f"does not record {noun}"

    def needs_our_records(self) -> Findings:
        if self.side.manifest is None:
            yield "unknown", "has no record that shows it"

    def model(self) -> Findings:
        models = {self.side.model, *(trial.result.model for trial in self.side.trials(self.side.all_cells))}
        if self.side.rehearsal:
            yield "broken", "is a rehearsal, with no model"
        elif wrong := sorted(model for model in models if model and not self.benchmark.holds_model(model)):
            yield "broken", f"used {', '.join(wrong)}, not {self.benchmark.model}"
        yield from self.needs("its provider", "provider.name", "provider.model")

    def prices(self) -> Findings:
        table = self.benchmark.prices.version
        if self.side.run and self.benchmark.prices_overridden:
            yield "broken", f"is priced by an override, {table}"
        elif self.side.kind == "fd-evals" or any(cell.cost_basis not in (None, table) for cell in self.side.all_cells):
            yield "unknown", "has costs that do not come from the table"

    def resources(self) -> Findings:
        machines = self.conditions.get("hardware", ())
        if len(machines) > 1:
            yield "broken", f"ran on {len(machines)} kinds of machine"
        elif not machines:
            yield from self.needs("its CPUs, memory and disk", *RESOURCES)

    def cold_start(self) -> Findings:
        yield from self.needs_our_records()
        if self.side.manifest and warms_up_on_formal_tasks(self.side.manifest):
            yield "broken", "warms up on the corpus that it is scored on (runtime.warmup)"

    def validity(self) -> Findings:
        if self.side.run is None:
            yield "unknown", "has outcomes without their evidence"
        elif unchecked := sum(cell.unchecked for cell in self.side.all_cells):
            yield "unknown", f"has no raw evidence for {unchecked} of its outcomes"

    def one_checkpoint(self) -> Findings:
        count = len(self.side.run.candidate.run.checkpoints) if self.side.run else 0
        if count > 1:
            yield "broken", f"used {count} checkpoints"
        elif not count:
            yield "unknown", "does not record a shared checkpoint"

    def topology(self) -> Findings:
        return self.needs("its topology", "topology.kind")

    def egress(self) -> Findings:
        return self.needs("its egress policy", "egress.mode", "egress.allowed_hosts")


@frozen
class _Rule:
    key: str
    title: str
    check: Callable[[_JudgedRun], Findings]
    shared: tuple[str, ...] = ()
    """Prefixes of the conditions that must be equal on both sides."""


_RULES = (
    _Rule("model", "The benchmark's model, from one provider", _JudgedRun.model, ("provider",)),
    _Rule("prices", "The frozen price table", _JudgedRun.prices),
    _Rule("restore", "One task set, each trial a fresh restore", _JudgedRun.needs_our_records, ("",)),
    _Rule("resources", "Identical CPUs, memory and disk", _JudgedRun.resources, (*RESOURCES, "hardware", "limits")),
    _Rule("cold_start", "No formal task before the checkpoint", _JudgedRun.cold_start),
    _Rule("first_valid", "The first valid attempt counts", _JudgedRun.needs_our_records),
    _Rule("validity", "Validity rests on evidence", _JudgedRun.validity),
    _Rule("checkpoint", "One shared checkpoint", _JudgedRun.one_checkpoint),
    _Rule("topology", "Topology recorded and equal", _JudgedRun.topology, ("topology",)),
    _Rule("egress", "Egress recorded and equal", _JudgedRun.egress, ("egress",)),
)


def warms_up_on_formal_tasks(manifest: Manifest) -> bool:
    warmup = manifest.runtime.warmup
    sources = {(corpus.dataset, corpus.repo, corpus.folder) for corpus in manifest.corpora}
    return warmup is not None and (warmup.dataset, warmup.repo, warmup.folder) in sources


def _owner(difference: Difference) -> _Rule:
    """The rule with the longest prefix. One has the empty prefix, so no condition goes unjudged."""
    owners = {prefix: rule for rule in _RULES for prefix in rule.shared if difference.key.startswith(prefix)}
    return owners[max(owners, key=len)]


def _judged(rule: _Rule, subjects: Sequence[_JudgedRun], differing: Sequence[Difference]) -> Rule:
    own = tuple(difference for difference in differing if _owner(difference) is rule)
    findings: list[tuple[RuleState, str]] = [
        ("broken", f"{each.key} differs (run: {each.candidate}; control: {each.control})") for each in own
    ]
    roles: dict[tuple[RuleState, str], str] = {}
    for subject in subjects:
        for finding in rule.check(subject):
            roles[finding] = "each side" if finding in roles else subject.role
    findings += [(state, f"{role} {text}") for (state, text), role in roles.items()]
    if rule.shared and len(subjects) == 1 and not findings:
        findings.append(("unknown", "there is no control"))
    states = {state for state, _ in findings}
    return Rule(
        key=rule.key,
        title=rule.title,
        state="broken" if "broken" in states else "unknown" if states else "held",
        differences=own,
        detail="; ".join(text for _, text in findings),
    )


def published_name(manifest: Manifest) -> str:
    return manifest.harness.published or manifest.harness.name


def baseline_of(name: str, baselines: Sequence[Baseline]) -> Baseline | None:
    """By its name or its label, in any letter case."""
    return next((each for each in baselines if name.lower() in (each.name.lower(), each.label.lower())), None)


def _coverage(role: str, side: Side) -> Iterator[str]:
    if side.run is None or side.run.candidate.benchmark is None:
        yield f"The {role}'s tasks are not the benchmark's."
    elif not (scores := side.run.candidate).full_coverage:
        yield f"The {role} has valid results for {scores.completed} of the benchmark's {scores.expected} tasks."


def _as_a_control(control: Side, baselines: Sequence[Baseline]) -> tuple[SanityCheck | None, list[str]]:
    if control.manifest is None:
        return None, ["The control was not run by fhbuild under this run's conditions."]
    baseline = baseline_of(published_name(control.manifest), baselines)
    if baseline is None:
        return None, ["The control is not a published configuration."]
    obstacles = list(_coverage("control", control))
    passes = sum(cell.success for cell in control.headline)
    check = SanityCheck(
        published=baseline.label,
        published_passes=baseline.successful,
        control_passes=passes,
        is_within_margin=abs(passes - baseline.successful) <= PASS_MARGIN,
    )
    is_complete = not obstacles
    if is_complete and not check.is_within_margin:
        obstacles.append(
            f"The control passed {passes} tasks, more than {PASS_MARGIN} away from its published {baseline.successful}."
        )
    if control.version != baseline.version:
        obstacles.append(
            f"The control is version {control.version}; the published one is {baseline.version or 'unknown'}."
        )
    return check if is_complete else None, obstacles


def _disclosures(candidate: Side) -> Iterator[str]:
    manifest = candidate.manifest
    if manifest is None:
        return
    pulled = (
        "" if manifest.runtime.prepull or manifest.runtime.kind == "local" else ", and pulled its images afterwards"
    )
    yield f"Each trial restored a checkpoint shared by all tasks, on the {manifest.runtime.kind} runtime{pulled}."
    if manifest.topology.kind != "container-cli":
        yield f"The harness ran as {manifest.topology.kind}, which does not show equal limits, isolation or reset."
    if manifest.limits.agent_timeout_seconds or manifest.limits.trial_usd:
        yield "Trials had a time limit or a spending cap other than the tasks' own."


def judge(
    candidate: Side,
    control: Side | None,
    benchmark: Benchmark,
    baselines: Sequence[Baseline],
    notes: Sequence[str] = (),
) -> Comparability:
    sides = (("the run", candidate), ("the control", control))
    subjects = [_JudgedRun(role, side, recorded(side), benchmark) for role, side in sides if side]
    are_ours = bool(control and control.manifest and candidate.manifest)
    differing = differences(subjects[0].conditions, subjects[-1].conditions, are_complete=are_ours)
    rules = tuple(_judged(rule, subjects, differing) for rule in _RULES)
    claim = bool(candidate.run and candidate.run.candidate.run.methodology_comparable)
    same_conditions = are_ours and not differing
    if benchmark.scoring == "frontier-v1.1":  # Its own rules need no control.
        departures = (
            candidate.run.candidate.departures if candidate.run else ("It has outcomes without their evidence.",)
        )
        return Comparability(
            comparable=not departures,
            same_conditions=same_conditions,
            rules=tuple(rule for rule in rules if rule.differences),
            sanity_check=None,
            obstacles=departures,
            deviations=departures,
            claim=claim,
        )
    sanity_check, obstacles = _as_a_control(control, baselines) if control else (None, ["There is no control."])
    obstacles = [*_coverage("run", candidate), *obstacles]
    if control and candidate.variant_id and control.variant_id == candidate.variant_id:
        obstacles.append("The control is the run itself.")
    relaxed = [f"{rule.title} ({rule.state}): {rule.detail}." for rule in rules if rule.state != "held"]
    return Comparability(
        comparable=not (obstacles or relaxed),
        same_conditions=same_conditions,
        rules=rules,
        sanity_check=sanity_check,
        obstacles=tuple(obstacles),
        deviations=(*obstacles, *relaxed, *notes, *_disclosures(candidate)),
        claim=claim,
    )
