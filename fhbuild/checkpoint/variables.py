"""Keeping the host's secrets out of what a task is given."""

import re
from collections.abc import Mapping

from fhbuild.errors import ConfigError

_TEMPLATE = re.compile(r"\$\{([^}:]+)(?::-(.*))?\}")
LOGIN = re.compile(r"(?<=://)[^/\s]+@")
"""Within a URL."""


def resolve(env: Mapping[str, str], given: Mapping[str, str] | None = None) -> dict[str, str]:
    """Fill in a task's `${NAME}` and `${NAME:-default}` values from `given`, which also overrides them.

    Never from the host: no name shows that a value is not a secret, and no id would record it.
    """
    known = given or {}
    return {name: known[name] if name in known else _value(name, text, known) for name, text in env.items()}


def _value(name: str, text: str, known: Mapping[str, str]) -> str:
    template = _TEMPLATE.fullmatch(text)
    value = known.get(template[1], template[2]) if template else text
    if value is None:
        for_verifier = f"name {text[2:-1]} in verifier.secrets, or set verifier.env.{name}"
        fix = f"write {text[:-1]}:-default}} in its task.toml; for a verifier, {for_verifier}"
        raise ConfigError(f"a task sets {name} to {text}, but no variable of the host's reaches a task; {fix}")
    return value
