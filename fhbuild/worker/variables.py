"""Which of the host's variables may reach a task."""

import os
import re
from collections.abc import Mapping

from fhbuild.errors import SetupError

_TEMPLATE = re.compile(r"\$\{([^}:]+)(?::-(.*))?\}")
_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASS|CREDENTIAL|AUTH|COOKIE", re.IGNORECASE)
LOGIN = re.compile(r"(?<=://)[^/@\s]+@")
"""Within a URL."""


def resolve(env: Mapping[str, str]) -> dict[str, str]:
    """Fill in a task's `${NAME}` and `${NAME:-default}` values, as if the host had no secrets."""
    return {name: _value(name, text) for name, text in env.items()}


def _value(name: str, text: str) -> str:
    template = _TEMPLATE.fullmatch(text)
    if not template:
        return text
    source, default = template.groups()
    value = os.environ.get(source)
    is_secret = _SECRET_NAME.search(source) or LOGIN.search(value or "")
    if value is not None and not is_secret:
        return value
    if default is not None:
        return str(default)
    cause = "looks like a secret, and no task is given one" if is_secret else "is not set"
    raise SetupError(f"the task's variable {name} needs {source}, which {cause}; write ${{{source}:-default}}")
