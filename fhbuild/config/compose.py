"""Hydra composes the YAML groups and the overrides into plain values. Only `overrides` also imports it.

`hydra.compose` would read every file and build Hydra's own configuration again for each job of a sweep, at
0.1 s a time, and keeps its search path in globals. So this calls the steps beneath it; a test holds them equal.
"""

import itertools
import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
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
from omegaconf import MISSING, Container, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from fhbuild.config.document import SHELL_VARIABLE_ADVICE, parse_yaml
from fhbuild.config.files import BUILT_IN, BUNDLED, GROUPS, MissingValue, fingerprint, misplaced, not_read, read_small
from fhbuild.config.overrides import MAX_JOBS, OverrideReader
from fhbuild.errors import ConfigError
from fhbuild.records.convert import nearest

MAX_REFERENCES = 2000
MAX_REFERRED_CHARACTERS = 4 * 2**20


class _Source(FileConfigSource):
    """Gives Hydra each file's defaults list, and keeps the rest as plain values."""

    def __init__(self, folder: Path, documents: dict[str, dict[str, Any]], read: dict[str, str | None]) -> None:
        super().__init__("fhbuild", f"file://{folder}")
        self._documents, self._read = documents, read

    def _note(self, name: str) -> None:
        path = os.path.join(self.path, name)
        if path not in self._read:
            self._read[path] = fingerprint(path)

    def is_config(self, config_path: str) -> bool:
        self._note(self._normalize_file_name(config_path))
        return super().is_config(config_path)

    def is_group(self, config_path: str) -> bool:
        self._note(config_path)
        return super().is_group(config_path)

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
        self.read: dict[str, str | None] = {}
        self.sources = [_Source(folder, self.documents, self.read) for folder in folders]


def _merged(base: Any, update: Any) -> Any:
    """As OmegaConf merges, but changing neither side: the files are shared by all the jobs of a sweep."""
    if isinstance(base, dict) and isinstance(update, dict):
        return base | {key: _merged(base[key], value) if key in base else value for key, value in update.items()}
    return base if update == MISSING else update


class _TooManyReferences(BaseException):
    """Not an Exception, which OmegaConf would turn into one of its own."""


@contextmanager
def _bounded_references() -> Iterator[None]:
    """Ten lines of ${...} can stand for gigabytes, and OmegaConf has neither a limit nor a hook for one."""
    references, characters = itertools.count(1), 0

    def bounded(resolve: Callable[..., Any]) -> Callable[..., Any]:
        def counted(*words: Any, **options: Any) -> Any:
            nonlocal characters
            if next(references) > MAX_REFERENCES:
                raise _TooManyReferences
            found = resolve(*words, **options)
            characters += len(str(found))
            if characters > MAX_REFERRED_CHARACTERS:
                raise _TooManyReferences
            return found

        return counted

    originals = {
        name: getattr(Container, name) for name in ("_resolve_node_interpolation", "_evaluate_custom_resolver")
    }
    try:
        for name, original in originals.items():
            setattr(Container, name, bounded(original))
        yield
    finally:
        for name, original in originals.items():
            setattr(Container, name, original)


class Composer:
    """A project's `conf/`, layered over the built-in one."""

    def __init__(self, project: Path, built_in: Path = BUILT_IN) -> None:
        version.setbase("1.3")
        OmegaConf.register_new_resolver("bundled", lambda name: str(BUNDLED / name), replace=True)
        self._project = project
        loader = ConfigLoaderImpl(ConfigSearchPathImpl())
        loader.repository = files = _Repository([project / "conf", built_in])
        self._documents = files.documents
        self.read = files.read
        """The fingerprint of each path that was read or looked for."""
        self._repository = CachingConfigRepository(files)
        self._repository.delegate = files  # It took a copy, whose documents we would not see.
        self._reader = OverrideReader(OverridesParser.create(loader), project)

    def choices(self, group: str) -> list[str]:
        return self._repository.get_group_options(group)

    def expand(self, words: Sequence[str]) -> list[tuple[Override, ...]]:
        """One tuple of overrides for each job of the sweep. A key given twice takes its last value."""
        alternatives = {
            word.partition("=")[0].lstrip("+"): list(map(self._checked, self._reader.alternatives(word)))
            for word in words
        }
        if math.prod(map(len, alternatives.values())) > MAX_JOBS:
            raise ConfigError(f"this sweep has more than {MAX_JOBS} variants; split it into several commands")
        return list(itertools.product(*alternatives.values()))

    def _checked(self, override: Override) -> Override:
        group, choice = override.key_or_group, override.value()
        if group not in GROUPS or override.is_delete() or isinstance(choice, dict):
            return override
        known = self.choices(group)
        if choice is None and group in ("experiment", "tasks"):
            return self._reader.parse(f"~{group}") if group == "experiment" else override
        same = [name for name in known if name == choice] or [
            name for name in known if name.lower() == str(choice).lower()
        ]
        if len(same) != 1:
            raise ConfigError(self._unknown(group, str(choice)))
        override._value = same[0]
        return override

    def _unknown(self, group: str, choice: str) -> str:
        for path, place in misplaced(self._project):
            if (place.parent.name, place.stem.lower()) == (group, choice.lower()):
                return not_read(path, place, self._project)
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
            with _bounded_references():
                plain: dict[str, Any] = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)  # type: ignore[assignment]
        except MissingConfigException as error:
            group, _, choice = str(error.missing_cfg_file).rpartition("/")
            raise ConfigError(f"a defaults list is wrong: {self._unknown(group, choice)}") from None
        except MissingMandatoryValue as error:
            raise MissingValue(f"{error.full_key} is missing; add {error.full_key}=... or set it in YAML") from None
        except _TooManyReferences, RecursionError:
            limits = f"over {MAX_REFERENCES} references, {MAX_REFERRED_CHARACTERS // 2**20} MiB, or too deep"
            raise ConfigError(f"the configuration's ${{...}} or nesting expands too far ({limits}); use less") from None
        except OmegaConfBaseException as error:
            raise ConfigError(f"{error.full_key}: {_first_line(error)}; {SHELL_VARIABLE_ADVICE}") from None
        except (HydraException, ValueError) as error:
            raise ConfigError(f"the configuration does not compose: {' '.join(str(error).split())}") from None
        return plain


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
