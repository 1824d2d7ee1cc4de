"""The copy of fhbuild that a runtime gets, so that worker and controller are always the same version."""

import re
import shutil
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

import fhbuild
from fhbuild.records.identity import digest
from fhbuild.store.archive import file_digest

WORKER_NEEDS = ("aiohttp", "attrs", "cattrs", "filelock", "pathspec", "py-rattler", "pyroute2", "pyyaml")
_LINUX_ONLY = {"pyroute2": "0.9.8"}
"""The tested versions of what a command on macOS does not have."""
_PACKAGE = Path(fhbuild.__file__).parent
_CONTROLLERS_ONLY = ("build", "bundled", "compare", "conf", "config", "report", "schedule", "submission")


def _files() -> list[Path]:
    found = (path.relative_to(_PACKAGE) for path in _PACKAGE.rglob("*") if path.is_file())
    return sorted(path for path in found if path.parts[0] not in _CONTROLLERS_ONLY and "__pycache__" not in path.parts)


@cache
def _requirements() -> str:
    """The worker's packages, and all that they need, at the versions installed here."""
    pins, wanted = {}, list(WORKER_NEEDS)
    while wanted:
        with suppress(metadata.PackageNotFoundError):  # It is for another platform or Python.
            package = metadata.distribution(wanted.pop())
            if package.name not in pins:
                pins[package.name] = package.version
                wanted += [re.split(r"[^\w.-]", each)[0] for each in package.requires or () if "extra" not in each]
    return "".join(f"{name}=={version}\n" for name, version in sorted((_LINUX_ONLY | pins).items()))


@cache
def code_digest() -> str:
    return digest([_requirements(), {str(path): file_digest(_PACKAGE / path) for path in _files()}])


def copy_code(target: Path) -> None:
    for path in _files():
        (target / "fhbuild" / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(_PACKAGE / path, target / "fhbuild" / path)
    (target / "requirements.txt").write_text(_requirements())
