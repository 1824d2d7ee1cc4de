"""The `check` target: what the tasks' solutions and the untouched tasks came to."""

from collections.abc import Iterator
from pathlib import Path

from fhbuild.build.session import Invocation, Session
from fhbuild.build.summary import conclude
from fhbuild.errors import FhbuildError
from fhbuild.evidence.files import read_ends
from fhbuild.evidence.ledger import read_refused_hosts
from fhbuild.formatting import listed, plural, printable, shown
from fhbuild.records.convert import json_line
from fhbuild.records.ledger import EGRESS_LOG
from fhbuild.records.manifest import Manifest
from fhbuild.schedule.checks import AGENTS, CheckResults

OUTPUT_LINES = 20
_OUTPUTS = ("agent/oracle.txt", "verifier/test-stdout.txt")
_FAULTS = {"solution": ("fail", "its solution fails"), "untouched": ("pass", "it passes untouched")}


def check(invocation: Invocation, session: Session) -> None:
    results, unsound, told = CheckResults(session.settings.out), [], set[str]()
    for variant in invocation.variants:
        assert variant.manifest is not None
        results.file_with(variant)
        tasks = results.of(variant.manifest)
        unsound += [task.id for task in tasks if not task.is_sound]
        if session.settings.format == "json":
            print(json_line({"variant_id": variant.id, "tasks": tasks}))
        if (text := "\n".join(map(printable, _lines(results, variant.manifest)))) not in told:
            told.add(text)
            for line in text.splitlines():
                session.display.say(line)
    conclude(session)
    if unsound := list(dict.fromkeys(unsound)):
        raise FhbuildError(
            f"{plural(len(unsound), 'task')} cannot be trusted under these conditions ({listed(unsound)}); mend the "
            "task or the egress policy, or add replicate=2 to check again"
        )


def _lines(results: CheckResults, manifest: Manifest) -> Iterator[str]:
    for side in AGENTS:
        wrong, fault = _FAULTS[side]
        for task, (outcome, folder) in zip(manifest.tasks, results.tries(manifest, side), strict=True):
            if outcome == wrong and folder:
                yield f"{task.id}: {fault} ({shown(folder)})"
                yield from _output(folder)
    tasks = results.of(manifest)
    proven = sum((task.solution, task.untouched) == ("pass", "fail") for task in tasks)
    unsolved = [task.id for task in tasks if (task.solution, task.untouched) == ("none", "fail")]
    gap = f"; no solution was tried for {listed(unsolved)}" if unsolved else ""
    yield f"{proven} of {plural(len(tasks), 'task')} proven: the solution passes and the untouched task fails{gap}"


def _output(folder: Path) -> Iterator[str]:
    """The end of what the solution and the verifier printed."""
    for path in (path for name in _OUTPUTS for path in sorted(folder.glob(f"jobs/*/*/**/{name}"))):
        if lines := read_ends(path, 2**14).strip().splitlines()[-OUTPUT_LINES:]:
            yield f"  {path.parent.name}/{path.name}:"
            yield from (f"    {line}" for line in lines)
    if refused := sorted({each.host for each in read_refused_hosts(folder / EGRESS_LOG)}):
        yield f"  refused hosts: {listed(refused)}; egress=benchmark or egress.hosts allows more"
