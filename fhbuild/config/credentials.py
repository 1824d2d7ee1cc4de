"""Refuses a credential wherever it would be stored or reach a sandbox. No message here shows a value.

Stored manifests are never checked: a refusal must come before a value is written, and cannot take one back.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping

from fhbuild.errors import ConfigError
from fhbuild.records.manifest import VARIABLE_NAME
from fhbuild.store.content import Listing
from fhbuild.store.redaction import SHORTEST_KEY, Redactor

RUNTA_TOKEN = "RUNTA_TOKEN"
_BLOCK, _OVERLAP = 1 << 22, 1 << 12

_KNOWN_SHAPE = re.compile(
    r"(?<![A-Za-z0-9])(gh[pousr]_[A-Za-z0-9]{20}|github_pat_\w{20}|glpat-[\w-]{20}|xox[abeprs]-[\w-]{16}"
    r"|(AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{30}|(hf|npm|fw|gsk|r8|[rs]k_live)_[A-Za-z0-9]{20}|pypi-AgE[\w-]{20}"
    r"|(sk|tvly|xai|pplx|nvapi)-[\w-]{0,24}(?=[A-Za-z]{0,40}\d)[A-Za-z0-9]{16}|eyJ[\w-]{10,500}\.eyJ)"
    r"|-----BEGIN [A-Z ]{0,20}PRIVATE KEY"
)
_LOGIN = re.compile(r"(\w{1,20})://([^/\s:@'\"]{0,500})(?::([^/\s'\"]{1,500}))?@")
_SECRET_NAME = re.compile(
    r"(^|[_.-])(secrets?|pass(word|wd|phrase)|credentials?|pat|authorization|auth"
    r"|(api|access|secret|private|license|subscription|master|signing)[_-]?key)$"
    r"|(?<!eos)(?<!bos)(?<!pad)(?<!stop)(?<!end)(?<!start)(?<!done)(?<!finish)(^|[_.-]|auth|access|api)token$"
    r"|password$|secret$",
    re.IGNORECASE,
)
_RANDOM = re.compile(r"(?<![A-Za-z0-9])(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{16}")
_ASSIGNMENT = re.compile(
    r"(?<![\w.-])([\w.-]{1,80})(?:\\?[\"']?[ \t]{0,9}([=:])[ \t]{0,9}|[ ])(?=\\?[\"']?(?:(?i:bearer|basic|token) )?"
    r"([\w.+/=~-]{1,500})(?![^\s\"'\\&;,)}]))"
)
_PLACEHOLDER = re.compile(
    r"([\W_]|sk|dummy|stub|fake|none|null|empty|unused|not?|needed|required|used|place|holder|test|local|any(thing)?"
    r"|ignored?|example|change|me|your|here|api|key|token|secret|password|true|false|(dis|en)abled|ollama|lm|studio"
    r"|runta|bearer|basic|oauth2?|x|1234?)*+",
    re.IGNORECASE,
)


def _is_secret(name: str, value: str) -> bool:
    """Whether a value is a credential, going by what it is called."""
    value = re.sub(r"(?i)^(bearer|basic|token) ", "", value.strip())
    is_reference = re.search(r"\$[A-Z{(]|^\$|^(~|\.{0,2})/|^\w+://", value) or re.fullmatch(r"[A-Z]+(_[A-Z]+)+", value)
    if is_reference or _PLACEHOLDER.fullmatch(value):
        return False
    if not _SECRET_NAME.search(name):
        return bool(re.search(r"(?i)(?<!cache)[_-]key$", name) and _RANDOM.search(value))
    if re.search(r"(?i)pass(word|wd|phrase)$", name):
        return len(value) >= 4
    return len(value) >= 8 and not value.isdecimal() and bool(re.fullmatch(r"[\w.+/=~:!@#%^&*-]+", value))


def _holds_login(text: str) -> bool:
    for scheme, user, password in _LOGIN.findall(text):
        is_token = scheme.startswith("http") and not password and len(user) >= SHORTEST_KEY
        if "$" not in (user if is_token else password or "$"):
            return True
    return False


def _holds_assignment(text: str) -> bool:
    """Such as `TOKEN=...`, `--api-key ...` and `Authorization: Bearer ...`. Prose has these words too."""
    for name, sign, value in _ASSIGNMENT.findall(text):
        is_variable = sign == "=" and (name.isupper() or name.startswith("--"))
        is_unlike_words = len(value) >= SHORTEST_KEY and re.search(r"\d", value)
        if (sign or name.startswith("--")) and (is_variable or is_unlike_words) and _is_secret(name, value):
            return True
    return False


def _texts(value: object, key: str) -> Iterator[tuple[str, str, str]]:
    """Each text in a configuration, after its key and the name that it goes by. A name is a text of its mapping."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield key, "", str(name)
            yield from _texts(item, f"{key}.{name}".lstrip("."))
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, key)
    elif isinstance(value, str):
        yield key, "" if key.endswith(".secrets") else key.rpartition(".")[2], value


