"""The runner's process: its command line, its variables, and the line to the adapter inside it."""

import asyncio
import os
import re
import shlex
import signal
import socket
import subprocess
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from attrs import frozen

import fhbuild
from fhbuild.checkpoint import runners
from fhbuild.runners import adapter
from fhbuild.runners.adapter.plan import LINK_VARIABLE
from fhbuild.runners.docker.leftovers import runner_folder
from fhbuild.runners.docker.planning import model_argument, verifier_templates
from fhbuild.runners.trial import Trial

DEFAULT_COMMAND = "exec {runner} run -p {task_dir} -a {harness} -m {model} --jobs-dir {jobs} --job-name {runner}"
# `-m`, with no collector until the adapter has imported the runner: each try pays for that, and it makes no garbage.
_RUN_MODULE = "import gc, runpy; gc.disable(); runpy.run_module(%r, run_name='__main__', alter_sys=True)"


@frozen
class RunnerProcess:
    process: asyncio.subprocess.Process
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter


def fill(template: str, values: dict[str, str]) -> str:
    """Each known {placeholder} becomes one quoted word; other braces are the shell's."""
    return re.sub(r"(?<!\$)\{(\w+)\}", lambda m: shlex.quote(values[m[1]]) if m[1] in values else m[0], template)


@asynccontextmanager
async def runner_process(trial: Trial, task_folder: Path, log: Path) -> AsyncIterator[RunnerProcess]:
    """It ends with the block, and so does all that it started."""
    near, far = socket.socketpair()
    with far, log.open("ab") as output:
        process = await asyncio.create_subprocess_exec(
            *("bash", "-c", _command(trial, task_folder)),
            cwd=runner_folder(trial.spec.record.name),
            env=_environment(trial) | {LINK_VARIABLE: str(far.fileno())},
            pass_fds=[far.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            umask=0o022,  # A container's user must be able to read what the runner makes.
        )
    try:
        yield RunnerProcess(process, *await asyncio.open_connection(sock=near))
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        with suppress(OSError):
            near.shutdown(socket.SHUT_RDWR)  # Ends a runner that a custom command moved to another group.
        await process.wait()


def _command(trial: Trial, task_folder: Path) -> str:
    manifest, task = trial.spec.manifest, trial.spec.task
    runner = manifest.runner_of(task)
    values = {
        "runner": runner,
        "task": task.name,
        "suite": task.suite,
        "task_dir": str(task_folder),
        "harness": manifest.harness.agent or f"{adapter.__name__}.{runner}:Agent",
        "model": model_argument(manifest),
        # The worker's folder is its working directory, so this path holds when the workspace is moved.
        "jobs": f"/proc/{os.getpid()}/cwd/{os.path.relpath(trial.evidence)}/jobs",
    }
    return fill(manifest.runtime.runner_command or DEFAULT_COMMAND, values)


def _environment(trial: Trial) -> dict[str, str]:
    """On this PATH, `harbor` and `pier` are the pinned runners with the adapter in them."""
    manifest, tools = trial.spec.manifest, runner_folder(trial.spec.record.name) / "tools"
    tools.mkdir()
    (tools / "fhbuild").symlink_to(Path(fhbuild.__file__).parent)  # Alone: its neighbours are for another Python.
    for runner in ("harbor", "pier"):
        words = [str(runners.python(runner, manifest)), "-P", "-c", _RUN_MODULE % f"{adapter.__name__}.{runner}"]
        (tools / runner).write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
        (tools / runner).chmod(0o755)
    own_agent = [trial.checkpoint.resolve() / "prefix/src"] if ":" in (manifest.harness.agent or "") else []
    # A runner refuses to start without these; the plan has their real values.
    named = re.findall(r"\$\{(\w+)\}", " ".join(verifier_templates(trial.task).values()))
    return {
        **dict.fromkeys(named, "unset"),
        **runners.environment(),
        "PATH": f"{tools}:{os.environ['PATH']}",
        "PYTHONPATH": ":".join(map(str, [tools, *own_agent])),
        "PYTHONUTF8": "1",
        "TMPDIR": str(tools.parent),
    }
