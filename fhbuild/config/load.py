"""From a command line's overrides to typed configurations, one for each job of a sweep."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import attrs
from attrs import evolve, frozen

from fhbuild.config.benchmark import BenchmarkSection, resolve_benchmark
from fhbuild.config.files import BUILT_IN, GROUPS, choices, read_small
from fhbuild.config.memo import Compositions
from fhbuild.config.tasks import Selection, TaskSet, select
from fhbuild.errors import ConfigError
from fhbuild.harness import harness_config_of
from fhbuild.records.benchmark import Benchmark, Pinned
from fhbuild.records.convert import Mismatch, nearest, structure
from fhbuild.records.manifest import (
    PROTOCOLS,
    Egress,
    Harness,
    Limits,
    Manifest,
    Provider,
    RuntimeSettings,
    Topology,
    Verifier,
)
from fhbuild.records.settings import Settings
from fhbuild.store.content import source_digest

__all__ = ["Configuration", "Loader", "choices", "load"]

T = TypeVar("T")

MAX_ATTEMPTS = 1000
_SETTINGS = frozenset(attrs.fields_dict(Settings)) - {"secret_name"}
_KEYS = _SETTINGS | set(GROUPS) | (set(attrs.fields_dict(Manifest)) - {"corpora"})


@frozen(kw_only=True)
class Configuration:
    settings: Settings
    benchmark: Benchmark
    manifest: Manifest | None
    """None with `evidence=`."""
    overrides: tuple[str, ...]
    """This one job's, with no sweep left in them."""


def load(overrides: Sequence[str], project: Path, built_in: Path = BUILT_IN) -> list[Configuration]:
    return Loader(project, built_in).load(overrides)


def _strict(value: object, kind: type[T], key: str) -> T:
    return structure(value, kind, key=key, forbid_extra_keys=True)


def _as_list(section: dict[str, Any], key: str) -> dict[str, Any]:
    """One word stands for a list of one."""
    return {**section, key: [section[key]]} if isinstance(section.get(key), str) else section


def _mapping(plain: dict[str, Any], key: str) -> dict[str, Any]:
    return _strict(plain.get(key) or {}, dict[str, Any], key)


def _provider(written: dict[str, Any]) -> Provider:
    values = dict(_as_list(written, "protocols"))
    aliases = _strict(values.pop("aliases", None) or {}, dict[str, str], "provider.aliases")
    provider = _strict(values, Provider, "provider")
    routes = {route.removeprefix(f"{provider.route_prefix}/"): route for route in aliases.values()} | aliases
    return evolve(
        provider,
        model={name.lower(): route for name, route in routes.items()}.get(provider.model.lower(), provider.model),
        protocols=tuple(protocol for protocol in PROTOCOLS if protocol in provider.protocols),
    )


