"""A task's environment, where it can be made on the host's /usr: a folder to copy, or a simple Dockerfile."""

import json
import posixpath
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from attrs import define, field

from fhbuild.errors import ConfigError
from fhbuild.records.task import Environment, Task, read_task_table
from fhbuild.sandbox import SYSTEM_PATH
from fhbuild.store.content import read_text

CONTEXT = "/run/fh-context"
DEFAULT_WORKDIR = "/app"
_GENERAL_IMAGE = re.compile(r"\$\{?FH_IMAGE\}?|(debian|ubuntu|python|buildpack-deps)(:[\w.-]+)?", re.IGNORECASE)
_SYSTEM_PACKAGES = re.compile(r"(?<![\w./-])(apt-get|apt|apk|yum|dnf)\s+(-\S+\s+)*(install|update|add)\b")
_READ_ONLY = re.compile(r"/(usr(?!/src/)|s?bin|lib\w*|proc|dev)(/|$)")
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?::-([^}]*))?\})")
_HAS_NO_EFFECT = ("CMD", "EXPOSE", "LABEL", "MAINTAINER")
"""Harbor replaces an image's command, too."""


@define
class Recipe:
    context: Path
    workdir: str
    variables: dict[str, str] = field(factory=dict)
    steps: list[str] | None = None
    """For bash, with the context at CONTEXT. None: the context is copied as it is."""


class _NeedsImage(Exception):
    pass


def recipes_of(task: Task) -> tuple[Recipe, Recipe | None]:
    """The agent's environment and a separate verifier's. Refuses a task that needs more than the host's programs."""
    try:
        _check_settings(task)
        separate = task.verifier.environment or task.environment
        verifier = _recipe(task.folder / "tests", separate) if task.has_separate_verifier else None
        return _recipe(task.folder / "environment", task.environment), verifier
    except _NeedsImage as cause:
        raise ConfigError(f"{task.id} needs an image of its own, since {cause}; add runtime=docker") from None


def _check_settings(task: Task) -> None:
    table = read_task_table(task.folder)
    services = [each.get("service") for each in (*task.artifacts, *task.verifier.collect) if isinstance(each, dict)]
    unmet = {
        "it has several steps": task.steps,
        "it has a Compose file": any(task.folder.glob("*/docker-compose.y*ml")),
        "it names another service": set(services) - {None, "main"},
        "it asks for a GPU": table.get("environment", {}).get("gpus"),
        "it names a user": {table.get(phase, {}).get("user") for phase in ("agent", "verifier")} - {None, "root", 0},
    }
    if cause := next((cause for cause, holds in unmet.items() if holds), None):
        raise _NeedsImage(cause)


def _recipe(context: Path, environment: Environment) -> Recipe:
    if environment.docker_image:
        raise _NeedsImage(f"it sets docker_image = {environment.docker_image}")
    dockerfile = context / "Dockerfile"
    recipe = _Dockerfile(dockerfile).read() if dockerfile.is_file() else Recipe(context, DEFAULT_WORKDIR)
    recipe.workdir = _writable("/", environment.workdir or recipe.workdir)
    return recipe


def _writable(folder: str, name: str) -> str:
    path = "/" + posixpath.normpath(posixpath.join(folder, name)).lstrip("/")
    if _READ_ONLY.match(path):
        raise _NeedsImage(f"it writes to {path}, and the host's programs are read-only")
    return path


def instructions(text: str) -> Iterator[tuple[str, str]]:
    lines = (line for line in text.splitlines() if line.strip() and not line.lstrip().startswith("#"))
    for line in re.sub(r"\\[ \t]*(\n|$)", "", "\n".join(lines)).splitlines():
        if words := line.split(maxsplit=1):
            yield words[0].upper(), "".join(words[1:]).strip()


class _Dockerfile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.workdir = "/"
        self.arguments = {"PATH": SYSTEM_PATH}
        self.variables: dict[str, str] = {}
        self.steps: list[str] = []
        self.has_base = False

    def read(self) -> Recipe:
        known = {"FROM": self.base, "ARG": self.argument, "ENV": self.variable, "WORKDIR": self.enter}
        known |= {"COPY": self.copy, "RUN": self.run}
        for word, rest in instructions(read_text(self.path)):
            if word in _HAS_NO_EFFECT or (word, rest) == ("USER", "root"):
                continue
            if word not in known or rest.startswith("--") or re.search(r"(?<!<)<<-?\s*['\"]?[A-Za-z]", rest):
                self.refuse(f"has `{word} {rest[:40]}`")
            try:
                known[word](rest)
            except ValueError as error:
                raise ConfigError(f"{self.path}: `{word} {rest[:40]}` cannot be read ({error}); correct it") from None
        return Recipe(self.path.parent, self.workdir, self.variables, self.steps)

    def refuse(self, cause: str) -> NoReturn:
        raise _NeedsImage(f"{self.path.parent.name}/Dockerfile {cause}")

    def expand(self, text: str) -> str:
        known = self.arguments | self.variables
        return _VARIABLE.sub(lambda found: known.get(found[1] or found[2]) or found[3] or "", text)

    def base(self, rest: str) -> None:
        if self.has_base or not _GENERAL_IMAGE.fullmatch(rest):
            self.refuse(f"has `FROM {rest}`")
        self.has_base = True

    def argument(self, rest: str) -> None:
        self.arguments |= self.pairs(rest)

    def variable(self, rest: str) -> None:
        name, *value = rest.split(maxsplit=1)
        self.variables |= (
            self.pairs(rest) if "=" in name else {name: self.expand(" ".join(shlex.split("".join(value))))}
        )

    def pairs(self, rest: str) -> dict[str, str]:
        return {name: self.expand(value) for name, _, value in (word.partition("=") for word in shlex.split(rest))}

    def enter(self, rest: str) -> None:
        self.workdir = _writable(self.workdir, self.expand(" ".join(shlex.split(rest))))
        self.steps.append(shlex.join(["mkdir", "-p", self.workdir]))

    def copy(self, rest: str) -> None:
        *patterns, name = map(self.expand, _json_words(rest) or shlex.split(rest))
        target, context = _writable(self.workdir, name), self.path.parent
        for pattern in (posixpath.normpath(f"/{pattern}").lstrip("/") for pattern in patterns):
            sources = sorted(context.glob(pattern)) if pattern else [context]
            if not sources:
                raise ValueError(f"there is no {pattern}")
            for source in sources:
                is_into_folder = source.is_dir() or name.endswith(("/", "."))
                seen = f"{CONTEXT}/{source.relative_to(context)}{'/.' if source.is_dir() else ''}"
                self.steps.append(shlex.join(["mkdir", "-p", target if is_into_folder else posixpath.dirname(target)]))
                self.steps.append(shlex.join(["cp", "-RP", "--preserve=mode", seen, target]))

    def run(self, rest: str) -> None:
        if _SYSTEM_PACKAGES.search(rest):
            self.refuse("installs system packages")
        variables = (f"{name}={value}" for name, value in (self.arguments | self.variables).items())
        command = shlex.join(["env", *variables, *(_json_words(rest) or ["/bin/sh", "-c", rest])])
        self.steps += [shlex.join(["cd", self.workdir]), command]


def _json_words(rest: str) -> list[str] | None:
    return [str(word) for word in json.loads(rest)] if re.match(r'\[\s*"', rest) else None
