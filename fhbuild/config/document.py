"""One YAML file of configuration, read as OmegaConf reads it, but safely and with clear errors."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import yaml
from omegaconf._utils import get_yaml_loader

from fhbuild.errors import ConfigError

MAX_VALUES = 50_000
MAX_DEPTH = 32
SHELL_VARIABLE_ADVICE = r"${...} refers to another key; for a shell variable write $NAME or \${NAME}"
_FOREIGN_RESOLVER = re.compile(r"(?<!\\)\$\{\s*(?!bundled:|oc\.select:)([\w.]+)\s*:")
_Loader = get_yaml_loader()


def refuse_foreign_resolvers(text: str, where: object) -> None:
    """`oc.env` would copy a key into the manifest, and `now` would change the id on every run."""
    if found := _FOREIGN_RESOLVER.search(text):
        secret = "name a key's variable in provider.secret_name or harness.secrets"
        advice = secret if found[1] == "oc.env" else SHELL_VARIABLE_ADVICE
        raise ConfigError(f"{where}: {found[0]}...}} is not allowed, as a manifest must be the same anywhere; {advice}")


def _values(value: object, depth: int = 0) -> Iterator[object]:
    if depth > MAX_DEPTH:
        raise RecursionError
    yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _values(item, depth + 1)


def load_yaml(text: str, path: Path) -> Any:
    """A file that a person wrote. A repeated key is refused, and a date stays text."""
    try:
        document = yaml.load(text, _Loader)
        # A few nested aliases can stand for billions of values.
        count = len(list(islice(_values(document), MAX_VALUES + 1)))
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        fix = "retype its no-break spaces" if "\xa0" in text else "indent with spaces, and quote text with : or #"
        raise ConfigError(f"{path}{line}: {error.problem}; {fix}") from None
    except RecursionError:
        raise ConfigError(f"{path} is nested more than {MAX_DEPTH} deep; flatten it") from None
    except (yaml.YAMLError, ValueError, TypeError) as error:
        raise ConfigError(f"{path} is not YAML ({str(error).splitlines()[0]}); write `key: value` lines") from None
    if count > MAX_VALUES:
        raise ConfigError(f"{path} expands to more than {MAX_VALUES} values; use fewer aliases")
    return document


def parse_yaml(text: str, path: Path) -> dict[str, Any]:
    """A file of configuration."""
    document = load_yaml(text, path)
    if not isinstance(document, dict | None):
        raise ConfigError(
            f"{path} holds a {'list' if isinstance(document, list) else 'text'}; write `key: value` lines"
        )
    for value in _values(document):
        refuse_foreign_resolvers(value if isinstance(value, str) else "", path)
    return document or {}