def _exported(names: Iterable[str]) -> dict[str, str]:
    values = {name: os.environ.get(name, "").strip() for name in names}
    long_enough = ((name, value) for name, value in values.items() if len(value) >= SHORTEST_KEY)
    return {name: value for name, value in long_enough if not _PLACEHOLDER.fullmatch(value)}


def guarded_keys(secret_name: str | None) -> dict[str, str]:
    """The keys that must never reach a sandbox, by variable."""
    return _exported(filter(None, (secret_name, RUNTA_TOKEN)))


def _fix(key: str) -> str:
    if key == "provider.secret_name":
        return "give the upper-case name of the variable that holds it"
    if key.startswith("provider"):
        return "export the key, and name its variable in provider.secret_name"
    if key.endswith((".repo", ".url")):
        return "use git's credential helper or SSH, or clone in harness.install with a variable of harness.secrets"
    section = "verifier" if key.startswith("verifier") else "harness"
    return f"export it in a variable, name that in {section}.secrets, and write $NAME where a command needs it"


def refuse_credentials(
    values: object, secret_name: str | None = None, named: Iterable[str] = (), key: str = ""
) -> None:
    """`values` is any part of a configuration, under `key`. `named` are the variables in its `secrets`."""
    guarded = guarded_keys(secret_name)
    others = _exported([*named, *(name for name, value in os.environ.items() if _is_secret(name, value))])
    for where, name, text in _texts(values, key):
        where = where or "the configuration"
        for variable, secret in guarded.items():
            if secret in text:
                fix = "a harness gets a stub for the provider's key in $FH_API_KEY, and other keys by harness.secrets"
                raise ConfigError(f"{where} holds the value of {variable}, which must stay out of trials; {fix}")
        if _holds_login(text):
            raise ConfigError(f"{where} holds a login in a URL, which would be stored; {_fix(where)}")
        is_exported = any(secret in text for secret in others.values())
        if is_exported or _KNOWN_SHAPE.search(text) or _is_secret(name, text) or _holds_assignment(text):
            raise ConfigError(f"{where} holds a credential, which would be stored; {_fix(where)}")


def checked_secrets(key: str, names: Iterable[str], env: Mapping[str, str], secret_name: str | None) -> tuple[str, ...]:
    """The names in `harness.secrets` or `verifier.secrets`, in order. `key` is "harness" or "verifier"."""
    guarded = guarded_keys(secret_name)
    for name in names:
        if not VARIABLE_NAME.fullmatch(name):
            raise ConfigError(f"{key}.secrets takes the names of exported variables, with no $ and no value")
        held = [variable for variable, secret in guarded.items() if secret in os.environ.get(name, "")]
        if name.upper() in (secret_name, RUNTA_TOKEN) or held:
            what = name if name.upper() in (secret_name, RUNTA_TOKEN) else f"{name}, which holds {held[0]}"
            fix = "drop it: a harness calls the model with $FH_API_KEY, and anything else needs a key of its own"
            raise ConfigError(f"{key}.secrets names {what}, and that must stay out of trials; {fix}")
        if name in env or name.startswith("FH_") or name in ("PATH", "HOME"):
            raise ConfigError(f"{key}.secrets names {name}, which a trial is already given; drop one or rename it")
    return tuple(sorted(set(names)))


def refuse_keys_in_source(listing: Listing, secret_names: Iterable[str]) -> None:
    keys = _exported([*secret_names, RUNTA_TOKEN])
    redactor = Redactor(keys.values())
    for _, entry in listing if keys else ():
        if not entry.is_file(follow_symlinks=False):
            continue
        with open(entry.path, "rb") as file:
            data = b""
            while block := file.read(_BLOCK):
                data = data[-_OVERLAP:] + block
                if redactor.finds(data):
                    variable = next(name for name, key in keys.items() if Redactor([key]).finds(data))
                    fix = "take it out, or have git ignore the file; the harness gets a stub in $FH_API_KEY"
                    raise ConfigError(
                        f"{entry.path} holds {variable}, and harness.source would show it to agents; {fix}"
                    )
