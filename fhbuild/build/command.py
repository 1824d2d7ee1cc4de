"""One command line as a doit namespace. `doit`, `fhbuild` and the Python API all come through here."""

import shlex
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import suppress
from errno import ENOSPC
from pathlib import Path
from typing import Any

from doit.cmd_base import ModuleTaskLoader
from doit.doit_cmd import DoitMain
from doit.reporter import ZeroReporter

from fhbuild.build.graph import FailedTask, Task, lazily, stage_tasks, task, trial_tasks
from fhbuild.build.session import Invocation, Session
from fhbuild.build.summary import closing_lines
from fhbuild.build.targets import STAGES, TARGETS
from fhbuild.errors import ConfigError, FhbuildError
from fhbuild.formatting import plural, printable, shown
from fhbuild.schedule.checks import check_variants
from fhbuild.schedule.pending import all_pending

FAILED, REFUSED = 1, 3
"""Exit statuses, as doit has them."""


def error_line(error: BaseException) -> str | None:
    """The one line for a failure that is no fault of ours; None for a bug."""
    if isinstance(error, OSError):
        where = f"{error.filename}: " if error.filename else ""
        fix = "free some space, as `fhbuild prune` does," if error.errno == ENOSPC else "mend that"
        return printable(f"{where}{error.strerror or error}; {fix} and run the command again, which loses nothing")
    return printable(str(error)) if isinstance(error, FhbuildError) else None


class Command:
    def __init__(
        self, targets: Sequence[str], overrides: Sequence[str], *, is_run: bool = True, exits: bool = True
    ) -> None:
        """`is_run` is False under doit's own commands, such as `list`. `exits` is False under the Python API."""
        self.targets, self.invocation = list(targets) or ["report"], Invocation(overrides)
        self.errors: list[Exception] = []
        self._is_run, self._exits = is_run, exits
        self._stages = [name for name in self.targets if name in STAGES and name != "check"]
        self._succeeded: set[str] = set()

    def namespace(self) -> dict[str, Any]:
        tasks = list(self._tasks())
        busy = [session for session in self.invocation.sessions if len(session.agenda.outstanding) > 1]

        def task_fhbuild() -> Iterator[Task]:
            yield from tasks

        config = {
            "backend": "sqlite3",
            "dep_file": ":memory:",
            "default_tasks": ["report"],
            "par_type": "thread",
            # The queue sets how many trials run. The spare threads wait on those that another command has.
            "num_process": max((2 * session.scheduler.slots + 8 for session in busy), default=0),
            "reporter": Reporter(self),
            "verbosity": 2,
        }
        return {"DOIT_CONFIG": config, "task_fhbuild": task_fhbuild}

    def _tasks(self) -> Iterator[Task]:
        invocation, is_checking = self.invocation, "check" in self.targets
        if is_checking:
            checks = invocation.open(check_variants(invocation.variants))
            yield from trial_tasks(checks, ["check"], prefix="_check_")
            yield task("check", lazily("fhbuild.build.check:check", invocation, checks), after=["_check_trials"])
        else:
            yield task("check")
        if self._compares_a_file():
            self._stages = []
            yield task("compare", lazily("fhbuild.build.compare:compare_file", invocation))
        elif self.targets == ["compare"] and all(variant.unchanged_since for variant in invocation.variants):
            self._stages = []
            yield task("compare", lazily("fhbuild.build.compare:tell_unchanged", invocation))
        elif self._stages:
            session = invocation.session
            if self._is_run and not {"checkpoint", "preflight", "trials"}.issuperset(self._stages):
                session.steps.score_new_runs()
            if "compare" in self._stages:
                lazily("fhbuild.build.compare:prepare_comparison", session)()
            elif session.settings.until:
                raise ConfigError("until= ends `compare` early, and no other target; add compare, or drop until=")
            yield from stage_tasks(session, self._stages, after=["check"] if is_checking else [])
        for name, target in TARGETS.items():
            if target.code:
                yield task(name, lazily(target.code, invocation))

    def _compares_a_file(self) -> bool:
        if self.targets != ["compare"] or not any(word.startswith("evidence=") for word in self.invocation.overrides):
            return False
        return bool(lazily("fhbuild.build.compare:is_fdevals_file", self.invocation.settings.evidence)())

    def succeed(self, name: str) -> None:
        self._succeeded.add(name)

    def fail(self, error: Exception) -> None:
        """Several trials can meet one problem, which is told once."""
        if self._exits and str(error) not in map(str, self.errors):
            line = error_line(error)
            sys.stderr.write(f"ERROR: {line}\n" if line else "".join(traceback.format_exception(error)))
        self.errors.append(error)

    def close(self) -> None:
        sessions = self.invocation.sessions
        for session in sessions:
            session.close()
        if isinstance(sys.exception(), KeyboardInterrupt | SystemExit):
            if sessions:
                print(_interruption(sessions[0]), file=sys.stderr)
            return
        try:
            if finished := [stage for stage in self._stages if stage in self._succeeded]:
                closing_lines(self.invocation.session, finished)
        except Exception as error:
            self.fail(error)
        if sessions and not self.errors and set(STAGES) & set(self.targets):
            with suppress(OSError):
                self.invocation.loader.compositions.save(sessions[0].state)
        if self.errors and self._exits:
            # doit itself knows of neither an incomplete run nor a refusal that came after its start.
            sys.exit(REFUSED if isinstance(self.errors[0], ConfigError) else FAILED)


def _interruption(session: Session) -> str:
    trials = [pending.cell for pending in all_pending(session.state)]
    if not trials:
        return "Interrupted. No trial is running; the same command resumes."
    out = session.settings.out
    where = "" if out == Path.cwd() / "runs" else f" {shlex.quote(f'out={shown(out)}')}"
    lines = [f"Interrupted. Still running, within budget.usd ({plural(len(trials), 'trial')}):"]
    lines += [f"  {trial}" for trial in trials]
    return "\n".join([*lines, f"The same command resumes and collects them; `fhbuild stop{where}` stops them."])


class Reporter(ZeroReporter):  # type: ignore[misc]
    def __init__(self, command: Command) -> None:
        super().__init__(sys.stdout, {})
        self._command = command

    def add_success(self, task: Any) -> None:
        self._command.succeed(task.name)

    def skip_uptodate(self, task: Any) -> None:
        self._command.succeed(task.name)

    def add_failure(self, task: object, failure: object) -> None:
        if isinstance(failure, FailedTask):  # Any other only follows from one of these.
            self._command.fail(failure.error)

    def complete_run(self) -> None:
        self._command.close()


def run_doit(namespace: dict[str, Any], words: Sequence[str]) -> int:
    status: int | None = DoitMain(ModuleTaskLoader(namespace), config_filenames=()).run(list(words))
    return status or 0
