"""Cloning with the host's git, its settings and its credentials. None of those is written into the clone."""

import os
import re
import subprocess
from pathlib import Path

from fhbuild.checkpoint.variables import LOGIN
from fhbuild.errors import SetupError
from fhbuild.store.files import log_tail
from fhbuild.store.source import OF_ANOTHER_REPOSITORY


def git(log: Path, *words: str | Path) -> str | None:
    """The command's output, or None if it failed."""
    variables = {name: value for name, value in os.environ.items() if name not in OF_ANOTHER_REPOSITORY}
    with log.open("ab") as errors:
        try:
            result = subprocess.run(
                ["git", "-c", "core.autocrlf=false", *words],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                env=variables | {"GIT_TERMINAL_PROMPT": "0"},
                check=False,
            )
        except FileNotFoundError:
            raise SetupError("a repo is pinned, but there is no `git` command; install git") from None
    return None if result.returncode else result.stdout.strip()


def _cause(log: Path) -> str:
    """git follows the cause with lines of advice."""
    fatal = re.findall(r"^fatal: (.*)", log.read_text(errors="replace")[-2000:], re.MULTILINE)
    return LOGIN.sub("", " ".join(fatal[-2:]) or log_tail(log))


def clone(repo: str, commit: str, target: Path, log: Path) -> None:
    if git(log, "clone", "--no-checkout", "--no-local", "--template=", "--", repo, target) is None:
        raise SetupError(f"{repo} cannot be cloned ({_cause(log)}); check the address and git's credentials")
    wanted = ("-C", target, "rev-parse", "--verify", "--quiet", f"{commit}^{{commit}}")
    if git(log, *wanted) is None:
        git(log, "-C", target, "fetch", "origin", commit)  # It may be on no branch, as a pull request's is.
    found = git(log, *wanted)
    # A branch or tag can have a name that looks like a SHA.
    if not (found and found.startswith(commit.lower())):
        raise SetupError(f"{repo} has no commit {commit}; push it, or correct the pin")
    for step in (("reset", "--quiet", "--hard", found), ("submodule", "update", "--init", "--recursive")):
        if git(log, "-C", target, *step) is None:
            raise SetupError(f"{repo} cannot be checked out at {commit} ({_cause(log)}); see {log}")
