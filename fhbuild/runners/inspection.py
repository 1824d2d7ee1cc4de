"""What every runner looks for in a task's files: programs that an image lacks, and modules that an agent planted."""

import posixpath
import re
import sys
from collections.abc import Callable, Iterable, Mapping

from fhbuild.checkpoint.toolchain import toolchain_of
from fhbuild.errors import SetupError
from fhbuild.records.manifest import Harness
from fhbuild.records.task import Task
from fhbuild.records.tries import Observation

BASH_PATHS = ("/usr/local/bin/bash", "/usr/bin/bash", "/bin/bash")
GLIBC_PATHS = ("/lib64/ld-linux-x86-64.so.2", "/lib/ld-linux-aarch64.so.1", "/lib64/ld64.so.2")
MAX_NAMED = 5
_TEST_RUNNERS = frozenset({"pytest", "_pytest", "pluggy", "iniconfig", "py", "pip", "conftest"})
_OF_OLDER_PYTHONS = frozenset({"asynchat", "asyncore", "cgi", "distutils", "imghdr", "imp", "lib2to3", "pipes"})
"""The commonly imported modules that our Python has dropped, and that a task's may still have."""
_MODULE = re.compile(r"(?P<folder>.*?)/(?P<name>\w+)(?:/__(?:init|main)__)?(?:\.pyc?|(?:\.[\w-]+)?\.so)")
_LOADED_ANYWHERE = ("/conftest.py", "/etc/ld.so.preload")
_RUN_AT_START = ("sitecustomize", "usercustomize")


def require_programs(image: str, exists: Callable[[str], bool], harness: Harness | None) -> None:
    """Refuse an image with no bash, or with no glibc for the interpreters of the `harness` that will run in it."""
    toolchain = harness and toolchain_of(harness)
    lacks = []
    if toolchain and (toolchain.python or toolchain.node) and not any(map(exists, GLIBC_PATHS)):
        lacks.append("no glibc, which the harness's interpreter needs")
    if not any(map(exists, BASH_PATHS)):
        lacks.append("no bash, which runs every command of a trial")
    if lacks:
        raise SetupError(f"the image {image} has {', and '.join(lacks)}; base the task on one such as Debian's")


def shadowed_modules(task: Task, added: Iterable[str], workdir: str, variables: Mapping[str, str]) -> list[Observation]:
    """Report files that a verifier's Python would import in place of its own modules.

    `added` has the absolute paths of the files that the agent made. `workdir` and `variables` are the verifier's.
    """
    search_path = (".", *variables.get("PYTHONPATH", "").split(":"))
    folders = {posixpath.normpath(posixpath.join(workdir, folder)).rstrip("/") for folder in search_path}
    modules = sys.stdlib_module_names | _OF_OLDER_PYTHONS | _TEST_RUNNERS
    modules |= {path.stem for path in task.folder.glob("tests/*.py") if not path.stem.startswith("test")}
    found = [
        path
        for path in added
        if path in _LOADED_ANYWHERE
        or (
            (module := _MODULE.fullmatch(path))
            and (module["name"] in _RUN_AT_START or (module["folder"] in folders and module["name"] in modules))
        )
    ]
    if not found:
        return []
    named = ", ".join(sorted(found)[:MAX_NAMED])
    return [Observation(kind="shadowed_module", detail=f"the agent left {named}, which the verifier may import")]
