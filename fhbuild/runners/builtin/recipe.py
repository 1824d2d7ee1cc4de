"""How each of a task's environments is made: on the host's programs where that will do, else on an image."""

import json
import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Self

from attrs import define, field

from fhbuild.errors import ConfigError
from fhbuild.records.manifest import Manifest, generic_image
from fhbuild.records.task import Environment, Task
from fhbuild.sandbox import SYSTEM_PATH
from fhbuild.store.content import read_text

CONTEXT = "/run/fh-context"
DEFAULT_WORKDIR = "/app"
_GENERAL_IMAGE = re.compile(r"\$(FH_IMAGE|\{FH_IMAGE(:-[^}]*)?\})")
_HERE_DOCUMENT = re.compile(r"(?<!\S)\d?<<-?['\"]?([A-Za-z_][\w.-]*)")
_OTHER_IMAGE = re.compile(r"(?:^|\s)--(?:from=|mount=(?:\S*,)?from=)([^\s,]+)")
_SYSTEM_PACKAGES = re.compile(r"(?<![\w./-])(apt-get|apt|apk|yum|dnf)\s+(-\S+\s+)*(install|update|add)\b")
_READ_ONLY = re.compile(r"/(usr(?!/src/)|s?bin|lib\w*|proc|dev)(/|$)")
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?::-([^}]*))?\})")
_HAS_NO_EFFECT = ("CMD", "EXPOSE", "LABEL", "MAINTAINER")
"""Harbor replaces an image's command, too."""


@define
class Recipe:
    context: Path
    environment: Environment
    workdir: str | None
    """None: the image's."""
    variables: dict[str, str] = field(factory=dict)
    steps: list[str] = field(factory=list)
    """On the host's programs: for bash, with the context at CONTEXT."""
    pulls: str | None = None
    builds: bool = False

    @property
    def has_image(self) -> bool:
        return self.builds or self.pulls is not None

    @property
    def copies_context(self) -> bool:
        return self.context.is_dir() and not (self.context / "Dockerfile").exists()


class _NeedsImage(Exception):
    pass


def docker_cause(task: Task) -> str | None:
    """Why only Docker can run this task."""
    services = [each.get("service") for each in (*task.artifacts, *task.verifier.collect) if isinstance(each, dict)]
    compose_files = (task.folder.glob(f"{folder}/docker-compose.y*ml") for folder in _contexts(task))
    environments = _contexts(task).values()
    unmet = {
        "it has several steps": task.steps,
        "it has a Compose file": any(map(any, compose_files)),
        "it names another service": set(services) - {None, "main"},
        "it asks for a GPU": any(each.gpus for each in environments),
        "it is not for Linux": any(each.os.lower() != "linux" for each in environments),
    }
    return next((cause for cause, holds in unmet.items() if holds), None)


def _contexts(task: Task) -> dict[str, Environment]:
    if task.has_separate_verifier:
        return {"environment": task.environment, "tests": task.verifier.environment or task.environment}
    return {"environment": task.environment}


def recipes_of(task: Task, manifest: Manifest) -> list[Recipe]:
    """The agent's environment, then a separate verifier's."""
    users = {task.agent.user, task.verifier.user, *(each.get("user") for each in task.verifier.collect)}
    may_use_host = not manifest.runtime.image and users <= {None, "root", "0"}
    return [
        _recipe(task.folder / name, environment, generic_image(manifest), may_use_host)
        for name, environment in _contexts(task).items()
    ]


def _recipe(context: Path, environment: Environment, generic: str, may_use_host: bool) -> Recipe:
    dockerfile, workdir = context / "Dockerfile", environment.workdir
    if environment.docker_image:
        return Recipe(context, environment, workdir, pulls=environment.docker_image)
    if may_use_host:
        with suppress(_NeedsImage):
            if not dockerfile.is_file():
                return Recipe(context, environment, _writable("/", workdir or DEFAULT_WORKDIR))
            read = _Dockerfile(dockerfile).read()
            return Recipe(context, environment, _writable("/", workdir or read.workdir), read.variables, read.steps)
    if dockerfile.is_file():
        return Recipe(context, environment, workdir, builds=True)
    return Recipe(context, environment, workdir or DEFAULT_WORKDIR, pulls=generic)


