"""A running container, as the worker sees it from outside."""

import json
from pathlib import Path
from typing import Self

from attrs import frozen

from fhbuild.gateway.policy import APT_SOURCES
from fhbuild.runners.adapter.plan import TRY_LABEL
from fhbuild.runners.docker.engine import attempt
from fhbuild.runners.inspection import BASH_PATHS, GLIBC_PATHS

PRINT_APT_SOURCES = f"cd /; cat {' '.join(APT_SOURCES)} 2>/dev/null; :"
_SURVEY = f"""\
for path in {" ".join([*BASH_PATHS, *GLIBC_PATHS])}; do [ ! -e $path ] || printf '%s ' $path; done; echo .
{PRINT_APT_SOURCES}
"""


@frozen
class Container:
    name: str
    image: str
    image_id: str
    user: str
    workdir: str
    variables: dict[str, str]
    storage: Path
    """The engine's own folder."""
    has_volumes: bool
    """Places outside /logs that it can write, and that are not part of its own layer."""
    has_no_shell: bool
    """Then it could not start."""
    only_sleeps: bool
    """It has no entrypoint and no health check."""

    @classmethod
    def find(cls, name: str) -> Self | None:
        if (found := attempt("container", "inspect", name)) is None:
            return None
        [details] = json.loads(found)
        settings, error = details["Config"], details["State"]["Error"]
        variables = dict(pair.partition("=")[::2] for pair in settings["Env"] or ())
        return cls(
            name=name,
            image=settings["Image"],
            image_id=details["Image"],
            user=settings["User"],
            workdir=settings["WorkingDir"] or "/",
            variables=variables,
            storage=Path(details["ResolvConfPath"].partition("/containers/")[0] or "/"),
            has_volumes=any(each["RW"] and not each["Destination"].startswith("/logs/") for each in details["Mounts"]),
            has_no_shell='"sh": executable file not found' in error,
            only_sleeps=not (settings.get("Entrypoint") or settings.get("Healthcheck")),
        )

    def as_root(self, script: str, stdin: bytes = b"") -> str | None:
        return attempt("exec", "--interactive", "--user=0", "--workdir=/", self.name, "sh", "-c", script, stdin=stdin)

    def survey(self) -> tuple[list[str], str] | None:
        """Which of the programs that a trial needs are there, and the text of apt's sources."""
        found = "" if self.has_no_shell else self.as_root(_SURVEY)
        if found is None:
            return None
        paths, _, sources = found.partition("\n")
        return paths.split(), sources


def bytes_written(try_name: str) -> int:
    """By all of a try's containers, over their images."""
    names = (attempt("container", "ls", "--quiet", "--filter", f"label={TRY_LABEL}={try_name}") or "").split()
    sizes = names and attempt("container", "inspect", "--size", "--format", "{{.SizeRw}}", *names)
    return sum(int(size) for size in (sizes or "").split() if size.isdecimal())
