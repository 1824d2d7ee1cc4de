"""Where configuration lives."""

from pathlib import Path

import fhbuild
from fhbuild.errors import ConfigError
from fhbuild.store.content import read_text

PACKAGE = Path(fhbuild.__file__).parent
BUNDLED = PACKAGE / "bundled"
BUILT_IN = PACKAGE / "conf" if (PACKAGE / "conf").is_dir() else PACKAGE.parent / "conf"
GROUPS = ("harness", "provider", "benchmark", "tasks", "runtime", "topology", "egress", "experiment")
MAX_BYTES = 2**20


def read_small(path: Path, limit: int = MAX_BYTES) -> str:
    if path.is_file() and path.stat().st_size > limit:
        raise ConfigError(f"{path} is over the limit of {limit // 2**20} MiB for such a file; check the path")
    return read_text(path)


def choices(group: str, project: Path, built_in: Path = BUILT_IN) -> list[str]:
    return sorted({path.stem for folder in (project / "conf", built_in) for path in (folder / group).glob("*.yaml")})