def _writable(folder: str, name: str) -> str:
    path = "/" + posixpath.normpath(posixpath.join(folder, name)).lstrip("/")
    if _READ_ONLY.match(path):
        raise _NeedsImage
    return path


def instructions(text: str) -> Iterator[tuple[str, str]]:
    """Each keyword of a Dockerfile and the rest of its line. The text of a here-document is skipped."""
    lines, pending = iter(text.splitlines()), ""
    for line in lines:
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        if line.rstrip().endswith("\\"):
            pending += line.rstrip()[:-1]
            continue
        (word, *rest), pending = (pending + line).split(maxsplit=1), ""
        yield word.upper(), "".join(rest).strip()
        for end in _HERE_DOCUMENT.findall("".join(rest)):
            next((line for line in lines if line.strip() == end), None)


def _expand(text: str, known: Mapping[str, str]) -> str:
    return _VARIABLE.sub(lambda found: known.get(found[1] or found[2]) or found[3] or "", text)


def base_images(dockerfile: Path, generic: str) -> list[str]:
    """The images that a Dockerfile starts from or copies from. They are pulled first, since a build has no logins."""
    arguments, stages = {"FH_IMAGE": generic}, {"scratch"}
    found: list[str] = []
    for word, rest in instructions(read_text(dockerfile)):
        words = [each for each in rest.split() if not each.startswith("--")]
        if word == "ARG" and not found:
            for name, _, value in (each.partition("=") for each in words):
                arguments.setdefault(name, _expand(value.strip("\"'"), arguments))
        named = words[:1] if word == "FROM" else _OTHER_IMAGE.findall(rest) if word in ("COPY", "RUN") else []
        found += [name for each in named if (name := _expand(each, arguments).strip("\"'")).lower() not in stages]
        if word == "FROM":
            stages |= {name.lower() for name in words[2:]}
    return [name for name in dict.fromkeys(found) if name and not name.isdigit()]


class _Dockerfile:
    """One that starts from ${FH_IMAGE}, and is simple enough to be carried out on the host's programs."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.workdir = "/"
        self.arguments = {"PATH": SYSTEM_PATH}
        self.variables: dict[str, str] = {}
        self.steps: list[str] = []
        self.has_base = False

    def read(self) -> Self:
        known = {"FROM": self.base, "ARG": self.argument, "ENV": self.variable, "WORKDIR": self.enter}
        known |= {"COPY": self.copy, "RUN": self.run}
        for word, rest in instructions(read_text(self.path)):
            if word in _HAS_NO_EFFECT or (word, rest) == ("USER", "root"):
                continue
            if word not in known or rest.startswith("--") or re.search(r"(?<!<)<<-?\s*['\"]?[A-Za-z]", rest):
                raise _NeedsImage
            try:
                known[word](rest)
            except ValueError as error:
                raise ConfigError(f"{self.path}: `{word} {rest[:40]}` cannot be read ({error}); correct it") from None
        return self

    def expand(self, text: str) -> str:
        return _expand(text, self.arguments | self.variables)

    def base(self, rest: str) -> None:
        if self.has_base or not _GENERAL_IMAGE.fullmatch(rest):
            raise _NeedsImage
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
        if self.path.with_name(".dockerignore").exists():  # Only a real build leaves out what that lists.
            raise _NeedsImage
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
            raise _NeedsImage
        variables = (f"{name}={value}" for name, value in (self.arguments | self.variables).items())
        command = shlex.join(["env", *variables, *(_json_words(rest) or ["/bin/sh", "-c", rest])])
        self.steps += [shlex.join(["cd", self.workdir]), command]


def _json_words(rest: str) -> list[str] | None:
    """None: it is the shell form, which may begin with a bracket too, as in `RUN [ "$A" = b ]`."""
    with suppress(ValueError):
        return [str(word) for word in json.loads(rest)] if re.match(r'\[\s*"', rest) else None
    return None
