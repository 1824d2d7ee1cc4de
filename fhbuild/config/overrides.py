"""One word of a command line as Hydra's overrides: one for a value, several for a sweep."""

import itertools
import re
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException

from fhbuild.config.document import refuse_foreign_resolvers
from fhbuild.config.files import GROUPS
from fhbuild.errors import ConfigError

MAX_JOBS = 2000
_TEXT_KEYS = ("label", "out", "base", "control", "harness.label")
_PATH_KEYS = (
    "evidence",
    "tasks.path",
    "harness.source",
    "harness.repo",
    "harness.install_script",
    "benchmark.definition",
    "benchmark.results",
    "benchmark.prices",
    "benchmark.rulings",
)
_LIST_KEYS = ("fail_on", "provider.protocols", "harness.include", "harness.secrets", "verifier.secrets")
"""Their commas make a list, with or without brackets."""
_TEXT_MAPPINGS = ("harness.env.", "harness.agent_options.", "verifier.env.")
"""Their values are text, also where they look like numbers."""
_QUOTED = re.compile(r"""'(\\.|[^'\\])*'|"(\\.|[^"\\])*"|\\,|\$\{[^}]*\}""")
_STRUCTURE = re.compile(r"\s*([\[{]|(choice|range|glob|sort|shuffle|tag|interval|int|float|str|bool)\()")


class OverrideReader:
    def __init__(self, parser: OverridesParser, project: Path) -> None:
        self._parser, self._project = parser, project

    def parse(self, word: str) -> Override:
        try:
            return self._parser.parse_overrides([word])[0]
        except HydraException, RecursionError:
            key, _, value = word.partition("=")
            raise ConfigError(f"{word!r} cannot be read as an override; quote its value: \"{key}='{value}'\"") from None

    def alternatives(self, word: str) -> list[Override]:
        key, _, value = word.partition("=")
        name = key.lstrip("+")
        is_quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
        is_path = name in _PATH_KEYS and ("," not in value or (self._project / value).exists())
        if (name in _TEXT_KEYS or is_path) and not is_quoted and value != "null" and not value.startswith("{"):
            # Hydra's grammar has its own meaning for commas, = and accents, which people's labels and paths do not.
            return [self._literal(name, re.sub(r"(\\*)\$\{", r"\1\1\\${", value), word)]
        refuse_foreign_resolvers(value, name)
        is_plain = not _STRUCTURE.match(value)
        if name in _LIST_KEYS and "," in value and is_plain:
            return [self.parse(f"{key}=[{value}]")]
        if name not in GROUPS and is_plain:
            _refuse_sentence(key, value)
        if name.startswith(_TEXT_MAPPINGS) and is_plain and not _QUOTED.search(value) and "\\" not in value:
            # Hydra would turn 0.10 into 0.1.
            return [self._literal(name, item.strip(), f"{key}={item}") for item in value.split(",")]
        found = self._swept(self.parse(f"{name}={value}" if name in GROUPS else word), word)
        for override in found if name.startswith(_TEXT_MAPPINGS) else ():
            if isinstance(override.value(), int | float):
                override._value = (override.input_line or "").partition("=")[2]
        return found

    def _literal(self, name: str, text: str, word: str) -> Override:
        literal = self.parse(f"{name}=x")
        literal._value, literal.input_line = text, word
        return literal

    def _swept(self, override: Override, word: str) -> list[Override]:
        if not override.is_sweep_override():
            return [override]
        if not override.is_discrete_sweep():
            raise ConfigError(f"{word} has no end of values; use a list such as a,b, or range() or glob()")
        try:
            values = list(itertools.islice(override.sweep_string_iterator(), MAX_JOBS + 1))
        except ValueError as error:
            raise ConfigError(f"{word} cannot be swept ({error}); correct it") from None
        if not values:
            raise ConfigError(f"{word} matches nothing; widen it")
        return [self.parse(f"{override.get_key_element()}={item}") for item in values]


def _refuse_sentence(key: str, value: str) -> None:
    """A sweep multiplies the bill, so commas start one only between single words, numbers or quoted texts."""
    items = _QUOTED.sub("0", value).split(",")
    is_words = all(re.fullmatch(r"[^\s\x80-\U0010ffff]+|\s*[-+.\d]+\s*", item) for item in items)
    if len(items) > 1 and not is_words:
        problem = f"the commas in {key} would start a sweep of {len(items)} variants"
        raise ConfigError(f"{problem}; for one text write \"{key}='a, b'\", and for a sweep \"{key}='a','b'\"")
