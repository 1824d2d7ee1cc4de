"""Hydra composes the YAML groups and the overrides into plain values. Nothing else imports it.

`hydra.compose` would read every file and build Hydra's own configuration again for each job of a sweep, at
0.1 s a time, and keeps its search path in globals. So this calls the steps beneath it; a test holds them equal.
"""

import itertools
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import CachingConfigRepository, ConfigRepository
from hydra._internal.config_search_path_impl import ConfigSearchPathImpl
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.defaults_list import create_defaults_list
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException, MissingConfigException
from hydra.plugins.config_source import ConfigResult
from omegaconf import MISSING, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from fhbuild.config.document import SHELL_VARIABLE_ADVICE, parse_yaml, refuse_foreign_resolvers
from fhbuild.config.files import BUILT_IN, BUNDLED, GROUPS, read_small
from fhbuild.errors import ConfigError
from fhbuild.records.convert import nearest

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
)
_LIST_KEYS = ("fail_on", "provider.protocols", "harness.include", "harness.secrets", "verifier.secrets")
"""Their commas make a list, with or without brackets."""


class _Source(FileConfigSource):
    """Gives Hydra each file's defaults list, and keeps the rest as plain values."""

    def __init__(self, folder: Path, documents: dict[str, dict[str, Any]]) -> None:
        super().__init__("fhbuild", f"file://{folder}")
        self._documents = documents

    def load_config(self, config_path: str) -> ConfigResult:
        path = Path(self.path, self._normalize_file_name(config_path))
        text = read_small(path)
        document = self._documents[config_path] = parse_yaml(text, path)
        package = re.search(r"^#\s*@package\s+(\S+)", text, re.MULTILINE)
        default = "_global_" if config_path.startswith("experiment/") else None
        header = {"package": package[1] if package else default}
        config = OmegaConf.create({"defaults": document.pop("defaults", [])})
        return ConfigResult(config=config, path=self.path, provider=self.provider, header=header)


class _Repository(ConfigRepository):
    def __init__(self, folders: Sequence[Path]) -> None:
        self.documents: dict[str, dict[str, Any]] = {}
        self.sources = [_Source(folder, self.documents) for folder in folders]


def _merged(base: Any, update: Any) -> Any:
    """As OmegaConf merges, but changing neither side: the files are shared by all the jobs of a sweep."""
    if isinstance(base, dict) and isinstance(update, dict):
        return base | {key: _merged(base[key], value) if key in base else value for key, value in update.items()}
    return base if update == MISSING else update


class Composer:
    """A project's `conf/`, layered over the built-in one."""

    def __init__(self, project: Path, built_in: Path = BUILT_IN) -> None:
        version.setbase("1.3")
        OmegaConf.register_new_resolver("bundled", lambda name: str(BUNDLED / name), replace=True)
        self._project = project
        loader = ConfigLoaderImpl(ConfigSearchPathImpl())
        loader.repository = files = _Repository([project / "conf", built_in])
        self._documents = files.documents
        self._repository = CachingConfigRepository(files)
        self._repository.delegate = files  # It took a copy, whose documents we would not see.
        self._parser = OverridesParser.create(loader)

    def choices(self, group: str) -> list[str]:
        return self._repository.get_group_options(group)

    def expand(self, words: Sequence[str]) -> list[tuple[Override, ...]]:
        """One tuple of overrides for each job of the sweep. A key given twice takes its last value."""
        alternatives = {word.partition("=")[0].lstrip("+"): self._alternatives(word) for word in words}
        if math.prod(map(len, alternatives.values())) > MAX_JOBS:
            raise ConfigError(f"this sweep has more than {MAX_JOBS} variants; split it into several commands")
        return list(itertools.product(*alternatives.values()))

    def _alternatives(self, word: str) -> list[Override]:
        key, _, value = word.partition("=")
        name = key.lstrip("+")
        is_quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
        is_path = name in _PATH_KEYS and ("," not in value or (self._project / value).exists())
        if (name in _TEXT_KEYS or is_path) and not is_quoted and value != "null" and not value.startswith("{"):
            # Hydra's grammar has its own meaning for commas, = and accents, which people's labels and paths do not.
            literal = self._parse(f"{name}=x")
            literal._value, literal.input_line = re.sub(r"(\\*)\$\{", r"\1\1\\${", value), word
            return [literal]
        refuse_foreign_resolvers(value, name)
        if name in _LIST_KEYS and "," in value and not value.startswith("["):
            return [self._parse(f"{key}=[{value}]")]
        override = self._parse(f"{name}={value}" if name in GROUPS else word)
        if not override.is_sweep_override():
            return [self._checked(override)]
        if not override.is_discrete_sweep():
            raise ConfigError(f"{word} has no end of values; use a list such as a,b, or range() or glob()")
        values = list(itertools.islice(override.sweep_string_iterator(), MAX_JOBS + 1))
        if not values:
            raise ConfigError(f"{word} matches nothing; widen it")
        return [self._checked(self._parse(f"{override.get_key_element()}={item}")) for item in values]

    def _parse(self, word: str) -> Override:
        try:
            return self._parser.parse_overrides([word])[0]
        except HydraException:
            key, _, value = word.partition("=")
            raise ConfigError(f"{word!r} cannot be read as an override; quote its value: \"{key}='{value}'\"") from None

    def _checked(self, override: Override) -> Override:
        group, choice = override.key_or_group, override.value()
        if group not in GROUPS or override.is_delete() or isinstance(choice, dict):
            return override
        known = self.choices(group)
        if choice is None and group in ("experiment", "tasks"):
            return self._parse(f"~{group}") if group == "experiment" else override
        same = [name for name in known if name == choice] or [
            name for name in known if name.lower() == str(choice).lower()
        ]
        if len(same) != 1:
            raise ConfigError(self._unknown(group, str(choice)))
        override._value = same[0]
        return override

    def _unknown(self, group: str, choice: str) -> str:
        misnamed = self._project / "conf" / group / f"{choice}.yml"
        if misnamed.exists():
            return f"{misnamed} is not read; rename it to end in .yaml"
        advice = nearest(choice, self.choices(group))
        return f"{group}={choice} is unknown, as there is no conf/{group}/{choice}.yaml; {advice}"

    def compose(self, overrides: Sequence[Override]) -> dict[str, Any]:
        try:
            listed = create_defaults_list(self._repository, "base", list(overrides), False, skip_missing=False)
            merged: dict[str, Any] = {}
            for default in listed.defaults:
                placed = self._documents[str(default.config_path)]
                for key in filter(None, reversed((default.package or "").split("."))):
                    placed = {key: placed}
                merged = _merged(merged, placed)
            config = OmegaConf.create(merged)
            ConfigLoaderImpl._apply_overrides_to_config(listed.config_overrides, config)
            plain: dict[str, Any] = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)  # type: ignore[assignment]
        except MissingConfigException as error:
            group, _, choice = str(error.missing_cfg_file).rpartition("/")
            raise ConfigError(f"a defaults list is wrong: {self._unknown(group, choice)}") from None
        except MissingMandatoryValue as error:
            raise ConfigError(f"{error.full_key} is missing; add {error.full_key}=... or set it in YAML") from None
        except OmegaConfBaseException as error:
            raise ConfigError(f"{error.full_key}: {_first_line(error)}; {SHELL_VARIABLE_ADVICE}") from None
        except (HydraException, ValueError) as error:
            raise ConfigError(f"the configuration does not compose: {' '.join(str(error).split())}") from None
        return plain


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