class Loader:
    """Reads and hashes each file once, however many jobs name it."""

    def __init__(self, project: Path, built_in: Path = BUILT_IN) -> None:
        self.compositions = Compositions(project, built_in)
        self._project = project
        self._known: dict[str, Any] = {}

    def load(self, overrides: Sequence[str]) -> list[Configuration]:
        try:
            return [self._configuration(plain, tuple(words)) for plain, words in self.compositions.jobs(overrides)]
        except Mismatch as error:
            raise ConfigError(str(error)) from None

    def settings(self, overrides: Sequence[str]) -> Settings:
        """For a command that needs no manifest."""
        own = [
            word for word in overrides if word.lstrip("+").partition("=")[0].split(".")[0] in {*_SETTINGS, "provider"}
        ]
        try:
            return self._settings(self.compositions.jobs(own)[0][0])
        except Mismatch as error:
            raise ConfigError(str(error)) from None

    def _once(self, inputs: object, compute: Callable[[], T]) -> T:
        key = repr(inputs)
        if key not in self._known:
            self._known[key] = compute()
        found: T = self._known[key]
        return found

    def _path(self, value: object, key: str) -> Path:
        return self._project / Path(_strict(value, str, key)).expanduser()

    def _configuration(self, plain: dict[str, Any], overrides: tuple[str, ...]) -> Configuration:
        for key in plain.keys() - _KEYS:
            raise ConfigError(f"{key} is not a key; {nearest(str(key), _KEYS)}")
        settings = self._settings(plain)
        imported = settings.evidence is not None
        section = _strict(plain.get("benchmark"), BenchmarkSection, "benchmark")
        benchmark = self._once(
            (section, imported), lambda: resolve_benchmark(section, self._project, for_imported_run=imported)
        )
        manifest = None if imported else self._manifest(plain, section, benchmark)
        return Configuration(settings=settings, benchmark=benchmark, manifest=manifest, overrides=overrides)

    def _settings(self, plain: dict[str, Any]) -> Settings:
        values = {
            key: value for key, value in _as_list(plain, "fail_on").items() if key in _SETTINGS and value is not None
        }
        values["secret_name"] = str(_mapping(plain, "provider").get("secret_name") or "") or None
        jobs = values.pop("jobs", "auto")
        if jobs != "auto" and (type(jobs) is not int or jobs < 1):
            raise ConfigError(f"jobs must be auto or a whole number above 0, not {jobs!r}")
        paths = {
            key: self._path(value, key)
            for key, value in ({"out": "runs"} | values).items()
            if key in ("out", "evidence")
        }
        # Runta bills by the runtime and its quota is shared, so there `auto` has to be asked for.
        is_sequential = "jobs" not in plain and _mapping(plain, "runtime").get("kind") == "runta"
        return _strict(
            values | paths | {"jobs": 1 if is_sequential else None if jobs == "auto" else jobs}, Settings, ""
        )

    def _manifest(self, plain: dict[str, Any], section: BenchmarkSection, benchmark: Benchmark) -> Manifest:
        harness = self._harness(_mapping(plain, "harness"))
        runtime = _strict(plain.get("runtime"), RuntimeSettings, "runtime")
        if runtime.kind != "local":
            runtime = evolve(
                runtime,
                harbor_version=runtime.harbor_version or section.harbor_version,
                pier_version=runtime.pier_version or section.pier_version,
            )
        egress = _strict(_as_list(_as_list(_mapping(plain, "egress"), "hosts"), "registries"), Egress, "egress")
        selection = self._selection(_strict(_as_list(_mapping(plain, "tasks"), "only"), TaskSet, "tasks"), section)
        counts = {
            key: _strict(plain.get(key, default), int, key)
            for key, default in (("attempts", section.attempts), ("replicate", 1))
        }
        if not (0 < counts["attempts"] <= MAX_ATTEMPTS and counts["replicate"] > 0):
            raise ConfigError(f"attempts must be between 1 and {MAX_ATTEMPTS}, and replicate 1 or more")
        return Manifest(
            harness=harness,
            provider=_provider(_mapping(plain, "provider")),
            runtime=runtime,
            topology=_strict(plain.get("topology"), Topology, "topology"),
            egress=evolve(
                egress,
                hosts=tuple(sorted({host.lower() for host in egress.hosts})),
                registries=tuple(sorted(set(egress.registries))),
            ),
            limits=_strict(_mapping(plain, "limits"), Limits, "limits"),
            verifier=_strict(_mapping(plain, "verifier"), Verifier, "verifier"),
            corpora=selection.corpora,
            tasks=selection.tasks,
            benchmark=benchmark,
            attempts=counts["attempts"],
            replicate=counts["replicate"],
        )

    def _selection(self, chosen: TaskSet, section: BenchmarkSection) -> Selection:
        if not chosen.names_tasks:
            base = section.default_tasks or section.tasks
            chosen = evolve(base, **{key: value for key, value in attrs.asdict(chosen).items() if value})
        spare = section.tasks.corpora
        return self._once((chosen, spare), lambda: select(chosen, self._project, "tasks", spare))

    def _harness(self, written: dict[str, Any]) -> Harness:
        values = dict(written)
        if (script := values.pop("install_script", None)) is not None:
            if values.get("install"):
                raise ConfigError("harness has both install and install_script; keep one")
            values["install"] = read_small(self._path(script, "harness.install_script"))
        source = values.pop("source", None)
        harness = _strict(values, Harness, "harness")
        harness_config_of(harness)
        if source is None:
            return harness
        folder = self._path(source, "harness.source").resolve()
        if harness.repo or not folder.is_dir():
            raise ConfigError(f"harness.source ({folder}) must be a folder, and stands in place of repo and commit")
        return evolve(harness, source=self._once(folder, lambda: Pinned(source_digest(folder), folder)))
