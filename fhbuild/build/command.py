"""One command line as a doit namespace. `doit`, `fhbuild` and the Python API all come through here."""

import json
import shlex
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from doit.cmd_base import ModuleTaskLoader
from doit.doit_cmd import DoitMain
from doit.reporter import ZeroReporter

from fhbuild.build.graph import REGRESSION, FailedTask, Graph, Task, task
from fhbuild.build.prepare import warn_of_models
from fhbuild.build.session import Session
from fhbuild.build.targets import BUILDS, COMMANDS
from fhbuild.config.load import Loader
from fhbuild.config.variants import variants_of
from fhbuild.errors import ConfigError, FhbuildError
from fhbuild.formatting import plural, printable, shown
from fhbuild.records.convert import json_line
from fhbuild.records.settings import Settings
from fhbuild.store.runs import manifest_document, manifest_text


def explain(error: BaseException) -> str | None:
    """The one line for a failure that is no fault of ours; None for a bug."""
    if isinstance(error, OSError):
        where = f"{error.filename}: " if error.filename else ""
        return printable(f"{where}{error.strerror or error}; mend that and run the command again, which loses nothing")
    return printable(str(error)) if isinstance(error, FhbuildError) else None


class Command:
    def __init__(self, targets: Sequence[str], overrides: Sequence[str], *, print_errors: bool = True) -> None:
        self.targets, self.overrides = list(targets) or ["report"], list(overrides)
        self.print_errors = print_errors
        self.errors: list[Exception] = []
        self._loader = Loader(Path.cwd())

    @cached_property
    def session(self) -> Session:
        session = Session(variants_of(self.overrides, self._loader))
        warn_of_models(session)
        return session

    @cached_property
    def _settings(self) -> Settings:
        return self._loader.settings(self.overrides)

    def namespace(self) -> dict[str, Any]:
        tasks = list(self._tasks())
        is_parallel = sum(each["basename"] == "_trial" for each in tasks) > 1

        def task_fhbuild() -> Iterator[Task]:
            yield from tasks

        config = {
            "backend": "sqlite3",
            "dep_file": ":memory:",
            "default_tasks": ["report"],
            "par_type": "thread",
            # The queue sets how many trials run. The spare threads wait on those that another command has.
            "num_process": 2 * self.session.scheduler.slots + 8 if is_parallel else 0,
            "reporter": Reporter(self),
            "verbosity": 2,
        }
        return {"DOIT_CONFIG": config, "task_fhbuild": task_fhbuild}

    def _tasks(self) -> Iterator[Task]:
        if self._compares_a_file():
            yield task("compare", self._compare_file, doc=BUILDS["compare"])
        elif builds := [target for target in self.targets if target in BUILDS]:
            if "compare" in builds and self.session.settings.control is None and len(self.session.variants) == 1:
                raise ConfigError("compare needs control=: a harness, a variant id, a run folder or published/codex")
            yield from Graph(self.session, builds).tasks()
        for name, doc in COMMANDS.items():
            yield task(name, getattr(self, f"_{name}"), doc=doc)

    def _compares_a_file(self) -> bool:
        if self.targets != ["compare"] or not any(word.startswith("evidence=") for word in self.overrides):
            return False
        from fhbuild.build.compare import is_fdevals_file

        return is_fdevals_file(self._settings.evidence)

    def _compare_file(self) -> None:
        from fhbuild.build.compare import compare_file

        if not compare_file(self.overrides):
            raise FhbuildError(REGRESSION)

    def _manifest(self) -> None:
        for index, variant in enumerate(self.session.variants):
            if variant.manifest is None:
                raise ConfigError("evidence= names a run made elsewhere, which has no manifest; drop it")
            if variant.settings.format == "json":
                print(json_line(manifest_document(variant.manifest)))
            else:
                print("---\n" * bool(index) + manifest_text(variant.manifest), end="")

    def _plan(self) -> None:
        from fhbuild.build.plan import plan

        plan(self.session)

    def _status(self) -> None:
        from fhbuild.build.status import status

        status(self.session)

    def _stop(self) -> None:
        from fhbuild.build.cleanup import stop

        stop(self.session)

    def _prune(self) -> None:
        from fhbuild.build.cleanup import prune

        prune(self.session)

    def _review(self) -> None:
        from fhbuild.config.review import review

        if not review(self.overrides, self._settings):
            raise ConfigError("some configuration is invalid; the review names each file and its fix")

    def _verify(self) -> None:
        from fhbuild.submission.verify import verify

        if self._settings.evidence is None:
            raise ConfigError("verify needs evidence=ARCHIVE, a file that `export` wrote")
        verify(self._settings.evidence)

    def _schema(self) -> None:
        from fhbuild.config.schema import schema

        print(json.dumps(schema(), indent=2))

    def fail(self, error: Exception) -> None:
        """Several trials can meet one problem, which is told once."""
        if self.print_errors and str(error) not in map(str, self.errors):
            line = explain(error)
            sys.stderr.write(f"ERROR: {line}\n" if line else "".join(traceback.format_exception(error)))
        self.errors.append(error)

    @property
    def has_session(self) -> bool:
        return "session" in self.__dict__

    def close(self) -> None:
        if not self.has_session:
            return
        self.session.close()
        is_interrupted = isinstance(sys.exception(), KeyboardInterrupt | SystemExit)
        if is_interrupted:
            print(_interruption(self.session), file=sys.stderr)
        elif not self.errors and BUILDS.keys() & self.targets:
            with suppress(OSError):
                self._loader.compositions.save(self.session.state)


def _interruption(session: Session) -> str:
    from fhbuild.schedule.pending import all_pending

    cells = [pending.cell for pending in all_pending(session.state)]
    if not cells:
        return "Interrupted. No trial is running; the same command resumes."
    out = session.settings.out
    where = "" if out == Path.cwd() / "runs" else f" {shlex.quote(f'out={shown(out)}')}"
    lines = [f"Interrupted. Still running, within budget.usd ({plural(len(cells), 'trial')}):"]
    lines += [f"  {cell}" for cell in cells]
    return "\n".join([*lines, f"The same command resumes and collects them; `fhbuild stop{where}` stops them."])


class Reporter(ZeroReporter):  # type: ignore[misc]
    def __init__(self, command: Command) -> None:
        super().__init__(sys.stdout, {})
        self._command = command

    def add_failure(self, task: object, failure: object) -> None:
        if isinstance(failure, FailedTask):  # Any other only follows from one of these.
            self._command.fail(failure.error)

    def complete_run(self) -> None:
        self._command.close()


def run_doit(namespace: dict[str, Any], words: Sequence[str]) -> int:
    status: int | None = DoitMain(ModuleTaskLoader(namespace), config_filenames=()).run(list(words))
    return status or 0
