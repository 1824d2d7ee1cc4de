"""Where configuration lives, and reading one YAML file of it safely."""

import io
import re
from pathlib import Path

import yaml
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

import fhbuild
from fhbuild.errors import ConfigError
from fhbuild.store.content import read_text

PACKAGE = Path(fhbuild.__file__).parent
BUNDLED = PACKAGE / "bundled"
BUILT_IN = PACKAGE / "conf" if (PACKAGE / "conf").is_dir() else PACKAGE.parent / "conf"

MAX_BYTES = 2**20
MAX_NODES = 50_000
SHELL_VARIABLE_ADVICE = r"${...} refers to another key; for a shell variable write $NAME or \${NAME}"
_FOREIGN_RESOLVER = re.compile(r"(?<!\\)\$\{\s*(?!bundled:|oc\.select:)([\w.]+)\s*:")


def refuse_foreign_resolvers(text: str, where: object) -> None:
    """`oc.env` would copy a key into the manifest, and `now` would change the id on every run."""
    if found := _FOREIGN_RESOLVER.search(text):
        advice = "name a key's variable in provider.secret_name" if found[1] == "oc.env" else SHELL_VARIABLE_ADVICE
        raise ConfigError(f"{where}: {found[0]}...}} is not allowed, as a manifest must be the same anywhere; {advice}")


def read_small(path: Path, limit: int = MAX_BYTES) -> str:
    if path.is_file() and path.stat().st_size > limit:
        raise ConfigError(f"{path} is over the limit of {limit // 2**20} MiB for such a file; check the path")
    return read_text(path)


def _check_size(text: str, path: Path) -> None:
    """A few nested aliases can stand for billions of values."""
    pending = [yaml.compose(text, yaml.SafeLoader)]
    for _ in range(MAX_NODES):
        if not pending:
            return
        node = pending.pop()
        if isinstance(node, yaml.MappingNode):
            pending.extend(value for _, value in node.value)
        elif isinstance(node, yaml.SequenceNode):
            pending.extend(node.value)
    raise ConfigError(f"{path} expands to more than {MAX_NODES} values; use fewer aliases")


def parse_yaml(text: str, path: Path) -> DictConfig:
    try:
        if "&" in text and "*" in text:
            _check_size(text, path)
        config = OmegaConf.load(io.StringIO(text))
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ConfigError(f"{path}{line}: {error.problem}; indent with spaces, and quote text with : or #") from None
    except OmegaConfBaseException as error:
        raise ConfigError(f"{path}: {error.full_key} cannot be read; {SHELL_VARIABLE_ADVICE}") from None
    except (yaml.YAMLError, OSError, RecursionError) as error:
        raise ConfigError(f"{path} is not YAML ({str(error).splitlines()[0]}); write `key: value` lines") from None
    if not isinstance(config, DictConfig):
        raise ConfigError(f"{path} holds a list; write `key: value` lines")
    refuse_foreign_resolvers(repr(OmegaConf.to_container(config)).replace("\\\\", "\\"), path)
    return config
